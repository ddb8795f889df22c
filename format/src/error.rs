use std::fmt;

/// Why bytes are not a usable image.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// They are some other kind of file.
    Foreign,
    /// A later release wrote them, in this version of the format.
    TooNew(u32),
    /// They end before the image does.
    Truncated,
    /// They were changed after they were written; says what gave it away.
    Corrupt(&'static str),
    /// They hold more of these than the format's limit.
    TooLarge(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Foreign => write!(out, "not a heapstats image; pass a heap.dump.<pid>.<n> file or dump.bin"),
            Self::TooNew(version) => write!(
                out,
                "the image is too new: it has format version {version}, and this heapstats reads up to {}; \
                 upgrade heapstats",
                crate::VERSION
            ),
            Self::Truncated => write!(out, "the image is truncated; copy it again, or take another dump"),
            Self::Corrupt(why) => write!(out, "the image is corrupt ({why}); copy it again, or take another dump"),
            Self::TooLarge(what) => write!(out, "the image has more {what} than heapstats can hold; dump earlier"),
        }
    }
}

impl std::error::Error for Error {}

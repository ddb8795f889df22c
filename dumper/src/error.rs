use std::{fmt, io};

/// What went wrong. Its text says what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense.
    Invalid,
    /// A range overlaps one that was declared before.
    Overlap,
    /// Nothing was declared or written under that address or id.
    NotFound,
    /// The system refused, or the program is not set up for it.
    Failed,
}

impl Error {
    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    #[doc(hidden)]
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// An I/O error in words. Its own `Display` calls `strerror`, which takes locks that a stopped thread may hold.
pub(crate) struct Cause<'a>(pub &'a io::Error);

impl fmt::Display for Cause<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.raw_os_error() {
            None => self.0.fmt(out),
            Some(libc::ENOSPC) => out.write_str("no space left on the device"),
            Some(libc::ENOENT) => out.write_str("no such file or directory"),
            Some(libc::EAGAIN) => out.write_str("the limit on processes is reached"),
            Some(libc::EFBIG) => out.write_str("the limit on file size is reached"),
            Some(code) => write!(out, "{} (errno {code})", self.0.kind()),
        }
    }
}

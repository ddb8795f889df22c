//! The library's one error type.

use heapstats_notation::units;
use std::fmt;

/// The result of a call into this library.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Its message names the cause and the next step.
pub struct Error {
    kind: ErrorKind,
    cause: anyhow::Error,
}

/// The kinds of [`Error`] that a program may want to treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read, is damaged, or is not a dump.
    Unreadable,
    /// A dump lacks a part of its heap, so it cannot show that a budget is kept.
    Incomplete,
    /// No root, type or object has the name or id that was asked for.
    NotFound,
    /// The request makes no sense for these dumps, such as a timeline of different processes.
    InvalidRequest,
    /// The system refused the memory for the analysis.
    OutOfMemory,
    /// The destination of a result cannot be opened or written to.
    Output,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, cause: anyhow::Error::msg(message.to_string()) }
    }

    pub(crate) fn unreadable(cause: anyhow::Error) -> Self {
        Self { kind: ErrorKind::Unreadable, cause }
    }

    pub(crate) fn output(cause: impl Into<anyhow::Error>) -> Self {
        Self { kind: ErrorKind::Output, cause: cause.into() }
    }

    /// Abandons the analysis because the system refused an array of so many `bytes`.
    ///
    /// Every pass makes arrays and none can go on without them, so this unwinds to [`Self::catch_out_of_memory`].
    pub(crate) fn unwind_out_of_memory(bytes: usize) -> ! {
        let message = format!(
            "out of memory, with no room for another {}. An analysis needs 40 to 110 bytes for each object; raise the \
             limit (ulimit -d, -v), or use a larger machine",
            units::bytes(bytes as u64)
        );
        std::panic::resume_unwind(Box::new(Self::new(ErrorKind::OutOfMemory, message)))
    }

    /// Runs `work`, and returns an error if it runs out of memory. Any other panic goes on.
    pub(crate) fn catch_out_of_memory<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        // What `work` was building is dropped by the unwinding, so nothing half-made can be seen.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|payload| {
            match payload.downcast() {
                Ok(error) => Err(*error),
                Err(other) => std::panic::resume_unwind(other),
            }
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#}", self.cause)
    }
}

/// Shows the message too, because `main` and `unwrap` print an error this way.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

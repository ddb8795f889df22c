//! Where a command's results go: files, standard output, and advice on standard error.
//!
//! [`publish`] is the one way to write a file, which appears whole or not at all. [`Outputs`] adds the rules for a
//! file that the user has named: it destroys no input and no dump, and it is as private as what it was made from.

mod guard;
mod progress;

pub use progress::Progress;
#[cfg(captures)]
pub use progress::StatusLine;

pub use guard::Outputs;

use anyhow::{Context, Result};
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

/// The temporary file that is being written, if any.
static UNFINISHED: Mutex<Option<PathBuf>> = Mutex::new(None);
/// Whether anything has been written that cannot be taken back.
static HAS_RESULTS: AtomicBool = AtomicBool::new(false);

/// Takes note that something is being written which cannot be taken back.
pub fn note_result() {
    HAS_RESULTS.store(true, SeqCst);
}

/// For a process that is about to end at once: removes the file that is being written. Returns whether no output is left.
#[cfg(captures)]
pub fn abandon() -> bool {
    let unfinished = UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner);
    unfinished.iter().for_each(|path| _ = fs::remove_file(path));
    !HAS_RESULTS.load(SeqCst)
}

/// Prints a line for the user that is not a result.
pub fn advise(line: impl std::fmt::Display) {
    // Nobody is left to tell if standard error is closed.
    let _ = writeln!(io::stderr(), "{}", crate::words::printable(&line.to_string()));
}

/// Writes what `fill` produces to standard output. A reader that has seen enough and closes the pipe is no error.
pub fn print(fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    note_result();
    match write_buffered(io::stdout().lock(), fill) {
        Ok(()) => Ok(()),
        Err(Failure::Writing(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(Failure::Writing(error)) => Err(error).context("cannot write to standard output"),
        Err(Failure::Filling(error)) => Err(error),
    }
}

/// Writes what `fill` produces to a temporary file, and renames that to `path` once it is whole.
///
/// `mode` is the file's permissions, which the umask narrows. A link at `path` is replaced, and not followed. A device
/// or a pipe is written to directly.
pub fn publish(path: &Path, mode: u32, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write = || {
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            note_result();
            return write_buffered(fs::File::options().write(true).open(path)?, fill);
        }
        let file = temporary_file_beside(path, mode)?;
        let temporary = file.path().into();
        *UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner) = Some(temporary);
        write_buffered(file.as_file(), fill)?;
        file.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().map_err(|failure| match failure {
        Failure::Writing(error) => {
            anyhow::Error::new(error).context(format!("cannot write {} (choose another place)", path.display()))
        }
        Failure::Filling(error) => error,
    })
}

/// Creates `folder` and the folders above it, unless they exist.
pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(|error| unwritable(error, "create", folder))
}

/// Fails unless a file can be made in `folder`.
pub fn check_writable(folder: &Path) -> Result<()> {
    tempfile::tempfile_in(folder).map(drop).map_err(|error| unwritable(error, "write in", folder))
}

fn unwritable(error: io::Error, verb: &str, folder: &Path) -> anyhow::Error {
    let is_read_only = error.kind() == io::ErrorKind::ReadOnlyFilesystem;
    let volume = if is_read_only { "; in a container, mount one with -v or volumeMounts" } else { "" };
    anyhow::Error::new(error).context(format!("cannot {verb} {} (choose another folder{volume})", folder.display()))
}

fn temporary_file_beside(path: &Path, _mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(_mode));
    let file = builder.prefix(".heapstats").tempfile_in(path.parent().unwrap_or(Path::new(".")));
    // The error would name the temporary file, which means nothing to the user.
    file.map_err(|error| error.kind().into())
}

/// Why an output is not whole.
enum Failure {
    /// The destination refused the bytes.
    Writing(io::Error),
    /// The bytes could not be produced.
    Filling(anyhow::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Writing(error)
    }
}

fn write_buffered(out: impl Write, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::with_capacity(1 << 16, Destination { out, error: None });
    let filled = fill(&mut out).and_then(|()| Ok(out.flush()?));
    let (destination, _unwritten) = out.into_parts();
    match destination.error {
        Some(error) => Err(Failure::Writing(error)),
        None => filled.map_err(Failure::Filling),
    }
}

/// A writer that keeps its own error, because the libraries that write through it each wrap errors differently.
struct Destination<W> {
    out: W,
    error: Option<io::Error>,
}

impl<W> Destination<W> {
    fn keep(&mut self, error: io::Error) -> io::Error {
        let kind = error.kind();
        if kind != io::ErrorKind::Interrupted {
            self.error.get_or_insert(error);
        }
        kind.into()
    }
}

impl<W: Write> Write for Destination<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).map_err(|error| self.keep(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|error| self.keep(error))
    }
}

//! Where results go: files that appear whole or not at all, standard output, and advice on standard error.

use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// A line for the user that is not a result.
pub fn advise(line: impl std::fmt::Display) {
    // Nobody is left to tell if standard error is closed.
    let _ = writeln!(io::stderr(), "{}", crate::words::printable(&line.to_string()));
}

/// Writes to the file `path`, or else to standard output, where a reader that has seen enough is no error.
pub fn write(path: Option<&Path>, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    match path.filter(|path| *path != Path::new("-")) {
        Some(path) => write_file(path, fill),
        None => match buffered(io::stdout().lock(), fill) {
            Err(error) if error.chain().any(is_broken_pipe) => Ok(()),
            Err(error) if is_from_writing(&error) => Err(error.context("cannot write to standard output")),
            result => result,
        },
    }
}

fn is_from_writing(error: &anyhow::Error) -> bool {
    error.is::<io::Error>() || error.is::<csv::Error>() || error.is::<tempfile::PersistError>()
}

fn is_broken_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    let in_csv = error.downcast_ref::<csv::Error>().and_then(|error| match error.kind() {
        csv::ErrorKind::Io(error) => Some(error),
        _ => None,
    });
    in_csv.or(error.downcast_ref()).is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn buffered(out: impl Write, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    fill(&mut out)?;
    Ok(out.flush()?)
}

pub fn write_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_with_mode(path, 0o666, fill)
}

/// Like `write_file`, with permissions, which the umask narrows.
pub fn write_with_mode(path: &Path, _mode: u32, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write = || {
        // A device or a pipe must be written to, not replaced.
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return buffered(File::options().write(true).open(path)?, fill);
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(_mode));
        let file = builder.prefix(".heapstats").tempfile_in(path.parent().unwrap_or(Path::new(".")));
        // Without the temporary name, which means nothing to the user.
        let file = file.map_err(|error| io::Error::from(error.kind()))?;
        buffered(file.as_file(), fill)?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error: anyhow::Error| match is_from_writing(&error) {
        true => error.context(format!("cannot write {} (choose another place with -o)", path.display())),
        false => error,
    })
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {} (choose another folder)", folder.display()))
}

/// The folder that a command writes its pictures into, as `name.tag.extension`.
pub struct Folder<'a> {
    path: &'a Path,
    tag: &'a str,
    written: Vec<String>,
}

impl<'a> Folder<'a> {
    pub fn create(path: &'a Path, tag: &'a str) -> Result<Self> {
        create_folder(path).map(|()| Self { path, tag, written: Vec::new() })
    }

    pub fn write(
        &mut self,
        name: &str,
        extension: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.path.join(format!("{name}.{}.{extension}", self.tag));
        self.written.push(path.strip_prefix(".").unwrap_or(&path).display().to_string());
        write_file(&path, |out| Ok(fill(out)?))
    }

    pub fn announce(self) {
        advise(format_args!("wrote {}", self.written.join(", ")));
    }
}

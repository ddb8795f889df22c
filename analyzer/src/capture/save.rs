//! Writes the image of `heapstats dump`, and tells the user what it lacks.

use crate::input::FileKind;
use crate::notes::{self, Note};
use crate::output::{self, Outputs, Progress};
use anyhow::{Context, Result};
use heapstats_format::Facts;
use heapstats_inspect::Inspection;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Lets a stopped process go on, and returns for how long it was stopped.
pub type Pause = Box<dyn FnOnce() -> Duration>;

/// A dump whose image is still to be made.
pub struct Taken {
    pub inspection: Inspection,
    /// The pause of its process, if one was stopped.
    pub pause: Option<Pause>,
    pub progress: Progress,
}

/// The folder of the image at `path`. That it can be written to is checked before the program is stopped for nothing.
pub fn writable_folder(path: Option<&Path>) -> Result<&Path> {
    let folder = path.and_then(Path::parent).filter(|folder| folder.components().next().is_some());
    let folder = folder.unwrap_or(Path::new("."));
    if path.is_none_or(|path| path != Path::new("-") && (path.is_file() || !path.exists())) {
        output::check_writable(folder)?;
    }
    Ok(folder)
}

/// Writes the image of a dump to `path`, or else to the next `heap.dump.<pid>.<n>` in `folder`.
///
/// Returns where it is. Of its notes it prints those that have not been `said`, and adds them there.
pub fn save(
    Taken { inspection, pause, progress }: Taken,
    outputs: &Outputs,
    path: Option<&Path>,
    folder: &Path,
    said: &mut Vec<Note>,
) -> Result<PathBuf> {
    // Before there is a file, which running out of memory would leave behind.
    progress.listener()("tracing");
    let traced = inspection.trace();
    progress.listener()("writing");
    let mut facts = Facts::default();
    let fill = |out: &mut dyn Write| {
        #[cfg(captures)]
        let out = heapstats_dumper::internal::PagingWriter(out);
        traced.write(out).map(|written| facts = written)
    };
    let written = match path {
        Some(path) => outputs.write(Some(path), FileKind::Image, |out| Ok(fill(out)?)).map(|()| path.into())?,
        None => write_numbered(outputs, folder, inspection.pid(), fill)?,
    };
    output::note_result();
    drop(progress);
    let pid = inspection.pid();
    // A process that is still stopped is short of memory, and needs this back first.
    drop(inspection);
    if let Some(end) = pause {
        output::advise(format_args!("process {pid} was stopped for {:.1} ms", end().as_secs_f64() * 1e3));
    }
    for note in notes::of(&facts) {
        if !said.contains(&note) {
            output::advise(format_args!("note: {note}"));
            said.push(note);
        }
    }
    Ok(written)
}

/// Numbers the file and links `dump.bin` to it, as a program does that dumps itself into the same folder.
#[cfg(captures)]
fn write_numbered(
    _: &Outputs,
    folder: &Path,
    pid: u64,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<PathBuf> {
    use heapstats_dumper::internal::publish;
    let written = publish::write(folder, pid as i32, publish::next_number(folder, pid as i32), |file| fill(file));
    Ok(written.context("cannot write the dump (choose another place with -o)")?.1)
}

/// Takes the first number that is free.
#[cfg(not(captures))]
fn write_numbered(
    outputs: &Outputs,
    folder: &Path,
    pid: u64,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<PathBuf> {
    let mut paths = (1..u32::MAX).map(|number| folder.join(format!("heap.dump.{pid}.{number}")));
    let path = paths.find(|path| path.symlink_metadata().is_err()).context("every name is taken; name one with -o")?;
    outputs.write(Some(&path), FileKind::Image, |out| Ok(fill(out)?)).map(|()| path)
}

//! The rules for the files that a command writes: what they may replace, and who may read them.

use super::{print, publish};
use crate::input::FileKind;
use anyhow::{Context, Result, bail};
use same_file::Handle;
use std::fs::Metadata;
use std::io::Write;
use std::path::{Path, PathBuf};

/// The permissions of a file that only its owner may read, and of one that is left to the umask.
const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o666;

/// Writes the results of one command, and knows the files that it reads.
///
/// - No output replaces an input, under any of its names.
/// - A dump or a program is replaced only by a file of its own kind.
/// - An output is private unless everyone may read all the inputs, and the file that it replaces.
pub struct Outputs {
    inputs: Vec<PathBuf>,
    is_private: bool,
}

impl Outputs {
    /// The outputs of a command that reads `inputs`. `-` is standard input.
    pub fn new(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let inputs: Vec<PathBuf> = inputs.into_iter().map(|input| input.as_ref().into()).collect();
        let is_private = !inputs.iter().all(|input| input_metadata(input).is_some_and(|file| is_public(&file)));
        Self { inputs, is_private }
    }

    /// Makes every output private, whatever the inputs are.
    pub fn private(self) -> Self {
        Self { is_private: true, ..self }
    }

    /// Fails if a file of the given `kind` may not be written to `path`. `None` and `-` are standard output.
    ///
    /// [`Self::write`] checks this too. Calling it first saves the user from waiting for a refusal.
    pub fn check(&self, path: Option<&Path>, kind: FileKind) -> Result<()> {
        let Some(path) = named_file(path) else {
            if let Some(input) = self.input_that_is(Handle::stdout().ok()) {
                bail!("standard output is the input {}; redirect it to another file", input.display());
            }
            return Ok(());
        };
        if !path.is_file() {
            return Ok(());
        }
        let shown = path.display();
        if let Some(input) = self.input_that_is(regular_file(path)) {
            let alias = if input == path { String::new() } else { format!(" ({})", input.display()) };
            bail!("will not overwrite {shown}, which is an input{alias}; name another output");
        }
        let existing = FileKind::of_file(path)
            .with_context(|| format!("cannot tell whether {shown} is a dump; remove it, or name another output"))?;
        match protected_name(existing) {
            Some(name) if existing != kind => {
                bail!("will not overwrite {shown}, which is {name}; name another output, or remove it first")
            }
            _ => Ok(()),
        }
    }

    /// Writes what `fill` produces, a file of the given `kind`, to `path`. `None` and `-` are standard output.
    pub fn write(
        &self,
        path: Option<&Path>,
        kind: FileKind,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        self.check(path, kind)?;
        let Some(path) = named_file(path) else { return print(fill) };
        let replaces_private = path.metadata().is_ok_and(|file| !is_public(&file));
        publish(path, if self.is_private || replaces_private { PRIVATE } else { PUBLIC }, fill)
    }

    /// Writes what `fill` produces to standard output.
    pub fn print(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        self.write(None, FileKind::Unknown, fill)
    }

    /// The input that is the same regular file as `output`, through whatever links.
    fn input_that_is(&self, output: Option<Handle>) -> Option<&Path> {
        let output = output.filter(|handle| handle.as_file().metadata().is_ok_and(|file| file.is_file()))?;
        let handle = |input: &Path| if input == Path::new("-") { Handle::stdin().ok() } else { regular_file(input) };
        self.inputs.iter().map(PathBuf::as_path).find(|input| handle(input).as_ref() == Some(&output))
    }
}

/// `path`, unless it stands for standard output. `/dev/stdout` does, and must not be replaced like other links.
fn named_file(path: Option<&Path>) -> Option<&Path> {
    let is_link_to_stdout =
        |path: &Path| path.is_symlink() && regular_file(path).is_some_and(|file| Handle::stdout().ok() == Some(file));
    path.filter(|&path| path != Path::new("-") && !is_link_to_stdout(path))
}

/// The identity of the file at `path`, if it is a regular one. Opening a named pipe would wait for its other end.
fn regular_file(path: &Path) -> Option<Handle> {
    path.is_file().then(|| Handle::from_path(path).ok())?
}

fn input_metadata(input: &Path) -> Option<Metadata> {
    if input == Path::new("-") { Handle::stdin().ok()?.as_file().metadata().ok() } else { input.metadata().ok() }
}

/// Whether everyone may read a file. Its group does not count, because a new file may get another one.
fn is_public(_file: &Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::mode(_file) & 0o004 != 0;
    #[cfg(not(unix))]
    true
}

/// What to call a file of this kind, if no file of another kind may replace it.
fn protected_name(kind: FileKind) -> Option<&'static str> {
    match kind {
        FileKind::Image => Some("a heapstats dump"),
        FileKind::WasmDump => Some("a dump from Emscripten"),
        FileKind::Hprof => Some("a Java heap dump"),
        FileKind::V8Snapshot => Some("a V8 heap snapshot"),
        FileKind::RubyDump => Some("a Ruby heap dump"),
        FileKind::Core => Some("a core dump"),
        // Capture reads these without their being named.
        FileKind::Program | FileKind::WasmModule => Some("a program"),
        _ => None,
    }
}

//! Finds the files behind loaded modules. `debug_files` finds their separate debug info.

use super::Mapping;
use super::debug_files::{Artifact, Downloader};
use bytes::Bytes;
use heapstats_format::facts::Note;
use object::{Object, ObjectSection};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// A parsed ELF file.
pub type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;

self_cell::self_cell!(
    /// A mapped ELF file, with its parsed headers.
    pub struct ElfFile {
        owner: Bytes,
        #[covariant]
        dependent: Elf,
    }
);

impl ElfFile {
    /// Parses `bytes`, if they are a 64-bit ELF file.
    pub(super) fn parse(bytes: Bytes) -> Option<Self> {
        Self::try_new(bytes, |bytes| Elf::parse(bytes)).ok()
    }

    /// The parsed file.
    pub fn elf(&self) -> &Elf<'_> {
        self.borrow_dependent()
    }

    /// All the bytes of the file.
    pub fn bytes(&self) -> &Bytes {
        self.borrow_owner()
    }

    /// The file's GNU build id, which is empty if it has none.
    pub fn build_id(&self) -> &[u8] {
        self.elf().build_id().ok().flatten().unwrap_or_default()
    }

    /// Whether the file is of the build that has `build_id`. An empty one matches any file.
    pub(super) fn is_build(&self, build_id: &[u8]) -> bool {
        build_id.is_empty() || self.build_id() == build_id
    }

    /// Whether the file has its code in it, which a separate debug file has not.
    fn has_code(&self) -> bool {
        self.elf().section_by_name(".text").is_none_or(|section| section.file_range().is_some())
    }

    /// Whether the file has DWARF in it, and not only an empty section of that name.
    pub fn has_debug_info(&self) -> bool {
        let mut sections =
            [".debug_info", ".zdebug_info"].into_iter().filter_map(|name| self.elf().section_by_name(name));
        sections.any(|section| section.file_range().is_some())
    }
}

/// Where the files of the inspected program are.
#[derive(Clone, Debug, Default)]
pub struct FileLocator {
    /// `/proc/<pid>` of a running program, whose links still lead to files that have been replaced.
    pub process: Option<PathBuf>,
    /// What the program's absolute paths are relative to. Empty for this machine's root.
    pub root: PathBuf,
    /// The executable's path, as the program's mappings have it.
    pub program: Option<PathBuf>,
    /// The executable's file, if the user named it.
    pub executable: Option<PathBuf>,
    /// More folders with debug info.
    pub debug_folders: Vec<PathBuf>,
    /// Fetches the files that are not on this machine. It is never set inside the profiled program.
    pub downloader: Option<Arc<dyn Downloader>>,
    /// A note on each file with debug info that was found and could not be used.
    pub(crate) unusable: Notes,
    /// The first file that exists but for which there was no address space left.
    pub(crate) unmapped: OnceLock<PathBuf>,
}

/// A list of notes that grows behind a shared reference. A clone has a list of its own.
#[derive(Debug, Default)]
pub(crate) struct Notes(Mutex<Vec<Note>>);

impl Notes {
    pub fn list(&self) -> MutexGuard<'_, Vec<Note>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clone for Notes {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.list().clone()))
    }
}

impl FileLocator {
    /// Maps the file at `path`, if it is a regular one.
    pub(crate) fn map(&self, path: &Path) -> Option<Bytes> {
        // Opening a pipe would wait for ever.
        path.metadata().ok().filter(|found| found.is_file())?;
        #[allow(unsafe_code)]
        // SAFETY: binaries are replaced, not rewritten, and the parsers check every offset that they follow.
        let mapped = File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
        let mapped = mapped.inspect_err(|error| {
            log::debug!("cannot read {}: {error}", path.display());
            if error.kind() == io::ErrorKind::OutOfMemory {
                self.unmapped.get_or_init(|| path.into());
            }
        });
        mapped.ok().map(Bytes::from_owner)
    }

    /// Maps and parses the file at `path`, if it is a 64-bit ELF file.
    pub(crate) fn open(&self, path: &Path) -> Option<ElfFile> {
        ElfFile::parse(self.map(path)?)
    }

    /// Where the program's absolute `path` is on this machine.
    pub(crate) fn in_root(&self, path: &Path) -> PathBuf {
        if self.root.as_os_str().is_empty() {
            path.into()
        } else {
            self.root.join(path.strip_prefix("/").unwrap_or(path))
        }
    }

    /// The file that is mapped at `mapping`. One with another build id is not it, whatever its name.
    pub(crate) fn module(&self, mapping: &Mapping, is_program: bool, build_id: &[u8]) -> Option<ElfFile> {
        let link = if is_program { "exe".into() } else { format!("map_files/{:x}-{:x}", mapping.start, mapping.end) };
        let path = original_path(&mapping.path);
        // What has taken a deleted file's place is most likely another build, and only a build id could tell.
        let may_be_there = path == mapping.path || !build_id.is_empty() || !self.root.as_os_str().is_empty();
        let places = [
            self.executable.clone().filter(|_| is_program),
            self.process.as_ref().map(|process| process.join(link)),
            may_be_there.then(|| self.in_root(&path)),
        ];
        let is_it = |path: PathBuf| self.open(&path).filter(|file| file.is_build(build_id));
        places.into_iter().flatten().find_map(is_it).or_else(|| {
            let has_code = |path| is_it(path).filter(ElfFile::has_code);
            let copies = (!build_id.is_empty()).then(|| self.copies(&path, build_id))?;
            copies
                .into_iter()
                .find_map(has_code)
                .or_else(|| has_code(self.download(&path, build_id, Artifact::Executable)?))
        })
    }

    /// Where a file called `name` may be that belongs to the module at `path`.
    pub(crate) fn beside(&self, path: &Path, name: &Path) -> Vec<PathBuf> {
        let folders = path.parent().map(|folder| self.in_root(folder)).into_iter();
        let named = self.executable.as_deref().and_then(Path::parent).map(PathBuf::from);
        folders.chain(named).chain(self.debug_folders.iter().cloned()).map(|folder| folder.join(name)).collect()
    }
}

/// `path` without the mark that the kernel puts after a file that has been deleted or replaced.
pub fn original_path(path: &Path) -> PathBuf {
    path.as_os_str().as_encoded_bytes().strip_suffix(b" (deleted)").map_or_else(|| path.into(), path_from_bytes)
}

/// A build id as lowercase hexadecimal digits.
pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A path that Linux has written as `bytes`.
pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    String::from_utf8_lossy(bytes).into_owned().into()
}

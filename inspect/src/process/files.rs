//! Finds the files behind loaded modules, and their separate debug info.

use super::Mapping;
use bytes::Bytes;
use object::{Object, ObjectSection};
use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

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
    fn is_build(&self, build_id: &[u8]) -> bool {
        build_id.is_empty() || self.build_id() == build_id
    }

    /// Whether the file has DWARF in it, and not only an empty section of that name.
    pub fn has_debug_info(&self) -> bool {
        self.elf().section_by_name(".debug_info").is_some_and(|section| section.file_range().is_some())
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
    /// The first file that exists but for which there was no address space left.
    pub(crate) unmapped: OnceCell<PathBuf>,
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
        ElfFile::try_new(self.map(path)?, |bytes| Elf::parse(bytes)).ok()
    }

    /// The first of `candidates` that is an ELF file and is `wanted`, with its path.
    fn first(&self, candidates: Vec<PathBuf>, wanted: impl Fn(&ElfFile) -> bool) -> Option<(PathBuf, ElfFile)> {
        let mut files = candidates.into_iter().filter_map(|path| self.open(&path).map(|file| (path, file)));
        files.find(|(path, file)| {
            let is_wanted = wanted(file);
            if !is_wanted {
                log::debug!("passing over {}: it is another build, or has no debug info", path.display());
            }
            is_wanted
        })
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
        let candidates = [
            self.executable.clone().filter(|_| is_program),
            self.process.as_ref().map(|process| process.join(link)),
            Some(self.in_root(&mapping.path)),
        ];
        self.first(candidates.into_iter().flatten().collect(), |file| file.is_build(build_id)).map(|(_, file)| file)
    }

    /// Where a file called `name` may be that belongs to the module at `path`.
    pub(crate) fn beside(&self, path: &Path, name: &Path) -> Vec<PathBuf> {
        let folders = path.parent().map(|folder| self.in_root(folder)).into_iter();
        let named = self.executable.as_deref().and_then(Path::parent).map(PathBuf::from);
        folders.chain(named).chain(self.debug_folders.iter().cloned()).map(|folder| folder.join(name)).collect()
    }

    /// The file into which dwz has moved what the debug `file` of the module at `path` shares with others.
    pub(crate) fn supplement(&self, path: &Path, file: &ElfFile) -> Option<ElfFile> {
        let (name, build_id) = file.elf().gnu_debugaltlink().ok()??;
        let name = path_from_bytes(name);
        let mut candidates = vec![self.in_root(&path.parent()?.join(&name))];
        candidates.extend(self.beside(path, name.file_name()?.as_ref()));
        let found = self.first(candidates, |found| found.is_build(build_id));
        let found = found.or_else(|| self.debug_file(path, None, build_id));
        match &found {
            Some((found, _)) => log::info!("{}: dwz's shared debug info is in {}", path.display(), found.display()),
            None => log::info!("{}: dwz's shared debug info, {}, is missing", path.display(), name.display()),
        }
        found.map(|(_, file)| file)
    }

    /// The separate debug file of the module at `path`, and where it is. It is found by build id or by `.gnu_debuglink`.
    pub(crate) fn debug_file(
        &self,
        path: &Path,
        file: Option<&ElfFile>,
        build_id: &[u8],
    ) -> Option<(PathBuf, ElfFile)> {
        let system = [self.in_root(Path::new("/usr/lib/debug")), "/usr/lib/debug".into()];
        let folders = || self.debug_folders.iter().chain(&system);
        let (folder, name) = (path.parent()?, Path::new(path.file_name()?));
        let link = file.and_then(|file| file.elf().gnu_debuglink().ok()?);
        let mut names = vec![PathBuf::from(format!("{}.debug", name.display())), name.into()];
        names.splice(..0, link.map(|(name, _)| path_from_bytes(name)));
        let mut candidates: Vec<PathBuf> =
            build_id_path(build_id).iter().flat_map(|id| folders().map(move |folder| folder.join(id))).collect();
        for name in &names {
            candidates.extend([folder.join(name), folder.join(".debug").join(name)].map(|path| self.in_root(&path)));
            let mirrored = folder.strip_prefix("/").unwrap_or(folder).join(name);
            candidates.extend(folders().flat_map(|folder| [folder.join(name), folder.join(&mirrored)]));
        }
        let matches = |found: &ElfFile| match link {
            _ if !build_id.is_empty() => found.is_build(build_id),
            Some((_, checksum)) => crc32fast::hash(found.bytes()) == checksum,
            None => false,
        };
        self.first(candidates, |found| found.has_debug_info() && matches(found))
    }
}

/// A build id as lowercase hexadecimal digits.
pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where a folder of debug info keeps the file that has `build_id`.
fn build_id_path(build_id: &[u8]) -> Option<PathBuf> {
    let hex = hex(build_id);
    Some(format!(".build-id/{}/{}.debug", hex.get(..2)?, &hex[2..]).into())
}

/// A path that Linux has written as `bytes`.
pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    String::from_utf8_lossy(bytes).into_owned().into()
}

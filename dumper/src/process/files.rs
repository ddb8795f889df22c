//! Finds the files behind loaded modules, and their separate debug info.

use object::Object;
use std::fs::File;
use std::path::{Path, PathBuf};

pub type Elf = object::read::elf::ElfFile64<'static, object::LittleEndian>;

#[derive(Clone, Debug, Default)]
pub struct Locator {
    /// `/proc/<pid>`, whose links still lead to files that have been replaced.
    pub process: Option<PathBuf>,
    /// What the program's absolute paths are relative to.
    pub root: PathBuf,
    /// The program's path, as its mappings have it.
    pub program: Option<PathBuf>,
    /// The program's file, if the user named it.
    pub executable: Option<PathBuf>,
    pub debug_folders: Vec<PathBuf>,
}

impl Locator {
    /// `debug_folders` are separated by colons.
    pub fn of_process(process: &str, debug_folders: &Path) -> Self {
        let process = Path::new("/proc").join(process);
        let debug_folders = std::env::split_paths(debug_folders).filter(|folder| folder.components().next().is_some());
        Self {
            root: process.join("root"),
            program: std::fs::read_link(process.join("exe")).ok(),
            process: Some(process),
            executable: None,
            debug_folders: debug_folders.collect(),
        }
    }

    pub fn in_root(&self, path: &Path) -> PathBuf {
        if self.root.as_os_str().is_empty() {
            path.into()
        } else {
            self.root.join(path.strip_prefix("/").unwrap_or(path))
        }
    }

    /// The file that is mapped at `mapping`. One with another build id is not it, whatever its name.
    pub fn module(&self, mapping: &super::Mapping, is_program: bool, build_id: &[u8]) -> Option<Elf> {
        let link = if is_program { "exe".into() } else { format!("map_files/{:x}-{:x}", mapping.start, mapping.end) };
        let candidates = [
            self.executable.clone().filter(|_| is_program),
            self.process.as_ref().map(|process| process.join(link)),
            Some(self.in_root(&mapping.path)),
        ];
        candidates.into_iter().flatten().filter_map(|path| open(&path)).find(|elf| has_build_id(elf, build_id))
    }

    /// Where a file called `name` may be that belongs to the module at `path`.
    pub fn beside(&self, path: &Path, name: &Path) -> Vec<PathBuf> {
        let folders = path.parent().map(|folder| self.in_root(folder)).into_iter();
        let named = self.executable.as_deref().and_then(Path::parent).map(PathBuf::from);
        folders.chain(named).chain(self.debug_folders.iter().cloned()).map(|folder| folder.join(name)).collect()
    }

    /// The file into which dwz has moved what `elf` shares with others.
    pub fn supplement(&self, path: &Path, elf: &Elf) -> Option<Elf> {
        let (name, build_id) = elf.gnu_debugaltlink().ok()??;
        let name = PathBuf::from(&*String::from_utf8_lossy(name));
        let mut candidates = vec![self.in_root(&path.parent()?.join(&name))];
        candidates.extend(self.beside(path, name.file_name()?.as_ref()));
        let found = candidates.iter().filter_map(|path| open(path)).find(|found| has_build_id(found, build_id));
        found.or_else(|| self.debug_file(path, None, build_id))
    }

    /// The separate debug file of the module at `path`, by build id or by `.gnu_debuglink`.
    pub fn debug_file(&self, path: &Path, elf: Option<&Elf>, build_id: &[u8]) -> Option<Elf> {
        let system = [self.in_root(Path::new("/usr/lib/debug")), "/usr/lib/debug".into()];
        let folders = || self.debug_folders.iter().chain(&system);
        let (folder, name) = (path.parent()?, Path::new(path.file_name()?));
        let link = elf.and_then(|elf| elf.gnu_debuglink().ok()?);
        let mut names = vec![PathBuf::from(format!("{}.debug", name.display())), name.into()];
        names.splice(..0, link.map(|(name, _)| PathBuf::from(&*String::from_utf8_lossy(name))));
        let mut candidates: Vec<PathBuf> =
            build_id_path(build_id).iter().flat_map(|id| folders().map(move |folder| folder.join(id))).collect();
        for name in &names {
            candidates.extend([folder.join(name), folder.join(".debug").join(name)].map(|path| self.in_root(&path)));
            let mirrored = folder.strip_prefix("/").unwrap_or(folder).join(name);
            candidates.extend(folders().flat_map(|folder| [folder.join(name), folder.join(&mirrored)]));
        }
        let matches = |found: &Elf| match link {
            _ if !build_id.is_empty() => has_build_id(found, build_id),
            Some((_, checksum)) => crc32fast::hash(found.data()) == checksum,
            None => false,
        };
        candidates.iter().filter_map(|path| open(path)).find(|found| has_debug_info(found) && matches(found))
    }
}

pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn build_id_path(build_id: &[u8]) -> Option<PathBuf> {
    let hex = hex(build_id);
    Some(format!(".build-id/{}/{}.debug", hex.get(..2)?, &hex[2..]).into())
}

fn has_build_id(elf: &Elf, build_id: &[u8]) -> bool {
    build_id.is_empty() || elf.build_id().ok().flatten() == Some(build_id)
}

pub fn has_debug_info(elf: &Elf) -> bool {
    elf.section_by_name(".debug_info").is_some_and(|section| object::ObjectSection::file_range(&section).is_some())
}

/// The mapping is never undone: a process captures one heap.
pub fn map(path: &Path) -> Option<&'static [u8]> {
    // Opening a pipe would wait for ever.
    path.metadata().ok().filter(|found| found.is_file())?;
    // SAFETY: binaries are replaced, not rewritten, and the parsers check every offset that they follow.
    let map = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    Some(Box::leak(Box::new(map)))
}

pub fn open(path: &Path) -> Option<Elf> {
    Elf::parse(map(path)?).ok()
}

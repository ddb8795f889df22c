//! Finds debug info that is shipped apart from its module: in the usual folders, in the user's, or on a server.
//!
//! A file counts only if it is of the same build. If none is, the first that was passed over gets a note.

use super::files::{hex, path_from_bytes};
use super::{ElfFile, FileLocator};
use gimli::Reader;
use heapstats_format::facts::Note;
use object::{Object, ObjectSection};
use std::fmt::Debug;
use std::path::{Component, Path, PathBuf};

/// Where distributions install debug info.
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// The reason in the note on a download.
const DOWNLOAD_FAILED: &str = "download-failed";

/// One of the files that belong to a build id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Artifact {
    /// The file with the debug info.
    DebugInfo,
    /// The executable or the library itself.
    Executable,
}

impl Artifact {
    /// What debuginfod calls it, in a URL and in its cache.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::DebugInfo => "debuginfo",
            Self::Executable => "executable",
        }
    }
}

/// Why a server could not be asked, or did not send all of a file.
#[derive(Clone, Debug)]
pub struct DownloadError {
    /// What was asked for.
    pub url: String,
    /// What went wrong.
    pub cause: String,
}

/// Fetches files by build id.
pub trait Downloader: Debug + Send + Sync {
    /// The path of a copy of the `artifact` of the module `name`, whose build id in hexadecimal is `build_id`.
    /// It is `None` if no server has one.
    fn download(&self, name: &str, build_id: &str, artifact: Artifact) -> Result<Option<PathBuf>, DownloadError>;
}

/// What is wrong with the file at `path` as one of the build whose id in hexadecimal is `build_id`, if anything is.
///
/// A file that cannot be opened or mapped is not judged.
pub fn fault_of_download(path: &Path, build_id: &str) -> Option<&'static str> {
    let bytes = FileLocator::default().map(path)?;
    if !bytes.starts_with(&object::elf::ELFMAG) {
        return Some("no ELF file");
    }
    let is_whole = |file: &ElfFile| file.elf().sections().all(|section| section.data().is_ok());
    let Some(file) = ElfFile::parse(bytes).filter(is_whole) else { return Some("a file that is cut off") };
    let is_supplement = supplement_section(&file).is_some_and(|(name, id)| name.is_empty() && hex(id) == build_id);
    (hex(file.build_id()) != build_id && !is_supplement).then_some("a file of another build")
}

/// Why a file with debug info could not be used.
pub enum Flaw {
    OtherBuild,
    /// The text says what cannot be read.
    Unreadable(String),
    /// The path is that of dwz's common file.
    SupplementMissing(PathBuf),
    DownloadFailed(String),
}

/// An ELF file, and where it was found.
pub struct FoundFile {
    pub path: PathBuf,
    pub file: ElfFile,
}

impl FileLocator {
    /// Notes that the debug info in `file`, for the module at `module`, could not be used.
    pub(crate) fn report(&self, module: &Path, file: &Path, flaw: Flaw) {
        let (reason, detail) = match flaw {
            Flaw::OtherBuild => ("other-build", String::new()),
            Flaw::Unreadable(what) => ("unreadable", what),
            Flaw::SupplementMissing(path) => ("supplement-missing", path.display().to_string()),
            Flaw::DownloadFailed(cause) => (DOWNLOAD_FAILED, cause),
        };
        let (module, file) = (file_name(module), file.display().to_string());
        log::info!("{module}: cannot use {file}: {reason} {detail}");
        let note = Note::DebugInfoUnusable { module, file, reason: reason.into(), detail };
        let mut notes = self.unusable.list();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// A note on each file that has been reported so far.
    pub(crate) fn problems(&self) -> Vec<Note> {
        self.unusable.list().clone()
    }

    /// Has the downloader fetch what a later dump from inside the program at `path` will need.
    ///
    /// Returns the URL and the cause of each download that has failed.
    pub fn prefetch(&self, path: &Path) -> Vec<(String, String)> {
        if let Some(file) = self.open(path).filter(|file| !file.has_debug_info())
            && let Some(found) = self.debug_file(path, Some(&file), file.build_id())
        {
            self.supplement(path, &found.path, &found.file);
        }
        let failure = |note| match note {
            Note::DebugInfoUnusable { file, reason, detail, .. } if reason == DOWNLOAD_FAILED => Some((file, detail)),
            _ => None,
        };
        self.problems().into_iter().filter_map(failure).collect()
    }

    pub(super) fn download(&self, module: &Path, build_id: &[u8], artifact: Artifact) -> Option<PathBuf> {
        let downloader = self.downloader.as_ref().filter(|_| !build_id.is_empty())?;
        let report = |DownloadError { url, cause }| self.report(module, url.as_ref(), Flaw::DownloadFailed(cause));
        downloader.download(&file_name(module), &hex(build_id), artifact).map_err(report).ok()?
    }

    /// The user's folders of debug info, and then the system's.
    fn all_debug_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.debug_folders.clone();
        // A package may have been unpacked into one.
        folders.extend(self.debug_folders.iter().map(|folder| folder.join(relative(SYSTEM_FOLDER.as_ref()))));
        folders.extend([self.in_root(SYSTEM_FOLDER.as_ref()), SYSTEM_FOLDER.into()]);
        folders.dedup();
        folders
    }

    /// Where the folders of debug info would keep the file that has `build_id`. One may be a cache of debuginfod's.
    fn by_build_id(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let id = hex(build_id);
        let Some((first, rest)) = id.split_at_checked(2) else { return Vec::new() };
        let names = [format!(".build-id/{first}/{rest}.debug"), format!("{id}/{}", Artifact::DebugInfo.keyword())];
        self.all_debug_folders().iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).collect()
    }

    /// Where the folders of debug info would keep a file called `name` for the module in `home`.
    fn by_name(&self, home: &Path, name: &Path) -> Vec<PathBuf> {
        let mut paths = self.beside(&home.join(name), name);
        paths.push(self.in_root(&home.join(".debug").join(name)));
        for folder in self.all_debug_folders() {
            paths.extend([folder.join(name), folder.join(relative(home)).join(name)]);
        }
        paths
    }

    /// Where the module at `path`, which has `build_id`, may have a copy or a debug file.
    pub(super) fn copies(&self, path: &Path, build_id: &[u8]) -> Vec<PathBuf> {
        let (home, name) = (path.parent().unwrap_or(path), file_name(path));
        let named = [format!("{name}.debug"), name].into_iter().flat_map(|name| self.by_name(home, name.as_ref()));
        self.by_build_id(build_id).into_iter().chain(named).collect()
    }

    /// The first of `candidates`, or else the download for `build_id`, that `judge` accepts for the module at `module`.
    ///
    /// `judge` says whether a file is of the right build, or nothing if it has no debug info to offer.
    fn search(
        &self,
        module: &Path,
        candidates: Vec<PathBuf>,
        build_id: &[u8],
        judge: impl Fn(&ElfFile) -> Option<bool>,
    ) -> Option<FoundFile> {
        let mut passed_over = None;
        let download = std::iter::once_with(|| self.download(module, build_id, Artifact::DebugInfo)).flatten();
        for path in candidates.into_iter().chain(download) {
            // debuginfod's cache has an empty file for what no server has.
            if !path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
                continue;
            }
            let flaw = match self.open(&path).map(|file| (judge(&file), file)) {
                Some((Some(true), file)) => return Some(FoundFile { path, file }),
                Some((Some(false), _)) => Flaw::OtherBuild,
                // The module's own name may be that of anything, such as a script.
                None if path.file_name() != module.file_name() && self.unmapped.get().is_none() => {
                    let denied = std::fs::File::open(&path).err().map(|error| error.kind().to_string());
                    Flaw::Unreadable(denied.unwrap_or("it is cut off, or no 64-bit ELF file".into()))
                }
                _ => continue,
            };
            log::debug!("passing over {}", path.display());
            passed_over.get_or_insert((path, flaw));
        }
        let (path, flaw) = passed_over?;
        self.report(module, &path, flaw);
        None
    }

    /// The separate debug file of the module at `path`. It is found by build id, by name or by `.gnu_debuglink`.
    ///
    /// If none has DWARF, a file that has only symbols will do.
    pub(crate) fn debug_file(&self, path: &Path, file: Option<&ElfFile>, build_id: &[u8]) -> Option<FoundFile> {
        let link = file.and_then(|file| file.elf().gnu_debuglink().ok()?);
        let mut candidates = self.copies(path, build_id);
        candidates.extend(
            link.iter().flat_map(|(name, _)| self.by_name(path.parent().unwrap_or(path), &path_from_bytes(name))),
        );
        let is_same_build = |found: &ElfFile| match link {
            _ if !build_id.is_empty() => Some(found.is_build(build_id)),
            Some((_, checksum)) => Some(crc32fast::hash(found.bytes()) == checksum),
            None => None,
        };
        let has_symbols = |file: &ElfFile| file.elf().symbol_table().is_some();
        let with_symbols = |path: &PathBuf| {
            let file = self.open(path).filter(|found| has_symbols(found) && is_same_build(found) == Some(true))?;
            Some(FoundFile { path: path.clone(), file })
        };
        let with_dwarf = self.search(path, candidates.clone(), build_id, |found| {
            found.has_debug_info().then(|| is_same_build(found))?
        });
        with_dwarf.or_else(|| candidates.iter().filter(|_| !file.is_some_and(has_symbols)).find_map(with_symbols))
    }

    /// The file into which dwz has moved what the debug `file` at `path` shares with others. It is for `module`.
    pub(crate) fn supplement(&self, module: &Path, path: &Path, file: &ElfFile) -> Option<ElfFile> {
        let (link, id) = file.elf().gnu_debugaltlink().ok().flatten().or_else(|| supplement_section(file))?;
        let link = path_from_bytes(link);
        // A relative link starts at the real file, to which one in `.build-id` may only lead.
        let homes = [path.canonicalize().ok(), Some(path.into())].into_iter().flatten();
        let homes: Vec<PathBuf> = homes.filter_map(|path| Some(path.parent()?.into())).collect();
        let mut candidates = match link.has_root() {
            true => vec![self.in_root(&link)],
            false => homes.iter().map(|home| home.join(&link)).collect(),
        };
        candidates.extend(self.by_build_id(id));
        // The files may have been moved, and have kept any number of the folders above them.
        let parts: Vec<_> = link.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        for folder in self.all_debug_folders().iter().chain(&homes) {
            candidates.extend((0..parts.len()).map(|first| folder.join(PathBuf::from_iter(&parts[first..]))));
        }
        candidates.extend(self.beside(module, link.file_name()?.as_ref()));
        let has_id =
            |found: &ElfFile| Some(found.is_build(id) || supplement_section(found).is_some_and(|own| own == (b"", id)));
        let Some(found) = self.search(module, candidates, id, has_id) else {
            self.report(module, path, Flaw::SupplementMissing(link));
            return None;
        };
        log::info!("{}: dwz's shared debug info is in {}", module.display(), found.path.display());
        Some(found.file)
    }
}

/// The name and the checksum in the `.debug_sup` section of DWARF 5. The common file's own has no name.
fn supplement_section(file: &ElfFile) -> Option<(&[u8], &[u8])> {
    let bytes = file.elf().section_by_name(".debug_sup")?.data().ok()?;
    // They come after the version and a flag.
    let mut rest = gimli::EndianSlice::new(bytes.get(3..)?, gimli::LittleEndian);
    let (name, length) = (rest.read_null_terminated_slice().ok()?, rest.read_uleb128().ok()?);
    Some((name.slice(), rest.slice().get(..length as usize)?))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// `path` without its leading slash.
fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

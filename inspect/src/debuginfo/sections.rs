//! A module's debug sections, wherever they were shipped: compressed, split off, packaged, or shared through dwz.

use super::{Dwarf, Reader, Storage};
use crate::process::debug_files::Flaw;
use crate::process::files::Elf;
use crate::process::{FileLocator, Module};
use gimli::{DwarfPackage, DwoId, LittleEndian, SectionId};
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A claim beyond this is damage, not debug info.
const LARGEST_SECTION: u64 = 8 << 30;

/// The debug info of one module.
pub struct Sections<'a> {
    /// The sections of the module's debug file, with those of dwz's common file.
    pub dwarf: &'a Arc<Dwarf<'a>>,
    /// The module's `.dwp` file.
    package: Option<DwarfPackage<Reader<'a>>>,
    source: Source<'a>,
}

/// Whose files are read, and where their bytes are kept.
#[derive(Clone, Copy)]
struct Source<'a> {
    storage: &'a Storage<'a>,
    module: &'a Module,
    files: &'a FileLocator,
}

impl<'a> Sections<'a> {
    /// The debug info of the native `module`, if it has any.
    pub fn load(storage: &'a Storage<'a>, module: &'a Module, files: &'a FileLocator) -> Option<Self> {
        let source = Source { storage, module, files };
        let (path, file) = module.debug_file(files)?;
        let mut dwarf = source.dwarf(&path, file.elf(), |id| Some(id.name()))?;
        if let Some(shared) = files.supplement(&module.path, &path, file) {
            dwarf.set_sup(source.dwarf(&path, &source.keep(shared.bytes().clone())?, |id| Some(id.name()))?);
        }
        Some(Self { dwarf: storage.shared_sections.alloc(Arc::new(dwarf)), package: source.package(&path), source })
    }

    /// The sections of the split unit that has `id`. Its skeleton gives the `name` of its `.dwo` file, and the `folder`
    /// in which that was built.
    pub fn split_unit(&self, id: DwoId, folder: Option<Reader>, name: Option<Reader>) -> Option<Dwarf<'a>> {
        let Source { module, files, .. } = self.source;
        if let Some(packaged) = self.package.as_ref().and_then(|package| package.find_cu(id, self.dwarf).ok()?) {
            return Some(packaged);
        }
        let name = PathBuf::from(&*name?.to_string_lossy());
        let built_at = Path::new(&*folder.map(|folder| folder.to_string_lossy()).unwrap_or_default()).join(&name);
        let moved = [&name, Path::new(name.file_name()?)].into_iter().flat_map(|name| files.beside(&module.path, name));
        let mut stale = None;
        let found = [files.in_root(&built_at)].into_iter().chain(moved).find_map(|path| {
            let mut split = self.source.dwarf(&path, &self.source.open(&path)?, SectionId::dwo_name)?;
            split.make_dwo(self.dwarf);
            // A file left over from another build would give wrong types.
            let mut units = split.units();
            let mut headers = std::iter::from_fn(|| units.next().ok()?).filter(|header| signature(header).is_none());
            let is_ours = headers.any(|header| split.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)));
            stale.get_or_insert(path);
            is_ours.then_some(split)
        });
        if let (None, Some(path)) = (&found, stale) {
            files.report(&module.path, &path, Flaw::OtherBuild);
        }
        found
    }

    /// The sections of each type unit in the `.dwp` file.
    pub fn packaged_types(&self) -> impl Iterator<Item = Dwarf<'a>> {
        let rows =
            self.package.iter().flat_map(|package| (1..=package.tu_index.unit_count()).map(move |row| (package, row)));
        rows.map_while(|(package, row)| package.tu_sections(row, self.dwarf).ok())
    }
}

/// The signature of a type unit, and the offset of its type.
pub fn signature(header: &gimli::UnitHeader<Reader>) -> Option<(u64, u32)> {
    match header.type_() {
        gimli::UnitType::Type { type_signature, type_offset }
        | gimli::UnitType::SplitType { type_signature, type_offset } => Some((type_signature.0, type_offset.0 as u32)),
        _ => None,
    }
}

impl<'a> Source<'a> {
    /// Keeps the `bytes` of an ELF file, and parses them.
    fn keep(self, bytes: bytes::Bytes) -> Option<Elf<'a>> {
        Elf::parse(self.storage.bytes.alloc(bytes)).ok()
    }

    /// The ELF file at `path`, if there is one.
    fn open(self, path: &Path) -> Option<Elf<'a>> {
        let elf = self.keep(self.files.map(path)?);
        if elf.is_none() {
            self.report(path, "it is cut off, or no 64-bit ELF file");
        }
        elf
    }

    fn report(self, path: &Path, problem: &str) {
        self.files.report(&self.module.path, path, Flaw::Unreadable(problem.into()));
    }

    /// The module's `.dwp` file. `debug_path` is that of the file with its skeletons.
    fn package(self, debug_path: &Path) -> Option<DwarfPackage<Reader<'a>>> {
        let names = [self.module.name.as_ref(), self.module.path.file_name()?, debug_path.file_name()?];
        let names = names.map(|name| PathBuf::from(format!("{}.dwp", name.display())));
        let places =
            |name: &PathBuf| [self.files.beside(&self.module.path, name), vec![debug_path.with_file_name(name)]];
        names.iter().flat_map(places).flatten().find_map(|path| {
            let elf = self.open(&path)?;
            log::info!("{}: split debug info is in {}", self.module.name, path.display());
            let package =
                DwarfPackage::load(|id| Ok(self.section(&path, &elf, id.dwo_name())), Reader::new(&[], LittleEndian));
            package.inspect_err(|error: &gimli::Error| self.report(&path, &error.to_string())).ok()
        })
    }

    /// The debug sections of `elf`, which is at `path`. Each is called what `name` says.
    fn dwarf(self, path: &Path, elf: &Elf<'a>, name: fn(SectionId) -> Option<&'static str>) -> Option<Dwarf<'a>> {
        Dwarf::load(|id| Ok::<_, ()>(self.section(path, elf, name(id)))).ok()
    }

    /// The sections of `elf` that have `name`, unpacked and joined. In a `.dwo` file, GCC gives each type unit its own.
    fn section(self, path: &Path, elf: &Elf<'a>, name: Option<&str>) -> Reader<'a> {
        // Never read, and worth not unpacking.
        let name = name.filter(|name| !name.starts_with(".debug_macro") && !name.starts_with(".debug_aranges"));
        let is_wanted = |own: &str| name.is_some_and(|name| own == name || own.strip_prefix(".z") == name.get(1..));
        let mut joined = Cow::Borrowed(&[][..]);
        for section in elf.sections().filter(|section| section.name().is_ok_and(is_wanted)) {
            let packed = section.compressed_data().ok();
            let packed = packed.filter(|data| data.uncompressed_size < LARGEST_SECTION - joined.len() as u64);
            match packed.and_then(|data| data.decompress().ok()) {
                Some(bytes) if joined.is_empty() => joined = bytes,
                Some(bytes) if (joined.len() + bytes.len()) as u64 <= LARGEST_SECTION => {
                    joined.to_mut().extend_from_slice(&bytes)
                }
                _ => self.report(path, &format!("its section {} is damaged", name.unwrap_or_default())),
            }
        }
        let bytes: &[u8] = match joined {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.storage.bytes.alloc(bytes.into()),
        };
        Reader::new(bytes, LittleEndian)
    }
}

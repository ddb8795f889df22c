//! Finds a module's units, wherever they were shipped: compressed, split off, packaged, or shared through dwz.

use super::{DebugInfo, Dwarf, Language, Reader, Storage, Unit};
use crate::process::files::Elf;
use crate::process::{FileLocator, Module};
use gimli::{LittleEndian, SectionId};
use heapstats_format::facts::Note;
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

/// A claim beyond this is damage, not debug info.
const LARGEST_SECTION: u64 = 8 << 30;

impl<'a> Storage<'a> {
    /// Keeps the `bytes` of an ELF file, and parses them.
    fn keep(&'a self, bytes: &bytes::Bytes) -> Option<Elf<'a>> {
        Elf::parse(self.bytes.alloc(bytes.clone())).ok()
    }

    /// The section of `elf` that has `name`, unpacked. It is empty if there is none.
    fn section(&'a self, elf: &Elf<'a>, name: Option<&str>) -> Result<Reader<'a>, gimli::Error> {
        // Never read, and worth not unpacking.
        let name = name.filter(|name| !name.starts_with(".debug_macro") && !name.starts_with(".debug_aranges"));
        let data = name.and_then(|name| {
            let data = elf.section_by_name(name).or_else(|| elf.section_by_name(&name.replace(".debug", ".zdebug")))?;
            data.compressed_data().ok().filter(|data| data.uncompressed_size < LARGEST_SECTION)?.decompress().ok()
        });
        let bytes: &[u8] = match data.unwrap_or_default() {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.bytes.alloc(bytes.into()),
        };
        Ok(Reader::new(bytes, LittleEndian))
    }

    /// The debug sections of `elf`, each of which is called what `name` says.
    fn dwarf(&'a self, elf: &Elf<'a>, name: fn(SectionId) -> Option<&'static str>) -> Option<Dwarf<'a>> {
        Dwarf::load(|id| self.section(elf, name(id))).ok()
    }
}

impl<'a> DebugInfo<'a> {
    /// Adds the units of `module`, if it has any.
    pub(super) fn load(&mut self, module: &'a Module, files: &FileLocator) -> Option<()> {
        let storage = self.storage;
        if let Some(wasm) = &module.wasm {
            let dwarf = Dwarf::load(|id| Ok::<_, ()>(Reader::new(wasm.section(id.name()), LittleEndian))).ok()?;
            self.add_units(storage.sections.alloc(dwarf), None, module, 0..0);
            return Some(());
        }
        let file = module.separate_debug.as_ref().or(module.file.as_ref()).filter(|file| file.has_debug_info())?;
        let mut dwarf = storage.dwarf(file.elf(), |id| Some(id.name()))?;
        if let Some(shared) = files.supplement(&module.path, file) {
            dwarf.set_sup(storage.dwarf(&storage.keep(shared.bytes())?, |id| Some(id.name()))?);
        }
        let dwarf = &*storage.sections.alloc(dwarf);
        let supplement = dwarf.sup().map_or(0..0, |shared| self.add_units(shared, None, module, 0..0));
        let units = self.add_units(dwarf, None, module, supplement);
        let package =
            files.beside(&module.path, Path::new(&format!("{}.dwp", module.name))).into_iter().find_map(|path| {
                let elf = storage.keep(&files.map(&path)?)?;
                log::info!("{}: split debug info is in {}", module.name, path.display());
                gimli::DwarfPackage::load(|id| storage.section(&elf, id.dwo_name()), Reader::new(&[], LittleEndian))
                    .ok()
            });
        let mut missing = Vec::new();
        for position in units {
            let header = self.units[position as usize].header;
            // A skeleton has next to nothing in it.
            let Some(skeleton) = (header.unit_length() < 1 << 20).then(|| dwarf.unit(header).ok()).flatten() else {
                continue;
            };
            let Some(id) = skeleton.dwo_id else { continue };
            let packaged = package.as_ref().and_then(|package| package.find_cu(id, dwarf).ok()?);
            match packaged.or_else(|| split_file(storage, dwarf, &skeleton, module, files)) {
                Some(split) => _ = self.add_units(storage.sections.alloc(split), Some((dwarf, header)), module, 0..0),
                None => missing.extend(split_name(dwarf, &skeleton)),
            }
        }
        if let Some(first) = missing.first() {
            let (first, files) = (first.display().to_string(), missing.len() as u64);
            self.problems.push(Note::SplitDebugInfoMissing { module: module.name.clone(), first, files });
        }
        Some(())
    }

    /// Adds the units in `dwarf`, and returns the positions of those that other entries can refer to by offset.
    fn add_units(
        &mut self,
        dwarf: &'a Dwarf<'a>,
        skeleton: Option<(&'a Dwarf<'a>, gimli::UnitHeader<Reader<'a>>)>,
        module: &Module,
        supplement: std::ops::Range<u32>,
    ) -> std::ops::Range<u32> {
        let (mut units, mut type_units) = (dwarf.units(), dwarf.type_units());
        let mut headers: Vec<_> = std::iter::from_fn(|| units.next().ok()?).collect();
        let siblings = self.units.len() as u32..(self.units.len() + headers.len()) as u32;
        headers.extend(std::iter::from_fn(|| type_units.next().ok()?));
        self.units.extend(headers.into_iter().map(|header| Unit {
            dwarf,
            header,
            skeleton,
            bias: module.bias,
            language: Language::C,
            siblings: siblings.clone(),
            supplement: supplement.clone(),
            parsed: <_>::default(),
            parents: <_>::default(),
        }));
        siblings
    }
}

/// The name of the `.dwo` file that `skeleton` stands for.
fn split_name<'a>(dwarf: &Dwarf<'a>, skeleton: &gimli::Unit<Reader<'a>>) -> Option<PathBuf> {
    Some(dwarf.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?.to_string_lossy().into_owned().into())
}

/// The sections of the `.dwo` file that `skeleton` stands for.
fn split_file<'a>(
    storage: &'a Storage<'a>,
    dwarf: &Dwarf<'a>,
    skeleton: &gimli::Unit<Reader<'a>>,
    module: &Module,
    files: &FileLocator,
) -> Option<Dwarf<'a>> {
    let name = split_name(dwarf, skeleton)?;
    let built_at =
        Path::new(&*skeleton.comp_dir.map(|folder| folder.to_string_lossy()).unwrap_or_default()).join(&name);
    let candidates =
        [files.in_root(&built_at)].into_iter().chain(files.beside(&module.path, name.file_name()?.as_ref()));
    candidates.filter_map(|path| storage.keep(&files.map(&path)?)).find_map(|elf| {
        let mut split = storage.dwarf(&elf, SectionId::dwo_name)?;
        split.make_dwo(dwarf);
        // A file left over from another build would give wrong types.
        let mut units = split.units();
        let ours = std::iter::from_fn(|| units.next().ok()?)
            .any(|header| split.unit(header).is_ok_and(|unit| unit.dwo_id == skeleton.dwo_id));
        ours.then_some(split)
    })
}

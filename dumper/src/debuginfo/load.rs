//! Finds a module's units, wherever they were shipped: compressed, split off, packaged, or shared through dwz.

use super::{DebugInfo, Dwarf, Language, Reader, Unit};
use crate::process::{Elf, Locator, Module, files};
use gimli::{LittleEndian, SectionId};
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

/// A claim beyond this is damage, not debug info.
const LARGEST_SECTION: u64 = 8 << 30;

fn section(elf: &Elf, name: Option<&str>) -> Result<Reader, gimli::Error> {
    // Never read, and worth not unpacking.
    let name = name.filter(|name| !name.starts_with(".debug_macro") && !name.starts_with(".debug_aranges"));
    let data = name.and_then(|name| {
        let data = elf.section_by_name(name).or_else(|| elf.section_by_name(&name.replace(".debug", ".zdebug")))?;
        data.compressed_data().ok().filter(|data| data.uncompressed_size < LARGEST_SECTION)?.decompress().ok()
    });
    let bytes = match data.unwrap_or_default() {
        Cow::Borrowed(bytes) => bytes,
        Cow::Owned(bytes) => bytes.leak(),
    };
    Ok(Reader::new(bytes, LittleEndian))
}

fn sections(elf: &Elf, name: fn(SectionId) -> Option<&'static str>) -> Option<Dwarf> {
    Dwarf::load(|id| section(elf, name(id))).ok()
}

impl DebugInfo {
    pub(super) fn load(&mut self, module: &Module, files: &Locator) -> Option<()> {
        if let Some(wasm) = &module.wasm {
            let dwarf = Dwarf::load(|id| Ok::<_, ()>(Reader::new(wasm.section(id.name()), LittleEndian))).ok()?;
            self.add_units(Box::leak(Box::new(dwarf)), None, module, 0..0);
            return Some(());
        }
        let elf = module.separate_debug.as_ref().or(module.file.as_ref()).filter(|elf| files::has_debug_info(elf))?;
        let mut dwarf = sections(elf, |id| Some(id.name()))?;
        let mut supplement = 0..0;
        if let Some(shared) = files.supplement(&module.path, elf) {
            dwarf.set_sup(sections(&shared, |id| Some(id.name()))?);
            let shared = Box::leak(Box::new(dwarf.sup.clone()?));
            supplement = self.add_units(shared, None, module, 0..0);
        }
        let dwarf = &*Box::leak(Box::new(dwarf));
        let units = self.add_units(dwarf, None, module, supplement);
        let package =
            files.beside(&module.path, Path::new(&format!("{}.dwp", module.name))).into_iter().find_map(|path| {
                let elf = files::open(&path)?;
                gimli::DwarfPackage::load(|id| section(&elf, id.dwo_name()), Reader::new(&[], LittleEndian)).ok()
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
            match packaged.or_else(|| split_file(dwarf, &skeleton, module, files)) {
                Some(split) => _ = self.add_units(Box::leak(Box::new(split)), Some((dwarf, header)), module, 0..0),
                None => missing.extend(split_name(dwarf, &skeleton)),
            }
        }
        if let Some(first) = missing.first() {
            self.problems.push(format!(
                "The split debug info of {} is missing ({} and {} more). Put the .dwo files or {}.dwp beside it, or name \
                 their folder with --debug-dir.",
                module.name,
                first.display(),
                missing.len() - 1,
                module.name
            ));
        }
        Some(())
    }

    fn add_units(
        &mut self,
        dwarf: &'static Dwarf,
        skeleton: Option<(&'static Dwarf, gimli::UnitHeader<Reader>)>,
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

fn split_name(dwarf: &Dwarf, skeleton: &gimli::Unit<Reader>) -> Option<PathBuf> {
    Some(dwarf.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?.to_string_lossy().into_owned().into())
}

fn split_file(dwarf: &Dwarf, skeleton: &gimli::Unit<Reader>, module: &Module, files: &Locator) -> Option<Dwarf> {
    let name = split_name(dwarf, skeleton)?;
    let built_at =
        Path::new(&*skeleton.comp_dir.map(|folder| folder.to_string_lossy()).unwrap_or_default()).join(&name);
    let candidates =
        [files.in_root(&built_at)].into_iter().chain(files.beside(&module.path, name.file_name()?.as_ref()));
    candidates.filter_map(|path| files::open(&path)).find_map(|elf| {
        let mut split = sections(&elf, SectionId::dwo_name)?;
        split.make_dwo(dwarf);
        // A file left over from another build would give wrong types.
        let mut units = split.units();
        let ours = std::iter::from_fn(|| units.next().ok()?)
            .any(|header| split.unit(header).is_ok_and(|unit| unit.dwo_id == skeleton.dwo_id));
        ours.then_some(split)
    })
}

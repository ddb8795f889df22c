//! Lists a module's units, with those that have been split off or shared.

use super::sections::{Sections, signature};
use super::{DebugInfo, Die, Dwarf, Language, Reader, Unit};
use crate::process::{FileLocator, Module};
use gimli::LittleEndian;
use heapstats_format::facts::Note;
use std::collections::hash_map::Entry;
use std::ops::Range;

impl<'a> DebugInfo<'a> {
    /// Adds the units of `module`, if it has any.
    pub(super) fn load(&mut self, module: &'a Module, files: &'a FileLocator) -> Option<()> {
        let storage = self.storage;
        if let Some(wasm) = &module.wasm {
            let dwarf = Dwarf::load(|id| Ok::<_, ()>(Reader::new(wasm.section(id.name()), LittleEndian))).ok()?;
            self.add_units(storage.sections.alloc(dwarf), None, module, 0..0);
            return Some(());
        }
        let sections = Sections::load(storage, module, files)?;
        let dwarf: &Dwarf = sections.dwarf;
        let supplement = dwarf.sup().map_or(0..0, |shared| self.add_units(shared, None, module, 0..0));
        let mut missing = Vec::new();
        for position in self.add_units(dwarf, None, module, supplement) {
            let header = self.units[position as usize].header;
            // A skeleton has next to nothing in it.
            let Some(skeleton) = (header.unit_length() < 1 << 20).then(|| dwarf.unit(header).ok()).flatten() else {
                continue;
            };
            let Some(id) = skeleton.dwo_id else { continue };
            let name = skeleton.dwo_name().ok().flatten().and_then(|name| dwarf.attr_string(&skeleton, name).ok());
            match sections.split_unit(id, skeleton.comp_dir, name) {
                Some(split) => _ = self.add_units(storage.sections.alloc(split), Some((dwarf, header)), module, 0..0),
                None => missing.extend(name),
            }
        }
        for types in sections.packaged_types() {
            self.add_units(storage.sections.alloc(types), None, module, 0..0);
        }
        if let Some(first) = missing.first() {
            let (first, files) = (first.to_string_lossy().into(), missing.len() as u64);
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
        supplement: Range<u32>,
    ) -> Range<u32> {
        let (mut units, mut type_units) = (dwarf.units(), dwarf.type_units());
        let mut headers: Vec<_> = std::iter::from_fn(|| units.next().ok()?).collect();
        let siblings = self.units.len() as u32..(self.units.len() + headers.len()) as u32;
        headers.extend(std::iter::from_fn(|| type_units.next().ok()?));
        for header in headers {
            let mut is_needed = true;
            if let Some((signature, offset)) = signature(&header) {
                // Each `.dwo` file has its own copy of a type unit.
                match self.index.signatures.entry(signature) {
                    Entry::Vacant(entry) => _ = entry.insert(Die { unit: self.units.len() as u32, offset }),
                    Entry::Occupied(_) => is_needed = skeleton.is_none(),
                }
            }
            self.units.push(Unit {
                dwarf,
                header,
                // A type unit has no addresses, and its own list of files.
                skeleton: skeleton.filter(|_| signature(&header).is_none()),
                bias: module.bias,
                language: Language::C,
                is_needed,
                has_simple_names: false,
                siblings: siblings.clone(),
                supplement: supplement.clone(),
                parsed: <_>::default(),
                parents: <_>::default(),
            });
        }
        siblings
    }
}

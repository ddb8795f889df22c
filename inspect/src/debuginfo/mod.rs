//! DWARF, as questions about variables, types and functions. One quick pass builds an `index`; a unit is parsed
//! for good only when something in it is needed. Whatever cannot be read is simply absent.

mod authors;
pub mod display;
mod entry;
mod index;
mod indexing;
mod languages;
mod lines;
mod load;
mod locals;
mod location;
mod lookup;
mod numbers;
mod scopes;
mod sections;
mod shape;
mod template_names;
mod usage;

pub use entry::Entry;
pub use index::{Definition, name_key};
pub use lines::{Lines, SourceLine};
pub use location::{Context, UNKNOWN};
pub use numbers::{NumberField, low_bits, read_bits};
pub use shape::Member;
pub use usage::Usage;

use crate::process::{Address, Module, ModuleId, Process, Width};
use bytes::Bytes;
use heapstats_format::facts::Note;
use index::Index;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use typed_arena::Arena;

/// The bytes of a debug section.
pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
/// The debug sections of one file.
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

/// Where a debugging information entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Die {
    unit: u32,
    offset: u32,
}

/// The language of a unit. Any that is neither C nor Rust is treated as C++.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
    Rust,
}

/// A compilation unit or a type unit.
struct Unit<'a> {
    dwarf: &'a Dwarf<'a>,
    header: gimli::UnitHeader<Reader<'a>>,
    /// The unit in the program's file that a split one stands for.
    skeleton: Option<(&'a Dwarf<'a>, gimli::UnitHeader<Reader<'a>>)>,
    /// What to add to an address in the unit.
    bias: Address,
    language: Language,
    /// Whether the unit is indexed. It is not if it repeats another, or is for other programs.
    is_needed: bool,
    /// Whether the names of its templates lack their arguments.
    has_simple_names: bool,
    /// The positions of the units in the same section, and in the supplementary file's.
    siblings: std::ops::Range<u32>,
    supplement: std::ops::Range<u32>,
    parsed: OnceCell<Option<gimli::Unit<Reader<'a>>>>,
    /// Each named entry's offset and its parent's, in order.
    parents: OnceCell<Vec<(u32, u32)>>,
}

/// Owns what a [`DebugInfo`] borrows beside the modules' own files: more files, and unpacked sections.
#[derive(Default)]
pub struct Storage<'a> {
    bytes: Arena<Bytes>,
    sections: Arena<Dwarf<'a>>,
    shared_sections: Arena<std::sync::Arc<Dwarf<'a>>>,
    texts: Arena<u8>,
}

/// The debug info of all of a program's modules.
pub struct DebugInfo<'a> {
    storage: &'a Storage<'a>,
    units: Vec<Unit<'a>>,
    pub index: Index<'a>,
    /// The records that are not generic, by their names without a scope.
    by_plain_name: OnceCell<FxHashMap<&'a str, Vec<Die>>>,
    template_names: template_names::TemplateNames<'a>,
    pub width: Width,
    /// What kept some debug info from being read.
    pub problems: Vec<Note>,
}

impl<'a> DebugInfo<'a> {
    /// Loads and indexes the debug info of the `wanted` modules of `process`.
    pub fn new(process: &'a Process, storage: &'a Storage<'a>, wanted: impl Fn(ModuleId, &Module) -> bool) -> Self {
        let width = process.memory.width;
        let (units, index, by_plain_name, template_names, problems) = Default::default();
        let mut info = Self { storage, units, index, by_plain_name, template_names, width, problems };
        for (id, module) in process.modules.with_ids().filter(|&(id, module)| wanted(id, module)) {
            let first = info.units.len();
            info.load(module, &process.files);
            info.find_languages(first);
            info.find_simple_names(first);
            info.index_units(first, id, module);
        }
        info.index.finish();
        info
    }

    fn unit(&self, die: Die) -> Option<gimli::UnitRef<'_, Reader<'a>>> {
        let unit = self.units.get(die.unit as usize)?;
        Some(gimli::UnitRef::new(unit.dwarf, unit.parsed.get_or_init(|| unit.parse()).as_ref()?))
    }

    /// Whether any record is defined in `language`.
    pub fn speaks(&self, language: Language) -> bool {
        self.index.definitions.iter().any(|definition| self.language(definition.die) == language)
    }

    /// The language of the unit that `die` is in.
    pub fn language(&self, die: Die) -> Language {
        self.units[die.unit as usize].language
    }
}

/// The debug sections of the native `module`, for a runtime that reads them by itself.
pub fn sections<'a>(process: &'a Process, module: ModuleId, storage: &'a Storage<'a>) -> Option<&'a Dwarf<'a>> {
    Some(sections::Sections::load(storage, &process.modules[module], &process.files)?.dwarf)
}

impl<'a> Unit<'a> {
    fn parse(&self) -> Option<gimli::Unit<Reader<'a>>> {
        let mut unit = self.dwarf.unit(self.header).ok()?;
        if let Some((dwarf, header)) = self.skeleton {
            unit.copy_relocated_attributes(&dwarf.unit(header).ok()?);
        }
        Some(unit)
    }
}

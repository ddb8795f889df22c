//! DWARF, as questions about variables, types and functions. One quick pass builds an `index`; a unit is parsed
//! for good only when something in it is needed. Whatever cannot be read is simply absent.

pub mod display;
mod entry;
mod index;
mod load;
mod locals;
mod location;
mod scopes;
mod shape;

pub use entry::Entry;
pub use index::{Definition, name_key};
pub use location::{Context, UNKNOWN};
pub use shape::Member;

use crate::process::{Address, Locator, Module, Modules, Width};
use index::Index;
use std::cell::OnceCell;

type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;
type Dwarf = gimli::Dwarf<Reader>;

/// A debugging information entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Die {
    unit: u32,
    offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
    Rust,
}

struct Unit {
    dwarf: &'static Dwarf,
    header: gimli::UnitHeader<Reader>,
    /// The unit in the program's file that a split one stands for.
    skeleton: Option<(&'static Dwarf, gimli::UnitHeader<Reader>)>,
    bias: Address,
    language: Language,
    /// The positions of the units in the same section, and in the supplementary file's.
    siblings: std::ops::Range<u32>,
    supplement: std::ops::Range<u32>,
    parsed: OnceCell<Option<gimli::Unit<Reader>>>,
    /// Each named entry's offset and its parent's, in order.
    parents: OnceCell<Vec<(u32, u32)>>,
}

#[derive(Default)]
pub struct DebugInfo {
    units: Vec<Unit>,
    pub index: Index,
    pub width: Width,
    /// What kept some debug info from being read.
    pub problems: Vec<String>,
}

impl DebugInfo {
    pub fn new(modules: &Modules, files: &Locator, width: Width, wanted: impl Fn(usize, &Module) -> bool) -> Self {
        let mut info = Self { width, ..Self::default() };
        for (position, module) in modules.0.iter().enumerate().filter(|&(position, module)| wanted(position, module)) {
            let first = info.units.len();
            info.load(module, files);
            info.index_units(first, position, module);
        }
        info.index.finish();
        info
    }

    fn unit(&self, die: Die) -> Option<gimli::UnitRef<'_, Reader>> {
        let unit = self.units.get(die.unit as usize)?;
        Some(gimli::UnitRef::new(unit.dwarf, unit.parsed.get_or_init(|| unit.parse()).as_ref()?))
    }

    pub fn language(&self, die: Die) -> Language {
        self.units[die.unit as usize].language
    }
}

impl Unit {
    fn parse(&self) -> Option<gimli::Unit<Reader>> {
        let mut unit = self.dwarf.unit(self.header).ok()?;
        if let Some((dwarf, header)) = self.skeleton {
            unit.copy_relocated_attributes(&dwarf.unit(header).ok()?);
        }
        Some(unit)
    }
}

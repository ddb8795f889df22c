//! Which types the program's code has pointers to, and which of them it handles together.
//!
//! A `void *` is cast in a function that has its holder at hand. So of several types that look alike in memory, the
//! one that shares the most functions with the holder is likely to be the one behind it.

use super::{DebugInfo, Die, Entry, Language};
use gimli::constants::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// More C and C++ than this many bytes of entries would take seconds to read once more.
const MOST_BYTES: usize = 96 << 20;
/// How many typedefs and qualifiers may lie before a record.
const MOST_ALIASES: usize = 16;

/// A record's name and size. A program and a library in it may each have a `dict`.
type Record<'a> = (&'a str, Option<u64>);

/// How the C and C++ code uses records.
#[derive(Default)]
pub struct Usage<'a> {
    /// The numbers of the functions that have a variable which points to each record, in order.
    functions: FxHashMap<Record<'a>, Vec<u32>>,
    /// The names of the records to which there is any pointer type.
    pointed_to: FxHashSet<&'a str>,
    count: u32,
}

impl<'a> Usage<'a> {
    /// Reads how the code of `info` uses records, unless there is too much of it.
    pub fn read(info: &DebugInfo<'a>) -> Option<Self> {
        let units = || (0..).zip(&info.units).filter(|(_, unit)| unit.language != Language::Rust);
        if units().map(|(_, unit)| unit.header.unit_length()).sum::<usize>() > MOST_BYTES {
            return None;
        }
        let mut usage = Self::default();
        units().for_each(|(number, _)| _ = usage.read_unit(info, number));
        Some(usage)
    }

    #[allow(non_upper_case_globals)]
    fn read_unit(&mut self, info: &DebugInfo<'a>, number: u32) -> Option<()> {
        let unit = info.unit(Die { unit: number, offset: 0 })?;
        let (mut entries, mut pointees) = (unit.entries_raw(None).ok()?, FxHashMap::default());
        while !entries.is_empty() {
            let die = Die { unit: number, offset: entries.next_offset().0 as u32 };
            let is_global = entries.next_depth() <= 1;
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            let (tag, specifications) = (abbreviation.tag(), abbreviation.attributes());
            self.count += u32::from(tag == DW_TAG_subprogram);
            let has_name = specifications.iter().any(|specification| specification.name() == DW_AT_name);
            // A parameter without a name is that of a declaration.
            let is_local = matches!(tag, DW_TAG_variable | DW_TAG_formal_parameter) && has_name && !is_global;
            if !is_local && tag != DW_TAG_pointer_type {
                entries.skip_attributes(specifications).ok()?;
                continue;
            }
            let mut type_die = None;
            for specification in specifications {
                let attribute = entries.read_attribute(*specification).ok()?;
                if attribute.name() == DW_AT_type {
                    type_die = info.reference(die, attribute.value());
                }
            }
            match type_die {
                Some(type_die) if is_local => {
                    let pointee = || record_at(info, info.pointee(type_die)?);
                    if let Some(record) = *pointees.entry(type_die).or_insert_with(pointee) {
                        let functions = self.functions.entry(record).or_default();
                        functions.extend((functions.last() != Some(&self.count)).then_some(self.count));
                    }
                }
                Some(type_die) => self.pointed_to.extend(info.record_name(type_die)),
                None => {}
            }
        }
        Some(())
    }

    /// Whether the code has a pointer to the record called `name` anywhere.
    pub fn is_pointed_to(&self, name: &str) -> bool {
        self.pointed_to.contains(name)
    }

    /// How many functions have pointers to both of two records.
    pub fn functions_with_both(&self, info: &DebugInfo<'a>, records: [Die; 2]) -> usize {
        let functions = |die| self.functions.get(&record_at(info, die)?);
        let [Some(one), Some(other)] = records.map(functions) else { return 0 };
        one.iter().filter(|function| other.binary_search(function).is_ok()).count()
    }
}

fn record_at<'a>(info: &DebugInfo<'a>, die: Die) -> Option<Record<'a>> {
    Some((info.record_name(die)?, info.size_of(die)))
}

impl<'a> DebugInfo<'a> {
    /// The unqualified name of the record at `die`. One that has none goes by its typedef.
    pub fn record_name(&self, die: Die) -> Option<&'a str> {
        let chain = std::iter::successors(self.entry(die), |entry| self.entry(entry.type_die?)).take(MOST_ALIASES);
        let mut name = None;
        for entry in chain.take_while(|entry: &Entry| entry.is_record() || entry.is_alias()) {
            name = Some(entry.name).filter(|name| !name.is_empty()).or(name);
            if entry.is_record() {
                return name;
            }
        }
        None
    }
}

//! The one pass over all debug info, which fills the [`Index`].

use super::index::{Definition, Index, nested_key, part_key};
use super::{DebugInfo, Die, Language, Reader};
use crate::process::{Module, ModuleId};
use gimli::{AttributeValue as Value, Operation, UnitRef, constants::*};
use heapstats_format::facts::Note;
use rustc_hash::FxHashMap;

/// How many functions of each crate are kept, to tell whose it is.
const FUNCTIONS_OF_CRATE: usize = 16;
const MOST_ALIASES: usize = 8;

/// The attributes that the pass looks at.
#[derive(Default)]
struct Attributes<'a> {
    name: Option<Value<Reader<'a>>>,
    size: Option<u64>,
    location: Option<gimli::Expression<Reader<'a>>>,
    low: Option<Value<Reader<'a>>>,
    high: Option<Value<Reader<'a>>>,
    ranges: Option<Value<Reader<'a>>>,
    /// The offset of the declaration that a definition completes, or of the type that a typedef names.
    related: Option<usize>,
}

impl<'a> Attributes<'a> {
    fn read(
        entries: &mut gimli::EntriesRaw<Reader<'a>>,
        specifications: &[gimli::AttributeSpecification],
    ) -> gimli::Result<Self> {
        let mut found = Self::default();
        for specification in specifications {
            let attribute = entries.read_attribute(*specification)?;
            #[allow(non_upper_case_globals)]
            match specification.name() {
                DW_AT_name => found.name = Some(attribute.raw_value()),
                DW_AT_byte_size => found.size = attribute.udata_value(),
                DW_AT_location if specification.form() != DW_FORM_sec_offset => {
                    found.location = attribute.exprloc_value()
                }
                DW_AT_low_pc => found.low = Some(attribute.value()),
                DW_AT_high_pc => found.high = Some(attribute.value()),
                DW_AT_ranges => found.ranges = Some(attribute.value()),
                DW_AT_specification | DW_AT_type => {
                    found.related = if let Value::UnitRef(at) = attribute.raw_value() { Some(at.0) } else { None }
                }
                _ => {}
            }
        }
        Ok(found)
    }
}

impl<'a> DebugInfo<'a> {
    /// Indexes the units from position `first` on, which are those of `module`.
    pub(super) fn index_units(&mut self, first: usize, id: ModuleId, module: &Module) {
        let (mut damaged, mut has_types, mut has_lines) = (0, false, false);
        for (number, unit) in self.units.iter().enumerate().skip(first).filter(|(_, unit)| unit.is_needed) {
            let (parsed, whole_names) = (unit.parse(), self.whole_record_names(number));
            let mut pass = parsed.as_ref().map(|parsed| Pass {
                index: &mut self.index,
                unit: UnitRef::new(unit.dwarf, parsed),
                number: number as u32,
                module: (id, module),
                language: unit.language,
                whole_names,
                has_types: false,
            });
            damaged += usize::from(pass.as_mut().is_none_or(|pass| pass.run().is_err()));
            let Some(pass) = pass else { continue };
            let name = pass.unit.name.map(|name| name.to_string_lossy()).unwrap_or_default();
            let is_own = !name.starts_with("library/") && !name.starts_with("/rust");
            (has_types, has_lines) = (has_types || is_own && pass.has_types, has_lines || is_own);
        }
        self.index.modules_with_types.extend(has_types.then_some(id));
        self.index.modules_with_lines.extend(has_lines.then_some(id));
        if let units @ 1.. = self.units.len() - first {
            let types = if has_types { "with types" } else { "without types of its own" };
            log::info!("{}: {units} units of debug info, {types}", module.name);
        }
        if damaged > 0 {
            self.problems.push(Note::DamagedDebugInfo { module: module.name.clone(), units: damaged as u64 });
        }
    }
}

/// The typedefs of one unit, and the records that they may name.
#[derive(Default)]
struct Typedefs<'a> {
    /// Each typedef, and the offset of its type.
    names: Vec<(Definition<'a>, usize)>,
    /// Each record's offset and key, and its size if it has no name.
    records: Vec<(usize, u64, Option<u64>)>,
}

/// The pass over one unit.
struct Pass<'p, 'a> {
    index: &'p mut Index<'a>,
    unit: UnitRef<'p, Reader<'a>>,
    number: u32,
    module: (ModuleId, &'p Module),
    language: Language,
    /// The names of records by offset, where those in the entries lack their template arguments.
    whole_names: FxHashMap<usize, &'a str>,
    has_types: bool,
}

impl<'a> Pass<'_, 'a> {
    #[allow(non_upper_case_globals)]
    fn run(&mut self) -> gimli::Result<()> {
        let unit = self.unit;
        let mut entries = unit.entries_raw(None)?;
        // The key of the scope at each depth, and of each declaration that a definition may refer back to.
        let (mut scopes, mut declared) = (vec![0u64], Vec::<(usize, u64)>::new());
        let mut typedefs = Typedefs::default();
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth().max(0) as usize, entries.next_offset().0);
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let (tag, specifications) = (abbreviation.tag(), abbreviation.attributes());
            let has = |wanted| specifications.iter().any(|specification| specification.name() == wanted);
            let is_record = matches!(tag, DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type);
            self.has_types |= is_record || tag == DW_TAG_base_type;
            let mut key = scopes.get(depth).copied().unwrap_or(0);
            if tag == DW_TAG_subprogram && depth >= 2 && self.language == Language::Rust && has(DW_AT_decl_file) {
                let known = self.index.crates.entry(scopes.get(2).copied().unwrap_or(0)).or_default();
                let die = Die { unit: self.number, offset: offset as u32 };
                known.extend((known.len() < FUNCTIONS_OF_CRATE).then_some(die));
            }
            let wanted = match tag {
                DW_TAG_variable => has(DW_AT_location),
                DW_TAG_subprogram => has(DW_AT_low_pc) || has(DW_AT_ranges),
                DW_TAG_typedef | DW_TAG_base_type => depth == 1,
                _ => is_record || tag == DW_TAG_namespace,
            };
            if !wanted {
                entries.skip_attributes(specifications)?;
            } else {
                let (found, die) =
                    (Attributes::read(&mut entries, specifications)?, Die { unit: self.number, offset: offset as u32 });
                match tag {
                    DW_TAG_variable => _ = found.location.map(|location| self.add_variable(die, location)),
                    DW_TAG_subprogram => _ = self.add_function(die, &found),
                    DW_TAG_typedef | DW_TAG_base_type => _ = self.add_other_type(die, &found, &mut typedefs),
                    _ => {
                        let name = found.name.and_then(|name| unit.attr_string(name).ok()).map(|name| name.slice());
                        let name = self.whole_names.get(&offset).map(|whole| whole.as_bytes()).or(name);
                        let earlier =
                            found.related.and_then(|at| declared.binary_search_by_key(&at, |entry| entry.0).ok());
                        key =
                            earlier.map_or_else(|| nested_key(key, self.key_of(name)), |position| declared[position].1);
                        typedefs.records.push((offset, key, found.size.filter(|_| name.is_none())));
                        match (found.size, name.and_then(|name| str::from_utf8(name).ok())) {
                            (Some(size), Some(name)) if !has(DW_AT_declaration) => {
                                self.add_definition(Definition { die, size, name, key })
                            }
                            _ => declared.push((offset, key)),
                        }
                    }
                }
            }
            if abbreviation.has_children() {
                scopes.resize(depth + 1, 0);
                scopes.push(key);
            }
        }
        self.add_typedefs(typedefs);
        Ok(())
    }

    fn add_other_type(&mut self, die: Die, found: &Attributes<'a>, typedefs: &mut Typedefs<'a>) -> Option<()> {
        let name = self.unit.attr_string(found.name?).ok()?.to_string().ok()?;
        let key = nested_key(0, self.key_of(Some(name.as_bytes())));
        self.index.other_types.entry(key).or_insert(die);
        typedefs.names.push((Definition { die, size: 0, name, key }, found.related?));
        Some(())
    }

    /// Joins a unit's typedefs to its records. Compilers put either first.
    fn add_typedefs(&mut self, Typedefs { names, records }: Typedefs<'a>) {
        for (typedef, target) in names {
            match records.binary_search_by_key(&target, |&(offset, ..)| offset).map(|position| records[position]) {
                Ok((.., Some(size))) => {
                    self.index.unnamed.entry((typedef.name, size)).or_insert(Definition { size, ..typedef });
                }
                Ok((_, key, None)) => {
                    let aliases = self.index.aliases.entry(key).or_default();
                    aliases.extend(
                        (aliases.len() < MOST_ALIASES && !aliases.contains(&typedef.name)).then_some(typedef.name),
                    );
                }
                Err(_) => {}
            }
        }
    }

    fn key_of(&mut self, name: Option<&'a [u8]>) -> u64 {
        let name = name.unwrap_or(super::scopes::ANONYMOUS.as_bytes());
        *self
            .index
            .key_of_string
            .entry(name.as_ptr() as usize)
            .or_insert_with(|| part_key(&String::from_utf8_lossy(name)))
    }

    fn add_definition(&mut self, definition: Definition<'a>) {
        let known = self.index.by_key.entry(definition.key).or_default();
        if known.len() < 8 && known.iter().all(|other| other.size != definition.size) {
            known.reserve_exact(1);
            known.push(definition);
        }
    }

    fn add_variable(&mut self, die: Die, location: gimli::Expression<Reader<'a>>) -> Option<()> {
        let (id, module) = self.module;
        let (mut operations, mut last) = (location.operations(self.unit.encoding()), 0);
        while let Some(operation) = operations.next().ok()? {
            last = match operation {
                Operation::Address { address } => address,
                Operation::AddressIndex { index } | Operation::ConstantIndex { index } => {
                    self.unit.address(index).ok()?
                }
                Operation::UnsignedConstant { value } => value,
                Operation::TLS => {
                    self.index.thread_locals.push(((id, last), die));
                    continue;
                }
                // A local whose value is an address.
                Operation::StackValue if self.index.statics.last().is_some_and(|entry| entry.1 == die) => {
                    self.index.statics.pop();
                    continue;
                }
                Operation::FrameOffset { .. }
                | Operation::Register { .. }
                | Operation::RegisterOffset { .. }
                | Operation::WasmLocal { .. }
                | Operation::WasmGlobal { .. }
                | Operation::WasmStack { .. } => {
                    return None;
                }
                _ => continue,
            };
            // The linker leaves 0 or -1 in the entries of what it has dropped.
            let address = last.wrapping_add(module.bias);
            if !matches!(operation, Operation::UnsignedConstant { .. }) && last != 0 && module.range.contains(&address)
            {
                self.index.statics.push((address, die));
            }
        }
        Some(())
    }

    fn add_function(&mut self, die: Die, found: &Attributes<'a>) -> Option<()> {
        let (unit, module) = (self.unit, self.module.1);
        let mut add = |low: u64, high: u64| {
            let range = low.wrapping_add(module.bias)..high.wrapping_add(module.bias);
            self.index.functions.extend((low != 0 && module.code().contains(&range.start)).then_some((range, die)));
        };
        if let Some(ranges) = found.ranges {
            let mut ranges = unit.attr_ranges(ranges).ok()??;
            std::iter::from_fn(|| ranges.next().ok()?).for_each(|range| add(range.begin, range.end));
        } else {
            let (low, high) = (unit.attr_address(found.low?).ok()??, found.high?);
            add(
                low,
                high.udata_value()
                    .map(|length| low.wrapping_add(length))
                    .or_else(|| unit.attr_address(high).ok()?)?,
            );
        }
        Some(())
    }
}

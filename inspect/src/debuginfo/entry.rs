//! Single entries and their children.

use super::{DebugInfo, Die, Reader};
use gimli::{AttributeValue as Value, UnitOffset, constants::*};

/// An entry's attributes, with the name, type and line of the declaration that it completes.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub die: Die,
    pub tag: DwTag,
    pub name: &'a str,
    pub linkage_name: &'a str,
    pub type_die: Option<Die>,
    pub size: Option<u64>,
    pub alignment: Option<u64>,
    /// A member's offset. Missing for a virtual base, whose offset varies.
    pub offset: Option<u64>,
    /// A subrange's length, an enumerator's value, or the value that selects a variant.
    pub number: Option<u64>,
    /// A variant part's discriminant, or the type that a Rust vtable is for.
    pub related: Option<Die>,
    pub is_declaration: bool,
    /// What kind of number a base type is.
    pub encoding: Option<DwAte>,
    /// The bits in a bit field, and where they are: from the record's start, or from the top of the field's number.
    pub bit_size: Option<u64>,
    pub(super) first_bit: Option<u64>,
    pub(super) bits_above: Option<u64>,
    /// Where it is declared, which is where its scope is.
    pub origin: Die,
    file: Option<(Die, u64)>,
    line: Option<u64>,
}

/// How many declarations may lie behind one entry.
const MOST_ORIGINS: usize = 8;

impl<'a> DebugInfo<'a> {
    /// Reads the entry at `die`.
    #[allow(non_upper_case_globals)]
    pub fn entry(&self, die: Die) -> Option<Entry<'a>> {
        let mut entry = Entry {
            die,
            tag: DW_TAG_null,
            name: "",
            linkage_name: "",
            type_die: None,
            size: None,
            alignment: None,
            offset: Some(0),
            number: None,
            related: None,
            is_declaration: false,
            encoding: None,
            bit_size: None,
            first_bit: None,
            bits_above: None,
            origin: die,
            file: None,
            line: None,
        };
        let mut next = Some(die);
        for _ in 0..MOST_ORIGINS {
            let Some(at) = next.take() else { break };
            let unit = self.unit(at)?;
            let raw = unit.entry(UnitOffset(at.offset as usize)).ok()?;
            (entry.origin, entry.tag) = (at, if at == die { raw.tag() } else { entry.tag });
            let text = |value| unit.attr_string(value).ok().and_then(|text| text.to_string().ok()).unwrap_or_default();
            let mut attributes = raw.attrs();
            while let Some(attribute) = attributes.next().ok()? {
                let (value, number) = (attribute.value(), attribute.udata_value());
                match attribute.name() {
                    DW_AT_name if entry.name.is_empty() => entry.name = text(value),
                    DW_AT_linkage_name if entry.linkage_name.is_empty() => entry.linkage_name = text(value),
                    DW_AT_type => entry.type_die = entry.type_die.or(self.reference(at, value)),
                    DW_AT_byte_size => entry.size = entry.size.or(number),
                    DW_AT_alignment => entry.alignment = number,
                    DW_AT_data_member_location => entry.offset = number,
                    DW_AT_count => entry.number = number,
                    DW_AT_upper_bound => entry.number = number.map(|last| last.wrapping_add(1)),
                    DW_AT_discr_value | DW_AT_const_value => {
                        entry.number =
                            number.or(attribute.sdata_value().map(|signed| signed as u64)).or_else(|| wide_value(value))
                    }
                    DW_AT_discr | DW_AT_containing_type => entry.related = self.reference(at, value),
                    DW_AT_declaration => entry.is_declaration |= at == die,
                    DW_AT_encoding => entry.encoding = number.map(|encoding| DwAte(encoding as u8)),
                    DW_AT_bit_size => entry.bit_size = number,
                    DW_AT_data_bit_offset => entry.first_bit = number,
                    DW_AT_bit_offset => entry.bits_above = number,
                    DW_AT_decl_file => entry.file = entry.file.or(number.map(|file| (at, file))),
                    DW_AT_decl_line => entry.line = entry.line.or(number),
                    DW_AT_abstract_origin | DW_AT_specification => next = self.reference(at, value),
                    DW_AT_signature if at == die => {
                        return self
                            .reference(at, value)
                            .filter(|other| other.unit != die.unit)
                            .and_then(|other| self.entry(other));
                    }
                    _ => {}
                }
            }
        }
        entry.name = self.whole_name(&entry);
        Some(entry)
    }

    /// The entry that an attribute's `value` in the entry `from` refers to.
    pub(super) fn reference(&self, from: Die, value: Value<Reader<'a>>) -> Option<Die> {
        let own = &self.units[from.unit as usize];
        let (among, offset) = match value {
            Value::UnitRef(offset) => return Some(Die { unit: from.unit, offset: offset.0 as u32 }),
            Value::DebugTypesRef(signature) => return self.index.signatures.get(&signature.0).copied(),
            Value::DebugInfoRef(offset) => (&own.siblings, offset),
            Value::DebugInfoRefSup(offset) => (&own.supplement, offset),
            _ => return None,
        };
        let units = &self.units[among.start as usize..among.end as usize];
        let position =
            units.partition_point(|unit| unit.header.offset().as_debug_info_offset() <= Some(offset)).checked_sub(1)?;
        Some(Die {
            unit: among.start + position as u32,
            offset: offset.to_unit_offset(&units[position].header)?.0 as u32,
        })
    }

    /// The children whose tags are among `tags`.
    pub fn children(&self, die: Die, tags: &[DwTag]) -> Vec<Entry<'a>> {
        let mut children = Vec::new();
        self.for_each_child(die, |child, raw| {
            children.extend(tags.contains(&raw.tag()).then(|| self.entry(child)).flatten())
        });
        children
    }

    pub(super) fn for_each_child(
        &self,
        die: Die,
        mut visit: impl FnMut(Die, &gimli::DebuggingInformationEntry<Reader<'a>>),
    ) -> Option<()> {
        let unit = self.unit(die)?;
        let mut tree = unit.entries_tree(Some(UnitOffset(die.offset as usize))).ok()?;
        let mut children = tree.root().ok()?.children();
        while let Some(child) = children.next().ok()? {
            visit(Die { unit: die.unit, offset: child.entry().offset().0 as u32 }, child.entry());
        }
        Some(())
    }

    /// Where `entry` is declared, as `file:line`. It is empty if that is unknown.
    pub fn source_location(&self, entry: &Entry) -> String {
        let location = || {
            let (at, file) = entry.file?;
            // A split unit's files are in its skeleton's line table.
            let skeleton = self.units[at.unit as usize]
                .skeleton
                .and_then(|(dwarf, header)| Some((dwarf, dwarf.unit(header).ok()?)));
            let unit = skeleton.as_ref().map(|(dwarf, unit)| gimli::UnitRef::new(dwarf, unit)).or(self.unit(at))?;
            let header = unit.line_program.as_ref()?.header();
            let file = header.file(file)?;
            let text = |value| Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned());
            let folder =
                file.directory(header).filter(|_| file.directory_index() != 0).and_then(text).unwrap_or_default();
            // The paths are the program's, so `Path` would join them wrongly on Windows.
            let (name, line) = (text(file.path_name())?, entry.line?);
            let is_whole = folder.is_empty() || name.starts_with('/');
            Some(if is_whole {
                format!("{name}:{line}")
            } else {
                format!("{}/{name}:{line}", folder.trim_end_matches('/'))
            })
        };
        location().unwrap_or_default()
    }
}

/// The low half of a 128-bit discriminant.
fn wide_value(value: Value<Reader>) -> Option<u64> {
    if let Value::Block(bytes) = value { bytes.slice().first_chunk().map(|&low| u64::from_le_bytes(low)) } else { None }
}

//! What only DWARF says of a Go program: the names, places and types of its variables.

use crate::debuginfo::{Dwarf, Reader};
use crate::golang::{Kind, WORD};
use crate::process::Address;
use gimli::{AttributeValue as Value, DebugInfoOffset, Operation, UnitOffset, constants::*};
use rustc_hash::FxHashMap;

/// The attributes that Go adds to DWARF.
const KIND: DwAt = DwAt(0x2900);
const ELEMENT: DwAt = DwAt(0x2902);
const DESCRIPTOR: DwAt = DwAt(0x2904);
const CLOSURE_OFFSET: DwAt = DwAt(0x2907);

/// How deeply scopes may be nested, and how many typedefs may stand for each other.
const MOST_LEVELS: u32 = 64;

type Entry<'u, 'a> = gimli::DebuggingInformationEntry<'u, 'u, Reader<'a>>;
type Unit<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

/// Where an entry is.
pub type Die = DebugInfoOffset;

/// The Go units of one module's DWARF.
pub struct DebugInfo<'a> {
    dwarf: &'a Dwarf<'a>,
    /// In order of offset.
    units: Vec<gimli::Unit<Reader<'a>>>,
    bias: Address,
    /// The package variables, in order of address.
    pub variables: Vec<Variable<'a>>,
    /// By the address of their first instruction.
    functions: FxHashMap<Address, Die>,
    /// The runtime's own structs and constants, by name.
    of_runtime: FxHashMap<&'a str, Die>,
    /// Whether there are units in other languages too.
    pub has_native_units: bool,
}

/// A package variable.
pub struct Variable<'a> {
    /// Its name, with the import path of its package.
    pub symbol: &'a str,
    pub address: Address,
    pub type_die: Die,
}

/// A local variable or a parameter, as it is at one instruction.
pub struct Local<'a> {
    pub name: &'a str,
    /// The symbol of the function that declares it, which may have been inlined.
    pub function: &'a str,
    /// The line that declares it, or 0.
    pub line: u64,
    pub type_die: Die,
    /// The parts of it that are on the stack.
    pub pieces: Vec<Piece>,
}

/// Some bytes of a local variable.
#[derive(Clone, Copy)]
pub struct Piece {
    pub offset: u64,
    pub size: u64,
    /// Where they are, from the top of the frame.
    pub from_top: i64,
}

/// A field of a struct, or a variable that a closure has captured.
pub struct Member<'a> {
    pub name: &'a str,
    pub offset: u64,
    pub type_die: Die,
}

/// What the entry of a type says.
pub struct TypeEntry<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub size: u64,
    /// The offset of its descriptor, if the linker has kept that.
    pub descriptor: Option<u64>,
    /// What a pointer, an array, a slice or a channel has.
    pub element: Option<Die>,
    pub members: Vec<Member<'a>>,
    /// Whether an interface has methods.
    pub has_methods: bool,
}

fn number(entry: &Entry, name: DwAt) -> Option<u64> {
    match entry.attr_value(name).ok()?? {
        Value::Addr(number) => Some(number),
        value => value.udata_value(),
    }
}

fn reference(unit: Unit, entry: &Entry, name: DwAt) -> Option<Die> {
    match entry.attr_value(name).ok()?? {
        Value::DebugInfoRef(offset) => Some(offset),
        Value::UnitRef(offset) => offset.to_debug_info_offset(&unit.header),
        _ => None,
    }
}

fn name<'a>(unit: Unit<'_, 'a>, entry: &Entry<'_, 'a>) -> Option<&'a str> {
    unit.attr_string(entry.attr_value(DW_AT_name).ok()??).ok()?.to_string().ok()
}

impl<'a> DebugInfo<'a> {
    /// Indexes the Go units of `dwarf`, whose module is loaded at `bias`.
    pub fn new(dwarf: &'a Dwarf<'a>, bias: Address) -> Self {
        let (units, variables, functions, of_runtime) = Default::default();
        let mut info = Self { dwarf, units, bias, variables, functions, of_runtime, has_native_units: false };
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            let Ok(unit) = dwarf.unit(header) else { continue };
            let language = unit.entry(UnitOffset(header.header_size())).map(|root| root.attr_value(DW_AT_language));
            if language == Ok(Ok(Some(Value::Language(DW_LANG_Go)))) {
                info.index(unit.unit_ref(dwarf));
                info.units.push(unit);
            } else {
                info.has_native_units = true;
            }
        }
        info.variables.sort_by_key(|variable| variable.address);
        info
    }

    /// Whether any package variable is described. If not, only the program's C code has debug info.
    pub fn has_variables(&self) -> bool {
        !self.variables.is_empty()
    }

    #[allow(non_upper_case_globals)]
    fn index(&mut self, unit: Unit<'_, 'a>) -> Option<()> {
        let mut tree = unit.entries_tree(None).ok()?;
        let mut children = tree.root().ok()?.children();
        while let Some(child) = children.next().ok()? {
            let entry = child.entry();
            let die = entry.offset().to_debug_info_offset(&unit.header)?;
            match entry.tag() {
                DW_TAG_variable => self.variables.extend(self.variable(unit, entry)),
                DW_TAG_subprogram => {
                    let start = entry.attr_value(DW_AT_low_pc).ok()?.and_then(|it| unit.attr_address(it).ok()?);
                    self.functions.extend(start.map(|start| (start.wrapping_add(self.bias), die)));
                }
                DW_TAG_structure_type | DW_TAG_constant => {
                    self.of_runtime.extend(name(unit, entry).filter(|it| it.starts_with("runtime.")).zip(Some(die)));
                }
                _ => {}
            }
        }
        Some(())
    }

    fn variable(&self, unit: Unit<'_, 'a>, entry: &Entry<'_, 'a>) -> Option<Variable<'a>> {
        let location = entry.attr_value(DW_AT_location).ok()??.exprloc_value()?;
        let Operation::Address { address } = location.operations(unit.encoding()).next().ok()?? else { return None };
        let (symbol, type_die) = (name(unit, entry)?, reference(unit, entry, DW_AT_type)?);
        Some(Variable { symbol, address: address.wrapping_add(self.bias), type_die })
    }

    fn entry(&self, die: Die) -> Option<(Unit<'_, 'a>, Entry<'_, 'a>)> {
        let after = self.units.partition_point(|unit| unit.header.offset().as_debug_info_offset() <= Some(die));
        let unit = self.units.get(after.checked_sub(1)?)?;
        Some((unit.unit_ref(self.dwarf), unit.entry(die.to_unit_offset(&unit.header)?).ok()?))
    }

    /// The entry that has the name and the type of `entry`: itself, or the one in a function that has been inlined.
    fn declaration<'s>(&'s self, unit: Unit<'s, 'a>, entry: &Entry<'s, 'a>) -> (Unit<'s, 'a>, Entry<'s, 'a>) {
        let origin = reference(unit, entry, DW_AT_abstract_origin).and_then(|origin| self.entry(origin));
        origin.unwrap_or_else(|| (unit, entry.clone()))
    }

    /// The package variable called `symbol`. The search is linear.
    pub fn variable_named(&self, symbol: &str) -> Option<&Variable<'a>> {
        self.variables.iter().find(|variable| variable.symbol == symbol)
    }

    /// The entry of the runtime's struct called `name`.
    pub fn runtime_struct(&self, name: &str) -> Option<Die> {
        self.of_runtime.get(name).copied()
    }

    /// The value of the runtime's constant called `name`.
    pub fn runtime_constant(&self, name: &str) -> Option<u64> {
        number(&self.entry(*self.of_runtime.get(name)?)?.1, DW_AT_const_value)
    }

    /// The type at `die`, or the one that a typedef there stands for.
    pub fn type_entry(&self, mut die: Die) -> Option<TypeEntry<'a>> {
        for _ in 0..MOST_LEVELS {
            let (unit, entry) = self.entry(die)?;
            let target = reference(unit, &entry, DW_AT_type);
            let kind = match number(&entry, KIND).map(|kind| Kind::from_number(kind as u8)) {
                None if entry.tag() == DW_TAG_typedef => {
                    die = target?;
                    continue;
                }
                _ if entry.tag() == DW_TAG_pointer_type => target.map_or(Kind::UnsafePointer, |_| Kind::Pointer),
                kind => kind?,
            };
            // An interface is a typedef of one of two structs.
            let stands_for = target.and_then(|target| self.entry(target)).and_then(|(unit, it)| name(unit, &it));
            return Some(TypeEntry {
                name: name(unit, &entry)?,
                kind,
                size: number(&entry, DW_AT_byte_size).unwrap_or(if kind == Kind::Interface { 2 * WORD } else { WORD }),
                descriptor: number(&entry, DESCRIPTOR).filter(|&offset| offset != 0),
                element: reference(unit, &entry, ELEMENT).or(target),
                members: if kind == Kind::Struct { self.members(die, DW_AT_data_member_location) } else { Vec::new() },
                has_methods: stands_for == Some("runtime.iface"),
            });
        }
        None
    }

    /// The variables in a closure of the function that starts at `entry`. Go says where they are since 1.23.
    pub fn captures(&self, entry: Address) -> Vec<Member<'a>> {
        self.functions.get(&entry).map(|&die| self.members(die, CLOSURE_OFFSET)).unwrap_or_default()
    }

    /// The children of `die` that have an offset in the attribute `offset`.
    fn members(&self, die: Die, offset: DwAt) -> Vec<Member<'a>> {
        let mut members = Vec::new();
        self.for_each_child(die, &mut |unit, entry| {
            let (home, declaration) = self.declaration(unit, entry);
            let found = (name(home, &declaration), number(entry, offset), reference(home, &declaration, DW_AT_type));
            if let (Some(name), Some(offset), Some(type_die)) = found {
                members.push(Member { name, offset, type_die });
            }
        });
        members
    }

    fn for_each_child<'s>(&'s self, die: Die, visit: &mut dyn FnMut(Unit<'_, 'a>, &Entry<'_, 'a>)) -> Option<()> {
        let (unit, entry) = self.entry(die)?;
        let mut tree = unit.entries_tree(Some(entry.offset())).ok()?;
        let mut children = tree.root().ok()?.children();
        while let Some(child) = children.next().ok()? {
            visit(unit, child.entry());
        }
        Some(())
    }

    /// The variables that are on the stack at `pc`, in the function that starts at `entry`. Outer ones come first.
    pub fn locals(&self, entry: Address, pc: Address) -> Vec<Local<'a>> {
        let mut locals = Vec::new();
        if let Some(&die) = self.functions.get(&entry) {
            self.add_locals((die, ""), pc.wrapping_sub(self.bias), MOST_LEVELS, &mut locals);
        }
        locals
    }

    /// Adds the variables of the scope at `die`, which is a function or else a block of `outer`.
    #[allow(non_upper_case_globals)]
    fn add_locals(
        &self,
        (die, outer): (Die, &'a str),
        pc: u64,
        levels: u32,
        locals: &mut Vec<Local<'a>>,
    ) -> Option<()> {
        let (unit, scope) = self.entry(die).filter(|_| levels > 0)?;
        let (home, declaration) = self.declaration(unit, &scope);
        let (function, mut inner) = (name(home, &declaration).unwrap_or(outer), None);
        self.for_each_child(die, &mut |unit, entry| match entry.tag() {
            DW_TAG_variable | DW_TAG_formal_parameter => {
                let (home, declaration) = self.declaration(unit, entry);
                let found =
                    (name(home, &declaration), reference(home, &declaration, DW_AT_type), pieces(unit, entry, pc));
                if let (Some(name), Some(type_die), Some(pieces)) = found {
                    let line = declaration.attr_value(DW_AT_decl_line).ok().flatten().and_then(|it| it.udata_value());
                    locals.push(Local { name, function, line: line.unwrap_or(0), type_die, pieces });
                }
            }
            DW_TAG_lexical_block | DW_TAG_inlined_subroutine if has_pc(unit, entry, pc) => {
                inner = entry.offset().to_debug_info_offset(&unit.header);
            }
            _ => {}
        });
        self.add_locals((inner?, function), pc, levels - 1, locals)
    }
}

/// Whether the code of the scope `entry` includes `pc`.
fn has_pc<'a>(unit: Unit<'_, 'a>, entry: &Entry<'_, 'a>, pc: u64) -> bool {
    let Ok(mut ranges) = unit.die_ranges(entry) else { return false };
    std::iter::from_fn(|| ranges.next().ok()?).any(|range| (range.begin..range.end).contains(&pc))
}

/// The parts of the variable `entry` that are on the stack at `pc`, if there are any.
fn pieces<'a>(unit: Unit<'_, 'a>, entry: &Entry<'_, 'a>, pc: u64) -> Option<Vec<Piece>> {
    let location = entry.attr_value(DW_AT_location).ok()??;
    let expression = location.exprloc_value().or_else(|| {
        let mut list = unit.attr_locations(location).ok()??;
        Some(std::iter::from_fn(|| list.next().ok()?).find(|it| (it.range.begin..it.range.end).contains(&pc))?.data)
    })?;
    let (mut operations, mut pieces) = (expression.operations(unit.encoding()), Vec::new());
    let (mut offset, mut place) = (0u64, None);
    while let Some(operation) = operations.next().ok()? {
        match operation {
            Operation::CallFrameCFA => place = Some(0),
            Operation::FrameOffset { offset } => place = Some(offset),
            Operation::Piece { size_in_bits, .. } => {
                pieces.extend(place.take().map(|from_top| Piece { offset, size: size_in_bits / 8, from_top }));
                offset = offset.checked_add(size_in_bits / 8)?;
            }
            _ => place = None,
        }
    }
    pieces.extend(place.map(|from_top| Piece { offset, size: u64::MAX, from_top }));
    Some(pieces).filter(|pieces| !pieces.is_empty())
}

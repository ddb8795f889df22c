//! Puts the arguments back into the names of templates, where clang's `-gsimple-template-names` has left them out.
//!
//! The names are spelt as clang would have, so that all else can treat them like any others.

use super::{DebugInfo, Die, Entry, Language};
use gimli::constants::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{Cell, RefCell};

const PARAMETERS: [DwTag; 4] = [
    DW_TAG_template_type_parameter,
    DW_TAG_template_value_parameter,
    DW_TAG_GNU_template_parameter_pack,
    DW_TAG_GNU_template_template_param,
];
const RECORDS: [DwTag; 3] = [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type];
/// clang keeps the arguments in a few names anyway, so more than one template is looked at.
const TEMPLATES_TO_TRY: usize = 16;
/// Real types nest less deeply; damaged ones may nest for ever.
const DEEPEST: u32 = 100;
/// The most entries that are read for one name, beside those of names that are known already.
const MOST_STEPS: u32 = 100_000;
/// Each level of a template may double the length of its name.
const LONGEST: usize = 32 << 10;

/// The names that have been completed.
#[derive(Default)]
pub struct TemplateNames<'a> {
    by_entry: RefCell<FxHashMap<Die, &'a str>>,
    distinct: RefCell<FxHashSet<&'a str>>,
    depth: Cell<u32>,
    steps: Cell<u32>,
}

impl<'a> DebugInfo<'a> {
    /// Finds which of the units from position `first` on have simple names.
    pub(super) fn find_simple_names(&mut self, first: usize) {
        for position in first..self.units.len() {
            self.units[position].has_simple_names = self.has_simple_template(position) == Some(true);
        }
    }

    fn has_simple_template(&self, position: usize) -> Option<bool> {
        let unit = self.units.get(position).filter(|unit| unit.is_needed && unit.language == Language::Cpp)?;
        let parsed = unit.parse()?;
        let (mut entries, mut templates) = (parsed.entries(), 0);
        // The name of the record at each depth, until it has been looked at.
        let (mut names, mut depth) = (Vec::new(), 0usize);
        while let Some((change, entry)) = entries.next_dfs().ok()?.filter(|_| templates < TEMPLATES_TO_TRY) {
            depth = depth.checked_add_signed(change)?;
            names.resize(depth, None);
            if PARAMETERS.contains(&entry.tag())
                && let Some(name) = names.last_mut().and_then(Option::take)
            {
                if !unit.dwarf.attr_string(&parsed, name).ok()?.contains(&b'<') {
                    return Some(true);
                }
                templates += 1;
            }
            names.push(RECORDS.contains(&entry.tag()).then(|| entry.attr_value(DW_AT_name).ok()?).flatten());
        }
        Some(false)
    }

    /// The whole name of each record in the unit at `position`, by offset, if the unit has simple names.
    pub(super) fn whole_record_names(&self, position: usize) -> FxHashMap<usize, &'a str> {
        let die = |offset: usize| Die { unit: position as u32, offset: offset as u32 };
        let mut names = FxHashMap::default();
        if let Some(unit) = self.units[position].has_simple_names.then(|| self.unit(die(0))).flatten() {
            let mut entries = unit.entries();
            while let Ok(Some((_, raw))) = entries.next_dfs() {
                let entry = RECORDS.contains(&raw.tag()).then(|| self.entry(die(raw.offset().0))).flatten();
                names.extend(entry.filter(|entry| !entry.name.is_empty()).map(|entry| (raw.offset().0, entry.name)));
            }
        }
        names
    }

    /// The name of `entry`, with its template arguments.
    pub(super) fn whole_name(&self, entry: &Entry<'a>) -> &'a str {
        let is_simple = self.units[entry.die.unit as usize].has_simple_names && RECORDS.contains(&entry.tag);
        if !is_simple || entry.name.is_empty() || entry.name.contains('<') {
            return entry.name;
        }
        let names = &self.template_names;
        if let Some(known) = names.by_entry.borrow().get(&entry.die) {
            return known;
        }
        // A type that is among its own arguments then has a name.
        names.by_entry.borrow_mut().insert(entry.die, entry.name);
        let Some(arguments) = self.nested(|| self.arguments(entry.die)) else { return entry.name };
        let arguments = if arguments.len() > LONGEST { "…" } else { &arguments };
        let name = format!("{}<{arguments}{}>", entry.name, if arguments.ends_with('>') { " " } else { "" });
        let known = names.distinct.borrow().get(&*name).copied();
        let name = known.unwrap_or_else(|| self.storage.texts.alloc_str(&name));
        names.distinct.borrow_mut().insert(name);
        names.by_entry.borrow_mut().insert(entry.die, name);
        name
    }

    /// Runs `work` one level deeper, unless that is too deep or too much.
    fn nested<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        let TemplateNames { depth, steps, .. } = &self.template_names;
        steps.set(if depth.get() == 0 { 0 } else { steps.get() + 1 });
        if depth.get() == DEEPEST || steps.get() > MOST_STEPS {
            return None;
        }
        depth.set(depth.get() + 1);
        let result = work();
        depth.set(depth.get() - 1);
        result
    }

    /// The template arguments of the record or the pack at `die`, between commas. There are none if it is no template.
    #[allow(non_upper_case_globals)]
    fn arguments(&self, die: Die) -> Option<String> {
        let parameters = Some(self.children(die, &PARAMETERS)).filter(|parameters| !parameters.is_empty())?;
        let argument = |parameter: &Entry| match parameter.tag {
            DW_TAG_template_type_parameter => self.declaration(parameter.type_die, ""),
            DW_TAG_template_value_parameter => self.spell_value(parameter),
            DW_TAG_GNU_template_parameter_pack => self.nested(|| self.arguments(parameter.die)),
            _ => {
                let unit = self.unit(parameter.die)?;
                let raw = unit.entry(gimli::UnitOffset(parameter.die.offset as usize)).ok()?;
                Some(unit.attr_string(raw.attr_value(DW_AT_GNU_template_name).ok()??).ok()?.to_string_lossy().into())
            }
        };
        Some(parameters.iter().filter_map(argument).collect::<Vec<_>>().join(", "))
    }

    fn spell_value(&self, parameter: &Entry) -> Option<String> {
        let (value, of) = (parameter.number?, self.resolve(parameter.type_die?)?);
        Some(match of.name {
            _ if of.tag == DW_TAG_enumeration_type => format!("({}){}", self.qualified_name(&of), value as i64),
            "bool" => (value != 0).to_string(),
            "unsigned int" => format!("{value}U"),
            "unsigned long" => format!("{value}UL"),
            "unsigned long long" => format!("{value}ULL"),
            "long" => format!("{}L", value as i64),
            "long long" => format!("{}LL", value as i64),
            "int" => (value as i64).to_string(),
            name => format!("({name}){}", value as i64),
        })
    }

    /// The type at `die` as C++ declares it, around the `inner` part of the declarator.
    #[allow(non_upper_case_globals)]
    fn declaration(&self, die: Option<Die>, inner: &str) -> Option<String> {
        let join =
            |name: &str| format!("{name}{}{inner}", if inner.is_empty() || inner.starts_with('[') { "" } else { " " });
        let Some(die) = die else { return Some(join("void")) };
        let entry = self.entry(die).filter(|_| inner.len() <= LONGEST)?;
        let around = |inner: String| self.nested(|| self.declaration(entry.type_die, &inner));
        let bound = || if inner.starts_with(['*', '&']) { format!("({inner})") } else { inner.into() };
        match entry.tag {
            DW_TAG_pointer_type => around(format!("*{inner}")),
            DW_TAG_reference_type => around(format!("&{inner}")),
            DW_TAG_rvalue_reference_type => around(format!("&&{inner}")),
            DW_TAG_ptr_to_member_type => {
                around(format!("{}::*{inner}", self.qualified_name(&self.entry(entry.related?)?)))
            }
            DW_TAG_const_type | DW_TAG_volatile_type => {
                let word = if entry.tag == DW_TAG_const_type { "const" } else { "volatile" };
                match entry.type_die.and_then(|target| self.entry(target)).map(|target| target.tag) {
                    Some(DW_TAG_pointer_type) => around(join(word)),
                    _ => Some(format!("{word} {}", around(inner.into())?)),
                }
            }
            DW_TAG_array_type => {
                let length = |range: &Entry| format!("[{}]", range.number.map(|it| it.to_string()).unwrap_or_default());
                around(bound() + &String::from_iter(self.children(die, &[DW_TAG_subrange_type]).iter().map(length)))
            }
            DW_TAG_subroutine_type => {
                let parameters = self.children(die, &[DW_TAG_formal_parameter]).into_iter();
                let types = parameters.filter_map(|parameter| self.nested(|| self.declaration(parameter.type_die, "")));
                around(format!("{}({})", bound(), types.collect::<Vec<_>>().join(", ")))
            }
            DW_TAG_typedef | DW_TAG_restrict_type | DW_TAG_atomic_type => around(inner.into()),
            _ => Some(join(&self.qualified_name(&entry))),
        }
    }
}

//! Qualified names. Entries do not point at their parents, so a unit's are found when it is first asked about.

use super::{DebugInfo, Die, Entry, Language, display};
use crate::process::demangle;
use gimli::constants::*;

pub const ANONYMOUS: &str = "(anonymous namespace)";
const SCOPES: [DwTag; 5] =
    [DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type, DW_TAG_subprogram];
const DEEPEST: usize = 64;

impl<'a> DebugInfo<'a> {
    /// The nearest namespace, type or function around an entry's declaration.
    pub fn parent(&self, entry: &Entry) -> Option<Entry<'a>> {
        let die = entry.origin;
        let parents = self.units[die.unit as usize].parents.get_or_init(|| self.find_parents(die).unwrap_or_default());
        let &(_, offset) = parents.get(parents.partition_point(|&(from, _)| from <= die.offset).checked_sub(1)?)?;
        self.entry(Die { offset, ..die }).filter(|_| offset != 0)
    }

    /// Each offset at which the innermost scope changes, with that scope's offset, or 0.
    fn find_parents(&self, within: Die) -> Option<Vec<(u32, u32)>> {
        let unit = self.unit(within)?;
        let (mut entries, mut scopes, mut changes) = (unit.entries_raw(None).ok()?, vec![0], vec![(0, 0)]);
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth().max(0) as usize, entries.next_offset().0 as u32);
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            scopes.resize(depth + 1, 0);
            let scope = scopes[depth];
            let is_asked_about = ![DW_TAG_formal_parameter, DW_TAG_template_type_parameter, DW_TAG_inlined_subroutine]
                .contains(&abbreviation.tag());
            if is_asked_about && changes.last().is_some_and(|&(_, current)| current != scope) {
                changes.push((offset, scope));
            }
            scopes.push(if SCOPES.contains(&abbreviation.tag()) { offset } else { scope });
        }
        Some(changes)
    }

    /// The name of `entry` with every scope, exactly as the compiler spells it.
    pub fn qualified_name(&self, entry: &Entry) -> String {
        let scopes = std::iter::successors(Some(*entry), |entry| self.parent(entry)).take(DEEPEST);
        let parts = scopes.map(|entry| match entry.name {
            "" if entry.tag == DW_TAG_namespace => ANONYMOUS,
            "" if self.is_lambda(&entry) => "{lambda}",
            "" => "{unnamed}",
            name => name,
        });
        let mut parts = Vec::from_iter(parts);
        parts.reverse();
        parts.join("::")
    }

    /// Whether `record` is the class of a C++ lambda, which has its captures.
    pub fn is_lambda(&self, record: &Entry) -> bool {
        let is_nameless = record.name.is_empty() && record.is_record() && self.language(record.die) == Language::Cpp;
        // The call operator may have been left out. GCC names the constructors `<lambda>`, and clang the destructor `~`.
        let is_own =
            |function: &Entry| ["operator()", "~<lambda>", "<lambda>"].iter().any(|it| function.name.starts_with(it));
        is_nameless && self.children(record.die, &[DW_TAG_subprogram]).iter().any(|it| is_own(it) || it.name == "~")
    }

    /// A function or a static variable, as people call it.
    pub fn shown_name(&self, entry: &Entry) -> String {
        // Only the symbol says which type a Rust `impl` is for.
        let by_symbol = self.language(entry.origin) == Language::Rust && entry.linkage_name.starts_with('_');
        let name = if by_symbol { demangle(entry.linkage_name) } else { self.qualified_name(entry) };
        display::simplify(&name)
    }
}

//! Each unit's language. dwz moves what units share into partial ones, which have that of the units that import them.

use super::{DebugInfo, Die, Language};
use gimli::constants::*;

/// What the first entries of a unit say.
#[derive(Default)]
struct Head {
    language: Option<Language>,
    /// The positions of the units that it imports.
    imports: Vec<usize>,
    /// Whether it is in Go, whose runtime reads it by itself.
    is_go: bool,
}

impl DebugInfo<'_> {
    /// Sets the language of the units from position `first` on, which are one module's.
    ///
    /// A unit of dwz's common file that none of them imports is for other programs, and is marked as not needed.
    pub(super) fn find_languages(&mut self, first: usize) {
        let positions = first..self.units.len();
        let heads: Vec<Head> = positions.clone().map(|unit| self.head(unit).unwrap_or_default()).collect();
        let mut languages: Vec<Option<Language>> = heads.iter().map(|head| head.language).collect();
        // What a unit in C shares with one in another language means the same in that.
        for language in [Language::Rust, Language::Cpp, Language::C] {
            let mut pending = Vec::from_iter(heads.iter().filter(|head| head.language == Some(language)));
            while let Some(head) = pending.pop() {
                for index in head.imports.iter().filter_map(|unit| unit.checked_sub(first)) {
                    if languages[index].is_none() {
                        languages[index] = Some(language);
                        pending.push(&heads[index]);
                    }
                }
            }
        }
        let common_file =
            self.units[first..].iter().map(|unit| unit.supplement.clone()).max_by_key(|units| units.len());
        let usual = if languages.contains(&Some(Language::Cpp)) { Language::Cpp } else { Language::C };
        for (position, language) in positions.zip(languages) {
            let unit = &mut self.units[position];
            unit.language = language.unwrap_or(usual);
            unit.is_needed &= !heads[position - first].is_go;
            unit.is_needed &=
                language.is_some() || !common_file.as_ref().is_some_and(|it| it.contains(&(position as u32)));
        }
    }

    /// Reads the head of the unit at `position`, without the cost of parsing its line table.
    #[allow(non_upper_case_globals)]
    fn head(&self, position: usize) -> Option<Head> {
        let unit = self.units.get(position).filter(|unit| unit.is_needed)?;
        let abbreviations = unit.dwarf.abbreviations(&unit.header).ok()?;
        let mut entries = unit.header.entries(&abbreviations);
        let stated = entries.next_dfs().ok()??.1.attr_value(DW_AT_language).ok()?;
        let is_go = stated == Some(gimli::AttributeValue::Language(DW_LANG_Go));
        let language = match stated {
            _ if is_go => Some(Language::C),
            Some(gimli::AttributeValue::Language(DW_LANG_Rust)) => Some(Language::Rust),
            Some(gimli::AttributeValue::Language(
                DW_LANG_C89 | DW_LANG_C | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17 | DW_LANG_Mips_Assembler,
            )) => Some(Language::C),
            other => other.map(|_| Language::Cpp),
        };
        // dwz puts the imports first, but for the base types that expressions refer to.
        let mut imports = Vec::new();
        while let Ok(Some((_, entry))) = entries.next_dfs()
            && matches!(entry.tag(), DW_TAG_imported_unit | DW_TAG_base_type)
        {
            let import = entry.attr_value(DW_AT_import).ok().flatten();
            let imported = import.and_then(|import| self.reference(Die { unit: position as u32, offset: 0 }, import));
            imports.extend(imported.map(|die| die.unit as usize));
        }
        Some(Head { language, imports, is_go })
    }
}

//! Types by name: those that a user has written down, and those that another language defines.

use super::{DebugInfo, Definition, Die, Entry, Language, name_key};
use rustc_hash::FxHashMap;

impl<'a> DebugInfo<'a> {
    /// The type that a user means by `name`: a record, a typedef or a number. A record's scope may be left out.
    pub fn find_type(&self, name: &str) -> Option<Die> {
        let key = name_key(name);
        let by_key = self.index.named(key).first().map(|definition| definition.die);
        by_key.or_else(|| self.index.other_types.get(&key).copied()).or_else(|| self.only_record(name, |_| true))
    }

    /// The definition that stands behind an `opaque` record in another language.
    ///
    /// Rust declares a foreign type as a record of no size. C and C++ declare a Rust type, and never define it.
    pub fn foreign_definition(&self, opaque: &Entry) -> Option<Die> {
        if !opaque.is_record() || opaque.name.contains(['<', '(', '{']) {
            return None;
        }
        let is_rust = |die| self.language(die) == Language::Rust;
        if !is_rust(opaque.die) {
            let is_own = |die| is_rust(die) && self.entry(die).is_some_and(|record| self.is_users(&record));
            return self.only_record(opaque.name, is_own).filter(|_| opaque.is_declaration);
        }
        let is_foreign = |die| !is_rust(die) && self.size_of(die).is_some_and(|size| size > 0);
        let global = || self.find_type(opaque.name).filter(|&die| is_foreign(die));
        (opaque.size == Some(0)).then(|| global().or_else(|| self.only_record(opaque.name, is_foreign)))?
    }

    /// The `wanted` record that is called `name` in any scope, if there is only one.
    fn only_record(&self, name: &str, wanted: impl Fn(Die) -> bool) -> Option<Die> {
        let by_name = self.by_plain_name.get_or_init(|| {
            let mut by_name = FxHashMap::<_, Vec<_>>::default();
            let plain = self.index.definitions.iter().filter(|definition| !definition.name.contains('<'));
            plain.for_each(|&Definition { name, die, .. }| by_name.entry(name).or_default().push(die));
            by_name
        });
        let found: Vec<Die> = by_name.get(name)?.iter().copied().filter(|&die| wanted(die)).collect();
        <[Die; 1]>::try_from(found).ok().map(|[only]| only)
    }

    /// The names that typedefs give the record at `die`, apart from its own.
    pub fn aliases(&self, die: Die) -> Vec<&'a str> {
        let Some(record) = self.resolve(die).filter(Entry::is_record) else { return Vec::new() };
        let aliases = self.index.aliases.get(&name_key(&self.qualified_name(&record))).into_iter().flatten();
        aliases.copied().filter(|&alias| alias != record.name).collect()
    }
}

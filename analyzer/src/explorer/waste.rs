//! The rows of the page's tables of waste, and the objects that make up each.

use super::keys::Key;
use crate::analysis::Analysis;
use crate::analysis::finding_kind::FindingKind;
use crate::analysis::measures::Tally;
use crate::analysis::paths::PathId;
use crate::analysis::waste::{self, Waste};
use crate::graph::{Node, OrderedMap};
use crate::name_key::NameKey;
use heapstats_format::facts::MeasureKind;
use std::cmp::Reverse;

/// One of those tables.
#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Waste,
    Pins,
    Untouched,
}

/// Some bytes that the objects at one path waste, pin or have never touched.
pub struct Row {
    pub path: PathId,
    pub tally: Tally,
    /// The kind of waste in words, or the allocator.
    pub title: String,
    /// Where it is listed. A kind of waste that a larger one of the same path overlaps is in no table.
    pub table: Option<Table>,
    kind: Option<FindingKind>,
}

impl Row {
    /// The objects that the row counts, each with its bytes, those with the most first.
    pub fn objects(&self, analysis: &Analysis) -> Vec<(Node, u64)> {
        let measure = if self.table == Some(Table::Pins) { MeasureKind::Pins } else { MeasureKind::Untouched };
        let of_waste = self.kind.map(|kind| waste::objects(analysis, self.path, kind));
        let mut objects = of_waste.unwrap_or_else(|| waste::measured(analysis, self.path, &measure).collect());
        objects.sort_by_key(|&(_, bytes)| Reverse(bytes));
        objects
    }
}

/// The rows of all tables by their keys, largest first. `key_of` gives the key of a path.
pub fn rows(analysis: &Analysis, key_of: impl Fn(PathId) -> NameKey) -> OrderedMap<Key, Row> {
    let (all, measures, mut rows) = (waste::all(analysis), &analysis.measures, OrderedMap::default());
    let listed = waste::largest(&all).into_iter().map(|waste| (waste, Some(Table::Waste)));
    for (Waste { kind, path, tally }, table) in listed.chain(all.iter().map(|&waste| (waste, None))) {
        let row = || Row { path, tally, title: kind.keyword().replace('-', " "), table, kind: Some(kind) };
        rows.entry(Key::waste(key_of(path), kind)).or_insert_with(row);
    }
    let pins = measures.pins.iter().map(|(allocator, pins)| (Table::Pins, &**allocator, pins));
    for (table, title, tallies) in pins.chain([(Table::Untouched, "", &measures.untouched)]) {
        let row = |(path, tally)| {
            (
                Key::Waste(key_of(path).then(title)),
                Row { path, tally, title: title.into(), table: Some(table), kind: None },
            )
        };
        rows.extend(tallies.iter().map(row));
    }
    rows.sort_by(|_, one, _, other| other.tally.bytes.cmp(&one.tally.bytes));
    rows
}

//! The blocks and code that a program has declared, cut out of whichever blocks they lie in.

use crate::process::{Address, Ranges};
use crate::runtime::registry::{Entry, Kind};
use std::ops::Range;

#[derive(Default)]
pub struct Declared {
    /// In order of address.
    pub entries: Vec<Entry>,
    /// Where the entries that are objects lie, with the blocks that they were cut from.
    pub ranges: Ranges,
    /// What is left of each block that was cut: its start, and those of its pieces.
    pub rests: Vec<(Address, Vec<Address>)>,
}

impl Declared {
    pub fn new(mut entries: Vec<Entry>, blocks: &mut Vec<(Address, u64)>) -> Self {
        entries.sort_by_key(|entry| entry.range.start);
        let (mut ranges, mut rests, mut added) = (Ranges::default(), Vec::new(), Vec::new());
        let is_object = |entry: &Entry| matches!(entry.kind, Kind::Code | Kind::Block);
        entries.retain(|entry| {
            !is_object(entry) || !ranges.overlaps(entry.range.clone()) && !ranges.claim(entry.range.clone()).is_empty()
        });
        let block = |range: &Range<Address>| (range.start, range.end - range.start);
        added.extend(entries.iter().filter(|entry| is_object(entry)).map(|entry| block(&entry.range)));
        if !added.is_empty() {
            blocks.retain(|&(start, size)| {
                let is_cut = ranges.overlaps(start..start + size);
                if is_cut {
                    let pieces = ranges.gaps_in(start..start + size);
                    rests.push((start, pieces.iter().map(|piece| piece.start).collect()));
                    added.extend(pieces.iter().map(block));
                    ranges.claim(start..start + size);
                }
                !is_cut
            });
            blocks.extend(added);
        }
        Self { entries, ranges, rests }
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.kind == kind)
    }
}

//! The table from each page to the record of its extent. Its root is a static array.
//!
//! A build for 48 address bits has two levels, and one word in each entry. One for 57 has three levels, and two words.

use crate::process::{Address, Process};
use std::ops::Range;

pub const PAGE: u64 = 4096;
/// The entries in each level of a table with three.
const NODE_ENTRIES: u64 = 1 << 15;
/// A leaf is believed if one of its first so many entries is right.
const ENTRIES_TO_TRY: usize = 64;

/// A run of pages that is one large block, or a slab of small ones.
pub struct Extent {
    pub record: Address,
    /// A large block starts at a random cache line of its first page.
    pub start: Address,
    pub size: u64,
    pub class: u64,
    pub is_slab: bool,
}

impl Extent {
    /// The pages of the extent.
    pub fn pages(&self) -> Range<Address> {
        self.start / PAGE * PAGE..self.start / PAGE * PAGE + self.size
    }
}

/// How a table's entries are laid out.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// The class is in the high bits of the record's address, and the slab's flag in the lowest.
    Packed,
    /// The second word has the slab's flag, four other bits, and the class. That is so from 5.3 on.
    Wide,
    /// The second word has the class in its low half, and the flag in its high one.
    OldWide,
}

/// The table of one jemalloc.
pub struct Table<'a> {
    process: &'a Process,
    shape: Shape,
    leaves: Vec<Address>,
    /// The arrays between the root and the leaves.
    nodes: Vec<Address>,
}

impl<'a> Table<'a> {
    /// Finds the table of that `shape` whose root is in `data`.
    pub fn find(process: &'a Process, data: &[Range<Address>], shape: Shape) -> Option<Self> {
        let mut table = Self { process, shape, leaves: Vec::new(), nodes: Vec::new() };
        for range in data {
            process.memory.for_each_word(range.clone(), |address, child| {
                // The root is almost empty. With three levels, all that is in it is near its start.
                if child == 0 || child % 64 != 0 || process.word(address + 512) != 0 {
                    return;
                }
                if shape == Shape::Packed {
                    let is_leaf = process.word(address.wrapping_sub(512)) == 0 && table.is_leaf(child);
                    table.leaves.extend(is_leaf.then_some(child));
                } else if table.children(child).take(2).any(|leaf| table.is_leaf(leaf)) {
                    table.nodes.push(child);
                }
            });
        }
        let below_nodes: Vec<_> = table.nodes.iter().flat_map(|&node| table.children(node)).collect();
        table.leaves.extend(below_nodes);
        table.leaves.sort_unstable();
        table.leaves.dedup();
        (!table.leaves.is_empty()).then_some(table)
    }

    /// The memory of the table itself.
    pub fn ranges(&self) -> impl Iterator<Item = Range<Address>> {
        let leaves = self.leaves.iter().map(|&leaf| leaf..leaf + self.leaf_entries() * self.entry_size());
        leaves.chain(self.nodes.iter().map(|&node| node..node + 8 * NODE_ENTRIES))
    }

    /// Each extent whose first page has an entry. That of one which is no longer in use may be stale.
    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        self.leaves.iter().flat_map(|&leaf| self.entries(leaf)).filter_map(|(index, entry)| self.extent(index, entry))
    }

    fn leaf_entries(&self) -> u64 {
        if self.shape == Shape::Packed { 1 << 18 } else { NODE_ENTRIES }
    }

    fn entry_size(&self) -> u64 {
        if self.shape == Shape::Packed { 8 } else { 16 }
    }

    fn children(&self, node: Address) -> impl Iterator<Item = Address> + use<'a> {
        let words = self.process.memory.bytes(node, 8 * NODE_ENTRIES).unwrap_or_default().as_chunks().0;
        let children = words.iter().map(|&word| u64::from_le_bytes(word)).filter(|&child| child != 0);
        children.take_while(|&child| child % 64 == 0 && child < 1 << 56)
    }

    /// The position and the address of each entry of `leaf` that has a record.
    fn entries(&self, leaf: Address) -> impl Iterator<Item = (u64, Address)> + use<'a> {
        let (memory, size) = (&self.process.memory, self.entry_size());
        let bytes = memory.bytes(leaf, self.leaf_entries() * size).unwrap_or_default();
        memory.written_values(bytes, size).flat_map(move |(offset, run)| {
            let used = (offset / size..).zip(run.chunks_exact(size as usize)).filter(|(_, entry)| entry[..6] != [0; 6]);
            used.map(move |(index, _)| (index, leaf + index * size))
        })
    }

    fn is_leaf(&self, leaf: Address) -> bool {
        let mut extents =
            self.entries(leaf).take(ENTRIES_TO_TRY).filter_map(|(index, entry)| self.extent(index, entry));
        extents.any(|extent| extent.size < 1 << 40 && self.process.memory.word(extent.start).is_some())
    }

    /// The extent that the `entry` at `index` of a leaf leads to, if the entry is its first page's.
    fn extent(&self, index: u64, entry: Address) -> Option<Extent> {
        let (memory, [first, second]) = (&self.process.memory, [0, 8].map(|offset| self.process.word(entry + offset)));
        let (class, flag) = match self.shape {
            Shape::Packed => (first >> 48, first),
            Shape::Wide => ((second % (1 << 32)) >> 5, second),
            Shape::OldWide => (second % (1 << 32), second >> 32),
        };
        let record = first & ((1 << 48) - 64);
        let (start, size) = (memory.word(record + 8)?, memory.word(record + 16)? / PAGE * PAGE);
        let is_sound = start > PAGE && start < 1 << 48 && (1..1 << 48).contains(&size);
        let is_first = start / PAGE % self.leaf_entries() == index;
        (is_sound && is_first).then_some(Extent { record, start, size, class, is_slab: flag & 1 != 0 })
    }
}

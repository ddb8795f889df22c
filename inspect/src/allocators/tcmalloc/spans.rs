//! The page map: a static array of leaves, each of which leads from a page to the record of its span.
//!
//! Only the entry of a span's first page is sure to be right, and it is known by the record's pointing back at it.

use crate::process::{Address, Module, Process, Ranges};
use std::ops::Range;

/// The size of a span's record.
pub const RECORD: u64 = 48;
/// No span with blocks of a class is larger.
pub const LARGEST_SLAB: u64 = 4 << 20;
const ADDRESS_BITS: u32 = 48;
/// The bits of an offset in a page. Most builds have the first.
const PAGE_SHIFTS: [u32; 6] = [13, 15, 16, 14, 12, 18];
/// A leaf is believed if one of its first so many entries is right.
const ENTRIES_TO_TRY: usize = 64;

/// A run of pages.
pub struct Span {
    pub range: Range<Address>,
    /// Whether it has been handed out. If not, it is on one of the lists of free spans.
    pub is_in_use: bool,
    /// The class of its blocks, or 0 if it is one large block.
    pub class: usize,
    /// How many of its blocks are not on its own free list, which starts at `first_free`.
    pub handed_out: u16,
    pub first_free: Address,
    record: Address,
}

/// A page map for one size of page.
#[derive(Clone, Copy)]
struct PageMap<'a> {
    process: &'a Process,
    page_shift: u32,
}

/// The spans of the page map in the data of `home`, in order of address; and all the memory that they and the map take.
pub fn find_all(process: &Process, home: &Module) -> Option<(Vec<Span>, Ranges)> {
    let maps = PAGE_SHIFTS.into_iter().map(|page_shift| PageMap { process, page_shift });
    let (map, leaves) = maps.map(|map| (map, map.leaves(home))).find(|(_, leaves)| !leaves.is_empty())?;
    let mut spans: Vec<Span> =
        leaves.iter().flat_map(|&leaf| map.entries(leaf).filter_map(move |it| map.span(it))).collect();
    spans.sort_unstable_by_key(|span| span.range.start);
    spans.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    let of_spans = spans.iter().flat_map(|span| [span.range.clone(), span.record..span.record + RECORD]);
    let territory = of_spans.chain(leaves.iter().map(|&leaf| leaf..leaf + 8 * map.leaf_entries())).collect();
    Some((spans, territory))
}

impl<'a> PageMap<'a> {
    /// The root and a leaf share the bits of a page's number.
    fn leaf_entries(self) -> u64 {
        1 << (ADDRESS_BITS - self.page_shift).div_ceil(2)
    }

    fn leaves(self, home: &Module) -> Vec<Address> {
        let (memory, mut leaves) = (&self.process.memory, Vec::new());
        for range in &home.writable {
            memory.for_each_word(range.clone(), |address, leaf| {
                let is_mapped = |span: Span| self.process.mapping_at(span.range.start).is_some_and(|it| !it.executable);
                // The root is almost empty.
                let is_leaf = (1..1 << ADDRESS_BITS).contains(&leaf)
                    && leaf % 8 == 0
                    && self.process.word(address + 4096) == 0
                    && self.entries(leaf).take(ENTRIES_TO_TRY).filter_map(|entry| self.span(entry)).any(is_mapped);
                leaves.extend(is_leaf.then_some(leaf));
            });
        }
        leaves.sort_unstable();
        leaves.dedup();
        leaves
    }

    /// The position and the value of each entry of `leaf` that is not null.
    fn entries(self, leaf: Address) -> impl Iterator<Item = (u64, Address)> + 'a {
        let bytes = self.process.memory.bytes(leaf, 8 * self.leaf_entries()).unwrap_or_default();
        (0..).zip(bytes.as_chunks().0.iter().map(|&entry| u64::from_le_bytes(entry))).filter(|&(_, entry)| entry != 0)
    }

    /// The span of an entry, if it starts at that entry's page.
    fn span(self, (index, record): (u64, Address)) -> Option<Span> {
        let words = self.process.memory.bytes(record, RECORD)?.as_chunks().0.first_chunk::<6>()?;
        let [page, pages, _, _, first_free, bits] = words.map(u64::from_le_bytes);
        let end = page.checked_add(pages).filter(|end| end >> (ADDRESS_BITS - self.page_shift) == 0)?;
        (page != 0 && pages != 0 && page % self.leaf_entries() == index).then_some(Span {
            range: page << self.page_shift..end << self.page_shift,
            is_in_use: bits >> 24 & 3 == 0,
            class: (bits >> 16 & 0xff) as usize,
            handed_out: bits as u16,
            first_free,
            record,
        })
    }
}

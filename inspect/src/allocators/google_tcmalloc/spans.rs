//! The page map: a static array of leaves, each of which has the class and the span of so many pages.
//!
//! An entry is believed only if it is that of the first page of its span, which the span's record says.

use crate::process::{Address, Module, Process};
use std::ops::Range;

const ADDRESS_MASK: u64 = (1 << 48) - 1;
const PAGE: u64 = 8 << 10;
/// A leaf has a byte for the class of each of so many pages, and then a word for the span of each.
const LEAF_PAGES: u64 = 1 << 15;
/// A span keeps so many free blocks in its record: as 16-bit offsets, or if its blocks are few enough as a bitmap.
const CACHED: u64 = 8;
const BITMAP_BITS: u64 = 16 * CACHED;
/// Such an offset counts in these units. The last of a list is all ones.
const UNIT: u64 = 8;
const END_OF_LIST: u64 = 0xffff;

/// A run of pages that is in use.
pub struct Span {
    pub range: Range<Address>,
    /// The class of its blocks, or 0 if it is one large or sampled block.
    pub class: u8,
    pub record: Address,
    /// From the lowest bits on: how many offsets the first block of its list has, that block's offset, how many blocks
    /// have been handed out, and how many offsets are in `free`.
    counts: u64,
    free: u128,
}

/// The spans of the page map in the data of `home`, in order of address.
pub fn find_all(process: &Process, home: &Module) -> Vec<Span> {
    let mut spans = Vec::new();
    for range in &home.writable {
        process.memory.for_each_word(range.clone(), |address, leaf| {
            // The root is almost empty.
            let is_alone =
                || (1..=8).all(|step| process.word(address + 512 * step) | process.word(address - 512 * step) == 0);
            if (1 << 32..=ADDRESS_MASK).contains(&leaf) && process.modules.id_at(leaf).is_none() && is_alone() {
                spans.extend(spans_of(process, leaf));
            }
        });
    }
    spans.sort_unstable_by_key(|span| span.range.start);
    spans.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    spans
}

/// The spans that start in the pages of `leaf`, if that is one.
fn spans_of(process: &Process, leaf: Address) -> impl Iterator<Item = Span> {
    let bytes = process.memory.bytes(leaf, 9 * LEAF_PAGES).unwrap_or_default();
    let (classes, entries) = bytes.split_at(bytes.len() / 9);
    (0..).zip(classes).zip(entries.as_chunks().0).filter_map(|((index, &class), &entry)| {
        let record = Some(u64::from_le_bytes(entry) & ADDRESS_MASK).filter(|&record| record != 0)?;
        let words = process.memory.bytes(record, 56)?.as_chunks().0.first_chunk::<7>()?;
        let [_, _, counts, first, pages, low, high] = words.map(u64::from_le_bytes);
        // Flags follow the number of the first page. Those of a large and of a sampled span are the highest.
        let (page, pages) = (first & (ADDRESS_MASK / PAGE), if first >> 60 == 0 { pages % 64 } else { pages });
        let range = page * PAGE..pages.checked_add(page)?.checked_mul(PAGE)?;
        let is_right = page % LEAF_PAGES == index && !range.is_empty() && process.memory.has_either_end(&range);
        is_right.then(|| Span { range, class, record, counts, free: u128::from(high) << 64 | u128::from(low) })
    })
}

impl Span {
    /// A bit for each of its blocks of that `size` that is free, in words; and whether the record's count agrees.
    pub fn free_blocks(&self, process: &Process, size: u64) -> (Vec<u64>, bool) {
        let (count, field) = ((self.range.end - self.range.start) / size, |shift: u32| self.counts >> shift & 0xffff);
        let mut bits = vec![0u64; count.div_ceil(64) as usize];
        // A span of one block goes back to the page heap as soon as that is free, and keeps no count.
        if count == 1 {
            return (bits, true);
        }
        let mut mark = |index: u64| (index < count).then(|| bits[index as usize / 64] |= 1 << (index % 64));
        if size * BITMAP_BITS >= PAGE {
            (0..BITMAP_BITS).filter(|index| self.free >> index & 1 != 0).for_each(|index| _ = mark(index));
        } else {
            let cached = (0..(field(48) % 16).min(CACHED)).map(|index| (self.free >> (16 * index)) as u64 & 0xffff);
            cached.for_each(|offset| _ = mark(offset * UNIT / size));
            // A block of the list has the offset of the next, and then those of more free blocks. Only the first has room left.
            let (mut host, mut guests) = (field(16), field(0));
            for _ in 0..count {
                if host == END_OF_LIST || mark(host * UNIT / size).is_none() {
                    break;
                }
                let offset_at = |index: u64| process.word(self.range.start + host * UNIT + 2 * index) & 0xffff;
                (1..=guests.min(size / 2 - 1)).for_each(|index| _ = mark(offset_at(index) * UNIT / size));
                (host, guests) = (offset_at(0), size / 2 - 1);
            }
        }
        let free: u64 = bits.iter().map(|word| u64::from(word.count_ones())).sum();
        (bits, free + field(32) == count)
    }
}

//! mimalloc. Each page of equal blocks has a record, and where that is and how it is laid out changes with almost every
//! version. So memory is searched for whatever adds up like one: blocks in use, plus those on its lists, equal those made.

mod purge;

use super::part::{dedicated_library, possible_homes};
use super::pymalloc::apparent_pools;
use super::{Absent, Allocator, EarlierParts, Part, size_class_rounding};
use crate::process::{Address, Mapping, Module, Process, Ranges};
use std::ops::Range;

const SLICE: u64 = 64 << 10;
const SEGMENT: u64 = 32 << 20;
/// mimalloc maps no less than this at a time, and aligns it to this.
const LEAST_ARENA: u64 = 4 << 20;

/// How a record gives the address of its first block.
#[derive(Clone, Copy)]
enum Start {
    Pointer(usize),
    WordsOnward(usize),
    /// By its position among its segment's records, plus an offset that depends on the size of its blocks.
    Position {
        record_size: u64,
        offset: fn(u64) -> u64,
    },
}

/// Offsets in a record.
#[derive(Clone, Copy)]
struct Layout {
    /// `reserved` follows it.
    capacity: usize,
    used: usize,
    /// With its mask.
    block_size: (usize, u64),
    /// Those that `used` does not count, and that of the blocks that other threads have freed.
    lists: [usize; 3],
    start: Start,
    /// The heap, if it has a list of freed blocks too; and where in it that is.
    heap: Option<(usize, u64)>,
}

const V2_0: Layout = Layout {
    capacity: 10,
    used: 24,
    block_size: (28, u32::MAX as u64),
    lists: [16, 32, 40],
    start: Start::Position { record_size: 80, offset: |size| if size <= 1024 { 384 } else { 0 } },
    heap: Some((48, 2840)),
};
const V3_0: Layout = Layout {
    capacity: 18,
    used: 16,
    block_size: (40, u64::MAX),
    lists: [8, 24, 32],
    start: Start::Pointer(48),
    heap: None,
};
const V3_5: Layout = Layout {
    capacity: 56,
    used: 40,
    block_size: (32, u64::MAX),
    lists: [16, 24, 64],
    start: Start::Pointer(8),
    heap: None,
};
const LAYOUTS: [Layout; 8] = [
    V2_0,
    // 2.1.0 to 2.1.2, of which CPython has a copy. Its free-threaded build adds three words and drops the padding.
    Layout { start: Start::Position { record_size: 80, offset: offset_in_2_1 }, ..V2_0 },
    Layout { start: Start::Position { record_size: 96, offset: offset_in_2_1 }, ..V2_0 },
    // From 2.1.4 and 1.8.4 on.
    Layout {
        used: 32,
        block_size: (40, u64::MAX),
        lists: [16, 24, 56],
        start: Start::Pointer(48),
        heap: Some((64, 8)),
        ..V2_0
    },
    V3_0,
    Layout { start: Start::WordsOnward(48), ..V3_0 },
    V3_5,
    Layout { capacity: 48, ..V3_5 },
];
/// No field that is read lies further into a record.
const LONGEST_RECORD: usize = 80;

/// Where in its slice a page with blocks of `size` bytes starts, in version 2.1.
fn offset_in_2_1(size: u64) -> u64 {
    size * [3, 1, 0][usize::from(size > 64) + usize::from(size > 512)]
}

/// A run of blocks of one size.
struct Page {
    area: Range<Address>,
    block_size: u64,
    /// For each block that the page has made so far, whether it is on a free list.
    is_free: Vec<bool>,
    /// Whether more than its counts bears the record out: a list of free blocks, or its place among the slices.
    is_sure: bool,
    /// Where its heap has the blocks that wait to be freed.
    delayed: Option<Address>,
}

impl Layout {
    /// The page that the `record` at `address` describes, if it adds up in this layout.
    #[inline]
    fn page(&self, process: &Process, address: Address, record: &[u8; LONGEST_RECORD]) -> Option<Page> {
        let word = |offset: usize| record[offset..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let [capacity, reserved, used] =
            [self.capacity, self.capacity + 2, self.used].map(|offset| word(offset) & 0xffff);
        let block_size = word(self.block_size.0) & self.block_size.1;
        if used == 0
            || used > capacity
            || capacity > reserved
            || !block_size.is_multiple_of(8)
            || !(8..1 << 46).contains(&block_size)
        {
            return None;
        }
        let (start, block_size) = match self.start {
            Start::Pointer(offset) => (word(offset), block_size),
            Start::WordsOnward(offset) => (address + 8 * (word(offset) & u64::from(u32::MAX)), block_size),
            Start::Position { record_size, offset } => {
                let room = ((word(0) & u64::from(u32::MAX)) * SLICE).checked_sub(offset(block_size))?;
                // The field is too narrow for a huge block.
                let block_size = if block_size >= 1 << 31 { room } else { block_size };
                (
                    slice_of(process, address, record_size).filter(|_| room / block_size.max(1) == reserved)?
                        + offset(block_size),
                    block_size,
                )
            }
        };
        let area = start..start.checked_add(reserved * block_size)?;
        if start % 8 != 0
            || area.end - start < SLICE / 8
            || area.contains(&address)
            || !process.memory.has_either_end(&area)
        {
            return None;
        }
        let (mut is_free, mut listed) = (vec![false; capacity as usize], 0);
        for (list, offset) in self.lists.into_iter().enumerate() {
            let mut block = word(offset) & !3;
            while block != 0 {
                let index = block.checked_sub(start).filter(|offset| offset % block_size == 0)? / block_size;
                // A list that is being moved to another is in both.
                if std::mem::replace(is_free.get_mut(index as usize)?, true) {
                    break;
                }
                (block, listed) = (process.word(block), listed + u64::from(list < 2));
            }
        }
        let delayed = self.heap.map(|(heap, offset)| word(heap).wrapping_add(offset));
        // A full page has no list, and a program that only keeps large buffers may have no other.
        let is_placed = (start.is_multiple_of(SLICE) || address.is_multiple_of(SLICE))
            && process
                .mapping_at(address)
                .is_some_and(|it| it.end - it.start >= LEAST_ARENA && it.range().contains(&start));
        let is_sure = is_placed && used == reserved || is_free.contains(&true);
        // Its thread may have one in its hands.
        ((used + listed).abs_diff(capacity) <= 1).then_some(Page { area, block_size, is_free, is_sure, delayed })
    }
}

/// The slice that `record`, which has `size` bytes, is about. A segment's first record is about the segment's own header.
fn slice_of(process: &Process, record: Address, size: u64) -> Option<Address> {
    let segment = record / SEGMENT * SEGMENT;
    let mut candidates = (segment + (record - segment) % size..record.min(segment + 1024)).step_by(size as usize);
    let is_header = |slices: u64, block_size| (1..=3).contains(&slices) && [1, slices * SLICE].contains(&block_size);
    let first = candidates.find(|&first| is_header(process.word(first), process.word(first + 24) >> 32))?;
    // The record after the header's starts with a number of slices, unless records are of another size.
    let has_size = (1..1 << 32).contains(&process.word(first + process.word(first) * size));
    Some(segment + (record - first) / size * SLICE).filter(|_| has_size && record - first <= 1024 * size)
}

/// Whether `module` has the prefix of mimalloc's messages. That is put together here, so that this code does not have it.
fn has_mimalloc(process: &Process, module: &Module) -> bool {
    let prefix = std::hint::black_box(["mim", "alloc: "]).concat();
    let mut constants =
        module.constants.iter().filter_map(|range| process.memory.bytes(range.start, range.end - range.start));
    constants.any(|bytes| memchr::memmem::find(bytes, prefix.as_bytes()).is_some())
}

/// Whether a mimalloc in `process` has an arena outside the memory that is `taken`, whatever its layout is.
///
/// CPython and many libraries have a copy that they never use, so the code alone says nothing.
pub fn has_arena(process: &Process, taken: &Ranges) -> bool {
    let is_arena = |address: Address| {
        let is_large = |it: &&Mapping| it.is_anonymous() && it.resident >= LEAST_ARENA && !taken.overlaps(it.range());
        address != 0 && address.is_multiple_of(LEAST_ARENA) && process.mapping_at(address).filter(is_large).is_some()
    };
    possible_homes(process).any(|(_, module)| {
        let mut points_at_one = false;
        module
            .writable
            .iter()
            .for_each(|it| process.memory.for_each_word(it.clone(), |_, word| points_at_one |= is_arena(word)));
        points_at_one && has_mimalloc(process, module)
    })
}

/// The walker of mimalloc.
pub struct Mimalloc;

impl Allocator for Mimalloc {
    fn name(&self) -> &'static str {
        "mimalloc"
    }

    fn find(&self, process: &Process, earlier: EarlierParts) -> Result<Part, Absent> {
        earlier.unless_tracked(process, self.name(), || {
            let home = possible_homes(process).find(|(_, module)| has_mimalloc(process, module));
            let (home, _) = home.ok_or("no module has its messages")?;
            let mut taken = earlier.territory();
            // CPython has mimalloc in it, even when it uses pymalloc.
            apparent_pools(process, &taken).iter().for_each(|pools| taken.insert(pools));
            let part = walk(process, &taken).ok_or("no page adds up in any known layout")?;
            Ok(Part { library: dedicated_library(process, home), ..part })
        })
    }

    fn purge(&self) -> Option<&'static dyn super::Purge> {
        Some(&Self)
    }

    fn rounding(&self, size: u64) -> u64 {
        size_class_rounding(size)
    }
}

/// Searches the memory that is not `taken` for pages, and keeps those of the layout that explains the most.
fn walk(process: &Process, taken: &Ranges) -> Option<Part> {
    let (mut by_layout, mut skipped) = (LAYOUTS.map(|_| Vec::new()), Ranges::default());
    for area in process.anonymous_areas(taken).into_iter().flat_map(|area| process.memory.written(area)) {
        // A record comes before its blocks, which need not be searched.
        let mut address = area.start;
        while let Some(gap) =
            skipped.first_gap_in(address..area.end.min(address + 4096)).or_else(|| (address < area.end).then_some(0..0))
        {
            let bytes = process.memory.bytes_from(gap.start);
            let bytes = &bytes[..bytes.len().min((gap.end - gap.start) as usize + LONGEST_RECORD - 8)];
            address = if gap.is_empty() { address + 4096 } else { gap.end };
            if bytes.iter().fold(0, |all, byte| all | byte) == 0 {
                continue;
            }
            for (at, record) in (gap.start..)
                .step_by(8)
                .zip(bytes.windows(LONGEST_RECORD).step_by(8).filter_map(|record| record.first_chunk()))
            {
                for (layout, pages) in LAYOUTS.iter().zip(&mut by_layout) {
                    if let Some(page) = layout.page(process, at, record) {
                        // Not on the word of one record, which may be the program's data.
                        skipped.insert(if pages.len() >= 8 && page.area.start > at {
                            page.area.start..page.area.end / 8 * 8
                        } else {
                            0..0
                        });
                        pages.push(page);
                    }
                }
            }
        }
    }
    let count_sure = |pages: &Vec<Page>| pages.iter().filter(|page| page.is_sure).count();
    let pages = by_layout.into_iter().max_by_key(count_sure).filter(|pages| count_sure(pages) > 0)?;
    let mut part = Part { territory: pages.iter().map(|page| page.area.clone()).collect(), ..Part::default() };
    for page in &pages {
        let used = (0..).zip(&page.is_free).filter(|(_, is_free)| !**is_free);
        part.blocks.extend(used.map(|(index, _)| (page.area.start + index * page.block_size, page.block_size)));
    }
    part.blocks.sort();
    let lists: rustc_hash::FxHashSet<Address> = pages.iter().filter_map(|page| page.delayed).collect();
    let delayed = |list: Address| {
        let links = std::iter::successors(Some(process.word(list)), |&block| Some(process.word(block)));
        links.take_while(|&block| part.size_of_block_at(block).is_some()).take(pages.len())
    };
    let waiting = lists.into_iter().flat_map(delayed).collect();
    part.blocks.remove(waiting);
    Some(part)
}

//! The live blocks, and which of them an address is in.

use super::Address;
use std::cell::Cell;
use std::ops::{Range, RangeInclusive};

/// A block's position in address order, which is also its object's position in the image.
pub type BlockId = u32;

const GRANULE: u64 = 8;
const LINE: u64 = 64 * GRANULE;
/// A longer stretch without a block's start is not worth lines.
const LONGEST_GAP: u64 = 256 << 10;

/// How much larger than it was asked for a block may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Exact,
    /// glibc's: to 16 bytes and at least 24, a small rest of a free chunk, or whole pages.
    Chunks,
    /// dlmalloc's in WebAssembly: to 8 bytes and at least 12, and a small rest of a free chunk.
    NarrowChunks,
    /// Up to the next of a few sizes in each doubling; or else as glibc does, which is usually there too.
    Classes,
}

pub struct Blocks {
    rounding: Rounding,
    /// Start and size.
    list: Vec<(Address, u64)>,
    spans: Vec<Span>,
    lines: Vec<Line>,
    /// No block starts inside a granule, so counting bits finds the right one.
    aligned: bool,
    first: Address,
    extent: u64,
    last_span: Cell<usize>,
}

/// A run of blocks that start close to each other.
struct Span {
    start: Address,
    /// Past the last line; the last block may go on.
    lines_end: Address,
    first_line: usize,
    last_block: BlockId,
}

/// Finds a block with one cache miss: which granules start one, and how many start earlier.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Line {
    starts: u64,
    before: BlockId,
}

impl Blocks {
    /// A block that starts inside another is dropped.
    pub fn new(mut list: Vec<(Address, u64)>, rounding: Rounding) -> Self {
        list.sort_unstable();
        list.dedup_by(|later, earlier| later.0 - earlier.0 < earlier.1.max(1));
        list.truncate(heapstats_format::MAX_OBJECTS as usize + 1);
        let (mut spans, mut lines, mut id) = (Vec::new(), Vec::new(), 0);
        for run in list.chunk_by(|a, b| b.0 - a.0 <= LONGEST_GAP) {
            let (start, first_line) = (run[0].0 / LINE * LINE, lines.len());
            for &(address, _) in run {
                let line = first_line + ((address - start) / LINE) as usize;
                lines.resize(line + 1, Line { starts: 0, before: id });
                lines[line].starts |= 1 << (address % LINE / GRANULE);
                id += 1;
            }
            spans.push(Span {
                start,
                lines_end: start + (lines.len() - first_line) as u64 * LINE,
                first_line,
                last_block: id - 1,
            });
        }
        let (first, end) =
            (list.first().map_or(0, |block| block.0), list.last().map_or(0, |block| block.0 + block.1.max(1)));
        let aligned = list.iter().all(|block| block.0 % GRANULE == 0);
        Self { rounding, list, spans, lines, aligned, first, extent: end - first, last_span: Cell::new(0) }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    #[inline]
    pub fn range(&self, id: BlockId) -> Range<Address> {
        let (start, size) = self.list[id as usize];
        start..start + size
    }

    /// The block that `address` points into. An empty block is pointed into at its start.
    #[inline]
    pub fn find(&self, address: Address) -> Option<BlockId> {
        if address.wrapping_sub(self.first) >= self.extent {
            return None;
        }
        let mut span = &self.spans[self.last_span.get()];
        if !(span.start..span.lines_end).contains(&address) {
            self.last_span.set(self.spans.partition_point(|span| span.start <= address) - 1);
            span = &self.spans[self.last_span.get()];
        }
        let mut id = span.last_block;
        if address < span.lines_end {
            let line = self.lines[span.first_line + ((address - span.start) / LINE) as usize];
            let earlier = line.starts << (63 - address % LINE / GRANULE);
            id = (line.before + earlier.count_ones()).checked_sub(1)?;
            if !self.aligned {
                let near = line.before as usize..self.list.len().min(line.before as usize + LINE as usize);
                id = (line.before + self.list[near].partition_point(|block| block.0 <= address) as BlockId)
                    .checked_sub(1)?;
            } else if address.is_multiple_of(GRANULE) && earlier >> 63 != 0 {
                return Some(id);
            }
        }
        let (start, size) = self.list[id as usize];
        (address - start < size.max(1)).then_some(id)
    }

    /// The requests that a block of `size` bytes may have answered.
    #[inline]
    pub fn sizes_that_fit(&self, size: u64) -> RangeInclusive<u64> {
        let slack = match self.rounding {
            Rounding::Exact => 0,
            Rounding::Chunks if size.is_multiple_of(16) || size >= 128 << 10 => 4096 + 16,
            Rounding::Chunks => 31,
            Rounding::NarrowChunks if size <= 20 => 20,
            Rounding::NarrowChunks => 15,
            Rounding::Classes if size % 16 == 8 && size > 64 => 31,
            Rounding::Classes => (size / if size > 8 << 10 { 3 } else { 4 }).max(23),
        };
        size.saturating_sub(slack)..=size
    }

    #[inline]
    pub fn fits(&self, size: u64, request: u64) -> bool {
        self.sizes_that_fit(size).contains(&request)
    }

    /// The blocks that overlap `range`.
    pub fn within(&self, range: Range<Address>) -> Range<BlockId> {
        let first = self.list.partition_point(|&(start, size)| start + size.max(1) <= range.start);
        first as BlockId..self.list.partition_point(|&(start, _)| start < range.end).max(first) as BlockId
    }
}

#[test]
fn lookup_agrees_with_a_linear_search() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (alignment, mut next) = ([1, 8, 16][seed as usize % 3], 0x10_0000u64);
        let length =
            |random: &mut fastrand::Rng| if random.u8(..) < 5 { random.u64(..1 << 20) } else { random.u64(..60) };
        let list: Vec<_> = (0..random.usize(..300))
            .map(|_| {
                let block = ((next + length(&mut random) / 4).next_multiple_of(alignment), length(&mut random));
                next = block.0 + block.1.max(1);
                block
            })
            .collect();
        let blocks = Blocks::new(list.clone(), Rounding::Exact);
        for address in list
            .iter()
            .flat_map(|&(start, size)| [start - 1, start, start + size / 2, start + size])
            .chain([0, u64::MAX])
        {
            let expected = list.iter().position(|&(start, size)| (start..start + size.max(1)).contains(&address));
            assert_eq!(blocks.find(address), expected.map(|id| id as BlockId), "seed {seed}, {address:#x}");
        }
    }
}

//! From an address to the last block that starts at or before it, with one cache miss.

use super::list::BlockList;
use crate::cpu;
use crate::process::{Address, Directory};

/// The addresses that share a bit of a [`Line`].
pub const GRANULE: u64 = 8;
/// The addresses that share a [`Line`].
pub const LINE: u64 = 64 * GRANULE;
/// A longer stretch without a block's start is not worth lines.
const LONGEST_GAP: u64 = 256 << 10;

/// Where the blocks start.
pub struct Index {
    spans: Vec<Span>,
    lines: Vec<Line>,
    directory: Directory,
    /// Whether no block starts inside a granule, so that counting bits finds the right one.
    pub is_aligned: bool,
    /// The start of the first block, and the distance from there to the end of the last.
    pub first: Address,
    pub extent: u64,
}

/// A run of blocks that start close to each other.
struct Span {
    start: Address,
    /// The bytes that its lines cover. The last block may go on.
    length: u64,
    first_line: usize,
    last_block: u32,
}

/// Which of some granules start a block, and how many blocks start earlier.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Line {
    starts: u64,
    before: u32,
}

/// What the index says of an address.
#[derive(Clone, Copy)]
pub struct Place {
    /// The number of blocks that start up to the end of its granule, if the index is aligned.
    pub blocks: u32,
    /// The number of blocks that start before its line.
    pub before_line: u32,
    /// Whether a block starts in its granule.
    pub has_start: bool,
}

impl Index {
    /// The index of a `list` that is sorted.
    pub fn new(list: &BlockList) -> Self {
        let (mut spans, mut reaches) = (Vec::<Span>::new(), Vec::<Address>::new());
        let (mut lines, mut count, mut low_bits) = (Vec::<Line>::new(), 0u32, 0);
        for stretch in &list.stretches {
            let (entries, base) = (&list.entries[stretch.entries.clone()], stretch.start());
            let last = stretch.block(entries[entries.len() - 1]);
            if spans.last().is_none_or(|span| base > span.start + span.length + LONGEST_GAP) {
                spans.push(Span { start: base / LINE * LINE, length: 0, first_line: lines.len(), last_block: 0 });
                reaches.push(0);
            }
            let (Some(span), Some(reach)) = (spans.last_mut(), reaches.last_mut()) else { break };
            count += entries.len() as u32;
            (span.length, span.last_block) = ((last.range().start + 1 - span.start).next_multiple_of(LINE), count - 1);
            *reach = last.reach();
            lines.resize(span.first_line + (span.length / LINE) as usize, Line::default());
            let (own, origin) = (&mut lines[span.first_line..], span.start);
            for start in entries.iter().map(|entry| entry.start(base) - origin) {
                let line = &mut own[(start / LINE) as usize];
                *line = Line { starts: line.starts | 1 << (start / GRANULE % 64), before: line.before + 1 };
                low_bits |= start;
            }
        }
        let mut before = 0u32;
        lines.iter_mut().for_each(|line| (line.before, before) = (before, before + line.before));
        let directory = Directory::new(spans.iter().zip(&reaches).map(|(span, &reach)| span.start..reach));
        let first = list.stretches.first().map_or(0, |stretch| stretch.start());
        let extent = reaches.last().map_or(0, |reach| reach - first);
        Self { spans, lines, directory, is_aligned: low_bits.is_multiple_of(GRANULE), first, extent }
    }

    /// Whether `address` may be in a block. Few others pass, and the answer takes no load that misses the cache.
    #[inline(always)]
    pub fn may_have(&self, address: Address) -> bool {
        address.wrapping_sub(self.first) < self.extent && self.directory.guess(address).is_some()
    }

    /// The span that `address` is in or follows, with the offset from its start, unless it is in no block for certain.
    #[inline(always)]
    fn span(&self, address: Address) -> Option<(&Span, u64)> {
        let guess = self.directory.guess(address).filter(|_| address.wrapping_sub(self.first) < self.extent)?;
        let mut span = &self.spans[guess];
        if address.wrapping_sub(span.start) >= span.length {
            span = self.search(address);
        }
        Some((span, address - span.start))
    }

    #[inline(never)]
    fn search(&self, address: Address) -> &Span {
        &self.spans[self.spans.partition_point(|span| span.start <= address) - 1]
    }

    /// Starts loading what [`Self::place`] needs for `address`.
    #[inline(always)]
    pub fn prefetch(&self, address: Address) {
        if let Some(span) = self.directory.guess(address).map(|guess| &self.spans[guess]) {
            cpu::prefetch(&self.lines, span.first_line + (address.wrapping_sub(span.start) / LINE) as usize);
        }
    }

    /// Where `address` is among the starts of blocks, unless it is in no block for certain.
    #[inline(always)]
    pub fn place(&self, address: Address) -> Option<Place> {
        let (span, offset) = self.span(address)?;
        if offset >= span.length {
            return Some(Place { blocks: span.last_block + 1, before_line: span.last_block, has_start: false });
        }
        let line = self.lines[span.first_line + (offset / LINE) as usize];
        let earlier = line.starts << (63 - offset / GRANULE % 64);
        let blocks = line.before + cpu::count_ones(earlier);
        Some(Place { blocks, before_line: line.before, has_start: earlier >> 63 != 0 })
    }
}

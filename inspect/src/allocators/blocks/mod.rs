//! The live blocks, and which of them an address is in.

mod parts;

use super::Allocator;
use crate::process::{Address, Directory};
use heapstats_format::ObjectId;
use parts::Host;
use std::ops::{Range, RangeInclusive};
use std::sync::{Mutex, MutexGuard, PoisonError};

const GRANULE: u64 = 8;
const LINE: u64 = 64 * GRANULE;
/// A longer stretch without a block's start is not worth lines.
const LONGEST_GAP: u64 = 256 << 10;
/// The blocks in a [`BlockRun`].
const RUN: u32 = 1 << 15;
/// No address and no size has more bits.
const ADDRESS_BITS: u32 = 56;

/// A block's position in address order, which is also its object's position in the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(u32);

impl BlockId {
    /// The block's position in a table that has an entry for each block.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<BlockId> for ObjectId {
    #[inline]
    fn from(block: BlockId) -> Self {
        Self(block.0)
    }
}

/// Consecutive blocks, which make one task.
pub struct BlockRun(Range<u32>);

impl BlockRun {
    /// The object that the first block becomes.
    pub fn first(&self) -> ObjectId {
        ObjectId(self.0.start)
    }

    /// The blocks, in order of address.
    pub fn ids(&self) -> impl Iterator<Item = BlockId> + use<> {
        self.0.clone().map(BlockId)
    }
}

/// One live block, in 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Block {
    start: Address,
    /// The size, and above it the position of the block's allocator, or one of the marks of `parts`.
    size_and_allocator: u64,
}

impl Block {
    /// A block from the allocator at position `allocator`. What would reach past any address space is cut off.
    pub fn new(start: Address, size: u64, allocator: usize) -> Self {
        let start = start.min((1 << ADDRESS_BITS) - 1);
        Self {
            start,
            size_and_allocator: size.min((1 << ADDRESS_BITS) - 1 - start) | (allocator as u64) << ADDRESS_BITS,
        }
    }

    /// A block that no allocator has made.
    pub fn declared(range: &Range<Address>) -> Self {
        Self::new(range.start, range.end - range.start, u8::MAX.into())
    }

    #[inline]
    fn size(self) -> u64 {
        self.size_and_allocator & ((1 << ADDRESS_BITS) - 1)
    }

    #[inline]
    fn allocator(self) -> usize {
        (self.size_and_allocator >> ADDRESS_BITS) as usize
    }

    #[inline]
    pub fn range(self) -> Range<Address> {
        self.start..self.start + self.size()
    }

    /// The end of the addresses that point into the block. An empty block is pointed into at its start.
    #[inline]
    fn reach(self) -> Address {
        self.start + self.size().max(1)
    }
}

/// The sizes that the program may have asked for when it got some block.
pub type RequestedSizes = RangeInclusive<u64>;

/// The live blocks, with an index from any address to the block that it is in.
pub struct Blocks {
    allocators: Vec<&'static dyn Allocator>,
    /// In order of address.
    list: Vec<Block>,
    spans: Vec<Span>,
    lines: Vec<Line>,
    /// No block starts inside a granule, so counting bits finds the right one.
    aligned: bool,
    first: Address,
    extent: u64,
    directory: Directory,
    /// The blocks that have been carved into parts, in order of address.
    hosts: Vec<Host>,
    /// The parts that a search has proposed so far. Their ids follow those of the list, and no address leads to them.
    proposed: Mutex<Vec<Block>>,
}

/// A run of blocks that start close to each other.
struct Span {
    start: Address,
    /// Past the last line; the last block may go on.
    lines_end: Address,
    first_line: usize,
    last_block: u32,
}

/// Finds a block with one cache miss: which granules start one, and how many start earlier.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Line {
    starts: u64,
    before: u32,
}

impl Blocks {
    /// Indexes the blocks of `allocators`. A block that starts inside another is dropped.
    pub(super) fn new(mut list: Vec<Block>, allocators: Vec<&'static dyn Allocator>) -> Self {
        if !list.is_sorted_by(|earlier, later| earlier.reach() <= later.start) {
            // The stable sort merges runs, and each allocator lists its blocks in long ones.
            list.sort();
            list.dedup_by(|later, earlier| later.start < earlier.reach());
        }
        list.truncate(heapstats_format::MAX_OBJECTS as usize + 1);
        let (mut spans, mut lines) = (Vec::<Span>::new(), Vec::new());
        let (mut last_start, mut low_bits) = (None, 0);
        for (id, &Block { start: address, .. }) in (0..).zip(&list) {
            if last_start.replace(address).is_none_or(|last| address - last > LONGEST_GAP) {
                let start = address / LINE * LINE;
                spans.push(Span { start, lines_end: start, first_line: lines.len(), last_block: id });
            }
            let Some(span) = spans.last_mut() else { break };
            while span.lines_end <= address {
                lines.push(Line { starts: 0, before: id });
                span.lines_end += LINE;
            }
            lines.last_mut().into_iter().for_each(|line| line.starts |= 1 << (address % LINE / GRANULE));
            (span.last_block, low_bits) = (id, low_bits | address);
        }
        let (first, end) = (list.first().map_or(0, |block| block.start), list.last().map_or(0, |block| block.reach()));
        let aligned = low_bits.is_multiple_of(GRANULE);
        let directory = Directory::new(spans.iter().map(|span| span.start..span.lines_end));
        let (hosts, proposed) = Default::default();
        Self { allocators, list, spans, lines, aligned, first, extent: end - first, directory, hosts, proposed }
    }

    #[inline]
    fn block(&self, id: BlockId) -> Block {
        self.list.get(id.index()).copied().unwrap_or_else(|| self.proposed_part(id))
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Every block, in order of address.
    pub fn ids(&self) -> impl Iterator<Item = BlockId> + use<> {
        (0..self.list.len() as u32).map(BlockId)
    }

    /// All blocks, in runs that do not depend on the number of threads.
    pub fn runs(&self) -> Vec<BlockRun> {
        let count = self.list.len() as u32;
        (0..count).step_by(RUN as usize).map(|first| BlockRun(first..count.min(first + RUN))).collect()
    }

    fn proposed(&self) -> MutexGuard<'_, Vec<Block>> {
        self.proposed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The block that becomes `object`, if one does.
    pub fn of_object(&self, object: ObjectId) -> Option<BlockId> {
        ((object.0 as usize) < self.list.len()).then_some(BlockId(object.0))
    }

    /// The addresses of `block`.
    #[inline]
    pub fn range(&self, block: BlockId) -> Range<Address> {
        self.block(block).range()
    }

    /// The usable size of `block`.
    #[inline]
    pub fn size(&self, block: BlockId) -> u64 {
        self.block(block).size()
    }

    /// The allocator that listed `block`. A declared block has none.
    #[inline]
    pub fn allocator(&self, block: BlockId) -> Option<&'static dyn Allocator> {
        self.allocators.get(self.block(block).allocator()).copied()
    }

    /// The block that `address` points into. An empty block is pointed into at its start.
    #[inline]
    pub fn find(&self, address: Address) -> Option<BlockId> {
        self.find_listed(address).filter(|&block| self.hosts.is_empty() || !self.is_rest(block))
    }

    /// Whether `address` lies between the start of the first block and the end of the last.
    #[inline]
    pub fn may_have(&self, address: Address) -> bool {
        address.wrapping_sub(self.first) < self.extent
    }

    /// The block that `address` is likely to be in. No branch depends on what this loads, so several calls overlap.
    #[inline]
    pub fn near(&self, address: Address) -> Option<BlockId> {
        let span = self
            .spans
            .get(self.directory.guess(address))
            .filter(|span| (span.start..span.lines_end).contains(&address))?;
        let line = self.lines[span.first_line + ((address - span.start) / LINE) as usize];
        Some(BlockId((line.before + (line.starts << (63 - address % LINE / GRANULE)).count_ones()).saturating_sub(1)))
    }

    #[inline]
    fn find_listed(&self, address: Address) -> Option<BlockId> {
        if !self.may_have(address) {
            return None;
        }
        let mut span = &self.spans[self.directory.guess(address)];
        if !(span.start..span.lines_end).contains(&address) {
            span = &self.spans[self.spans.partition_point(|span| span.start <= address) - 1];
        }
        let mut id = span.last_block;
        if address < span.lines_end {
            let line = self.lines[span.first_line + ((address - span.start) / LINE) as usize];
            let earlier = line.starts << (63 - address % LINE / GRANULE);
            id = (line.before + earlier.count_ones()).checked_sub(1)?;
            if !self.aligned {
                let near = line.before as usize..self.list.len().min(line.before as usize + LINE as usize);
                id = (line.before + self.list[near].partition_point(|block| block.start <= address) as u32)
                    .checked_sub(1)?;
            } else if address.is_multiple_of(GRANULE) && earlier >> 63 != 0 {
                return Some(BlockId(id));
            }
        }
        (address < self.list[id as usize].reach()).then_some(BlockId(id))
    }

    /// The sizes that the program may have asked for when it got `block`.
    pub fn requested_sizes(&self, block: BlockId) -> RequestedSizes {
        self.size(block).saturating_sub(self.rounding(block))..=self.size(block)
    }

    /// Whether the program may have asked for `request` bytes when it got `block`.
    #[inline]
    pub fn fits(&self, block: BlockId, request: u64) -> bool {
        let Some(spare) = self.size(block).checked_sub(request) else { return false };
        let may_be_aligned = || request > 0 && (request | self.range(block).start).is_multiple_of(32);
        spare == 0
            || spare <= self.rounding(block)
            || may_be_aligned() && self.allocator(block).is_some_and(|allocator| spare <= allocator.aligned_rounding())
    }

    #[inline]
    fn rounding(&self, block: BlockId) -> u64 {
        match self.allocator(block) {
            Some(allocator) => allocator.rounding(self.size(block)),
            None if self.is_part(block) => parts::MOST_PADDING,
            None => 0,
        }
    }

    /// The blocks that overlap `range`, in order of address.
    pub fn within(&self, range: Range<Address>) -> impl DoubleEndedIterator<Item = BlockId> + use<> {
        let first = self.list.partition_point(|block| block.reach() <= range.start);
        (first as u32..self.list.partition_point(|block| block.start < range.end) as u32).map(BlockId)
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
        let blocks = Blocks::new(list.iter().map(|&(start, size)| Block::new(start, size, 0)).collect(), Vec::new());
        for address in list
            .iter()
            .flat_map(|&(start, size)| [start - 1, start, start + size / 2, start + size])
            .chain([0, u64::MAX])
        {
            let expected = list.iter().position(|&(start, size)| (start..start + size.max(1)).contains(&address));
            assert_eq!(blocks.find(address), expected.map(|id| BlockId(id as u32)), "seed {seed}, {address:#x}");
        }
    }
}

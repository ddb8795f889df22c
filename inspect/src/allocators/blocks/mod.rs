//! The live blocks, and which of them an address is in.
//!
//! The allocators fill a `list`. That becomes a `table` from ids to blocks, and an `index` from addresses to ids.

mod index;
mod list;
mod parts;
mod table;

pub use list::BlockList;
pub use parts::Parts;
pub(super) use table::Block;

use super::Allocator;
use crate::process::Address;
use heapstats_format::ObjectId;
use index::{GRANULE, Index, LINE};
use parts::Host;
use std::ops::{Range, RangeInclusive};
use std::sync::{Mutex, MutexGuard, PoisonError};
use table::Table;

/// The blocks in each of [`Blocks::runs`].
const RUN: u32 = 1 << 15;

/// A block's position in address order, which is also its object's position in the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(u32);

impl BlockId {
    /// The block's position in a table that has an entry for each block.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The block that has this [`Self::index`].
    #[inline]
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }
}

impl From<BlockId> for ObjectId {
    #[inline]
    fn from(block: BlockId) -> Self {
        Self(block.0)
    }
}

/// Consecutive blocks, which make one task.
#[derive(Clone, Default)]
pub struct BlockRun(Range<u32>);

impl BlockRun {
    /// The object that the first block becomes.
    pub fn first(&self) -> ObjectId {
        ObjectId(self.0.start)
    }

    /// The blocks, in order of address.
    #[inline]
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = BlockId> + ExactSizeIterator + use<> {
        self.0.clone().map(BlockId)
    }

    /// The blocks' positions in a table that has an entry for each block.
    #[inline]
    pub fn indexes(&self) -> Range<usize> {
        self.0.start as usize..self.0.end as usize
    }

    /// The same blocks, in runs of that `length`.
    pub fn split(&self, length: usize) -> impl Iterator<Item = Self> + use<> {
        let end = self.0.end;
        self.0.clone().step_by(length).map(move |first| Self(first..end.min(first.saturating_add(length as u32))))
    }

    /// Those of the `sorted` items whose `block` is in this run.
    pub fn among<'a, T>(&self, sorted: &'a [T], block: impl Fn(&T) -> BlockId) -> &'a [T] {
        let [start, end] = [self.0.start, self.0.end].map(|limit| sorted.partition_point(|it| block(it).0 < limit));
        &sorted[start..end]
    }
}

/// The sizes that the program may have asked for when it got some block.
pub type RequestedSizes = RangeInclusive<u64>;

/// The live blocks, with an index from any address to the block that it is in.
pub struct Blocks {
    allocators: Vec<&'static dyn Allocator>,
    table: Table,
    index: Index,
    /// The blocks that have been carved into parts, in order of address.
    hosts: Vec<Host>,
    have_parts_of_arenas: bool,
    /// The parts that a search has proposed so far. Their ids follow those of the table, and no address leads to them.
    proposed: Mutex<Vec<Block>>,
}

impl Blocks {
    /// Indexes the blocks of `allocators`. A block that starts inside another is dropped.
    pub(super) fn new(mut list: BlockList, allocators: Vec<&'static dyn Allocator>) -> Self {
        list.sort();
        // The image is refused anyway, and no id may overflow on the way there.
        list.truncate_past(heapstats_format::MAX_OBJECTS as usize);
        let (hosts, have_parts_of_arenas, proposed) = Default::default();
        Self { allocators, table: Table::new(&list), index: Index::new(&list), hosts, have_parts_of_arenas, proposed }
    }

    #[inline(always)]
    fn block(&self, id: BlockId) -> Block {
        self.table.get(id.index()).unwrap_or_else(|| self.proposed_part(id))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Every block, in order of address.
    pub fn ids(&self) -> impl Iterator<Item = BlockId> + use<> {
        (0..self.len() as u32).map(BlockId)
    }

    /// At most about `count` blocks, from all over the heap. A heap that has fewer gives all.
    pub fn sample(&self, count: usize) -> impl Iterator<Item = BlockId> + use<> {
        // With an even stride, blocks of two kinds that take turns would hide one kind.
        (0..self.len() as u32).step_by((self.len() / count) | 1).map(BlockId)
    }

    /// The blocks of about 16 KiB or more, in order of address. It passes over the others quickly.
    pub fn large(&self) -> impl Iterator<Item = BlockId> {
        self.table.unusual().map(BlockId::at).filter(|&block| self.size(block) >= table::LARGE)
    }

    /// All blocks, in runs that do not depend on the number of threads.
    pub fn runs(&self) -> Vec<BlockRun> {
        self.runs_within(0..Address::MAX)
    }

    /// Like [`Self::runs`], for the blocks that overlap `range`.
    pub fn runs_within(&self, range: Range<Address>) -> Vec<BlockRun> {
        self.run_within(range).split(RUN as usize).collect()
    }

    fn proposed(&self) -> MutexGuard<'_, Vec<Block>> {
        self.proposed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The block that becomes `object`, if one does.
    pub fn of_object(&self, object: ObjectId) -> Option<BlockId> {
        ((object.0 as usize) < self.len()).then_some(BlockId(object.0))
    }

    /// The addresses of `block`.
    #[inline(always)]
    pub fn range(&self, block: BlockId) -> Range<Address> {
        self.block(block).range()
    }

    /// The addresses of each block of `run`.
    #[inline(always)]
    pub fn ranges(&self, run: &BlockRun) -> impl ExactSizeIterator<Item = Range<Address>> + use<'_> {
        self.table.some(run.indexes()).map(Block::range)
    }

    /// The usable size of `block`.
    #[inline(always)]
    pub fn size(&self, block: BlockId) -> u64 {
        self.block(block).size()
    }

    /// The allocator that listed `block`. A declared block has none.
    #[inline]
    pub fn allocator(&self, block: BlockId) -> Option<&'static dyn Allocator> {
        self.allocators.get(self.block(block).allocator()).copied()
    }

    /// The block that `address` points into. An empty block is pointed into at its start.
    #[inline(always)]
    pub fn find(&self, address: Address) -> Option<BlockId> {
        self.find_listed(address).filter(|&block| self.hosts.is_empty() || !self.is_rest(block))
    }

    /// The block that starts at `address`.
    #[inline(always)]
    pub fn starting_at(&self, address: Address) -> Option<BlockId> {
        if !self.index.is_aligned || !self.hosts.is_empty() {
            return self.search_start(address);
        }
        let place = address.is_multiple_of(GRANULE).then(|| self.index.place(address))??;
        place.has_start.then(|| BlockId(place.blocks - 1))
    }

    #[inline(never)]
    fn search_start(&self, address: Address) -> Option<BlockId> {
        self.find(address).filter(|&block| self.range(block).start == address)
    }

    /// Whether `address` may be in a block. It is quick, and few other addresses pass.
    #[inline(always)]
    pub fn may_have(&self, address: Address) -> bool {
        self.index.may_have(address)
    }

    /// From the start of the first block to the end of the last.
    pub fn bounds(&self) -> Range<Address> {
        self.index.first..self.index.first + self.index.extent
    }

    /// Starts loading what [`Self::near`] needs for `address` into the cache.
    #[inline(always)]
    pub fn prefetch_address(&self, address: Address) {
        self.index.prefetch(address);
    }

    /// The block that `address` is likely to be in. No branch depends on what this loads, so several calls overlap.
    #[inline(always)]
    pub fn near(&self, address: Address) -> Option<BlockId> {
        self.index.place(address).map(|place| BlockId(place.blocks.saturating_sub(1)))
    }

    /// Starts loading the range of `block` into the cache.
    #[inline(always)]
    pub fn prefetch(&self, block: BlockId) {
        self.table.prefetch(block.index());
    }

    #[inline(always)]
    fn find_listed(&self, address: Address) -> Option<BlockId> {
        let place = self.index.place(address)?;
        let count = match self.index.is_aligned {
            true if place.has_start && address.is_multiple_of(GRANULE) => return Some(BlockId(place.blocks - 1)),
            true => place.blocks as usize,
            false => self.count_up_to(address, place.before_line as usize),
        };
        (address < self.table.get(count.checked_sub(1)?)?.reach()).then_some(BlockId::at(count - 1))
    }

    /// The number of blocks that do not start after `address`, of which so many start `before` its line.
    #[inline(never)]
    fn count_up_to(&self, address: Address, before: usize) -> usize {
        self.table.partition_point(before..before + LINE as usize, |block| block.range().start <= address)
    }

    /// The sizes that the program may have asked for when it got `block`.
    pub fn requested_sizes(&self, block: BlockId) -> RequestedSizes {
        self.size(block).saturating_sub(self.rounding(self.block(block)))..=self.size(block)
    }

    /// Whether the program may have asked for `request` bytes when it got `block`.
    #[inline]
    pub fn fits(&self, id: BlockId, request: u64) -> bool {
        let block = self.block(id);
        let Some(spare) = block.size().checked_sub(request) else { return false };
        let may_be_aligned = || request > 0 && (request | block.range().start).is_multiple_of(32);
        spare == 0
            || spare <= self.rounding(block)
            || may_be_aligned() && self.allocator(id).is_some_and(|allocator| spare <= allocator.aligned_rounding())
    }

    #[inline]
    fn rounding(&self, block: Block) -> u64 {
        match self.allocators.get(block.allocator()) {
            Some(allocator) => allocator.rounding(block.size()),
            None if parts::is_part(block) => parts::MOST_PADDING,
            None => 0,
        }
    }

    /// The blocks that overlap `range`, in order of address.
    pub fn within(&self, range: Range<Address>) -> impl DoubleEndedIterator<Item = BlockId> + use<> {
        self.run_within(range).ids()
    }

    fn run_within(&self, range: Range<Address>) -> BlockRun {
        let first = self.table.partition_point(0..self.len(), |block| block.reach() <= range.start);
        let end = self.table.partition_point(first..self.len(), |block| block.range().start < range.end);
        BlockRun(first as u32..end as u32)
    }
}

#[test]
fn lookup_agrees_with_a_linear_search() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (alignment, mut next) = ([1, 8, 16][seed as usize % 3], 0x10_0000u64);
        let length = |random: &mut fastrand::Rng| {
            if random.u8(..) < seed as u8 % 6 { random.u64(..1 << 20) } else { random.u64(..60) }
        };
        let list: Vec<_> = (0..random.usize(..300))
            .map(|_| {
                let block = ((next + length(&mut random) / 4).next_multiple_of(alignment), length(&mut random));
                next = block.0 + block.1.max(1);
                block
            })
            .collect();
        let blocks = Blocks::new(list.iter().copied().collect(), Vec::new());
        assert!(
            blocks.ids().map(|id| (blocks.range(id).start, blocks.size(id))).eq(list.iter().copied()),
            "seed {seed}"
        );
        assert!(blocks.large().eq(blocks.ids().filter(|&id| blocks.size(id) >= table::LARGE)), "seed {seed}");
        for address in list
            .iter()
            .flat_map(|&(start, size)| [start - 1, start, start + size / 2, start + size])
            .chain([0, u64::MAX])
        {
            let expected = list.iter().position(|&(start, size)| (start..start + size.max(1)).contains(&address));
            assert_eq!(blocks.find(address), expected.map(|id| BlockId(id as u32)), "seed {seed}, {address:#x}");
            let starting = list.iter().position(|&(start, _)| start == address);
            assert_eq!(blocks.starting_at(address), starting.map(BlockId::at), "seed {seed}, {address:#x}");
            assert!(expected.is_none() || blocks.may_have(address), "seed {seed}, {address:#x}");
        }
    }
}

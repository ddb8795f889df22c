//! From a block's id to its start, its size and its allocator, in little more than four bytes for each.

use super::list::BlockList;
use crate::cpu;
use crate::process::Address;
use std::ops::Range;

/// No address and no size has more bits.
const ADDRESS_BITS: u32 = 56;
/// An [`Entry`] has the size in so many bits, and the low bits of the start in the others.
const SIZE_BITS: u32 = 14;
/// Addresses that are less than this apart differ in the bits that an [`Entry`] has.
pub const WINDOW: u64 = 1 << (32 - SIZE_BITS);
/// What an [`Entry`] has for this size and any larger one.
pub const LARGE: u64 = (1 << SIZE_BITS) - 1;
/// The number of consecutive blocks that share a base.
const GROUP: usize = 64;
/// The mark that a base has in place of an allocator if the blocks of its group are kept whole.
const WIDE: u64 = 251;

/// One live block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::allocators) struct Block {
    start: Address,
    /// The size, and above it the position of the block's allocator, or one of the marks of `parts`.
    size_and_allocator: u64,
}

impl Block {
    /// A block from the allocator at position `allocator`. What would reach past any address space is cut off.
    #[inline]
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
    pub(super) fn size(self) -> u64 {
        self.size_and_allocator & ((1 << ADDRESS_BITS) - 1)
    }

    #[inline]
    pub(super) fn allocator(self) -> usize {
        (self.size_and_allocator >> ADDRESS_BITS) as usize
    }

    #[inline]
    pub fn range(self) -> Range<Address> {
        self.start..self.start + self.size()
    }

    /// The end of the addresses that point into the block. An empty block is pointed into at its start.
    #[inline]
    pub(super) fn reach(self) -> Address {
        self.start + self.size().max(1)
    }
}

/// A block's size, unless that is [`LARGE`], and enough of its start to tell it from the start of a nearby block.
#[derive(Clone, Copy)]
pub(super) struct Entry(u32);

impl Entry {
    #[inline]
    pub fn of(block: Block) -> Self {
        Self((block.start as u32) << SIZE_BITS | block.size().min(LARGE) as u32)
    }

    /// The entries of `count` blocks of a small `size` that lie side by side from `start` on.
    pub fn side_by_side(start: Address, size: u64, count: u64) -> impl Iterator<Item = Self> {
        let (first, step) = (Self::of(Block::new(start, size, 0)).0, (size as u32) << SIZE_BITS);
        (0..count as u32).map(move |index| Self(first.wrapping_add(index.wrapping_mul(step))))
    }

    /// The block's start, which must be less than a [`WINDOW`] after `base`.
    #[inline]
    pub fn start(self, base: Address) -> Address {
        base + u64::from(self.0 >> SIZE_BITS).wrapping_sub(base) % WINDOW
    }

    #[inline]
    pub fn size(self) -> Option<u64> {
        Some(u64::from(self.0) & LARGE).filter(|&size| size != LARGE)
    }
}

/// The live blocks, in order of address.
pub(super) struct Table {
    entries: Vec<Entry>,
    /// For each group the start of its first block, and its allocator above that. Or else [`WIDE`], above its place in `wide`.
    bases: Vec<u64>,
    /// The groups that have a large block, lie far apart, or are of several allocators.
    wide: Vec<Block>,
}

impl Table {
    /// The table of a `list` that is sorted.
    pub fn new(list: &BlockList) -> Self {
        let mut entries = Vec::with_capacity(list.len());
        let mut ends = Vec::with_capacity(list.stretches.len());
        for stretch in &list.stretches {
            entries.extend_from_slice(&list.entries[stretch.entries.clone()]);
            ends.push(entries.len());
        }
        let (mut bases, mut wide, mut at) = (Vec::with_capacity(entries.len().div_ceil(GROUP)), Vec::new(), 0);
        for group in (0..entries.len()).step_by(GROUP).map(|first| first..entries.len().min(first + GROUP)) {
            at += ends[at..].iter().take_while(|&&end| end <= group.start).count();
            let last = at + ends[at..].iter().take_while(|&&end| end < group.end).count();
            // Each stretch that has blocks of the group, with their entries.
            let parts = (at..=last).map(|at| {
                let start = group.start.max(ends[at] - list.stretches[at].entries.len());
                (&list.stretches[at], &entries[start..group.end.min(ends[at])])
            });
            let first = list.stretches[at].block(entries[group.start]);
            let is_narrow = parts.clone().all(|(stretch, entries)| {
                let last = stretch.block(entries[entries.len() - 1]);
                last.size() < LARGE && last.allocator() == first.allocator() && last.start - first.start < WINDOW
            });
            if is_narrow {
                bases.push(first.start | (first.allocator() as u64) << ADDRESS_BITS);
            } else {
                bases.push(wide.len() as u64 | WIDE << ADDRESS_BITS);
                wide.extend(parts.flat_map(|(stretch, entries)| entries.iter().map(|&entry| stretch.block(entry))));
            }
        }
        Self { entries, bases, wide }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The block at `position`, if there is one.
    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<Block> {
        Some(self.unpack(position, *self.entries.get(position)?))
    }

    /// The blocks at some `positions`.
    #[inline(always)]
    pub fn some(&self, positions: Range<usize>) -> impl ExactSizeIterator<Item = Block> {
        positions.clone().zip(&self.entries[positions]).map(|(position, &entry)| self.unpack(position, entry))
    }

    #[inline(always)]
    fn unpack(&self, position: usize, entry: Entry) -> Block {
        let base = self.bases[position / GROUP];
        let (mark, low) = (base >> ADDRESS_BITS << ADDRESS_BITS, base % (1 << ADDRESS_BITS));
        match mark == WIDE << ADDRESS_BITS {
            true => self.wide[low as usize + position % GROUP],
            false => Block { start: entry.start(low), size_and_allocator: u64::from(entry.0) & LARGE | mark },
        }
    }

    /// Starts loading the block at `position` into the cache.
    #[inline]
    pub fn prefetch(&self, position: usize) {
        cpu::prefetch(&self.entries, position);
        cpu::prefetch(&self.bases, position / GROUP);
    }

    /// The positions of some blocks, among which are all that have [`LARGE`] bytes or more.
    pub fn unusual(&self) -> impl Iterator<Item = usize> {
        let wide = self.bases.iter().enumerate().filter(|&(_, base)| base >> ADDRESS_BITS == WIDE);
        wide.flat_map(|(group, _)| group * GROUP..self.len().min((group + 1) * GROUP))
    }

    /// The first of the `positions` whose block is not `is_before`. Those that are must come first.
    pub fn partition_point(&self, mut positions: Range<usize>, is_before: impl Fn(Block) -> bool) -> usize {
        while !positions.is_empty() {
            let middle = positions.start + positions.len() / 2;
            match self.get(middle).is_some_and(&is_before) {
                true => positions.start = middle + 1,
                false => positions.end = middle,
            }
        }
        positions.start
    }
}

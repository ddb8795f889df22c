//! The blocks that an allocator has found, in four bytes each.

use super::table::{Block, Entry, WINDOW};
use crate::process::Address;
use std::ops::Range;

/// A list of blocks, each with its start and its size. They may be added in any order, but runs that ascend are compact.
#[derive(Default)]
pub struct BlockList {
    pub(super) entries: Vec<Entry>,
    pub(super) stretches: Vec<Stretch>,
    len: usize,
    /// The starts that a block may have to go on with the last stretch.
    open: Range<Address>,
}

/// Blocks of one allocator that start in one [`WINDOW`], in order of address and without overlap.
#[derive(Clone)]
pub(super) struct Stretch {
    pub entries: Range<usize>,
    /// A block that starts where the first does, with the size of the last. Only that may be too large for its entry.
    first: Block,
}

impl Stretch {
    pub fn start(&self) -> Address {
        self.first.range().start
    }

    pub fn allocator(&self) -> usize {
        self.first.allocator()
    }

    /// The block of one of its entries.
    #[inline]
    pub fn block(&self, entry: Entry) -> Block {
        Block::new(entry.start(self.start()), entry.size().unwrap_or(self.first.size()), self.allocator())
    }
}

impl BlockList {
    /// The number of blocks.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no block.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds the block of `size` bytes at `start`.
    #[inline]
    pub fn push(&mut self, start: Address, size: u64) {
        self.push_block(Block::new(start, size, 0));
    }

    #[inline(always)]
    pub(in crate::allocators) fn push_block(&mut self, block: Block) {
        let (start, entry, position) = (block.range().start, Entry::of(block), self.entries.len());
        match self.stretches.last_mut() {
            Some(last) if self.open.contains(&start) && last.allocator() == block.allocator() => {
                last.entries.end += 1;
                if entry.size().is_none() {
                    last.first = Block::new(last.start(), block.size(), block.allocator());
                }
            }
            _ => self.stretches.push(Stretch { entries: position..position + 1, first: block }),
        }
        self.entries.push(entry);
        self.len += 1;
        self.open = if entry.size().is_some() { block.reach()..(start | (WINDOW - 1)) + 1 } else { 0..0 };
    }

    /// Adds `count` blocks of `size` bytes that lie side by side from `start` on.
    pub fn push_slab(&mut self, mut start: Address, size: u64, mut count: u64) {
        while count > 0 {
            self.push(start, size);
            let room = self.open.end.saturating_sub(self.open.start).div_ceil(size.max(1));
            let (more, next) = (room.min(count - 1), self.open.start);
            self.entries.extend(Entry::side_by_side(next, size, more));
            self.stretches.last_mut().into_iter().for_each(|last| last.entries.end += more as usize);
            (self.len, self.open.start) = (self.len + more as usize, next + more * size);
            (start, count) = (start.saturating_add(size.saturating_mul(more + 1)), count - more - 1);
        }
    }

    /// Like [`Self::push_slab`], without the blocks that have a bit in `free`, which has a word for each 64 of them.
    pub fn push_bitmap(&mut self, start: Address, size: u64, count: u64, free: impl IntoIterator<Item = u64>) {
        for (index, free) in (0..count).step_by(64).zip(free) {
            let mut used = !free & u64::MAX >> 64u64.saturating_sub(count - index);
            while used != 0 {
                let first = used.trailing_zeros();
                self.push_slab(start + (index + u64::from(first)) * size, size, (used >> first).trailing_ones().into());
                // The carry clears the lowest run of ones.
                used &= used.wrapping_add(1 << first);
            }
        }
    }

    /// Makes room for `count` more blocks.
    pub fn reserve(&mut self, count: usize) {
        self.entries.reserve_exact(count);
    }

    /// Adds the blocks of `other`.
    pub fn append(&mut self, other: Self) {
        let shift = self.entries.len();
        let shifted = |it: Stretch| Stretch { entries: it.entries.start + shift..it.entries.end + shift, ..it };
        self.entries.extend(other.entries);
        self.stretches.extend(other.stretches.into_iter().map(shifted));
        (self.len, self.open) = (self.len + other.len, 0..0);
    }

    /// Says that all blocks are those of the allocator at `position`.
    pub(in crate::allocators) fn set_allocator(&mut self, position: usize) {
        self.stretches.iter_mut().for_each(|it| it.first = Block::new(it.start(), it.first.size(), position));
    }

    pub(in crate::allocators) fn blocks(&self) -> impl Iterator<Item = Block> {
        self.stretches.iter().flat_map(|stretch| self.blocks_of(stretch))
    }

    fn blocks_of(&self, stretch: &Stretch) -> impl DoubleEndedIterator<Item = Block> {
        self.entries[stretch.entries.clone()].iter().map(|&entry| stretch.block(entry))
    }

    /// The start and the size of each block.
    pub fn iter(&self) -> impl Iterator<Item = (Address, u64)> {
        self.blocks().map(|block| (block.range().start, block.size()))
    }

    /// Like [`Self::iter`], for the blocks that have at least `least` bytes. It passes over the others quickly.
    pub fn at_least(&self, least: u64) -> impl Iterator<Item = (Address, u64)> {
        let may_be_large = move |entry: &&Entry| entry.size().is_none_or(|size| size >= least);
        let blocks = self.stretches.iter().flat_map(move |stretch| {
            let entries = &self.entries[stretch.entries.clone()];
            let has_any = entries.iter().fold(false, |has_any, entry| has_any | may_be_large(&entry));
            entries[..if has_any { entries.len() } else { 0 }].iter().filter(may_be_large).map(|&it| stretch.block(it))
        });
        blocks.map(|block| (block.range().start, block.size())).filter(move |&(_, size)| size >= least)
    }

    /// The start of each stretch of neighbouring blocks, which is a sample of all.
    pub fn some_starts(&self) -> impl Iterator<Item = Address> {
        self.stretches.iter().map(Stretch::start)
    }

    /// Puts the blocks in order of address. One that starts inside another is dropped.
    pub fn sort(&mut self) {
        let mut stretches = std::mem::take(&mut self.stretches);
        stretches.sort_by_key(Stretch::start);
        let (mut rest, mut tangled) = (&stretches[..], Vec::new());
        while let Some(first) = rest.first() {
            let reach = |stretch| self.blocks_of(stretch).next_back().map_or(0, Block::reach);
            let (mut count, mut end) = (1, reach(first));
            while let Some(next) = rest.get(count).filter(|next| next.start() < end) {
                (count, end) = (count + 1, end.max(reach(next)));
            }
            self.open = 0..0;
            if count == 1 {
                self.stretches.push(first.clone());
            } else {
                tangled.extend(rest[..count].iter().flat_map(|stretch| self.blocks_of(stretch)));
                self.len -= tangled.len();
                tangled.sort();
                tangled.dedup_by(|later, earlier| later.range().start < earlier.reach());
                tangled.drain(..).for_each(|block| self.push_block(block));
            }
            rest = &rest[count..];
        }
        self.open = 0..0;
    }

    /// Drops nearly all blocks after the first `count`, but not every one.
    pub(super) fn truncate_past(&mut self, count: usize) {
        while let Some(last) = self.stretches.pop_if(|last| self.len - last.entries.len() > count) {
            self.len -= last.entries.len();
        }
    }

    /// The start and the size of the last block that does not start after `address`. The list must be sorted.
    pub fn last_up_to(&self, address: Address) -> Option<(Address, u64)> {
        let stretch = self.stretches[..self.stretches.partition_point(|it| it.start() <= address)].last()?;
        let entries = &self.entries[stretch.entries.clone()];
        let block = stretch.block(entries[entries.partition_point(|it| it.start(stretch.start()) <= address) - 1]);
        Some((block.range().start, block.size()))
    }

    /// Drops the blocks that have one of the `starts`. The list must be sorted.
    pub fn remove(&mut self, mut starts: Vec<Address>) {
        starts.sort_unstable();
        let mut starts = &starts[..];
        for stretch in &mut self.stretches {
            let (old, entries) = (stretch.clone(), &mut self.entries[stretch.entries.clone()]);
            let last = entries[entries.len() - 1].start(old.start());
            let mut own;
            (own, starts) = starts.split_at(starts.iter().take_while(|&&start| start <= last).count());
            if own.is_empty() {
                continue;
            }
            let mut kept = 0;
            for position in 0..entries.len() {
                let start = entries[position].start(old.start());
                own = &own[own.iter().take_while(|&&other| other < start).count()..];
                entries[kept] = entries[position];
                kept += usize::from(own.first() != Some(&start));
            }
            self.len -= entries.len() - kept;
            stretch.entries.end = stretch.entries.start + kept;
            stretch.first = Block::new(entries[0].start(old.start()), old.first.size(), old.allocator());
        }
        self.stretches.retain(|stretch| !stretch.entries.is_empty());
        self.open = 0..0;
    }
}

impl Extend<(Address, u64)> for BlockList {
    fn extend<Blocks: IntoIterator<Item = (Address, u64)>>(&mut self, blocks: Blocks) {
        blocks.into_iter().for_each(|(start, size)| self.push(start, size));
    }
}

impl FromIterator<(Address, u64)> for BlockList {
    fn from_iter<Blocks: IntoIterator<Item = (Address, u64)>>(blocks: Blocks) -> Self {
        let mut list = Self::default();
        list.extend(blocks);
        list
    }
}

#[test]
fn a_list_agrees_with_a_plain_vector() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut list, mut plain) = (BlockList::default(), Vec::new());
        for _ in 0..random.usize(1..60) {
            let size = [random.u64(1..100), random.u64(16_000..17_000), random.u64(1..1 << 19)][random.usize(..3)];
            let (start, count) = (random.u64(1..1 << 24), random.u64(..200_000 / size + 2).min(500));
            let slab = (0..count).map(|index| (start + index * size, size));
            plain.extend(slab.clone());
            match random.u8(..4) {
                3 => {
                    let free = [(); 8].map(|()| random.u64(..));
                    list.push_bitmap(start, size, count, free);
                    list.push_bitmap(start, size, count, free.map(|word| !word));
                }
                0 => list.push_slab(start, size, count),
                1 => list.append(slab.collect()),
                _ => list.extend(slab.rev()),
            }
        }
        list.sort();
        plain.sort_unstable();
        plain.dedup_by(|later, earlier| later.0 < earlier.0 + earlier.1);
        let removed = Vec::from_iter(plain.extract_if(.., |_| random.u8(..) < 60).map(|(start, _)| start));
        list.remove([&removed[..], &removed[..], &[0, u64::MAX]].concat());
        assert_eq!((Vec::from_iter(list.iter()), list.len()), (plain.clone(), plain.len()), "seed {seed}");
        assert!(list.at_least(16_500).eq(plain.iter().copied().filter(|&(_, size)| size >= 16_500)), "seed {seed}");
        for address in removed.into_iter().take(50).chain(plain.iter().take(50).map(|&(start, _)| start)) {
            assert_eq!(list.last_up_to(address), plain.iter().copied().rfind(|it| it.0 <= address), "seed {seed}");
        }
    }
}

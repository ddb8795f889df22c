//! Blocks that are carved into parts: the chunks of arenas, slabs and pools.
//!
//! Each part becomes a block of its own. All that lies between a chunk's parts becomes one more, its *rest*, so the
//! sizes still add up. The rest is not one range. No typed pointer leads to it, and [`Blocks::find`] never gives it.

use super::{Block, BlockId, BlockList, Blocks};
use crate::process::Address;
use std::ops::Range;

/// A gap of up to this many bytes after a part is there for alignment, and belongs to the part.
pub const MOST_PADDING: u64 = 15;

/// The marks that stand in place of an allocator: for a part, for one at the very start of its chunk, and for a rest.
const PART: usize = 254;
const FIRST_PART: usize = 253;
const REST: usize = 252;

/// Some objects inside blocks.
#[derive(Default)]
pub struct Parts {
    /// They are in order, each inside a block, and do not overlap.
    pub ranges: Vec<Range<Address>>,
    /// Whether they are the slots of a pool's pages. Nothing points at such a page as a whole, as an arena does at a chunk.
    pub are_slots: bool,
}

/// A block that has been carved.
#[derive(Clone)]
pub struct Host {
    range: Range<Address>,
    /// Where its rest starts, unless the parts fill it.
    rest: Option<Address>,
    rest_size: u64,
}

impl Blocks {
    /// These blocks, with `parts` cut out of them.
    pub fn carve(&self, &Parts { ref ranges, are_slots }: &Parts) -> Self {
        let (mut list, mut hosts, mut parts) = (BlockList::default(), self.hosts.clone(), &ranges[..]);
        for block in self.ids().map(|id| self.block(id)) {
            let inside;
            (inside, parts) = parts.split_at(parts.iter().take_while(|part| part.start < block.range().end).count());
            match inside {
                [] => list.push_block(block),
                _ => hosts.push(carve_one(block.range(), inside, are_slots, &mut list)),
            }
        }
        hosts.sort_by_key(|host| host.range.start);
        Self { hosts, have_parts_of_arenas: !are_slots, ..Self::new(list, self.allocators.clone()) }
    }

    /// Whether any block has been carved as an arena's chunk, which is done once.
    pub fn have_parts_of_arenas(&self) -> bool {
        self.have_parts_of_arenas
    }

    /// Whether any block has been carved.
    pub fn are_carved(&self) -> bool {
        !self.hosts.is_empty()
    }

    /// Whether `block` has been carved out of a larger one.
    #[inline]
    pub fn is_part(&self, block: BlockId) -> bool {
        is_part(self.block(block))
    }

    /// Whether `block` is what is left of a chunk around its parts.
    #[inline]
    pub fn is_rest(&self, block: BlockId) -> bool {
        self.block(block).allocator() == REST
    }

    /// The rest of the carved block that `address` is in, if it has one.
    #[inline]
    pub fn rest_around(&self, address: Address) -> Option<BlockId> {
        self.find_listed(self.host_at(address)?.rest?)
    }

    /// The block that a pointer without a type refers to. One to the start of a chunk is the arena's, and means the
    /// rest, even if a part starts there too.
    #[inline(always)]
    pub fn find_untyped(&self, address: Address) -> Option<BlockId> {
        if self.hosts.is_empty() { self.find_listed(address) } else { self.find_untyped_among_parts(address) }
    }

    #[inline(never)]
    fn find_untyped_among_parts(&self, address: Address) -> Option<BlockId> {
        let found = self.find(address);
        let is_chunk = |block| self.block(block).allocator() == FIRST_PART && self.range(block).start == address;
        if found.is_some_and(|block| !is_chunk(block)) {
            return found;
        }
        self.rest_around(address).or(found)
    }

    /// The whole chunk that `block` is the rest of, if it is a rest.
    #[inline]
    pub fn chunk_of_rest(&self, block: BlockId) -> Option<Range<Address>> {
        self.is_rest(block).then(|| Some(self.host_at(self.range(block).start)?.range.clone()))?
    }

    /// The bytes that the object of `block` has. For a rest they are more than its first range.
    #[inline]
    pub fn object_size(&self, block: BlockId) -> u64 {
        let host = self.is_rest(block).then(|| self.host_at(self.range(block).start)).flatten();
        host.map_or(self.size(block), |host| host.rest_size)
    }

    /// Each rest, with the whole chunk that it is the rest of.
    pub fn rests(&self) -> impl Iterator<Item = (BlockId, Range<Address>)> {
        self.hosts.iter().filter_map(|host| Some((self.find_listed(host.rest?)?, host.range.clone())))
    }

    #[inline]
    fn host_at(&self, address: Address) -> Option<&Host> {
        let position = self.hosts.partition_point(|host| host.range.end <= address);
        self.hosts.get(position).filter(|host| host.range.start <= address)
    }

    /// Gives an id to a part that may be carved later, so that it can be scanned like a block.
    pub fn propose_part(&self, range: Range<Address>) -> BlockId {
        let mut proposed = self.proposed();
        proposed.push(Block::new(range.start, range.end - range.start, PART));
        BlockId((self.len() + proposed.len() - 1) as u32)
    }

    /// Takes back the ids of all proposed parts.
    pub fn forget_proposed_parts(&self) {
        *self.proposed() = Vec::new();
    }

    #[cold]
    pub(super) fn proposed_part(&self, id: BlockId) -> Block {
        self.proposed()[id.index() - self.len()]
    }
}

#[inline]
pub(super) fn is_part(block: Block) -> bool {
    matches!(block.allocator(), PART | FIRST_PART)
}

/// Adds the `parts` of the block at `range`, and its rest, to `list`.
fn carve_one(range: Range<Address>, parts: &[Range<Address>], are_slots: bool, list: &mut BlockList) -> Host {
    let mut host = Host { range: range.clone(), rest: None, rest_size: 0 };
    let mut add_gap = |gap: Range<Address>, list: &mut BlockList| {
        host.rest_size += gap.end - gap.start;
        if host.rest.is_none() && !gap.is_empty() {
            host.rest = Some(gap.start);
            list.push_block(Block::new(gap.start, gap.end - gap.start, REST));
        }
    };
    add_gap(range.start..parts[0].start, list);
    let next_starts = parts.iter().skip(1).map(|part| part.start).chain([range.end]);
    for (part, next) in parts.iter().zip(next_starts) {
        let end = if next - part.end <= MOST_PADDING { next } else { part.end };
        list.push_block(Block::new(
            part.start,
            end - part.start,
            if part.start == range.start && !are_slots { FIRST_PART } else { PART },
        ));
        add_gap(end..next, list);
    }
    host
}

#[test]
fn carving_keeps_every_byte_and_every_address() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let chunks: Vec<_> = (1..6).map(|number| (number << 16, random.u64(2000..4000))).collect();
        let whole = Blocks::new(chunks.iter().copied().collect(), Vec::new());
        let mut parts = Vec::new();
        for &(start, size) in &chunks[1..] {
            let mut next = start + random.u64(..2) * 40;
            while next + 100 < start + size {
                parts.push(next..next + random.u64(1..100));
                next = parts[parts.len() - 1].end + random.u64(..40);
            }
        }
        let carved = whole.carve(&Parts { ranges: parts.clone(), are_slots: false });
        let total: u64 = carved.ids().map(|block| carved.object_size(block)).sum();
        assert!(parts.len() > 50 && total == chunks.iter().map(|&(_, size)| size).sum(), "seed {seed}");
        for part in &parts {
            let found = [part.start, part.end - 1].map(|address| carved.range(carved.find(address).unwrap()).start);
            assert_eq!(found, [part.start; 2], "seed {seed}");
        }
        let mut bytes = vec![0; carved.len()];
        for address in chunks.iter().flat_map(|&(start, size)| start..start + size) {
            bytes[carved.find(address).or_else(|| carved.rest_around(address)).unwrap().index()] += 1;
        }
        assert_eq!(bytes, Vec::from_iter(carved.ids().map(|block| carved.object_size(block))), "seed {seed}");
    }
}

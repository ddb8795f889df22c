//! CPython's allocator of small objects. It maps arenas, cuts each into pools, and each pool into blocks of one size.
//!
//! An interpreter lists its arenas in one array from malloc, which is found by its shape.

pub mod debug_hooks;
mod pool;

pub(super) use pool::apparent_pools;

use super::part::require_width;
use super::{Absent, Allocator, BlockList, EarlierParts, Part, Purge};
use crate::process::{Address, Mapping, Process, Width};
use pool::{POOL, Pool};
use std::ops::Range;

/// The size of a `struct arena_object`.
const RECORD: u64 = 48;
/// The array of arenas starts with room for so many, and doubles.
const FIRST_CAPACITY: u64 = 16;

/// The walker of pymalloc.
pub struct Pymalloc;

/// One mapping of pools.
struct Arena {
    memory: Range<Address>,
    /// The pools that have been cut from it so far.
    pools: Range<Address>,
}

impl Arena {
    /// The arena that the `struct arena_object` at `record` describes, if it adds up and its first pool has `index`.
    fn read(process: &Process, record: Address, index: u64) -> Option<Self> {
        let [start, uncut, counts] = [0, 8, 16].map(|offset| process.word(record + offset));
        let (free, total) = (counts & u64::from(u32::MAX), counts >> 32);
        // An arena that does not start at a pool's boundary loses one pool.
        let size = (total + u64::from(start % POOL != 0)) * POOL;
        if start == 0 || free > total || ![1 << 20, 2 << 20].contains(&size) {
            return None;
        }
        let (memory, pools) = (start..start.checked_add(size)?, start.next_multiple_of(POOL)..uncut);
        let is_cut = uncut % POOL == 0 && (pools.start..=memory.end).contains(&uncut);
        let has_index = pools.is_empty() || Pool::read(&process.memory, pools.start).is_none_or(|it| it.arena == index);
        (is_cut && has_index && process.memory.has_either_end(&memory)).then_some(Self { memory, pools })
    }
}

/// The arenas in the block of `size` bytes at `start`, if that is an interpreter's array of them.
fn arenas_in(process: &Process, start: Address, size: u64) -> Option<Vec<Arena>> {
    let array = debug_hooks::requested(&process.memory, start..start.saturating_add(size));
    let (start, size) = array.map_or((start, size), |array| (array.start, array.end - array.start));
    let capacity = 1 << (size / RECORD).checked_ilog2()?;
    if capacity < FIRST_CAPACITY || size - capacity * RECORD > 4096.min(size / 4) {
        return None;
    }
    // The first arena has what the interpreter made as it started, and is never freed.
    Pool::read(&process.memory, Arena::read(process, start, 0)?.pools.start)?;
    Some((0..capacity).filter_map(|index| Arena::read(process, start + index * RECORD, index)).collect())
}

impl Allocator for Pymalloc {
    fn name(&self) -> &'static str {
        "pymalloc"
    }

    fn find(&self, process: &Process, earlier: EarlierParts) -> Result<Part, Absent> {
        require_width(process, Width::Wide)?;
        let mut arenas: Vec<Arena> = earlier
            .blocks(FIRST_CAPACITY * RECORD)
            .filter_map(|(start, size)| arenas_in(process, start, size))
            .flatten()
            .collect();
        // An array that is being grown exists twice.
        arenas.sort_unstable_by_key(|arena| arena.memory.start);
        arenas.dedup_by_key(|arena| arena.memory.start);
        if arenas.is_empty() {
            return Err("no block is an array of its arenas");
        }
        let mut part = Part { territory: arenas.iter().map(|arena| arena.memory.clone()).collect(), ..Part::default() };
        let blocks_of = |arena: &Arena| {
            let mut blocks = BlockList::default();
            let pools = arena.pools.clone().step_by(POOL as usize);
            pools.filter_map(|pool| Pool::read(&process.memory, pool)).for_each(|pool| pool.add_blocks(&mut blocks));
            blocks
        };
        process.workers.for_each(&arenas, blocks_of, |blocks| part.blocks.append(blocks));
        Ok(part)
    }

    fn rounding(&self, _size: u64) -> u64 {
        pool::ALIGNMENT - 1
    }

    /// The kernel merges arenas with the mappings beside them, which are the program's own.
    fn owns(&self, _process: &Process, part: &Part, mapping: &Mapping) -> bool {
        part.territory.gaps_in(mapping.range()).is_empty()
    }

    fn purge(&self) -> Option<&'static dyn Purge> {
        Some(&Self)
    }
}

/// An arena is unmapped as soon as its last block is freed, and not before. So every free byte in one is pinned.
impl Purge for Pymalloc {}

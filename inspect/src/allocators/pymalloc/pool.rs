//! One pool of pymalloc: a `struct pool_header`, and blocks of one size.

use crate::allocators::BlockList;
use crate::process::{Address, Memory, Process, Ranges};

/// The size of a pool, to which it is aligned.
pub(super) const POOL: u64 = 16 << 10;
/// The step from one size class to the next.
pub(super) const ALIGNMENT: u64 = 16;
const HEADER: u64 = 48;
const SIZE_CLASSES: u64 = 32;
const MOST_BLOCKS: usize = (POOL / ALIGNMENT) as usize;

/// A pool whose header adds up.
pub(super) struct Pool<'a> {
    start: Address,
    bytes: &'a [u8],
    /// The position of its arena in the interpreter's array.
    pub arena: u64,
    block_size: u64,
    /// How many blocks it has made so far.
    made: u64,
}

impl<'a> Pool<'a> {
    /// The pool at `start`, if one is there.
    pub fn read(memory: &'a Memory, start: Address) -> Option<Self> {
        let bytes = memory.bytes_from(start);
        let field = |offset: usize| Some(u64::from(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?)));
        let (size_class, next_offset, last_offset) = (field(36)?, field(40)?, field(44)?);
        let block_size = (size_class + 1) * ALIGNMENT;
        let used = next_offset.checked_sub(HEADER)?;
        let adds_up = size_class < SIZE_CLASSES && last_offset + block_size == POOL && used % block_size == 0;
        let pool = Self { start, bytes, arena: field(32)?, block_size, made: used / block_size };
        (adds_up && next_offset <= POOL).then_some(pool)
    }

    fn word(&self, offset: u64) -> u64 {
        self.bytes.get(offset as usize..).and_then(|rest| rest.first_chunk()).map_or(0, |&it| u64::from_le_bytes(it))
    }

    /// Adds the start and size of each block that is in use.
    pub fn add_blocks(&self, blocks: &mut BlockList) {
        if self.word(0) as u32 == 0 {
            return;
        }
        let (first, mut is_free) = (self.start + HEADER, [0u64; MOST_BLOCKS / 64]);
        let mut free = self.word(8);
        while let Some(index) = free.checked_sub(first).map(|offset| offset / self.block_size) {
            if index >= self.made || is_free[index as usize / 64] >> (index % 64) & 1 == 1 {
                break;
            }
            is_free[index as usize / 64] |= 1 << (index % 64);
            free = self.word(free - self.start);
        }
        blocks.push_bitmap(first, self.block_size, self.made, is_free);
    }
}

/// The memory outside `taken` that looks like pools. A walker that searches memory need not search there.
pub fn apparent_pools(process: &Process, taken: &Ranges) -> Ranges {
    let areas = process.anonymous_areas(taken).into_iter().flat_map(|area| process.memory.written(area));
    let starts = areas.flat_map(|area| (area.start.next_multiple_of(POOL)..area.end).step_by(POOL as usize));
    starts.filter(|&start| Pool::read(&process.memory, start).is_some()).map(|start| start..start + POOL).collect()
}

//! How much of each block is plain data, so that blocks can be compared without their spare capacity.

use super::{Fit, Walk};
use crate::allocators::BlockId;
use crate::runtimes::Data;

/// The entry of an array of bytes whose length is not known.
const BYTES: u32 = u32::MAX;
/// The flag in the entry of a block whose data follows the counts of an `Rc` or `Arc`.
const AFTER_COUNTS: u32 = 1 << 31;
/// The bytes of those counts.
const COUNTS: u64 = 16;

/// The [`Data`] of each block, in four bytes.
pub struct DataLengths(Vec<u32>);

impl DataLengths {
    pub fn new(blocks: usize) -> Self {
        Self(vec![0; blocks])
    }

    #[inline]
    pub fn get(&self, block: BlockId) -> Data {
        match self.0.get(block.index()).copied().unwrap_or(0) {
            0 => Data::Unknown,
            BYTES => Data::Bytes,
            entry => Data::Exactly {
                offset: if entry & AFTER_COUNTS != 0 { COUNTS } else { 0 },
                length: (entry & !AFTER_COUNTS).into(),
            },
        }
    }
}

impl Walk<'_> {
    /// Records that `block` holds only the `length` bytes at `offset`, which have no pointers.
    #[inline]
    pub fn record_data(&mut self, block: BlockId, offset: u64, length: u64) {
        let is_storable = length < u64::from(AFTER_COUNTS - 1) && (offset == 0 || offset == COUNTS && length > 0);
        if let Some(entry) = self.data.0.get_mut(block.index()).filter(|_| is_storable) {
            *entry = length as u32 | if offset > 0 { AFTER_COUNTS } else { 0 };
        }
    }

    /// Marks the blocks that are known only to be bytes.
    pub(super) fn mark_arrays_of_bytes(&mut self) {
        for (entry, state) in self.data.0.iter_mut().zip(&self.states) {
            if *entry == 0 && state.rank.is(Fit::Bytes) {
                *entry = BYTES;
            }
        }
    }
}

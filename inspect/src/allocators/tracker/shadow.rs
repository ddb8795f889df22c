//! Reads the tracker's shadow table.

use super::layout::leaf::{self, GRANULE, LARGE, SAMPLED, START};
use crate::allocators::BlockList;
use crate::process::{Address, Memory};
use std::ops::Range;

const ADDRESS_BITS: u32 = 48;

/// Each block's start and size, and the memory of the leaves themselves, from the list that starts at `first_leaf`.
///
/// `sampled_size` is asked for the size of each block that is marked as sampled.
pub fn read(
    memory: &Memory,
    first_leaf: Address,
    mut sampled_size: impl FnMut(Address) -> Option<u64>,
) -> (BlockList, Vec<Range<Address>>) {
    let base = |leaf: Address| memory.word(leaf + leaf::BASE).filter(|base| base >> ADDRESS_BITS == 0);
    let leaves = super::linked_pages(memory, first_leaf, leaf::NEXT);
    let mut leaves: Vec<_> = leaves.filter_map(|leaf| Some((base(leaf)?, leaf))).collect();
    leaves.sort_unstable();
    let mut blocks = BlockList::default();
    for &(base, leaf) in &leaves {
        let Some(entries) = memory.bytes(leaf, leaf::BASE) else { continue };
        for (offset, written) in memory.written_values(&entries[..leaf::ENTRIES], 8) {
            for (group, bytes) in written.as_chunks::<8>().0.iter().enumerate() {
                let mut starts = u64::from_le_bytes(*bytes) & u64::from_le_bytes([START; 8]);
                while starts != 0 {
                    let index = offset as usize + group * 8 + starts.trailing_zeros() as usize / 8;
                    starts &= starts - 1;
                    let start = base + (index * GRANULE) as u64;
                    let size = match entries[index] {
                        SAMPLED => sampled_size(start).unwrap_or((SAMPLED & !START).into()),
                        LARGE => entries[index..].first_chunk().copied().map_or(0, leaf::large_size),
                        small => u64::from(small & !START),
                    };
                    blocks.extend((start != 0).then_some((start, size)));
                }
            }
        }
    }
    (blocks, leaves.into_iter().map(|(_, leaf)| leaf..leaf + leaf::SIZE).collect())
}

//! A shortcut for a search among sorted ranges of addresses, which several threads can use at once.

use super::Address;
use std::ops::Range;

/// Addresses that differ only in so many low bits share a slot.
const SLOT_BITS: u32 = 21;
const SLOTS: usize = 1 << 14;

/// For any address, the position of a range that it is likely to be in.
///
/// The slots count from 1, so that an empty directory is zeroed memory. A watch makes one for the stack of each hit.
pub struct Directory(Box<[u32; SLOTS]>);

impl Directory {
    /// A directory of `ranges`. Where several want one slot, the longest gets it.
    pub fn new(ranges: impl Iterator<Item = Range<Address>>) -> Self {
        let (mut directory, mut ranges) = (Self::default(), Vec::from_iter((1..).zip(ranges)));
        ranges.sort_by_key(|(_, range)| range.end - range.start);
        for (position, range) in ranges {
            let slots = (range.start >> SLOT_BITS..=range.end.saturating_sub(1) >> SLOT_BITS).take(SLOTS);
            slots.for_each(|slot| directory.0[slot as usize % SLOTS] = position);
        }
        directory
    }

    /// The position of the range that `address` may be in. The caller must check. If there is none, it is in none.
    #[inline(always)]
    pub fn guess(&self, address: Address) -> Option<usize> {
        (self.0[(address >> SLOT_BITS) as usize % SLOTS] as usize).checked_sub(1)
    }
}

impl Default for Directory {
    fn default() -> Self {
        Self(vec![0; SLOTS].try_into().expect("it has that length"))
    }
}

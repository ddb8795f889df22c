//! A program's memory, wherever its bytes really are.

use super::{Address, Width};
use std::cell::Cell;
use std::ops::Range;

#[derive(Default)]
pub struct Memory<'a> {
    /// Sorted, and not overlapping.
    regions: Vec<(Address, &'a [u8])>,
    last_used: Cell<usize>,
    pub width: Width,
}

impl<'a> Memory<'a> {
    pub fn new(mut regions: Vec<(Address, &'a [u8])>) -> Self {
        regions.sort_by_key(|&(start, _)| start);
        Self { regions, last_used: Cell::new(0), width: Width::Wide }
    }

    /// # Safety
    /// The ranges, which are sorted, must stay readable and unchanged.
    pub unsafe fn of_this_process(ranges: &[Range<Address>]) -> Self {
        let runs = ranges.chunk_by(|a, b| a.end == b.start).map(|run| (run[0].start, run[run.len() - 1].end));
        // SAFETY: the caller's promise.
        let bytes = |start, end| unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
        Self::new(runs.filter(|&(start, _)| start != 0).map(|(start, end)| (start, bytes(start, end))).collect())
    }

    /// All that is readable in one piece from `address` on.
    #[inline]
    pub fn from(&self, address: Address) -> &'a [u8] {
        let within = |index: usize| {
            let &(start, bytes) = self.regions.get(index)?;
            bytes.get(address.wrapping_sub(start) as usize..).filter(|rest| !rest.is_empty())
        };
        within(self.last_used.get()).unwrap_or_else(|| {
            self.last_used.set(self.regions.partition_point(|&(start, _)| start <= address).wrapping_sub(1));
            within(self.last_used.get()).unwrap_or_default()
        })
    }

    #[inline]
    pub fn bytes(&self, address: Address, length: u64) -> Option<&'a [u8]> {
        self.from(address).get(..length as usize)
    }

    #[inline]
    pub fn word(&self, address: Address) -> Option<u64> {
        self.width.read(self.from(address))
    }

    pub fn c_string(&self, address: Address, longest: usize) -> Option<&'a [u8]> {
        let bytes = self.from(address);
        bytes.iter().take(longest).position(|&byte| byte == 0).map(|length| &bytes[..length])
    }

    /// Visits the aligned words of `range` that can be read, each with its address.
    #[inline]
    pub fn for_each_word(&self, range: Range<Address>, mut visit: impl FnMut(Address, u64)) {
        let size = self.width.bytes();
        let Some(mut next) = range.start.checked_next_multiple_of(size) else { return };
        while range.end.saturating_sub(next) >= size {
            let bytes = self.from(next);
            self.width.for_each_word(&bytes[..bytes.len().min((range.end - next) as usize)], |word| {
                visit(next, word);
                next += size;
            });
            if (bytes.len() as u64) < size {
                let later = self.regions.partition_point(|&(start, _)| start <= next);
                next = self.regions.get(later).map_or(Address::MAX, |&(start, _)| start);
            }
        }
    }
}

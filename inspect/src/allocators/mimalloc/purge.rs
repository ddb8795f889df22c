//! What a purge without delay gives back: the slices in which no block lives. One block keeps its whole page of mimalloc.

use super::{Mimalloc, SLICE};
use crate::allocators::purge::{Fate, Gap, Purge};
use crate::process::{Address, Process};
use std::ops::Range;

/// The largest block in a page of one slice, and in one of [`MEDIUM_PAGE`]. A larger one has a page to itself.
const LARGEST_SMALL: u64 = 16 << 10;
const LARGEST_MEDIUM: u64 = 128 << 10;
const MEDIUM_PAGE: u64 = 8 * SLICE;

impl Purge for Mimalloc {
    fn unpinned(&self, _: &Process, gap: &Gap, visit: &mut dyn FnMut(Range<Address>, Fate)) {
        visit(gap.outside_slabs(SLICE, page_of), Fate::Returned);
    }
}

/// The memory that `block` may keep. A medium page can start at any slice, so this is all that it may cover.
fn page_of(block: &Range<Address>) -> Range<Address> {
    let (size, first_slice) = (block.end - block.start, block.start / SLICE * SLICE);
    if size <= LARGEST_SMALL || size > LARGEST_MEDIUM {
        return block.clone();
    }
    let starts = (0..MEDIUM_PAGE / SLICE).map_while(|back| first_slice.checked_sub(back * SLICE));
    let mut starts = starts.filter(|start| (block.start - start).is_multiple_of(size));
    let last = starts.next().unwrap_or(first_slice);
    starts.last().unwrap_or(last)..last + MEDIUM_PAGE
}

//! What the purge of all arenas gives back: the extents in which no block lives. One block keeps its whole slab.

use super::Jemalloc;
use crate::allocators::purge::{Fate, Gap, Purge, Survey};
use crate::process::{Address, Process};
use std::ops::Range;

/// A block of fewer pages than this is in a slab.
const LEAST_LARGE_PAGES: u64 = 4;
/// jemalloc keeps its records in blocks that are multiples of this size, and aligned to it.
const BASE_BLOCK: u64 = 2 << 20;

impl Purge for Jemalloc {
    fn unpinned(&self, process: &Process, gap: &Gap, visit: &mut dyn FnMut(Range<Address>, Fate)) {
        visit(gap.outside_slabs(process.page_size, |block| slab_of(block, process.page_size)), Fate::Returned);
    }

    /// A `base_block_t` starts with its size, the next block, and the record of an extent that is its unused end.
    fn survey(&self, process: &Process, area: Range<Address>) -> Survey {
        let base_block = |start: Address| {
            let [size, unused, unused_size] = [0, 24, 32].map(|offset| process.word(start + offset));
            let end = start.checked_add(size).filter(|&end| size > 0 && size % BASE_BLOCK == 0 && end <= area.end)?;
            (unused > start && unused.checked_add(unused_size) == Some(end)).then_some(start..end)
        };
        let written = process.memory.written(area.clone());
        let starts = written
            .flat_map(|piece| (piece.start.next_multiple_of(BASE_BLOCK)..piece.end).step_by(BASE_BLOCK as usize));
        Survey { tables: starts.filter_map(base_block).collect(), ..Survey::default() }
    }
}

/// The extent that `block` keeps. A slab is the fewest pages that its blocks fill exactly, so it has only one place to start.
fn slab_of(block: &Range<Address>, page: u64) -> Range<Address> {
    let (size, first_page) = ((block.end - block.start).max(1), block.start / page * page);
    if size >= LEAST_LARGE_PAGES * page {
        // The padding that lets it start at any cache line.
        return first_page..first_page + size + page;
    }
    let pages = size >> size.trailing_zeros().min(page.trailing_zeros());
    let mut starts = (0..pages).map_while(|back| first_page.checked_sub(back * page));
    match starts.find(|start| (block.start - start).is_multiple_of(size)) {
        Some(start) => start..start + pages * page,
        None => block.clone(),
    }
}

#[test]
fn every_block_of_a_slab_finds_it() {
    for (size, pages) in [(8, 1), (48, 3), (80, 5), (448, 7), (1024, 1), (5120, 5), (8192, 2), (14336, 7)] {
        let slab = 0x7f00_0000_3000..0x7f00_0000_3000 + pages * 4096;
        assert!(slab.clone().step_by(size).all(|start| slab_of(&(start..start + size as u64), 4096) == slab), "{size}");
    }
}

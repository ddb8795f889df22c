//! What `malloc_trim(0)` gives back: the whole pages inside free chunks, and the top of the main arena.
//!
//! By itself glibc shrinks a heap only from its top, so one live block holds all the free memory below it.

use super::Glibc;
use super::layout::{FLAGS, HEADER, HEAP_SPAN, LEAST_CHUNK, PREVIOUS_IN_USE, thread_heap_end};
use crate::allocators::purge::{Fate, Gap, Purge, whole_pages};
use crate::process::{Address, Process};
use std::ops::Range;

/// A free chunk keeps so many bytes at its start, for its header and its links.
const LINKS: u64 = 48;
/// The largest chunk of a fast bin. A trim merges those with their neighbours, but not the chunks in a thread's cache.
const LARGEST_FAST: u64 = 128;

impl Purge for Glibc {
    fn unpinned(&self, process: &Process, gap: &Gap, visit: &mut dyn FnMut(Range<Address>, Fate)) {
        let mut free = |chunks: Range<Address>, fate| {
            visit(whole_pages(chunks.start + LINKS..chunks.end, process.page_size), fate)
        };
        let end = if gap.after.is_some() { gap.range.end.saturating_sub(HEADER) } else { gap.range.end };
        let heap_end = thread_heap_end(&process.memory, gap.range.start / HEAP_SPAN * HEAP_SPAN);
        // The block before the gap is as long as its chunk, but starts one header later.
        let mut first_free = gap.range.start - if gap.before.is_some() { HEADER.min(gap.range.start) } else { 0 };
        let mut chunk = first_free;
        while gap.before.is_some() && chunk < end {
            let size = process.word(chunk + 8) & !FLAGS;
            if size < LEAST_CHUNK || size > end - chunk {
                break;
            }
            let next = chunk + size;
            if gap.after.is_none() && next >= heap_end.unwrap_or(end) {
                return free(first_free..next, if heap_end.is_some() { Fate::Kept } else { Fate::Returned });
            }
            if size > LARGEST_FAST && process.word(next + 8) & PREVIOUS_IN_USE != 0 {
                free(first_free..chunk, Fate::ReturnedOnlyOnRequest);
                first_free = next;
            }
            chunk = next;
        }
        match (&gap.before, &gap.after, heap_end) {
            // The heap of a thread arena that has no live block is all top.
            (None, None, Some(_)) => free(first_free..end, Fate::Kept),
            _ => free(first_free..end, Fate::ReturnedOnlyOnRequest),
        }
    }
}

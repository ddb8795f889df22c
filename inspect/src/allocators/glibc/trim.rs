//! What `malloc_trim(0)` gives back: the whole pages inside free chunks, and the top of the main arena.
//!
//! By itself glibc shrinks a heap only from its top, so one live block holds all the free memory below it.

use super::Glibc;
use super::layout::{FLAGS, HEADER, HeapInfo, LEAST_CHUNK, PREVIOUS_IN_USE};
use crate::allocators::purge::{Fate, Gap, Purge, whole_pages};
use crate::process::{Address, Process};
use std::ops::Range;

/// A free chunk keeps so many bytes at its start, for its header and its links.
const LINKS: u64 = 48;
/// The largest chunk of a fast bin. A trim merges those with their neighbours, but not the chunks in a thread's cache.
const LARGEST_FAST: u64 = 128;
/// The largest chunk of a thread's cache.
const LARGEST_CACHED: u64 = 1040;

impl Purge for Glibc {
    fn unpinned(&self, process: &Process, gap: &Gap, visit: &mut dyn FnMut(Range<Address>, Fate)) {
        let mut free = |chunks: Range<Address>, fate| {
            visit(whole_pages(chunks.start + LINKS..chunks.end, process.page_size), fate)
        };
        let Range { start: mut first_free, end } = span(gap);
        let heap_end = HeapInfo::around(&process.memory, gap.range.start).map(|heap| heap.start + heap.size);
        for chunk in chunks(process, gap) {
            if gap.after.is_none() && chunk.end >= heap_end.unwrap_or(end) {
                return free(first_free..chunk.end, if heap_end.is_some() { Fate::Kept } else { Fate::Returned });
            }
            if survives_trim(process, &chunk) {
                free(first_free..chunk.start, Fate::ReturnedOnlyOnRequest);
                first_free = chunk.end;
            }
        }
        match (&gap.before, &gap.after, heap_end) {
            // The heap of a thread arena that has no live block is all top.
            (None, None, Some(_)) => free(first_free..end, Fate::Kept),
            _ => free(first_free..end, Fate::ReturnedOnlyOnRequest),
        }
    }

    fn cached(&self, process: &Process, gap: &Gap, visit: &mut dyn FnMut(Range<Address>)) {
        if gap.range.end - gap.range.start <= LARGEST_FAST {
            return;
        }
        let is_cached =
            |chunk: &Range<Address>| chunk.end - chunk.start <= LARGEST_CACHED && survives_trim(process, chunk);
        chunks(process, gap).filter(is_cached).for_each(|chunk| visit(chunk.start + HEADER..chunk.end + HEADER));
    }
}

/// From the first chunk of `gap` to the end of its last.
fn span(gap: &Gap) -> Range<Address> {
    // The block before the gap is as long as its chunk, but starts one header later.
    let [start, end] = [(gap.range.start, &gap.before), (gap.range.end, &gap.after)]
        .map(|(edge, block)| if block.is_some() { edge.saturating_sub(HEADER) } else { edge });
    start..end
}

/// The chunks of `gap`, as far as their headers make sense. Without a block before it, the first one is not known.
fn chunks(process: &Process, gap: &Gap) -> impl Iterator<Item = Range<Address>> {
    let span = span(gap);
    let chunk_at = move |start: Address| {
        let size = process.word(start + 8) & !FLAGS;
        (LEAST_CHUNK..=span.end.saturating_sub(start)).contains(&size).then(|| start..start + size)
    };
    std::iter::successors(gap.before.as_ref().and_then(|_| chunk_at(span.start)), move |chunk| chunk_at(chunk.end))
}

/// Whether a free `chunk` is marked as in use, and is too large for a fast bin.
fn survives_trim(process: &Process, chunk: &Range<Address>) -> bool {
    chunk.end - chunk.start > LARGEST_FAST && process.word(chunk.end + 8) & PREVIOUS_IN_USE != 0
}

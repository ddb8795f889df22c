//! How glibc lays out its chunks and heaps.

use crate::process::{Address, Mapping, Memory};
use std::ops::Range;

/// The bytes from a chunk's start to its block.
pub const HEADER: u64 = 16;
/// The size of the smallest chunk.
pub const LEAST_CHUNK: u64 = 32;
/// The flag in a chunk's size which says that the chunk before it is in use.
pub const PREVIOUS_IN_USE: u64 = 1;
/// The flag which says that a chunk is a mapping of its own.
pub const IS_MAPPED: u64 = 2;
/// All the bits of a chunk's size that are flags.
pub const FLAGS: u64 = 7;
/// A thread arena's heaps are aligned to their greatest size. That is 64 MiB; or with `glibc.malloc.hugetlb`, four huge
/// pages, each of 2 MiB, 32 MiB, 512 MiB or 1 GiB.
const HEAP_SPANS: [u64; 5] = [64 << 20, LEAST_HEAP_SPAN, 128 << 20, 2 << 30, 4 << 30];
pub const LEAST_HEAP_SPAN: u64 = 8 << 20;

/// The size of a block's chunk.
pub fn chunk_size(memory: &Memory, block: Address) -> u64 {
    memory.word(block.wrapping_sub(8)).unwrap_or(0) & !FLAGS
}

/// The chunk of `block`, if glibc mapped one for this block alone.
pub fn mapped_chunk(memory: &Memory, block: Address) -> Option<Range<Address>> {
    let chunk = block.checked_sub(HEADER)?;
    let (padding, size) = (memory.word(chunk)?, memory.word(chunk + 8)?);
    let whole_pages =
        chunk.wrapping_sub(padding) % 4096 == 0 && (size & !FLAGS).wrapping_add(padding).wrapping_add(16) % 4096 <= 16;
    (size & FLAGS == IS_MAPPED && whole_pages && size < 1 << 48).then(|| chunk..chunk + (size & !FLAGS))
}

/// The start of a thread arena's heap.
#[derive(Clone, Copy)]
pub struct HeapInfo {
    pub start: Address,
    pub arena: Address,
    /// The start of the arena's heap before this one, or 0.
    pub previous: Address,
    /// The bytes in use.
    pub size: u64,
}

impl HeapInfo {
    /// The heap that starts at `start`, if one does.
    pub fn at(memory: &Memory, start: Address) -> Option<Self> {
        let [arena, previous, size] = [0, 8, 16].map(|offset| memory.word(start.wrapping_add(offset)).unwrap_or(0));
        // An arena is in its first heap, right after these words.
        let is_heap = (1..256).contains(&(arena % LEAST_HEAP_SPAN))
            && (start | previous).is_multiple_of(LEAST_HEAP_SPAN)
            && (LEAST_HEAP_SPAN..1 << 56).contains(&arena)
            && (arena / LEAST_HEAP_SPAN == start / LEAST_HEAP_SPAN) == (previous == 0)
            && size > 0
            && size % 4096 == 0
            && start < 1 << 56
            && HEAP_SPANS.iter().any(|&span| size <= span && start.is_multiple_of(span));
        is_heap.then_some(Self { start, arena, previous, size })
    }

    /// The heap that `address` is in.
    pub fn around(memory: &Memory, address: Address) -> Option<Self> {
        let mut heaps = HEAP_SPANS.iter().filter_map(|span| Self::at(memory, address / span * span));
        heaps.find(|heap| address < heap.start + heap.size)
    }
}

/// The address of the thread arena that has a heap in `mapping`, if one has.
pub fn thread_arena(memory: &Memory, mapping: &Mapping) -> Option<Address> {
    // A page with other permissions splits a heap into several mappings.
    HeapInfo::around(memory, mapping.start).map(|heap| heap.arena)
}

#[test]
fn a_small_count_before_null_pointers_starts_no_heap() {
    const SPAN: u64 = HEAP_SPANS[0];
    const HEAP: Address = 5 * SPAN;
    let end = |words: [u64; 3]| {
        let bytes = words.into_iter().flat_map(u64::to_ne_bytes).collect();
        HeapInfo::at(&Memory::new(vec![(HEAP, bytes)], <_>::default()), HEAP).map(|heap| heap.start + heap.size)
    };
    assert_eq!(end([HEAP + 48, 0, 8192]), Some(HEAP + 8192));
    assert_eq!(end([HEAP + SPAN + 48, HEAP + SPAN, 8192]), Some(HEAP + 8192));
    // A full pool of CPython's starts like the first.
    assert_eq!([end([85, 0, 0]), end([85, 0, 8192]), end([HEAP + 48, 0, 100])], [None; 3]);
}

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
/// A thread arena's heaps are aligned to their greatest size.
pub const HEAP_SPAN: u64 = 64 << 20;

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

/// The address of the thread arena that has a heap in `mapping`, if one has.
pub fn thread_arena(memory: &Memory, mapping: &Mapping) -> Option<Address> {
    // A page with other permissions splits a heap into several mappings.
    let heap = mapping.start / HEAP_SPAN * HEAP_SPAN;
    thread_heap_end(memory, heap).filter(|&end| mapping.start < end).and_then(|_| memory.word(heap))
}

/// The end of the thread arena's heap that starts at `heap`, if one does.
///
/// A `heap_info` starts such a heap: the arena, the previous heap, and the size in use. The arena is in its first heap.
pub fn thread_heap_end(memory: &Memory, heap: Address) -> Option<Address> {
    let [arena, previous, size] = [0, 8, 16].map(|offset| memory.word(heap + offset).unwrap_or(0));
    let is_heap = (1..256).contains(&(arena % HEAP_SPAN)) && previous % HEAP_SPAN == 0 && size <= HEAP_SPAN;
    let is_first = arena / HEAP_SPAN == heap / HEAP_SPAN;
    let is_consistent = arena >= HEAP_SPAN && is_first == (previous == 0) && size > 0 && size % 4096 == 0;
    (is_heap && is_consistent).then(|| heap + size)
}

#[test]
fn a_small_count_before_null_pointers_starts_no_heap() {
    const HEAP: Address = 5 * HEAP_SPAN;
    let end = |words: [u64; 3]| {
        let bytes = words.into_iter().flat_map(u64::to_ne_bytes).collect();
        thread_heap_end(&Memory::new(vec![(HEAP, bytes)], <_>::default()), HEAP)
    };
    assert_eq!(end([HEAP + 48, 0, 8192]), Some(HEAP + 8192));
    assert_eq!(end([HEAP + HEAP_SPAN + 48, HEAP + HEAP_SPAN, 8192]), Some(HEAP + 8192));
    // A full pool of CPython's starts like the first.
    assert_eq!([end([85, 0, 0]), end([85, 0, 8192]), end([HEAP + 48, 0, 100])], [None; 3]);
}

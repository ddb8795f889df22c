//! How glibc lays out its chunks and heaps.

use crate::process::{Address, Mapping, Memory};

/// From a chunk to its block.
pub const HEADER: u64 = 16;
pub const LEAST_CHUNK: u64 = 32;
pub const PREVIOUS_IN_USE: u64 = 1;
pub const IS_MAPPED: u64 = 2;
pub const FLAGS: u64 = 7;
/// A thread arena's heaps are aligned to their greatest size.
pub const HEAP_SPAN: u64 = 64 << 20;

/// The size of a block's chunk.
pub fn chunk_size(memory: &Memory, block: Address) -> u64 {
    memory.word(block.wrapping_sub(8)).unwrap_or(0) & !FLAGS
}

/// The size of the chunk, if glibc mapped one for this block alone.
pub fn mapped_chunk(memory: &Memory, block: Address) -> Option<u64> {
    let (padding, size) = (memory.word(block.wrapping_sub(16))?, memory.word(block.wrapping_sub(8))?);
    let whole_pages = (block - 16).wrapping_sub(padding) % 4096 == 0
        && (size & !FLAGS).wrapping_add(padding).wrapping_add(16) % 4096 <= 16;
    (size & FLAGS == IS_MAPPED && whole_pages && size < 1 << 48).then_some(size & !FLAGS)
}

/// A `heap_info` starts it: the arena, the previous heap, and the size in use.
pub fn is_thread_arena(memory: &Memory, mapping: &Mapping) -> bool {
    let word = |index: u64| memory.word(mapping.start + 8 * index).unwrap_or(0);
    mapping.start.is_multiple_of(HEAP_SPAN)
        && (1..256).contains(&(word(0) % HEAP_SPAN))
        && word(1) % HEAP_SPAN == 0
        && (1..=HEAP_SPAN).contains(&word(2))
}

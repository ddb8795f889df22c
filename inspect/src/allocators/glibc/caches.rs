//! Fast bins and thread caches: singly linked lists of chunks whose headers still say that they are in use.

use super::Arena;
use super::layout::{HEADER, LEAST_CHUNK};
use crate::allocators::Part;
use crate::process::{Address, Process};
use heapstats_format::facts::Note;
use std::ops::Range;

/// A thread's cache is a block, with a count and then a first block for each bin: the block's size, where the
/// firsts start, and how many there are. Before 2.30; up to 2.41; and with the bins for large blocks.
const THREAD_CACHES: [(u64, u64, u64); 3] = [(0x248, 64, 64), (0x288, 128, 64), (0x2f8, 152, 76)];
const SMALL_BINS: u64 = 64;

/// A list's blocks, and whether it ends properly. Links lead to `lead` bytes before a block.
fn list(process: &Process, part: &Part, first: Address, lead: u64, fits: impl Fn(u64) -> bool) -> (Vec<Address>, bool) {
    let block_at =
        |link: Address| Some(link.wrapping_add(lead)).filter(|&block| part.size_of_block_at(block).is_some_and(&fits));
    let (mut blocks, mut links) = (Vec::new(), [first; 2]);
    while !links.contains(&0) {
        let Some(block) = links.into_iter().find_map(block_at).filter(|_| blocks.len() < part.blocks.len()) else {
            return (blocks, false);
        };
        blocks.push(block);
        // From 2.32 on a link is mixed with its own address.
        links = [process.word(block), process.word(block) ^ block >> 12];
    }
    (blocks, true)
}

/// The usable size of the blocks in a bin.
fn usable(bin: u64) -> u64 {
    LEAST_CHUNK + 16 * bin - 8
}

/// Adds the blocks in the fast bins of `arena` to `free`.
pub fn fast_bins(process: &Process, arena: &Arena, part: &mut Part, free: &mut Vec<Address>) {
    for (bin, first) in (0..).zip(arena.fast_bins(process)) {
        let (blocks, is_sound) = list(process, part, first, HEADER, |size| size == usable(bin));
        if !is_sound && part.faults.is_empty() && part.skipped.is_empty() {
            part.faults.push(Note::BrokenFreeList { address: *blocks.last().unwrap_or(&first) });
        }
        free.extend(blocks);
    }
}

/// Adds one thread's cache, and the blocks in it, to `free`. One of libc's `thread_locals` points at the cache.
pub fn thread_cache(process: &Process, thread_locals: Range<Address>, part: &Part, free: &mut Vec<Address>) {
    process.memory.for_each_word(thread_locals, |_, cache| {
        let Some(size) = part.size_of_block_at(cache) else { return };
        // malloc hands out a free chunk whole if the rest would be too small to keep.
        let Some(&(_, offset, bins)) = THREAD_CACHES.iter().find(|layout| size == layout.0 || size == layout.0 + 16)
        else {
            return;
        };
        let bin = |bin: u64| {
            let fits = |size| if bin < SMALL_BINS { size == usable(bin) } else { size >= usable(SMALL_BINS) };
            list(process, part, process.word(cache + offset + 8 * bin), 0, fits)
        };
        let lists: Vec<_> = (0..bins).map(bin).collect();
        if lists.iter().filter(|(_, is_sound)| !is_sound).count() <= 2 {
            free.extend(lists.into_iter().flat_map(|(blocks, _)| blocks).chain([cache]));
        }
    });
}

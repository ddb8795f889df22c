//! The free blocks that wait in a cache: a processor's, a thread's, or a class's own on their way between those.
//!
//! A block counts as cached only if it has the size of the class that the cache is for.

use crate::allocators::Part;
use crate::process::{Address, ModuleId, Process, Ranges};
use std::ops::RangeInclusive;

/// A thread's cache has a list of this size for each class: its first block, its length, and three limits.
const LIST: u64 = 24;
/// The caches of all processors are one array. The low byte of its address has the logarithm of each one's size.
const SLAB_SHIFTS: RangeInclusive<u64> = 12..=20;
const MOST_PROCESSORS: u64 = 4096;

/// The search for the cached blocks of one part.
struct Search<'a> {
    process: &'a Process,
    sizes: &'a [u64],
    part: &'a Part,
    found: Vec<Address>,
}

/// The blocks of `part` that are in a cache of the TCMalloc in `home`. Its classes have these `sizes`, and its caches are
/// in the `metadata`. The blocks must be sorted.
pub fn free_blocks(process: &Process, home: ModuleId, sizes: &[u64], metadata: &Ranges, part: &Part) -> Vec<Address> {
    let mut search = Search { process, sizes, part, found: Vec::new() };
    for range in &process.modules[home].writable {
        process.memory.for_each_word(range.clone(), |address, word| match word % 4096 {
            _ if !metadata.contains(word) => {}
            shift if SLAB_SHIFTS.contains(&shift) => search.of_processors(word - shift, shift),
            _ => search.of_class(address),
        });
    }
    for range in process.thread_locals_of_all_threads(home) {
        process.memory.for_each_word(range, |_, word| _ = metadata.contains(word).then(|| search.of_thread(word)));
    }
    search.found.sort_unstable();
    search.found.dedup();
    search.found
}

impl Search<'_> {
    fn is_of_class(&self, block: Address, class: u64) -> bool {
        self.part.size_of_block_at(block).is_some_and(|size| self.sizes.get(class as usize) == Some(&size))
    }

    /// Adds the blocks of a class's own cache, if the pointer to its array is at `address`.
    ///
    /// The array's length and capacity come before that, and a lock, the class and its size after it.
    fn of_class(&mut self, address: Address) {
        let [counts, array, _, class, size] = [0, 8, 16, 24, 32].map(|offset| self.process.word(address - 8 + offset));
        if counts % (1 << 32) <= counts >> 32 && self.sizes.get(class as usize) == Some(&size) {
            let blocks = (0..counts % (1 << 32)).map(|index| self.process.word(array + 8 * index));
            let blocks = Vec::from_iter(blocks.take_while(|&block| self.is_of_class(block, class)));
            self.found.extend(blocks);
        }
    }

    /// Adds the blocks of the thread's cache at `cache`.
    fn of_thread(&mut self, cache: Address) {
        for class in 1..self.sizes.len() as u64 {
            let [first, length] = [0, 8].map(|offset| self.process.word(cache + class * LIST + offset));
            let list = std::iter::successors(Some(first), |&block| self.process.memory.word(block));
            // A thread changes a list's length after the list.
            let list = list.take(length as u16 as usize + 1).take_while(|&block| self.is_of_class(block, class));
            let blocks = Vec::from_iter(list);
            self.found.extend(blocks);
        }
    }

    /// Adds the blocks of the processors' caches, if those are at `slabs` and each has `1 << shift` bytes.
    ///
    /// Each starts with two 16-bit positions for each class, of which the first is the top of its stack of blocks. Below
    /// each stack is a word that has its own address plus one.
    fn of_processors(&mut self, slabs: Address, shift: u64) {
        let starts = (0..MOST_PROCESSORS).map(|processor| slabs + (processor << shift));
        // No block has the class 0.
        for slab in starts.take_while(|&slab| self.process.memory.word(slab).is_some_and(|word| word as u32 == 0)) {
            for class in 1..self.sizes.len() as u64 {
                let top = self.process.word(slab + 4 * class) & 0xffff;
                let stack = (0..top).rev().map(|position| self.process.word(slab + 8 * position));
                let blocks = Vec::from_iter(stack.take_while(|&block| self.is_of_class(block, class)));
                let bottom = (slab + 8 * (top - blocks.len() as u64)).wrapping_sub(8);
                self.found.extend(blocks.into_iter().filter(|_| self.process.word(bottom) == bottom + 1));
            }
        }
    }
}

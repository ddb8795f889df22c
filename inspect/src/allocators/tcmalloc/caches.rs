//! The free blocks that wait in a thread's cache, or in a class's central one on their way between threads.

use super::spans::RECORD;
use crate::allocators::Part;
use crate::process::{Address, ModuleId, Process};
use rustc_hash::FxHashSet;

/// A thread's cache has a list for each class: the first block, the length, three limits, and the class's size.
const LIST: u64 = 32;
const LIST_CLASS_SIZE: u64 = 24;
/// The links to other threads' caches are in so many bytes after the lists of the classes in use.
const THREAD_CACHE_REST: u64 = 3 << 10;
/// A central cache has its class, two records that head rings of spans, two counts, the batches, and how many are in use.
const BATCHES: u64 = 8 + 2 * RECORD + 16;
const MOST_BATCHES: u64 = 64;
const BATCHES_IN_USE: u64 = BATCHES + 16 * MOST_BATCHES;
/// No batch has more blocks.
const LONGEST_BATCH: u64 = 1 << 16;

/// The blocks of `part` that are in a cache of the tcmalloc in `home`, whose classes have these `sizes`.
///
/// It adds the caches to the part's state. Its blocks must be sorted.
pub fn free_blocks(process: &Process, home: ModuleId, sizes: &[u64], part: &mut Part) -> Vec<Address> {
    // Each list's first block, its greatest length, and its class.
    let mut lists = Vec::new();
    let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
    let own = process.modules[home].writable.iter().cloned().chain(process.thread_locals_of_all_threads(home));
    for range in own {
        process.memory.for_each_word(range, |address, word| {
            if (1..sizes.len() as u64).contains(&word) && is_central_cache(process, address) {
                let batches = 0..u64::from(process.word(address + BATCHES_IN_USE) as u32).min(MOST_BATCHES);
                lists.extend(batches.map(|batch| (process.word(address + BATCHES + 16 * batch), LONGEST_BATCH, word)));
                part.state.push(address..address + BATCHES_IN_USE);
            } else if is_thread_cache(process, word, sizes) {
                pending.push(word);
            }
        });
    }
    while let Some(cache) = pending.pop() {
        if seen.insert(cache) {
            let list = |class: u64| {
                (process.word(cache + class * LIST), process.word(cache + class * LIST + 8) % (1 << 32), class)
            };
            lists.extend((1..sizes.len() as u64).map(list));
            let end = cache + LIST * sizes.len() as u64;
            process.memory.for_each_word(end..end + THREAD_CACHE_REST, |_, link| {
                pending.extend(is_thread_cache(process, link, sizes).then_some(link));
            });
        }
    }
    let mut free = FxHashSet::default();
    for (first, length, class) in lists {
        let blocks = std::iter::successors(Some(first), |&block| process.memory.word(block));
        let is_of_class = |block| part.size_of_block_at(block) == Some(sizes[class as usize]);
        // A thread changes a list's length after the list.
        blocks.take(length as usize + 1).take_while(|&block| is_of_class(block) && free.insert(block)).for_each(drop);
    }
    free.into_iter().collect()
}

/// Whether the two records after the class at `address` are empty, and each heads a ring.
fn is_central_cache(process: &Process, address: Address) -> bool {
    [address + 8, address + 8 + RECORD].into_iter().all(|head| {
        let [page, pages, next] = [0, 8, 16].map(|offset| process.word(head + offset));
        page == 0 && pages == 0 && process.word(next.wrapping_add(24)) == head
    })
}

/// Whether the lists at `address` have the `sizes` of the classes.
fn is_thread_cache(process: &Process, address: Address, sizes: &[u64]) -> bool {
    let size = |class: u64| process.word(address + class * LIST + LIST_CLASS_SIZE) % (1 << 32);
    (1..1 << 56).contains(&address) && (0..).zip(sizes).skip(1).all(|(class, &expected)| size(class) == expected)
}

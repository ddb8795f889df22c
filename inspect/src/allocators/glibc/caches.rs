//! Fast bins and thread caches: singly linked lists of chunks whose headers still say that they are in use.

use super::Arena;
use super::layout::{HEADER, LEAST_CHUNK};
use crate::allocators::Part;
use crate::process::{Address, ModuleId, Process};
use heapstats_format::facts::Note;

/// A thread's cache is a block, with a count and then a first block for each bin: the block's size, where the
/// firsts start, and how many there are. Before 2.30; up to 2.41; and with the bins for large blocks.
const THREAD_CACHES: [(u64, u64, u64); 3] = [(0x248, 64, 64), (0x288, 128, 64), (0x2f8, 152, 76)];
const SMALL_BINS: u64 = 64;

/// How a free block has the address of the next. One glibc has the same way in all its lists.
#[derive(Clone, Copy)]
enum Links {
    Plain,
    /// From 2.32 on a link is mixed with its own address.
    Mangled,
}

/// What the lists have in them, if their links are read in one of the two ways.
struct Reading<'a> {
    process: &'a Process,
    part: &'a Part,
    links: Links,
    free: Vec<Address>,
    /// How many lists have a block, and end properly.
    sound_lists: usize,
    /// The last sound block of the first fast bin that leads nowhere.
    broken_at: Option<Address>,
}

/// The blocks of `part` that are in the fast bins of `arenas` or in the caches of threads, and those caches.
///
/// At low addresses a mangled link often passes for a plain one, so no single link tells which it is. The way of
/// reading under which more lists end properly is taken for all.
pub fn free_blocks(process: &Process, libc: ModuleId, arenas: &[Arena], part: &mut Part) -> Vec<Address> {
    let thread_locals = Vec::from_iter(process.thread_locals_of_all_threads(libc));
    let [plain, mangled] = [Links::Plain, Links::Mangled].map(|links| {
        let mut reading = Reading { process, part, links, free: Vec::new(), sound_lists: 0, broken_at: None };
        arenas.iter().for_each(|arena| reading.fast_bins(arena));
        for range in &thread_locals {
            process.memory.for_each_word(range.clone(), |_, word| reading.thread_cache(word));
        }
        reading
    });
    let Reading { free, broken_at, .. } = std::cmp::max_by_key(plain, mangled, |it| (it.sound_lists, it.free.len()));
    if part.faults.is_empty() && part.skipped.is_empty() {
        part.faults.extend(broken_at.map(|address| Note::BrokenFreeList { address }));
    }
    free
}

/// The usable size of the blocks in a bin.
fn usable(bin: u64) -> u64 {
    LEAST_CHUNK + 16 * bin - 8
}

impl Reading<'_> {
    /// A list's blocks, and whether it ends properly. Links lead to `lead` bytes before a block.
    fn list(&self, first: Address, lead: u64, fits: impl Fn(u64) -> bool) -> (Vec<Address>, bool) {
        let (mut blocks, mut link) = (Vec::new(), first);
        while link != 0 {
            let block = link.wrapping_add(lead);
            if !self.part.size_of_block_at(block).is_some_and(&fits) || blocks.len() >= self.part.blocks.len() {
                return (blocks, false);
            }
            blocks.push(block);
            link = match self.links {
                Links::Plain => self.process.word(block),
                Links::Mangled => self.process.word(block) ^ block >> 12,
            };
        }
        (blocks, true)
    }

    fn add(&mut self, (blocks, is_sound): (Vec<Address>, bool)) {
        self.sound_lists += usize::from(is_sound && !blocks.is_empty());
        self.free.extend(blocks);
    }

    fn fast_bins(&mut self, arena: &Arena) {
        for (bin, first) in (0..).zip(arena.fast_bins(self.process)) {
            let (blocks, is_sound) = self.list(first, HEADER, |size| size == usable(bin));
            if !is_sound {
                self.broken_at.get_or_insert(*blocks.last().unwrap_or(&first));
            }
            self.add((blocks, is_sound));
        }
    }

    /// Adds the block at `cache` and the blocks in it, if it is a thread's cache. One of libc's thread-locals is.
    fn thread_cache(&mut self, cache: Address) {
        let Some(size) = self.part.size_of_block_at(cache) else { return };
        // malloc hands out a free chunk whole if the rest would be too small to keep.
        let Some(&(_, offset, bins)) = THREAD_CACHES.iter().find(|layout| size == layout.0 || size == layout.0 + 16)
        else {
            return;
        };
        let bin = |bin: u64| {
            let fits = |size| if bin < SMALL_BINS { size == usable(bin) } else { size >= usable(SMALL_BINS) };
            self.list(self.process.word(cache + offset + 8 * bin), 0, fits)
        };
        let lists: Vec<_> = (0..bins).map(bin).collect();
        if lists.iter().filter(|(_, is_sound)| !is_sound).count() <= 2 {
            lists.into_iter().for_each(|list| self.add(list));
            self.free.push(cache);
        }
    }
}

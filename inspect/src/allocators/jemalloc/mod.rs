//! jemalloc 5. A two-level table leads from each page to the record of its extent, which is one large block or a slab
//! with a bitmap of its free regions. The table's entries and the start of a record are the same in every version.

mod purge;

use super::part::{dedicated_library, possible_homes};
use super::{Absent, Allocator, EarlierParts, Part, size_class_rounding};
use crate::process::{Address, ModuleId, Process};
use heapstats_format::facts::Note;
use std::ops::Range;

const PAGE: u64 = 4096;
const LEAF_ENTRIES: u64 = 1 << 18;
const RECORD: u64 = 128;
const BITMAP: u64 = 64;
/// Where a record's first word has its class, by version. Its state comes before, and its free regions after.
const CLASS_SHIFTS: Range<u32> = 17..24;
/// The size of a thread cache's bin.
const BIN: u64 = 24;
/// So many bins in a row are no coincidence.
const RUN_OF_BINS: u64 = 20;

/// A run of pages that is one large block, or a slab of small ones.
struct Extent {
    record: Address,
    /// A large block starts at a random cache line of its first page.
    start: Address,
    size: u64,
    class: u64,
    is_slab: bool,
}

impl Extent {
    fn base(&self) -> Address {
        self.start / PAGE * PAGE
    }

    /// The extent that the entry at `index` of a leaf leads to, and whether that entry is its first page's.
    fn of(process: &Process, entry: u64, index: u64) -> Option<(Self, bool)> {
        let record = entry & ((1 << 48) - 64);
        let (start, size) = (process.memory.word(record + 8)?, process.memory.word(record + 16)? / PAGE * PAGE);
        let page = index.wrapping_sub(start / PAGE) % LEAF_ENTRIES;
        let is_sound = start > PAGE && start < 1 << 48 && size < 1 << 48 && page < size / PAGE;
        is_sound.then_some((Self { record, start, size, class: entry >> 48, is_slab: entry & 1 != 0 }, page == 0))
    }
}

/// The size of a class. The smallest step is 16 bytes, or in some builds 8.
fn class_size(class: u64, quantum: u64) -> u64 {
    let Some(rank) = class.checked_sub(quantum / 16) else { return 8 };
    match rank / 4 {
        0 => quantum * (rank + 1),
        group @ ..40 => (quantum << (group - 1)) * (5 + rank % 4),
        // What is not in use has a class past the last.
        _ => u64::MAX,
    }
}

/// The walker of jemalloc.
pub struct Jemalloc;

impl Allocator for Jemalloc {
    fn name(&self) -> &'static str {
        "jemalloc"
    }

    fn find(&self, process: &Process, earlier: EarlierParts) -> Result<Part, Absent> {
        earlier.unless_tracked(process, self.name(), || {
            // A program may have one of its own beside the shared one.
            let parts =
                possible_homes(process).filter_map(|(id, module)| walk(process, id, leaves(process, &module.writable)));
            let joined = parts.filter(|part| !part.blocks.is_empty()).reduce(|mut all, more| {
                all.blocks.extend(more.blocks);
                all.territory = all.territory.iter().chain(more.territory.iter()).collect();
                all.state.extend(more.state);
                all.faults.extend(more.faults);
                all
            });
            joined.ok_or("no module has the table of extents of version 5")
        })
    }

    fn purge(&self) -> Option<&'static dyn super::Purge> {
        Some(&Self)
    }

    fn rounding(&self, size: u64) -> u64 {
        size_class_rounding(size)
    }
}

/// The part of the jemalloc in `module`, whose table has these `leaves`.
fn walk(process: &Process, module: ModuleId, leaves: Vec<Address>) -> Option<Part> {
    let mut part = Part { library: dedicated_library(process, module), ..Part::default() };
    let (mut territory, mut extents) = (Vec::new(), Vec::new());
    for leaf in leaves {
        territory.push(leaf..leaf + 8 * LEAF_ENTRIES);
        process.memory.for_each_word(leaf..leaf + 8 * LEAF_ENTRIES, |address, entry| {
            if let Some((extent, true)) =
                (entry << 16 != 0).then(|| Extent::of(process, entry, (address - leaf) / 8)).flatten()
            {
                territory.extend([extent.base()..extent.base() + extent.size, extent.record..extent.record + RECORD]);
                extents.push(extent);
            }
        });
    }
    part.territory = territory.into_iter().collect();
    // The entry of an extent that is no longer in use may be stale.
    let is_active =
        |extent: &Extent, shift: u32| process.word(extent.record) >> (shift - 2) & 0x3ff == extent.class << 2;
    let shift = CLASS_SHIFTS.max_by_key(|&shift| extents.iter().filter(|extent| is_active(extent, shift)).count())?;
    extents.retain(|extent| {
        is_active(extent, shift) && (shift < 20 || process.word(extent.record) >> (shift - 3) & 1 == 0)
    });
    extents.retain(|extent| process.memory.has_either_end(&(extent.start..extent.base() + extent.size)));
    let fills = |extent: &Extent, quantum| extent.size.is_multiple_of(class_size(extent.class, quantum));
    let quantum = [8, 16]
        .into_iter()
        .max_by_key(|&quantum| extents.iter().filter(|extent| extent.is_slab && fills(extent, quantum)).count())?;
    extents.retain(|extent| match class_size(extent.class, quantum) {
        size if extent.is_slab => {
            extent.size % size == 0 && extent.size / size <= 8 * (RECORD - BITMAP) && extent.start % PAGE == 0
        }
        size => size >= PAGE && (size / 2..=size.saturating_mul(2)).contains(&extent.size),
    });
    let is_padded = |extent: &Extent| {
        !extent.is_slab
            && (!extent.start.is_multiple_of(PAGE) || extent.size == class_size(extent.class, quantum) + PAGE)
    };
    let padding = if extents.iter().any(is_padded) { PAGE } else { 0 };
    let mut doubtful = Vec::new();
    for extent in &extents {
        if !extent.is_slab {
            part.blocks.push((extent.start, extent.size - padding));
            continue;
        }
        let (size, before) = (class_size(extent.class, quantum), part.blocks.len() as u64);
        let regions = extent.size / size;
        let is_used = |region: &u64| process.word(extent.record + BITMAP + region / 64 * 8) >> (region % 64) & 1 == 0;
        part.blocks.extend((0..regions).filter(is_used).map(|region| (extent.start + region * size, size)));
        let free = regions - (part.blocks.len() as u64 - before);
        if process.word(extent.record) >> (shift + 8) & 0x3ff != free {
            doubtful.push(extent.start);
        }
    }
    // Each thread may be in the middle of one.
    if doubtful.len() > process.threads.len() {
        part.faults.push(Note::InconsistentSlabs { slabs: doubtful.len() as u64, address: doubtful[0] });
    }
    part.blocks.sort_unstable();
    let cached = process
        .thread_locals_of_all_threads(module)
        .filter(|_| !extents.is_empty())
        .flat_map(|range| thread_cache(process, range, &mut part))
        .collect();
    part.remove_blocks(cached);
    Some(part)
}

/// The leaves of the table whose root is in `data`. The root is a static array, with a leaf for each gibibyte.
fn leaves(process: &Process, data: &[Range<Address>]) -> Vec<Address> {
    let mut leaves = Vec::new();
    for range in data {
        process.memory.for_each_word(range.clone(), |address, leaf| {
            // The array is almost empty.
            if leaf != 0 && leaf % 64 == 0 && process.word(address + 512) | process.word(address.wrapping_sub(512)) == 0
            {
                let entries = process.memory.bytes(leaf, 8 * LEAF_ENTRIES).unwrap_or_default().as_chunks().0;
                let used = (0..)
                    .zip(entries)
                    .map(|(index, &entry)| (u64::from_le_bytes(entry), index))
                    .filter(|(entry, _)| entry << 16 != 0);
                let mut extents = used.take(64).filter_map(|(entry, index)| Extent::of(process, entry, index));
                let starts_here = |(extent, is_first): (Extent, bool)| {
                    is_first && extent.size < 1 << 40 && process.memory.word(extent.start).is_some()
                };
                leaves.extend(extents.any(starts_here).then_some(leaf));
            }
        });
    }
    leaves.sort_unstable();
    leaves.dedup();
    leaves
}

/// A bin's stack of free blocks. From 5.3 on: its head, statistics, and the low bits of its two ends.
/// Before: the number of blocks, statistics, and its end.
fn stack(process: &Process, bin: Address, is_new: bool) -> Option<Range<Address>> {
    let [first, third] = [0, 16].map(|offset| process.word(bin + offset));
    let (start, end) = match is_new {
        true => (first, first.checked_add(u64::from(((third >> 32) as u16).wrapping_sub(first as u16)))?),
        false => (third.checked_sub(8 * (first >> 32))?, third),
    };
    (start % 8 == 0 && end % 8 == 0 && end - start < 1 << 16 && process.memory.word(start.wrapping_sub(8)).is_some())
        .then_some(start..end)
}

/// The blocks that wait in one thread's cache, and the one that holds its stacks.
fn thread_cache(process: &Process, thread_locals: Range<Address>, part: &mut Part) -> Vec<Address> {
    let bins = || (thread_locals.start.next_multiple_of(8)..thread_locals.end).step_by(8);
    // The stacks lie one after the other.
    let starts_run = |&(bin, is_new): &(Address, bool)| {
        let end = |index: u64| stack(process, bin + index * BIN, is_new).map(|stack| stack.end);
        (1..RUN_OF_BINS)
            .all(|index| end(index - 1).zip(end(index)).is_some_and(|(a, b)| (1..1 << 16).contains(&b.wrapping_sub(a))))
    };
    let Some((first, is_new)) =
        [true, false].into_iter().flat_map(|is_new| bins().map(move |bin| (bin, is_new))).find(starts_run)
    else {
        return Vec::new();
    };
    let mut last_end = stack(process, first, is_new).map_or(0, |stack| stack.start);
    let holder = part.blocks[..part.blocks.partition_point(|block| block.0 <= last_end)].last();
    let mut cached: Vec<Address> =
        holder.filter(|(start, size)| last_end < start + size).map(|block| block.0).into_iter().collect();
    let mut next = first;
    // Other fields come between the small bins and the large ones.
    for bin in bins() {
        let follows = |stack: &Range<Address>| bin >= next && stack.start.wrapping_sub(last_end) < 1 << 16;
        let Some(stack) = stack(process, bin, is_new).filter(follows) else { continue };
        let blocks: Option<Vec<u64>> =
            stack.clone().step_by(8).map(|slot| part.size_of_block_at(process.word(slot))).collect();
        // While a bin is filled or flushed, some of its slots are stale.
        if blocks.is_some() || bin == next {
            let slots = stack.clone().step_by(8).map(|slot| process.word(slot));
            cached.extend(slots.filter(|&block| part.size_of_block_at(block).is_some()));
            part.state.extend([bin..bin + BIN, stack.clone()]);
            (last_end, next) = (stack.end, bin + BIN);
        }
    }
    cached
}

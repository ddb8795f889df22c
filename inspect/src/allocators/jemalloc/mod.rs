//! jemalloc 5. A `table` leads from each page to the record of its extent, which is one large block or a slab
//! with a bitmap of its free regions. The start of a record is the same in every version.

mod profiler;
mod table;

mod purge;

use super::part::{dedicated_library, possible_homes};
use super::{Absent, Allocator, EarlierParts, Part, size_class_rounding};
use crate::process::{Address, ModuleId, Process};
use heapstats_format::facts::Note;
use std::ops::Range;
use table::{Extent, PAGE, Shape, Table};

/// The smallest class whose blocks have an extent each.
const LEAST_LARGE: u64 = 4 * PAGE;
const RECORD: u64 = 128;
const BITMAP: u64 = 64;
/// Where a record's first word has its class, by version. Its state comes before, and its free regions after.
const CLASS_SHIFTS: Range<u32> = 17..24;
/// The size of a thread cache's bin.
const BIN: u64 = 24;
/// So many bins in a row are no coincidence.
const RUN_OF_BINS: u64 = 20;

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

/// Whether `extent` has a small block that jemalloc's profiler has sampled. Such a block gets an extent of its own.
fn is_promoted(extent: &Extent, quantum: u64) -> bool {
    let size = class_size(extent.class, quantum);
    !extent.is_slab && size < LEAST_LARGE && (size..=LEAST_LARGE + PAGE).contains(&extent.size)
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
            let parts = possible_homes(process).filter_map(|(id, _)| find_in(process, id));
            let joined = parts.filter(|part| !part.blocks.is_empty()).reduce(|mut all, more| {
                all.blocks.append(more.blocks);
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

/// The part of the jemalloc in the module `id`, if there is one.
fn find_in(process: &Process, id: ModuleId) -> Option<Part> {
    let with_shape = |shape| walk(process, id, &Table::find(process, &process.modules[id].writable, shape)?);
    // The entries of the two wide shapes are told apart by which agree with their records.
    let wide = || [Shape::Wide, Shape::OldWide].into_iter().filter_map(with_shape).max_by_key(|part| part.blocks.len());
    with_shape(Shape::Packed).filter(|part| !part.blocks.is_empty()).or_else(wide)
}

/// The part of the jemalloc in `module`, which has that `table`.
fn walk(process: &Process, module: ModuleId, table: &Table) -> Option<Part> {
    let mut part = Part { library: dedicated_library(process, module), ..Part::default() };
    let mut extents: Vec<Extent> = table.extents().collect();
    let of_extents = extents.iter().flat_map(|extent| [extent.pages(), extent.record..extent.record + RECORD]);
    part.territory = of_extents.chain(table.ranges()).collect();
    // The entry of an extent that is no longer in use may be stale.
    let is_active =
        |extent: &Extent, shift: u32| process.word(extent.record) >> (shift - 2) & 0x3ff == extent.class << 2;
    let shift = CLASS_SHIFTS.max_by_key(|&shift| extents.iter().filter(|extent| is_active(extent, shift)).count())?;
    extents.retain(|extent| {
        is_active(extent, shift) && (shift < 20 || process.word(extent.record) >> (shift - 3) & 1 == 0)
    });
    extents.retain(|extent| process.memory.has_either_end(&(extent.start..extent.pages().end)));
    let fills = |extent: &Extent, quantum| extent.size.is_multiple_of(class_size(extent.class, quantum));
    let quantum = [8, 16]
        .into_iter()
        .max_by_key(|&quantum| extents.iter().filter(|extent| extent.is_slab && fills(extent, quantum)).count())?;
    extents.retain(|extent| match class_size(extent.class, quantum) {
        size if extent.is_slab => {
            extent.size % size == 0 && extent.size / size <= 8 * (RECORD - BITMAP) && extent.start % PAGE == 0
        }
        ..LEAST_LARGE if is_promoted(extent, quantum) => true,
        size => size >= PAGE && (size / 2..=size.saturating_mul(2)).contains(&extent.size),
    });
    let is_padded = |extent: &Extent| {
        !extent.is_slab
            && (!extent.start.is_multiple_of(PAGE) || extent.size == class_size(extent.class, quantum) + PAGE)
    };
    let padding = if extents.iter().any(is_padded) { PAGE } else { 0 };
    let mut doubtful = Vec::new();
    // The blocks then come in order, and their list need not grow.
    extents.sort_unstable_by_key(|extent| extent.start);
    let most_blocks =
        |extent: &Extent| if extent.is_slab { extent.size / class_size(extent.class, quantum) } else { 1 };
    part.blocks.reserve(extents.iter().map(most_blocks).sum::<u64>() as usize);
    for extent in &extents {
        if !extent.is_slab {
            let is_small = is_promoted(extent, quantum);
            let size = if is_small { class_size(extent.class, quantum) } else { extent.size - padding };
            part.blocks.push(extent.start, size);
            continue;
        }
        let (size, before) = (class_size(extent.class, quantum), part.blocks.len() as u64);
        let regions = extent.size / size;
        let bitmap = (0..).map(|index| process.word(extent.record + BITMAP + 8 * index));
        part.blocks.push_bitmap(extent.start, size, regions, bitmap);
        let free = regions - (part.blocks.len() as u64 - before);
        if process.word(extent.record) >> (shift + 8) & 0x3ff != free {
            doubtful.push(extent.start);
        }
    }
    // Each thread may be in the middle of one.
    if doubtful.len() > process.threads.len() {
        part.faults.push(Note::InconsistentSlabs { slabs: doubtful.len() as u64, address: doubtful[0] });
    }
    part.blocks.sort();
    let cached = process
        .thread_locals_of_all_threads(module)
        .filter(|_| !extents.is_empty())
        .flat_map(|range| thread_cache(process, range, &mut part))
        .collect();
    part.blocks.remove(cached);
    let own = profiler::own_blocks(process, module, &part);
    part.blocks.remove(own);
    Some(part)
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
    let holder = part.blocks.last_up_to(last_end);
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

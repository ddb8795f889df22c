//! Each chunk's header has its size, and whether the chunk before it is in use.

use super::Arena;
use super::layout::{FLAGS, HEADER, HeapInfo, IS_MAPPED, LEAST_CHUNK, LEAST_HEAP_SPAN, PREVIOUS_IN_USE};
use crate::allocators::Part;
use crate::cpu;
use crate::process::{Address, Process, READ_AHEAD, Ranges, Width};
use heapstats_format::facts::Note;
use std::ops::Range;

const PAGE: u64 = 4096;
/// So many headers in a row that lead to each other are no coincidence.
const CONVINCING_CHUNKS: usize = 16;

/// Where a run of chunks ends.
enum End {
    Top,
    /// Where the heap ends, because the next part could not be put behind it.
    Fence(Address),
    /// The header of the chunk at this address makes no sense.
    Broken(Address),
    /// The header of the chunk at this address cannot be read.
    Hole(Address),
    /// The visitor has seen enough.
    Stopped,
}

/// Visits each chunk from `start` on, with its size and whether it is in use, while `visit` returns true.
///
/// Only the next header says whether a chunk is in use. If that cannot be read, the chunk is taken to be.
fn follow(
    process: &Process,
    start: Address,
    limit: Address,
    top: Address,
    mut visit: impl FnMut(Address, u64, bool) -> bool,
) -> End {
    // Each header leads to the next, so nothing but its load should be on the way.
    let (mut chunk, near) = (start, process.memory.bytes_from(start));
    let word = |address: Address| {
        let offset = (address - start) as usize;
        cpu::prefetch(near, offset + READ_AHEAD);
        near.get(offset..).and_then(|rest| Width::Wide.read(rest)).or_else(|| process.memory.word(address))
    };
    while chunk != top {
        let Some(header) = word(chunk + 8) else { return End::Hole(chunk) };
        let size = header & !FLAGS;
        let is_sound = size.is_multiple_of(16) && size > 0 && header & IS_MAPPED == 0;
        let Some(next) = chunk.checked_add(size).filter(|&next| is_sound && next < limit) else {
            return End::Broken(chunk);
        };
        let after = word(next + 8).unwrap_or(LEAST_CHUNK | PREVIOUS_IN_USE);
        // A fence is two headers, the second empty or as short as the first.
        if size <= LEAST_CHUNK && after == PREVIOUS_IN_USE || size == HEADER && after == HEADER | PREVIOUS_IN_USE {
            let is_third = process.word(next + HEADER + 8) == HEADER | PREVIOUS_IN_USE;
            return End::Fence(next + HEADER * if is_third { 2 } else { 1 });
        } else if size < LEAST_CHUNK || after & !FLAGS == 0 {
            return End::Broken(if size < LEAST_CHUNK { chunk } else { next });
        }
        if !visit(chunk, size, after & PREVIOUS_IN_USE != 0) {
            return End::Stopped;
        }
        chunk = next;
    }
    End::Top
}

/// The first chunk in `range` whose header the later ones bear out. The walk goes on there after a hole.
fn first_chunk_in(process: &Process, range: Range<Address>, top: Address) -> Option<Address> {
    let is_chunk = |&start: &Address| {
        let (mut count, mut is_consistent) = (0, true);
        let end = follow(process, start, range.end, top, |chunk, size, in_use| {
            // A free chunk has its size at its end too.
            is_consistent &= in_use || process.word(chunk + size) == size;
            count += 1;
            is_consistent && count < CONVINCING_CHUNKS
        });
        match end {
            End::Top | End::Stopped => is_consistent,
            End::Fence(_) | End::Hole(_) => count >= 2,
            End::Broken(_) => false,
        }
    };
    let pieces = process.memory.written(range.clone());
    pieces.flat_map(|piece| (piece.start.next_multiple_of(16)..piece.end).step_by(16)).find(is_chunk)
}

/// Adds the blocks and the heaps of `arena` to `part`, and returns the chunks that are not in use.
pub fn walk_arena(process: &Process, arena: &Arena, part: &mut Part) -> Vec<Address> {
    let (Some(top), mut unused) = (arena.top(process), Vec::new()) else { return Vec::new() };
    let mut heaps = match arena.is_main {
        true => main_heaps(process, arena, &top, &part.territory),
        false => thread_heaps(process, arena, top.start),
    };
    if heaps.iter().all(Range::is_empty) {
        part.faults.push(Note::UnreadableMemory { bytes: arena.system_bytes(process) });
    }
    let mut may_go_on = arena.is_main && arena.is_contiguous(process);
    heaps.reverse();
    while let Some(mut heap) = heaps.pop() {
        let mut next = Some(heap.start);
        while let Some(start) = next.take() {
            let end = follow(process, start, heap.end, top.start, |chunk, size, in_use| {
                // A block may use the first word of the next header.
                if in_use {
                    part.blocks.push(chunk + HEADER, size - 8)
                } else {
                    unused.push(chunk)
                }
                true
            });
            match end {
                End::Broken(address) => {
                    part.faults.push(Note::BrokenChunk { allocator: "glibc".into(), address, end: heap.end })
                }
                End::Hole(chunk) => {
                    next = first_chunk_in(process, chunk + HEADER..heap.end, top.start);
                    part.skipped.push(chunk..next.unwrap_or(heap.end.max(chunk)));
                }
                // The program has moved the break itself, and malloc has gone on behind that.
                End::Fence(fence) if may_go_on => {
                    search_heaps(process, fence..heap.end, 16, &top, &mut heaps);
                    heap.end = fence;
                }
                End::Top | End::Fence(_) | End::Stopped => {}
            }
            may_go_on = false;
        }
        part.territory.insert(if arena.is_main { heap } else { heap.start / PAGE * PAGE..heap.end });
    }
    unused
}

/// Where the chunks of a thread arena are. The first of its heaps has the arena in it.
fn thread_heaps(process: &Process, arena: &Arena, top: Address) -> Vec<Range<Address>> {
    let newest = HeapInfo::around(&process.memory, top);
    let heaps = std::iter::successors(newest, |heap| HeapInfo::at(&process.memory, heap.previous));
    let mut seen = rustc_hash::FxHashSet::default();
    let heaps = heaps.take_while(|heap| heap.arena == arena.start && seen.insert(heap.start));
    let chunks = |heap: HeapInfo| {
        let after_info = heap.start + arena.start % LEAST_HEAP_SPAN;
        let start = if after_info == arena.start { arena.range().end } else { after_info };
        start.next_multiple_of(16)..heap.start + heap.size
    };
    heaps.map(chunks).collect()
}

/// Adds to `heaps` the runs of the main arena's chunks that start at a multiple of `step` in `area`.
fn search_heaps(
    process: &Process,
    area: Range<Address>,
    step: u64,
    top: &Range<Address>,
    heaps: &mut Vec<Range<Address>>,
) {
    let run_from = |start: Address| {
        let starts_well = process.word(start + 8) & FLAGS == PREVIOUS_IN_USE;
        match starts_well.then(|| follow(process, start, area.end, top.start, |_, _, _| true))? {
            End::Top => Some(start..top.end),
            End::Fence(end) => Some(start..end),
            End::Broken(_) | End::Hole(_) | End::Stopped => None,
        }
    };
    search_written(process, &area, step, |start| {
        run_from(start).inspect(|run| heaps.push(run.clone())).map(|run| run.end)
    })
}

/// Where the main arena's chunks are. That is one range, unless malloc had to map memory in place of moving the break.
fn main_heaps(process: &Process, arena: &Arena, top: &Range<Address>, taken: &Ranges) -> Vec<Range<Address>> {
    let search = |area, step, heaps: &mut Vec<Range<Address>>| search_heaps(process, area, step, top, heaps);
    let (mut heaps, areas) = (Vec::new(), process.anonymous_areas(taken));
    if arena.is_contiguous(process) {
        // An overrun may have changed the size of the top chunk. Its mapping ends where it should.
        let Some(area) = areas.iter().find(|area| area.contains(&top.start)) else {
            return Vec::from_iter(Some(top.start.saturating_add(HEADER)..top.start));
        };
        let is_sound = !top.is_empty() && top.end <= area.end && top.end.is_multiple_of(16);
        let readable_end = process.memory.next_readable(top.start).map_or(area.end, |piece| piece.end.min(area.end));
        let end = if is_sound { top.end } else { readable_end };
        let start = end.saturating_sub(arena.system_bytes(process)).max(area.start).next_multiple_of(16);
        heaps.push(start..end);
    } else {
        // What was at the break may start anywhere in the first pages after the program's data.
        let first =
            areas.iter().find(|area| area.start >= process.modules.program().map_or(0, |program| program.range.start));
        first.inspect(|area| search(area.start..area.end.min(area.start + (1 << 30)), 16, &mut heaps));
        let taken = Ranges::from_iter(taken.iter().chain(heaps.iter().cloned()));
        process.anonymous_areas(&taken).into_iter().for_each(|area| search(area, PAGE, &mut heaps));
    }
    heaps
}

/// Tries each multiple of `step` in the written parts of `area`. `try_at` returns the end of what it has found there.
fn search_written(
    process: &Process,
    area: &Range<Address>,
    step: u64,
    mut try_at: impl FnMut(Address) -> Option<Address>,
) {
    let mut next = area.start;
    for piece in process.memory.written(area.clone()) {
        next = next.max(piece.start).next_multiple_of(step);
        while next < piece.end {
            next = try_at(next).unwrap_or(0).max(next + 1).next_multiple_of(step);
        }
    }
}

/// Adds the large blocks to `part`. Each is a mapping of its own, which nothing lists. Its header starts a page, or says
/// how far it is from one.
pub fn walk_mapped(process: &Process, part: &mut Part) {
    for area in process.anonymous_areas(&part.territory) {
        search_written(process, &area, PAGE, |page| {
            let chunk_at = |padding: u64| {
                let (chunk, header) = (page + padding, process.word(page + padding + 8));
                let size = Some(header & !FLAGS)
                    .filter(|&size| size >= LEAST_CHUNK && size <= area.end.saturating_sub(chunk))?;
                let is_sound = header & FLAGS == IS_MAPPED && process.word(chunk) == padding;
                // Newer versions leave room for a header behind it.
                let usable = match (chunk + size) % PAGE {
                    0 => size - HEADER,
                    rest => Some(size - 8).filter(|_| rest == PAGE - HEADER)?,
                };
                is_sound.then_some((chunk + HEADER, usable))
            };
            let has_header = process.word(page + 8) & FLAGS == IS_MAPPED && process.word(page) == 0;
            let aligned = |power: u32| {
                let padding = (page + HEADER).next_multiple_of(1 << power) - HEADER - page;
                chunk_at(if padding < LEAST_CHUNK { padding + (1 << power) } else { padding })
            };
            let block = has_header.then(|| (5..31).find_map(aligned).or_else(|| chunk_at(0))).flatten();
            part.blocks.extend(block);
            block.map(|(start, size)| start + size)
        });
    }
}

//! Each chunk's header has its size, and whether the chunk before it is in use.

use super::super::{Found, Scene};
use super::Arena;
use super::layout::{FLAGS, HEADER, HEAP_SPAN, IS_MAPPED, LEAST_CHUNK, PREVIOUS_IN_USE};
use crate::process::{Address, Ranges};
use std::ops::Range;

const PAGE: u64 = 4096;

enum End {
    Top,
    /// Where the heap ends, because the next part could not be put behind it.
    Fence(Address),
    Broken(Address),
}

/// Visits each chunk from `start` on, with its size and whether it is in use.
fn follow(
    scene: &Scene,
    start: Address,
    limit: Address,
    top: Address,
    mut visit: impl FnMut(Address, u64, bool),
) -> End {
    let mut chunk = start;
    while chunk != top {
        let header = scene.word(chunk + 8);
        let size = header & !FLAGS;
        let next =
            (size.is_multiple_of(16) && size > 0 && header & IS_MAPPED == 0).then(|| chunk.checked_add(size)).flatten();
        let Some((next, after)) =
            next.filter(|&next| next < limit).and_then(|next| Some((next, scene.memory.word(next + 8)?)))
        else {
            return End::Broken(chunk);
        };
        // A fence is two headers, the second empty or as short as the first.
        if size <= LEAST_CHUNK && after == PREVIOUS_IN_USE || size == HEADER && after == HEADER | PREVIOUS_IN_USE {
            let is_third = scene.word(next + HEADER + 8) == HEADER | PREVIOUS_IN_USE;
            return End::Fence(next + HEADER * if is_third { 2 } else { 1 });
        } else if size < LEAST_CHUNK || after & !FLAGS == 0 {
            return End::Broken(if size < LEAST_CHUNK { chunk } else { next });
        }
        visit(chunk, size, after & PREVIOUS_IN_USE != 0);
        chunk = next;
    }
    End::Top
}

/// Adds the blocks, claims the heaps, and returns the chunks that are not in use.
pub fn walk_arena(scene: &Scene, arena: &Arena, taken: &mut Ranges, found: &mut Found) -> Vec<Address> {
    let (Some(top), mut unused) = (arena.top(scene), Vec::new()) else { return Vec::new() };
    let heaps =
        if arena.is_main { main_heaps(scene, arena, &top, taken) } else { thread_heaps(scene, arena, top.start) };
    for heap in heaps {
        // A block may use the first word of the next header.
        let visit = |chunk, size, in_use| {
            if in_use { found.blocks.push((chunk + HEADER, size - 8)) } else { unused.push(chunk) }
        };
        if let End::Broken(chunk) = follow(scene, heap.start, heap.end, top.start, visit) {
            found.faults.push(format!(
                "the header of malloc's chunk at {chunk:#x} is broken, so the blocks from there to {:#x} are missing",
                heap.end
            ));
        }
        taken.claim(if arena.is_main { heap } else { heap.start / HEAP_SPAN * HEAP_SPAN..heap.end });
    }
    unused
}

/// Each starts with its arena, the heap before it, and its size. The first has the arena in it.
fn thread_heaps(scene: &Scene, arena: &Arena, top: Address) -> Vec<Range<Address>> {
    let heaps = std::iter::successors(Some(top / HEAP_SPAN * HEAP_SPAN), |&heap| Some(scene.word(heap + 8)));
    let mut seen = rustc_hash::FxHashSet::default();
    let heaps = heaps.take_while(|&heap| heap % HEAP_SPAN == 0 && scene.word(heap) == arena.start && seen.insert(heap));
    let chunks = |heap: Address| {
        let start =
            if arena.start.wrapping_sub(heap) < HEAP_SPAN { arena.range().end } else { heap + arena.start % HEAP_SPAN };
        start.next_multiple_of(16)..heap + scene.word(heap + 16).min(HEAP_SPAN)
    };
    heaps.map(chunks).collect()
}

/// One run, unless the program has moved the break itself, or malloc had to map memory in its place.
fn main_heaps(scene: &Scene, arena: &Arena, top: &Range<Address>, taken: &Ranges) -> Vec<Range<Address>> {
    let run_from = |start: Address, limit: Address| {
        let starts_well = scene.word(start + 8) & FLAGS == PREVIOUS_IN_USE;
        match starts_well.then(|| follow(scene, start, limit, top.start, |_, _, _| {}))? {
            End::Top => Some(start..top.end),
            End::Fence(end) => Some(start..end),
            End::Broken(_) => None,
        }
    };
    let search = |area: Range<Address>, step: u64, heaps: &mut Vec<Range<Address>>| {
        let mut start = area.start.next_multiple_of(step);
        while start < area.end {
            let run = run_from(start, area.end);
            start = run.as_ref().map_or(start + step, |run| run.end.max(start + 1).next_multiple_of(step));
            heaps.extend(run);
        }
    };
    let (mut heaps, areas) = (Vec::new(), scene.anonymous(taken));
    if arena.is_contiguous(scene) {
        // An overrun may have changed the size of the top chunk. Its mapping ends where it should.
        let Some(area) = areas.iter().find(|area| area.contains(&top.start)) else {
            return Vec::from_iter(Some(top.start.saturating_add(HEADER)..top.start));
        };
        let end = if top.end <= area.end && top.end.is_multiple_of(16) { top.end } else { area.end };
        let start = end.saturating_sub(arena.system_bytes(scene)).max(area.start).next_multiple_of(16);
        let End::Fence(fence) = follow(scene, start, end, top.start, |_, _, _| {}) else {
            return Vec::from_iter(Some(start..end));
        };
        heaps.push(start..fence);
        search(fence..end, 16, &mut heaps);
    } else {
        // What was at the break may start anywhere in the first pages after the program's data.
        let first =
            areas.iter().find(|area| area.start >= scene.modules.program().map_or(0, |program| program.range.start));
        first.inspect(|area| search(area.start..area.end.min(area.start + (1 << 30)), 16, &mut heaps));
        let taken = Ranges::from_iter(taken.iter().chain(heaps.iter().cloned()));
        scene.anonymous(&taken).into_iter().for_each(|area| search(area, PAGE, &mut heaps));
    }
    heaps
}

/// A large block is a mapping of its own, which nothing lists. Its header starts a page, or says how far it is from one.
pub fn walk_mapped(scene: &Scene, taken: &Ranges, found: &mut Found) {
    for area in scene.anonymous(taken) {
        let mut page = area.start.next_multiple_of(PAGE);
        while page < area.end {
            let chunk_at = |padding: u64| {
                let (chunk, header) = (page + padding, scene.word(page + padding + 8));
                let size = Some(header & !FLAGS)
                    .filter(|&size| size >= LEAST_CHUNK && size <= area.end.saturating_sub(chunk))?;
                let is_sound = header & FLAGS == IS_MAPPED && scene.word(chunk) == padding;
                // Newer versions leave room for a header behind it.
                let usable = match (chunk + size) % PAGE {
                    0 => size - HEADER,
                    rest => Some(size - 8).filter(|_| rest == PAGE - HEADER)?,
                };
                is_sound.then_some((chunk + HEADER, usable))
            };
            let has_header = scene.word(page + 8) & FLAGS == IS_MAPPED && scene.word(page) == 0;
            let aligned = |power: u32| {
                let padding = (page + HEADER).next_multiple_of(1 << power) - HEADER - page;
                chunk_at(if padding < LEAST_CHUNK { padding + (1 << power) } else { padding })
            };
            let block = has_header.then(|| (5..31).find_map(aligned).or_else(|| chunk_at(0))).flatten();
            page = block.map_or(page + 1, |(start, size)| start + size).next_multiple_of(PAGE);
            found.blocks.extend(block);
        }
    }
}

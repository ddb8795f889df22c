//! Where the resident memory is.
//!
//! `map` gives every resident byte a kind and a name, and has `sweep` divide the areas that have blocks in them.
//! `objects` measures what is resident of single blocks. Both spread small amounts over blocks by `sampling`.

mod map;
mod objects;
mod sampling;
mod sweep;

use crate::allocators::{Blocks, Listing};
use crate::graph::GraphBuilder;
use crate::program::{Program, Use};
use crate::runtimes::Traced;
use heapstats_format::facts::{Arena, Mapping, MappingUse, Measure, MeasureKind, MemoryKind, Note};
use heapstats_format::figure;
use map::Map;

/// Fewer bytes than this are not worth a note.
const NOTABLE: u64 = 8 << 20;

/// Adds the map, its totals, the arenas, the mappings and the measures of `blocks` to `graph`.
pub fn record(program: &Program, blocks: &Blocks, traced: &Traced, graph: &mut GraphBuilder) {
    use MemoryKind::*;
    let map = Map::measure(program, &traced.start_functions);
    let free = map.resident(&[Returnable, Pinned, Cached, Free]) + map.untracked;
    let in_blocks = map.resident(&[Heap, Overhead]);
    let figures = [
        (figure::RESIDENT, map.parts().map(|part| part.resident).sum()),
        (figure::ALLOCATED, map.allocated),
        (figure::RESIDENT_MALLOC, in_blocks + free),
        (figure::RESIDENT_STACKS, map.resident(&[Stack, UnjoinedStack, CachedStack, CoroutineStack])),
        (figure::RESIDENT_MAPPINGS, map.resident(&[Anonymous, SharedMemory])),
        (figure::RESIDENT_TRACKER, map.resident(&[Profiler])),
    ];
    graph.info.figures.retain(|(name, _)| name != figure::RESIDENT);
    graph.info.figures.extend(figures.map(|(name, bytes)| (name.into(), bytes)));

    // A runtime's variables lead to its heap too, but say nothing of what is in it.
    let explained = if graph.facts.foreign_heaps.is_empty() { traced.mappings.named_bytes() } else { 0 };
    let outside = map.resident(&[Anonymous]).saturating_sub(explained);
    let bytes = map.resident(&[Anonymous]);
    let unread = (bytes > NOTABLE)
        .then(|| super::signs::unread_allocator(program.process, program.heap, &graph.facts.foreign_heaps));
    graph.facts.notes.extend(unread.flatten().map(|name| Note::AllocatorNotRead { allocator: name.into(), bytes }));
    let sees_only_rust = program.heap.parts().any(|part| part.listing == Listing::TrackedInRust);
    if outside > (in_blocks + free).max(NOTABLE) {
        graph.note(Note::MemoryOutsideHeap { bytes: outside });
    } else if sees_only_rust && free > in_blocks.max(NOTABLE) {
        graph.note(Note::UntrackedMalloc { bytes: free });
    } else if free > ((in_blocks + free) / 3).max(4 * NOTABLE) {
        graph.note(Note::FreeMemoryKept { bytes: free });
    }

    let numbers = u64::from(!map.arenas.contains_key(&0))..;
    graph.facts.arenas =
        numbers.zip(map.arenas.values()).map(|(number, &[used, free])| Arena::new(number, used, free)).collect();
    graph.facts.mappings =
        program.regions.mappings.iter().map(|(mapping, usage)| mapping_fact(mapping, *usage)).collect();
    graph.facts.resident = map.parts().collect();
    for (allocator, pins) in &map.pins {
        let mut pinning: Vec<_> =
            pins.iter().filter_map(|&(address, bytes)| Some((blocks.find_untyped(address)?, bytes))).collect();
        pinning.sort_unstable();
        let mut measure = Measure::new(MeasureKind::Pins, *allocator);
        pinning.into_iter().for_each(|(block, bytes)| measure.add(block.into(), bytes));
        graph.add_measure(measure);
    }
    objects::measure(program, blocks).into_iter().for_each(|measure| graph.add_measure(measure));
}

fn mapping_fact(mapping: &crate::process::Mapping, usage: Use) -> Mapping {
    let usage = match usage {
        Use::Heap(_) => MappingUse::Heap,
        Use::Stack => MappingUse::Stack,
        Use::Ours => MappingUse::Tracker,
        Use::File => MappingUse::File,
        Use::Unknown => MappingUse::Unknown,
    };
    Mapping::new(mapping.range(), usage, mapping.resident, mapping.path.to_string_lossy())
}

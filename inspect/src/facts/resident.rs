//! Where the resident memory is: in blocks, free in an allocator, in stacks, or in mappings that nothing explains.

use crate::allocators::Listing;
use crate::graph::GraphBuilder;
use crate::program::{Program, Use};
use heapstats_format::facts::{Arena, Mapping, MappingUse, Note};
use heapstats_format::figure;
use std::collections::BTreeMap;

/// Fewer bytes than this are not worth a note.
const NOTABLE: u64 = 8 << 20;

/// A program's resident bytes, by use.
#[derive(Default)]
pub struct Resident {
    /// The live blocks with their headers and rounding, whether they are resident or not.
    allocated: u64,
    /// The allocators' memory, live and free.
    malloc: u64,
    stacks: u64,
    /// Anonymous memory that no known allocator made.
    unexplained: u64,
    ours: u64,
    /// The bytes in blocks and the free bytes of each arena, by its key.
    arenas: BTreeMap<u64, [u64; 2]>,
}

impl Resident {
    /// Divides each mapping's resident bytes between the blocks in it and its use.
    pub fn measure(program: &Program) -> Self {
        let Program { heap, blocks, memory, .. } = program;
        let (mut all, mut spilled) = (Self::default(), 0);
        for (mapping, usage) in &program.regions.mappings {
            let owner = if let Use::Heap(owner) = usage { *owner } else { None };
            let starting = blocks.within(mapping.range()).filter(|&block| blocks.range(block).start >= mapping.start);
            let footprints: u64 = starting.map(|block| heap.footprint(memory, block, owner)).sum();
            // A large block may go on in the next mapping.
            let in_blocks = (footprints + spilled).min(mapping.resident);
            let last_end = blocks.within(mapping.range()).next_back().map_or(0, |block| blocks.range(block).end);
            spilled = last_end.saturating_sub(mapping.end);
            let rest = mapping.resident - in_blocks;
            all.allocated += footprints;
            all.malloc += in_blocks;
            if let Some(arena) = owner.and_then(|owner| owner.arena(memory, mapping)) {
                let [used, free] = all.arenas.entry(arena).or_default();
                (*used, *free) = (*used + in_blocks, *free + rest);
            }
            match usage {
                Use::Heap(_) => all.malloc += rest,
                Use::Stack => all.stacks += rest,
                Use::Ours => all.ours += rest,
                // A module's zeroed data is anonymous too.
                Use::Unknown if program.modules.at(mapping.end - 4096).is_none() => all.unexplained += rest,
                Use::Unknown | Use::File => {}
            }
        }
        all
    }

    /// Adds the figures, the arenas, the mappings, and a note if the blocks are the smaller part of the memory.
    pub fn record(&self, program: &Program, graph: &mut GraphBuilder) {
        let figures = [
            (figure::ALLOCATED, self.allocated),
            (figure::RESIDENT_MALLOC, self.malloc),
            (figure::RESIDENT_STACKS, self.stacks),
            (figure::RESIDENT_MAPPINGS, self.unexplained),
            (figure::RESIDENT_TRACKER, self.ours),
        ];
        graph.info.figures.extend(figures.map(|(name, bytes)| (name.into(), bytes)));
        let numbers = u64::from(!self.arenas.contains_key(&0))..;
        let arenas = numbers.zip(self.arenas.values());
        graph.facts.arenas = arenas.map(|(number, &[used, free])| Arena::new(number, used, free)).collect();
        for (mapping, usage) in &program.regions.mappings {
            let usage = match usage {
                Use::Heap(_) => MappingUse::Heap,
                Use::Stack => MappingUse::Stack,
                Use::Ours => MappingUse::Tracker,
                Use::File => MappingUse::File,
                Use::Unknown => MappingUse::Unknown,
            };
            graph.facts.mappings.push(Mapping::new(
                mapping.range(),
                usage,
                mapping.resident,
                mapping.path.to_string_lossy(),
            ));
        }
        graph.facts.notes.extend(self.note(program));
    }

    fn note(&self, program: &Program) -> Option<Note> {
        let free = self.malloc.saturating_sub(self.allocated);
        let sees_only_rust = program.heap.parts().any(|part| part.listing == Listing::TrackedInRust);
        if self.unexplained > self.malloc.max(NOTABLE) {
            Some(Note::MemoryOutsideHeap { bytes: self.unexplained })
        } else if sees_only_rust && free > self.allocated.max(NOTABLE) {
            Some(Note::UntrackedMalloc { bytes: free })
        } else {
            (free > (self.malloc / 3).max(4 * NOTABLE)).then_some(Note::FreeMemoryKept { bytes: free })
        }
    }
}

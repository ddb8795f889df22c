//! glibc's malloc. `arena` finds its state, `chunks` follows the headers through each heap, and `caches` finds the
//! chunks that are free although their headers say otherwise.

mod arena;
mod caches;
mod chunks;
mod layout;
mod trim;

use super::part::require_width;
use super::{Absent, Allocator, EarlierParts, Listing, Part};
use crate::process::{Address, Mapping, Memory, Module, Process, Width};
use arena::Arena;
use std::ops::Range;

/// A block of at least this size is usually a mapping of its own.
const MMAP_THRESHOLD: u64 = 128 << 10;
/// A mapping is still a heap if it has foreign pieces that are smaller than this.
const SMALL_GAP: u64 = 64 << 10;

/// The walker of glibc's malloc.
pub struct Glibc;

impl Allocator for Glibc {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn find(&self, process: &Process, earlier: EarlierParts) -> Result<Part, Absent> {
        require_width(process, Width::Wide)?;
        if let Some(tracked) = earlier.tracked() {
            // tcmalloc grows the same `[heap]`, which would be taken for the main arena.
            if tracked.library.is_some_and(|library| process.modules[library].name.contains("tcmalloc")) {
                return Err("tcmalloc has taken its place");
            }
            return Ok(Part { listing: Listing::LeftToTracker, ..Part::default() });
        }
        // A static program has it inside.
        let home = process.modules.id_where(Module::is_libc).or(process.modules.id_where(|module| module.is_program));
        let home = home.ok_or("neither libc nor the executable was found")?;
        let arenas = Arena::find_all(process, &process.modules[home]);
        let (mut part, mut free) = (Part::default(), Vec::new());
        // The main arena last: where it is not contiguous, it is searched for in whatever is left.
        for arena in arenas.iter().rev() {
            let unused = chunks::walk_arena(process, arena, &mut part);
            free.extend(arena.binned(process, unused, &mut part));
            part.state.push(arena.range());
        }
        chunks::walk_mapped(process, &mut part);
        part.blocks.sort();
        free.extend(caches::free_blocks(process, home, &arenas, &mut part));
        part.blocks.remove(free);
        let is_in_use = !arenas.is_empty() || !part.blocks.is_empty() && process.modules[home].is_libc();
        if is_in_use { Ok(part) } else { Err("no arena of its malloc was found") }
    }

    /// To 16 bytes and at least 24, by a small rest of a free chunk, or to whole pages.
    fn rounding(&self, size: u64) -> u64 {
        match size {
            _ if size.is_multiple_of(16) || size >= MMAP_THRESHOLD => 4096 + 16,
            // A free chunk is not split if less than the smallest would be left, so even one byte may get this.
            ..=40 => 39,
            _ => 31,
        }
    }

    /// `memalign` also keeps a rest that is just as large as the smallest chunk.
    fn aligned_rounding(&self) -> u64 {
        40
    }

    fn footprint(&self, memory: &Memory, block: Range<Address>) -> u64 {
        memory.read_ahead(block.start);
        let (size, chunk) = (block.end - block.start, layout::chunk_size(memory, block.start));
        if (size..size + MMAP_THRESHOLD).contains(&chunk) { chunk } else { size }
    }

    fn owns(&self, process: &Process, part: &Part, mapping: &Mapping) -> bool {
        let is_small = |gap: &Range<Address>| gap.end - gap.start < SMALL_GAP;
        let is_heap = match part.listing {
            Listing::LeftToTracker => mapping.name() == b"[heap]",
            _ => {
                part.territory.overlaps(mapping.range()) && part.territory.gaps_in(mapping.range()).iter().all(is_small)
            }
        };
        is_heap || layout::thread_arena(&process.memory, mapping).is_some()
    }

    fn arena(&self, memory: &Memory, mapping: &Mapping) -> Option<u64> {
        Some(layout::thread_arena(memory, mapping).unwrap_or(0))
    }

    fn purge(&self) -> Option<&'static dyn super::Purge> {
        Some(&Self)
    }

    fn dedicated_memory(&self, memory: &Memory, start: Address) -> Option<Range<Address>> {
        layout::mapped_chunk(memory, start)
    }
}

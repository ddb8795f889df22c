//! The live blocks of a stopped program. Knows no type and no root.
//!
//! Each [`Allocator`] in [`ALLOCATORS`] looks for itself and gives one [`Part`] of the heap. `heap` joins the parts, and
//! cuts the `declared` blocks out of them. No allocator needs symbols or debug info: each finds its records by their
//! shape, and believes only what other records bear out.

mod blocks;
pub mod declared;
mod dlmalloc;
mod emscripten;
mod glibc;
mod go;
mod google_tcmalloc;
mod heap;
mod jemalloc;
mod mimalloc;
mod musl;
mod part;
mod purge;
mod pymalloc;
mod tcmalloc;
pub mod tracker;

pub use blocks::{BlockId, BlockList, BlockRun, Blocks, Parts, RequestedSizes};
pub use heap::Heap;
pub use mimalloc::has_arena as has_arena_of_mimalloc;
pub use part::{EarlierParts, Listing, Part};
pub use purge::{Fate, Gap, Purge, Survey};
pub use pymalloc::debug_hooks;

use crate::process::{Address, Mapping, Memory, Process};
use std::ops::Range;

/// Every allocator, in the order in which they are asked. Those that have exact sizes come first.
pub const ALLOCATORS: &[&dyn Allocator] = &[
    &tracker::Tracker,
    &emscripten::ListedBlocks,
    &go::Go,
    &glibc::Glibc,
    &jemalloc::Jemalloc,
    &mimalloc::Mimalloc,
    &google_tcmalloc::GoogleTcmalloc,
    &tcmalloc::Tcmalloc,
    &musl::Musl,
    &pymalloc::Pymalloc,
    &dlmalloc::Dlmalloc,
];

/// Why an allocator has no part in a program's heap. It goes to the log.
pub type Absent = &'static str;

/// One way of handing out memory, whose live blocks can be listed.
pub trait Allocator: Sync {
    /// The allocator's name in an image's `source`.
    fn name(&self) -> &'static str;

    /// Recognises the allocator in `process`, and gives its part of the heap.
    fn find(&self, process: &Process, earlier: EarlierParts) -> Result<Part, Absent>;

    /// The most bytes by which a block of `size` bytes may be larger than what the program asked for.
    fn rounding(&self, size: u64) -> u64;

    /// The most by which a block exceeds a value that is aligned to 32 bytes or more, if that is above the rounding.
    fn aligned_rounding(&self) -> u64 {
        0
    }

    /// The bytes that the allocator's own statistics count for `block`, with its header.
    fn footprint(&self, _memory: &Memory, block: Range<Address>) -> u64 {
        block.end - block.start
    }

    /// Whether all of the anonymous `mapping` is the allocator's, so that what is not in a block is free and no root.
    fn owns(&self, _process: &Process, part: &Part, mapping: &Mapping) -> bool {
        part.territory.overlaps(mapping.range())
    }

    /// A key for the arena that an owned `mapping` belongs to, if the allocator has arenas. The main one's is 0.
    fn arena(&self, _memory: &Memory, _mapping: &Mapping) -> Option<u64> {
        None
    }

    /// The rules by which the allocator gives free memory back, if they are known.
    fn purge(&self) -> Option<&'static dyn Purge> {
        None
    }

    /// The memory that the allocator has mapped for the block at `start` alone, if it has. The kernel may have merged
    /// that with any other mapping.
    fn dedicated_memory(&self, _memory: &Memory, _start: Address) -> Option<Range<Address>> {
        None
    }
}

/// The rounding of an allocator that has a few size classes in each doubling.
fn size_class_rounding(size: u64) -> u64 {
    (size / if size > 8 << 10 { 3 } else { 4 }).max(23)
}

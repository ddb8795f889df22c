//! What one allocator says of the heap.

use super::tracker::SampledBlock;
use super::{Absent, BlockList, Survey};
use crate::process::{Address, Module, ModuleId, Process, Ranges, Width};
use heapstats_format::ThreadCounters;
use heapstats_format::facts::Note;
use std::ops::Range;

/// Where a part's list of blocks comes from.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Listing {
    /// From the allocator's own records.
    #[default]
    Walked,
    /// From a record of every call to malloc, which has the exact sizes.
    Tracked,
    /// From a record of Rust's allocations only.
    TrackedInRust,
    /// There is no list, because a tracker has the allocator's blocks. The part only explains mappings.
    LeftToTracker,
}

/// One allocator's part of the heap.
#[derive(Default)]
pub struct Part {
    pub listing: Listing,
    /// The start and usable size of each live block.
    pub blocks: BlockList,
    /// The allocator's memory. What no block covers of it is free.
    pub territory: Ranges,
    /// What the walk has learnt of all that memory. It stands in for [`Purge::survey`](super::Purge::survey).
    pub survey: Option<Survey>,
    /// The allocator's variables, whose pointers hold nothing.
    pub state: Vec<Range<Address>>,
    /// The shared library that is this allocator and nothing else. Its variables are no roots.
    pub library: Option<ModuleId>,
    /// The memory that the walk had to step over, because it could not be read.
    pub skipped: Vec<Range<Address>>,
    /// What made no sense. A heap that was caught in a change has none of these in a later snapshot.
    pub faults: Vec<Note>,
    /// What else is missing.
    pub notes: Vec<Note>,
    /// What each thread has allocated, if the allocator counts that.
    pub counters: Vec<ThreadCounters>,
    /// The blocks whose allocation stacks are known.
    pub samples: Vec<SampledBlock>,
}

impl Part {
    /// The size of the block that starts at `address`. The blocks must be sorted.
    pub fn size_of_block_at(&self, address: Address) -> Option<u64> {
        self.blocks.last_up_to(address).filter(|&(start, _)| start == address).map(|(_, size)| size)
    }
}

/// The parts of the allocators that were asked earlier.
#[derive(Clone, Copy)]
pub struct EarlierParts<'a>(pub(super) &'a [Part]);

impl<'a> EarlierParts<'a> {
    /// The memory that is theirs, and need not be searched again.
    pub fn territory(self) -> Ranges {
        self.0.iter().flat_map(|part| part.territory.iter()).collect()
    }

    /// The start and size of each of their blocks that has at least `least` bytes.
    pub fn blocks(self, least: u64) -> impl Iterator<Item = (Address, u64)> {
        self.0.iter().flat_map(move |part| part.blocks.at_least(least))
    }

    /// The part that a tracker has given.
    pub fn tracked(self) -> Option<&'a Part> {
        self.0.iter().find(|part| matches!(part.listing, Listing::Tracked | Listing::TrackedInRust))
    }

    /// Calls `walk` for a replacement of malloc whose libraries have `name` in theirs, unless a tracker has its blocks.
    ///
    /// A tracker sees a shared library that it stands in front of, and an allocator inside `Tracked`. It does not see
    /// one that is linked in and called by its own names.
    pub fn unless_tracked(
        self,
        process: &Process,
        name: &str,
        walk: impl FnOnce() -> Result<Part, Absent>,
    ) -> Result<Part, Absent> {
        const TRACKED: Absent = "the tracker has its blocks";
        require_width(process, Width::Wide)?;
        let Some(tracked) = self.tracked() else { return walk() };
        if tracked.library.is_some_and(|library| process.modules[library].name.contains(name)) {
            return Err(TRACKED);
        }
        let part = walk()?;
        if tracked.blocks.some_starts().any(|start| part.territory.contains(start)) { Err(TRACKED) } else { Ok(part) }
    }
}

/// Fails unless the program's pointers are of the only `width` for which an allocator's layout is known.
pub fn require_width(process: &Process, width: Width) -> Result<(), Absent> {
    if process.memory.width == width { Ok(()) } else { Err("it is not known for pointers of this size") }
}

/// The modules that may have a replacement of malloc in them.
pub fn possible_homes(process: &Process) -> impl Iterator<Item = (ModuleId, &Module)> {
    process.modules.with_ids().filter(|(_, module)| !module.is_glibc() && !module.is_ours())
}

/// `home`, if that is a shared library whose name says that it is only an allocator.
pub fn dedicated_library(process: &Process, home: ModuleId) -> Option<ModuleId> {
    let module = &process.modules[home];
    (!module.is_program && module.name.contains("alloc")).then_some(home)
}

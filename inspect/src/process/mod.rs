//! A stopped program: its memory, mappings, threads and loaded modules. Knows no allocator and no type.
//!
//! A source of memory fills in a [`Snapshot`]. [`Process`] adds what can be read from that: the modules, and where
//! each thread keeps its thread-locals. Every read is checked, since the program may have corrupted anything.

mod arch;
pub mod backtrace;
pub mod debug_files;
mod directory;
pub mod files;
mod loader;
mod mapping;
mod memory;
mod modules;
mod observations;
mod ranges;
mod residency;
mod snapshot;
mod symbols;
mod thread;
pub mod thread_list;
mod tls;
pub mod unwind;
pub mod wasm;
mod width;
mod workers;

pub use arch::Architecture;
pub(crate) use arch::{Abi, Call};
pub(crate) use directory::Directory;
pub use files::{ElfFile, FileLocator};
pub use mapping::Mapping;
pub use memory::Memory;
pub(crate) use memory::READ_AHEAD;
pub use modules::{Module, ModuleId, Modules};
pub use observations::{CallStack, InterpretedCall, Observations, Touch};
pub use ranges::Ranges;
pub use residency::{PageRun, PageState, Residency, Usage};
pub use snapshot::Snapshot;
pub use symbols::{demangle, demangle_type};
pub use thread::{Registers, Thread};
pub use width::Width;
pub use workers::Workers;

use std::ops::{Deref, Range};

/// An address in the inspected program.
pub type Address = u64;

/// No system has smaller pages, so every mapping starts at a multiple of this.
pub(crate) const SMALLEST_PAGE: u64 = 4096;

/// A [`Snapshot`], to which it dereferences, with the modules that are loaded in it.
pub struct Process {
    snapshot: Snapshot,
    pub modules: Modules,
    tls: tls::Slots,
}

impl Deref for Process {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl Process {
    /// Finds the modules of a native program, and the thread pointers that its registers lack.
    pub fn new(mut snapshot: Snapshot) -> Self {
        let mut modules = Modules::find(&snapshot);
        modules.find_debug_files(&snapshot.files);
        thread_list::find_thread_pointers(&mut snapshot, &modules);
        if let Some(main) = snapshot.threads.iter().find(|thread| snapshot.is_main(thread)) {
            modules.adopt_link_name(&main.name(), &snapshot.files);
        }
        Self::with_modules(snapshot, modules)
    }

    /// A process whose modules are known already.
    pub fn with_modules(snapshot: Snapshot, modules: Modules) -> Self {
        Self { tls: tls::Slots::new(&snapshot.memory, &modules), snapshot, modules }
    }

    /// Takes the process apart, for a source that learns more about it from its heap.
    pub fn into_parts(self) -> (Snapshot, Modules) {
        (self.snapshot, self.modules)
    }

    /// The word at `address`, or zero where nothing can be read.
    #[inline]
    pub fn word(&self, address: Address) -> u64 {
        self.memory.word(address).unwrap_or(0)
    }

    /// The address of the loader's `link_map` of each module.
    pub fn link_maps(&self) -> impl Iterator<Item = Address> {
        loader::link_maps(&self.memory, &self.modules)
    }

    /// Where the thread that has `thread_pointer` keeps the thread-locals of `module`, if it has any yet.
    pub fn thread_locals(&self, module: ModuleId, thread_pointer: Address) -> Option<Range<Address>> {
        self.tls.block(&self.snapshot, &self.modules, module, thread_pointer)
    }

    /// Where each thread keeps the thread-locals of `module`.
    pub fn thread_locals_of_all_threads(&self, module: ModuleId) -> impl Iterator<Item = Range<Address>> {
        let thread_pointers = self.threads.iter().filter_map(|thread| Some(thread.registers?.thread_pointer));
        thread_pointers.filter_map(move |thread_pointer| self.thread_locals(module, thread_pointer))
    }

    /// The areas in which an allocator may have put blocks: anonymous memory in use that is neither `taken` nor ours.
    ///
    /// Neighbouring mappings make one area whatever their permissions, since a program may protect a page of a block.
    /// If the snapshot may lack mappings, an area also covers the gap after each of its own. So parts of an area may be
    /// unreadable, and a search should go through [`Memory::written`].
    pub fn anonymous_areas(&self, taken: &Ranges) -> Vec<Range<Address>> {
        let is_candidate = |mapping: &Mapping| mapping.is_anonymous() && !mapping.is_device();
        let touch = |a: &Mapping, b: &Mapping| a.end == b.start || self.may_lack_mappings;
        let (mut areas, mut after) = (Vec::new(), 0);
        for run in self.mappings.chunk_by(|a, b| is_candidate(a) && is_candidate(b) && touch(a, b)) {
            after += run.len();
            if is_candidate(&run[0]) && run.iter().any(|mapping| mapping.resident > 0) {
                let next = self.mappings.get(after).filter(|_| self.may_lack_mappings);
                areas.push(run[0].start..next.map_or(run[run.len() - 1].end, |next| next.start));
            }
        }
        let excluded = Ranges::from_iter(taken.iter().chain(self.ours.iter().cloned()));
        areas.into_iter().flat_map(|area| excluded.gaps_in(area)).collect()
    }
}

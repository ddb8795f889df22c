//! What each part of the address space is for: an allocator's, a stack, ours, or nobody knows.
//! An allocator's own state and its free memory are full of pointers, and are no roots.

use super::{Areas, Stack};
use crate::allocators::{Allocator, Heap};
use crate::process::{Address, Mapping, Process, Ranges, thread_list};
use std::ops::Range;

/// What a mapping is for.
#[derive(Clone, Copy)]
pub enum Use {
    /// Blocks, live and free. The allocator is unknown if only a tracker has seen them.
    Heap(Option<&'static dyn Allocator>),
    Stack,
    /// heapstats' own tables.
    Ours,
    /// A module, another file, or shared memory.
    File,
    /// An arena of the program's own, or a runtime's heap. Blocks that were mapped one by one may be among it.
    Unknown,
}

/// The use of each mapping, and the memory that holds nothing.
pub struct Regions {
    /// The mappings that have or may have contents, in order of address.
    pub mappings: Vec<(Mapping, Use)>,
    /// What must not be scanned for roots: our tables, the allocators' variables, and the stacks of ended threads.
    pub no_roots: Ranges,
    /// The use of each resident page.
    pub areas: Areas,
}

impl Regions {
    pub fn new(process: &Process, heap: &Heap, stacks: &[Stack]) -> Self {
        let state = heap.parts().flat_map(|part| &part.state);
        let ours = Ranges::from_iter(process.ours.iter().chain(state).cloned());
        let malloc_data = heap.malloc_library().into_iter().flat_map(|library| &process.modules[library].writable);
        let mut no_roots = Ranges::from_iter(ours.iter().chain(malloc_data.cloned()));
        let (territory, is_every_thread_seen) = (heap.territory(), stacks.len() == process.threads.len());
        let stack_tops: Ranges = stacks.iter().map(|stack| stack.live.end.saturating_sub(1)..stack.live.end).collect();
        let mut mappings = Vec::new();
        let has_contents = |mapping: &&Mapping| !mapping.is_device() && (mapping.readable || mapping.resident > 0);
        for mapping in process.mappings.iter().filter(has_contents) {
            let usage = if !mapping.is_anonymous() {
                Use::File
            } else if ours.contains(mapping.start) {
                Use::Ours
            } else if stack_tops.overlaps(mapping.range()) {
                Use::Stack
            } else if let Some(owner) = heap.owner(process, mapping) {
                Use::Heap(Some(owner))
            } else if territory.overlaps(mapping.range()) {
                Use::Unknown
            } else if has_pooled_blocks(process, heap, mapping)
                || heap.malloc_library().is_some() && mapping.has_flag("nr")
            {
                Use::Heap(None)
            } else if let Some(descriptor) = ended_thread(process, stacks, mapping).filter(|_| is_every_thread_seen) {
                // glibc keeps the stacks of threads that have ended. Only their descriptors still own anything.
                no_roots.insert(mapping.start..descriptor.start);
                Use::Stack
            } else {
                Use::Unknown
            };
            mappings.push((mapping.clone(), usage));
        }
        Self { areas: Areas::new(process, heap, stacks, &mappings), mappings, no_roots }
    }

    /// The memory outside modules that may have pointers and is not an allocator's, each piece with its mapping.
    pub fn outside_heap(&self, process: &Process, heap: &Heap) -> Vec<(Range<Address>, &Mapping)> {
        let (territory, mut found) = (heap.territory(), Vec::new());
        for (mapping, usage) in self.mappings.iter().filter(|(mapping, _)| mapping.may_hold_pointers()) {
            match usage {
                Use::Heap(_) => continue,
                Use::File if process.modules.at(mapping.start).is_some() => continue,
                Use::File if has_pooled_blocks(process, heap, mapping) => continue,
                Use::File | Use::Stack | Use::Ours | Use::Unknown => {}
            }
            let mut add = |range: Range<Address>| found.extend((!range.is_empty()).then_some((range, mapping)));
            for gap in territory.gaps_in(mapping.range()) {
                let mut next = gap.start;
                for block in heap.blocks.within(gap.clone()) {
                    let range = heap.blocks.range(block);
                    add(next..range.start);
                    next = heap.dedicated_memory(&process.memory, block).map_or(range, |(_, all)| all).end.max(next);
                }
                add(next..gap.end);
            }
        }
        found
    }
}

/// Whether `mapping` has a block that was neither mapped alone nor declared. Then some allocator has a pool in it.
fn has_pooled_blocks(process: &Process, heap: &Heap, mapping: &Mapping) -> bool {
    heap.blocks.within(mapping.range()).any(|block| {
        heap.dedicated_memory(&process.memory, block).is_none()
            && !heap.declared.ranges.contains(heap.blocks.range(block).start)
    })
}

/// The descriptor of a thread that has ended, if `mapping` was its stack. That is at the top, and points at itself.
fn ended_thread(process: &Process, stacks: &[Stack], mapping: &Mapping) -> Option<Range<Address>> {
    let points_at_itself = |&at: &Address| thread_list::points_at_itself(&process.memory, at);
    let is_live = |&at: &Address| stacks.iter().any(|stack| stack.registers.thread_pointer == at);
    let top = (mapping.end.saturating_sub(4096).max(mapping.start)..mapping.end).step_by(64).find(points_at_itself);
    top.filter(|at| !is_live(at)).map(process.abi().thread_descriptor)
}

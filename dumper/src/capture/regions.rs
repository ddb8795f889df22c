//! What each part of the address space is for: the allocator's, a stack, ours, or nobody knows.
//! The allocator's own state and free memory are full of pointers, and are no roots.

use super::{Program, Subject};
use crate::process::{Address, Mapping, Ranges, arch, thread_list};
use crate::walkers::glibc::layout::{HEADER, is_thread_arena, mapped_chunk};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    GlibcHeap,
    OtherHeap,
    Stack,
    Ours,
    /// A module's data, or a file.
    File,
    /// An arena of the program's own, or a runtime's heap. May have blocks in it that glibc mapped one by one.
    Unknown,
}

pub struct Regions {
    pub mappings: Vec<(Mapping, Use)>,
    /// What must not be scanned for roots.
    pub no_roots: Ranges,
    /// The position of the module that is a malloc and nothing else.
    pub malloc_library: Option<usize>,
}

impl Regions {
    pub fn new(subject: &Subject, program: &Program) -> Self {
        let Subject { stopped, modules, heap, .. } = subject;
        let (malloc_library, ours) =
            (heap.malloc_library, Ranges::from_iter(stopped.ours.iter().chain(&heap.state).cloned()));
        let module_data = malloc_library.iter().flat_map(|&index| &modules.0[index].writable).cloned();
        let mut no_roots = Ranges::from_iter(ours.iter().chain(module_data).chain(heap.other_territory.iter()));
        heap.glibc_territory.iter().flat_map(Ranges::iter).for_each(|range| _ = no_roots.claim(range));
        let is_glibc_heap = |mapping: &Mapping| match &heap.glibc_territory {
            Some(territory) => {
                territory.overlaps(mapping.range())
                    && territory.gaps_in(mapping.range()).iter().all(|gap| gap.end - gap.start < 64 << 10)
            }
            None => mapping.name() == b"[heap]",
        };
        let every_thread_seen = program.stacks.len() == stopped.threads.len();
        let mut uses = Vec::new();
        for mapping in stopped.mappings.iter().filter(|mapping| mapping.is_plain_memory()) {
            let holds = |address| mapping.range().contains(&address);
            let is_own_chunk = |block| {
                let start = program.blocks.range(block).start;
                mapped_chunk(program.memory, start).is_some() || heap.declared.ranges.contains(start)
            };
            let usage = if !mapping.is_anonymous() {
                Use::File
            } else if is_glibc_heap(mapping) || is_thread_arena(program.memory, mapping) {
                Use::GlibcHeap
            } else if ours.contains(mapping.start) {
                Use::Ours
            } else if program.stacks.iter().any(|stack| holds(stack.live.end.wrapping_sub(1))) {
                Use::Stack
            } else if heap.glibc_territory.as_ref().is_some_and(|territory| territory.overlaps(mapping.range())) {
                Use::Unknown
            } else if !program.blocks.within(mapping.range()).all(is_own_chunk)
                || heap.other_territory.overlaps(mapping.range())
                || malloc_library.is_some() && mapping.has_flag("nr")
            {
                Use::OtherHeap
            } else if let Some(record) = thread_record(program, mapping).filter(|_| every_thread_seen) {
                // glibc keeps the stacks of threads that have ended. Only their records still own anything.
                no_roots.claim(mapping.start..record.start);
                Use::Stack
            } else {
                Use::Unknown
            };
            uses.push((mapping.clone(), usage));
        }
        Self { mappings: uses, no_roots, malloc_library }
    }

    /// Writable memory that no variable, stack or block explains, with the name of its mapping.
    pub fn unexplained(&self, program: &Program) -> Vec<(Range<Address>, &Mapping)> {
        let mut found = Vec::new();
        for (mapping, usage) in self.mappings.iter().filter(|(mapping, _)| mapping.writable && mapping.is_anonymous()) {
            if matches!(usage, Use::Unknown | Use::Stack | Use::Ours) {
                let mut next = mapping.start;
                for block in program.blocks.within(mapping.range()).map(|block| program.blocks.range(block)) {
                    found.push((next..block.start, mapping));
                    next = mapped_chunk(program.memory, block.start)
                        .map_or(block.end, |size| block.start - HEADER + size)
                        .max(next);
                }
                found.push((next..mapping.end, mapping));
            }
        }
        found
    }
}

/// The record at the top of a thread's stack, which points at itself. The first thread's lies elsewhere.
fn thread_record(program: &Program, mapping: &Mapping) -> Option<Range<Address>> {
    let points_at_itself = |&at: &Address| thread_list::points_at_itself(program.memory, at);
    let is_live = |&at: &Address| program.stacks.iter().any(|stack| stack.registers.thread_pointer == at);
    let top = (mapping.end.saturating_sub(4096).max(mapping.start)..mapping.end).step_by(64).find(points_at_itself);
    top.filter(|at| !is_live(at)).map(arch::thread_record)
}

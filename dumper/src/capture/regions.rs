//! What each part of the address space is for: the allocator's, a stack, ours, or nobody knows.
//! The allocator's own state and free memory are full of pointers, and are no roots.

use super::{Program, Subject};
use crate::process::{Address, BlockId, Mapping, Memory, Ranges, arch};
use heapstats_format::{Info, figure};
use std::ops::Range;

/// glibc's thread arenas are aligned to their greatest size.
const ARENA_SPAN: u64 = 64 << 20;
const CHUNK_IS_MAPPED: u64 = 2;
const CHUNK_FLAGS: u64 = 7;

#[derive(Clone, Copy, PartialEq)]
enum Use {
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
    mappings: Vec<(Mapping, Use)>,
    /// What must not be scanned for roots.
    pub no_roots: Ranges,
    /// The position of the module that is a malloc and nothing else.
    pub malloc_library: Option<usize>,
    /// The allocator serves all of malloc, not only Rust.
    sees_all_malloc: bool,
}

impl Regions {
    pub fn new(subject: &Subject, program: &Program) -> Self {
        let modules = &program.modules;
        let malloc_library = subject.malloc.and_then(|code| modules.position(code));
        let malloc_library =
            malloc_library.filter(|&index| !modules.0[index].is_libc() && !modules.0[index].is_program);
        let mut no_roots = Ranges::default();
        let module_data = malloc_library.iter().flat_map(|&index| &modules.0[index].writable);
        subject.ours.iter().chain(module_data).for_each(|range| _ = no_roots.claim(range.clone()));
        let every_thread_seen = program.stacks.len() == subject.threads.len();
        let mut uses = Vec::new();
        for mapping in subject.mappings.iter().filter(|mapping| mapping.is_plain_memory()) {
            let holds = |address| mapping.range().contains(&address);
            let is_own_chunk = |block| mapped_chunk(program.memory, program.blocks.range(block).start).is_some();
            let usage = if !mapping.is_anonymous() {
                Use::File
            } else if mapping.name() == b"[heap]" || is_thread_arena(program.memory, mapping) {
                Use::GlibcHeap
            } else if subject.ours.iter().any(|range| range.contains(&mapping.start)) {
                Use::Ours
            } else if program.stacks.iter().any(|stack| holds(stack.live.end.wrapping_sub(1))) {
                Use::Stack
            } else if !program.blocks.within(mapping.range()).all(is_own_chunk)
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
        Self { mappings: uses, no_roots, malloc_library, sees_all_malloc: subject.malloc.is_some() }
    }

    /// Writable memory that no variable, stack or block explains, with the name of its mapping.
    pub fn unexplained(&self, program: &Program) -> Vec<(Range<Address>, &Mapping)> {
        let mut found = Vec::new();
        for (mapping, usage) in self.mappings.iter().filter(|(mapping, _)| mapping.writable && mapping.is_anonymous()) {
            if matches!(usage, Use::Unknown | Use::Stack | Use::Ours) {
                let mut next = mapping.start;
                for block in program.blocks.within(mapping.range()).map(|block| program.blocks.range(block)) {
                    found.push((next..block.start, mapping));
                    next = mapped_chunk(program.memory, block.start).map_or(block.end, |size| block.start - 16 + size);
                }
                found.push((next..mapping.end, mapping));
            }
        }
        found
    }

    /// Says where the resident memory is, and warns if the heap that was seen is the smaller part.
    pub fn reconcile(&self, program: &Program, info: &mut Info) {
        let [mut allocated, mut malloc, mut stacks, mut other, mut ours] = [0; 5];
        for (mapping, usage) in &self.mappings {
            let blocks = program.blocks.within(mapping.range());
            let blocks = blocks.filter(|&block| program.blocks.range(block).start >= mapping.start);
            let rounded: u64 = blocks.map(|block| self.rounded_size(program, block, *usage)).sum();
            let in_blocks = rounded.min(mapping.resident);
            allocated += rounded;
            malloc += in_blocks;
            *match usage {
                Use::GlibcHeap | Use::OtherHeap => &mut malloc,
                Use::Stack => &mut stacks,
                Use::Ours => &mut ours,
                Use::Unknown if program.modules.at(mapping.start).is_none() => &mut other,
                Use::Unknown | Use::File => continue,
            } += mapping.resident - in_blocks;
        }
        let figures = [
            (figure::ALLOCATED, allocated),
            (figure::RESIDENT_MALLOC, malloc),
            (figure::RESIDENT_STACKS, stacks),
            (figure::RESIDENT_MAPPINGS, other),
            (figure::RESIDENT_TRACKER, ours),
        ];
        info.figures.extend(figures.map(|(name, bytes)| (name.into(), bytes)));
        const NOTABLE: u64 = 8 << 20;
        if other > malloc.max(NOTABLE) {
            let is_python = program.modules.0.iter().any(|module| module.name.contains("python"));
            let advice = match is_python {
                true => "Python keeps its small objects there: run it with PYTHONMALLOC=malloc.",
                false => "That is an arena, a runtime's own heap, or an allocator that is linked in.",
            };
            info.notes.push(format!(
                "Most memory is outside the heap seen: {} MiB is in mappings that malloc did not make. {advice}",
                other >> 20
            ));
        } else if !self.sees_all_malloc && malloc.saturating_sub(allocated) > allocated.max(NOTABLE) {
            info.notes.push(format!(
                "Most memory is outside the heap seen: {} MiB is free, or belongs to C libraries, which `Tracked` does \
                 not see. `heapstats run` sees both.",
                (malloc - allocated) >> 20
            ));
        }
    }

    /// A block's size as its allocator counts it.
    fn rounded_size(&self, program: &Program, block: BlockId, usage: Use) -> u64 {
        let range = program.blocks.range(block);
        let size = range.end - range.start;
        match usage {
            // jemalloc and mimalloc have four classes for each doubling.
            Use::OtherHeap if size <= 8 => 8,
            Use::OtherHeap => size.next_multiple_of((size.next_power_of_two() / 8).max(16)),
            _ => {
                let chunk = program.memory.word(range.start.wrapping_sub(8)).unwrap_or(0) & !CHUNK_FLAGS;
                if (size..size + (128 << 10)).contains(&chunk) { chunk } else { size }
            }
        }
    }
}

/// The size of the chunk, if glibc mapped one for this block alone.
fn mapped_chunk(memory: &Memory, block: Address) -> Option<u64> {
    let (padding, size) = (memory.word(block.wrapping_sub(16))?, memory.word(block.wrapping_sub(8))?);
    let whole_pages =
        (block - 16).wrapping_sub(padding) % 4096 == 0 && (size & !CHUNK_FLAGS).wrapping_add(padding) % 4096 == 0;
    (size & CHUNK_FLAGS == CHUNK_IS_MAPPED && whole_pages && size < 1 << 48).then_some(size & !CHUNK_FLAGS)
}

/// A `heap_info` starts it: the arena, the previous heap, and the size in use.
fn is_thread_arena(memory: &Memory, mapping: &Mapping) -> bool {
    let word = |index: u64| memory.word(mapping.start + 8 * index).unwrap_or(0);
    mapping.start % ARENA_SPAN == 0
        && (1..256).contains(&(word(0) % ARENA_SPAN))
        && word(1) % ARENA_SPAN == 0
        && (1..=ARENA_SPAN).contains(&word(2))
}

/// The record at the top of a thread's stack, which points at itself. The first thread's lies elsewhere.
fn thread_record(program: &Program, mapping: &Mapping) -> Option<Range<Address>> {
    let points_at_itself = |&at: &Address| [at, at + 16].into_iter().all(|slot| program.memory.word(slot) == Some(at));
    let is_live = |&at: &Address| program.stacks.iter().any(|stack| stack.registers.thread_pointer == at);
    let top = (mapping.end.saturating_sub(4096).max(mapping.start)..mapping.end).step_by(64).find(points_at_itself);
    top.filter(|at| !is_live(at)).map(arch::thread_record)
}

//! A kind and a name for every resident byte.

use super::sampling::Sampler;
use super::sweep::{self, Division};
use crate::allocators::{Allocator, Listing};
use crate::graph::Interner;
use crate::process::{Address, Module, Usage};
use crate::program::{Area, Content, Pool, Program, ThreadState};
use heapstats_format::facts::{MemoryKind, ResidentPart};
use heapstats_format::figure;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A variable with fewer resident bytes than this is not told from the rest of its module's data.
const LEAST_VARIABLE: u64 = 256 << 10;
/// The name of an allocator that is not known.
const SOME_MALLOC: &str = "malloc";
/// The name of what is in malloc's memory and in no block, if only Rust's blocks are known.
const UNTRACKED: &str = "free, or blocks of C libraries";

/// A program's resident memory, by use.
#[derive(Default)]
pub struct Map {
    /// The kind, name and detail of each part.
    keys: Interner<(MemoryKind, String, String)>,
    /// The count and the usage of each.
    totals: Vec<(u64, Usage)>,
    /// The live blocks with their headers and rounding, whether they are resident or not.
    pub allocated: u64,
    /// The resident bytes in malloc's memory that may be blocks which no tracker has seen.
    pub untracked: u64,
    /// The bytes in blocks and the free bytes of each arena, by its key.
    pub arenas: BTreeMap<u64, [u64; 2]>,
    /// For each allocator, the starts of some blocks, each with the free bytes that it pins.
    pub pins: BTreeMap<&'static str, Vec<(Address, u64)>>,
}

impl Map {
    /// Measures every area of `program`. `start_functions` has the user's function at some of the first calls of threads.
    pub fn measure(program: &Program, start_functions: &FxHashMap<Address, String>) -> Self {
        let (areas, process) = (&program.regions.areas, program.process);
        let (mut map, mut sampler) = (Self::default(), Sampler::default());
        for area in &areas.list {
            map.add_area(program, area, sweep::divide(program, area, &mut sampler), start_functions);
        }
        // A source that could not see the program's own page tables knows only the total of its files.
        let has_files =
            process.mappings.iter().any(|mapping| mapping.executable && mapping.rss > 0 && mapping.resident == 0);
        let counted: u64 = process.mappings.iter().map(|mapping| mapping.rss).sum();
        let total = process.info.figure(figure::RESIDENT).filter(|_| !has_files).unwrap_or(0);
        let resident = areas.residency.unplaced + total.saturating_sub(counted);
        map.add(MemoryKind::Unexplained, "", "", 0, Usage { resident, ..Usage::default() });
        map
    }

    /// The parts, in the order in which they were met.
    pub fn parts(&self) -> impl Iterator<Item = ResidentPart> {
        self.keys.iter().zip(&self.totals).map(|((kind, name, detail), &(count, usage))| {
            let mut part = ResidentPart::new(kind.clone(), name, detail);
            (part.count, part.resident, part.swapped) = (count, usage.resident, usage.swapped);
            part.proportional = usage.resident.saturating_sub(usage.of_others.round() as u64);
            part
        })
    }

    /// The resident bytes of these `kinds`.
    pub fn resident(&self, kinds: &[MemoryKind]) -> u64 {
        let parts = self.keys.iter().zip(&self.totals);
        parts.filter(|(key, _)| kinds.contains(&key.0)).map(|(_, (_, usage))| usage.resident).sum()
    }

    fn add(&mut self, kind: MemoryKind, name: &str, detail: &str, count: u64, usage: Usage) {
        if usage.bytes() > 0 {
            let (position, _) = self.keys.insert_full((kind, name.into(), detail.into()));
            self.totals.resize(self.keys.len(), <_>::default());
            self.totals[position].0 += count;
            self.totals[position].1 += usage;
        }
    }

    fn add_area(
        &mut self,
        program: &Program,
        area: &Area,
        division: Division,
        start_functions: &FxHashMap<Address, String>,
    ) {
        let (mapping, rest) = (&program.process.mappings[area.mapping], division.rest);
        let allocator = match area.content {
            Content::Pool(Pool::Known(allocator) | Pool::BehindTracker(Some(allocator))) => allocator.name(),
            Content::Dedicated(allocator) => allocator.name(),
            _ => SOME_MALLOC,
        };
        self.allocated += division.allocated;
        self.add(MemoryKind::Heap, allocator, "", 0, division.live);
        self.add(MemoryKind::CoroutineStack, allocator, "", division.stacks.1, division.stacks.0);
        self.add(MemoryKind::Overhead, allocator, "", 0, division.overhead);
        let path = mapping.path.to_string_lossy();
        match &area.content {
            Content::Pool(pool) => self.add_free(program, area, *pool, allocator, division),
            Content::Dedicated(_) => self.add(MemoryKind::Overhead, allocator, "", 0, rest),
            Content::Module(id) if mapping.writable => self.add_data(program, area, &program.modules[*id], rest),
            Content::Module(id) => self.add(MemoryKind::Code, &program.modules[*id].name, "", 0, rest),
            Content::ThreadStack(stack) => match &stack.state {
                ThreadState::Live(thread) => {
                    let function = stack.first_calls.iter().find_map(|pc| start_functions.get(pc));
                    self.add(MemoryKind::Stack, function.unwrap_or(&stack.function), thread, 1, rest)
                }
                ThreadState::Unjoined => self.add(MemoryKind::UnjoinedStack, &stack.function, "", 1, rest),
                ThreadState::Cached => self.add(MemoryKind::CachedStack, "", "", 1, rest),
            },
            Content::CoroutineStack => self.add(MemoryKind::CoroutineStack, "", "", 1, rest),
            Content::Anonymous => self.add(MemoryKind::Anonymous, &path, "", 1, rest),
            Content::SharedMemory => self.add(MemoryKind::SharedMemory, &area.name(program.process), "", 1, rest),
            Content::File => self.add(MemoryKind::File, &path, "", 1, rest),
            Content::Kernel => self.add(MemoryKind::Code, &path, "", 0, rest),
            Content::Ours => self.add(MemoryKind::Profiler, "", "", 0, rest),
        }
    }

    /// Adds the memory between the blocks in an `area` of `pool`, whose allocator has that `name`.
    fn add_free(&mut self, program: &Program, area: &Area, pool: Pool, name: &'static str, division: Division) {
        let Division { live, overhead, returnable, kept, cached, rest, pins, .. } = division;
        let (Pool::Known(allocator) | Pool::BehindTracker(Some(allocator))) = pool else {
            return self.add_rest(program, MemoryKind::Free, name, rest);
        };
        self.add(MemoryKind::Returnable, name, "", 0, returnable);
        self.add(MemoryKind::Free, name, "", 0, kept);
        self.add_rest(program, MemoryKind::Cached, name, cached);
        self.add_rest(
            program,
            if Allocator::purge(allocator).is_some() { MemoryKind::Pinned } else { MemoryKind::Free },
            name,
            rest,
        );
        self.pins.entry(name).or_default().extend(pins);
        if let Some(arena) = allocator.arena(program.memory, &program.process.mappings[area.mapping]) {
            let [used, free] = self.arenas.entry(arena).or_default();
            *used += live.resident + overhead.resident;
            *free += returnable.resident + kept.resident + cached.resident + rest.resident;
        }
    }

    /// Adds free memory of that `kind`, unless blocks that no tracker has seen may be in it.
    fn add_rest(&mut self, program: &Program, kind: MemoryKind, name: &str, rest: Usage) {
        let is_walked = program
            .heap
            .allocators()
            .any(|(allocator, part)| allocator.name() == name && part.listing == Listing::Walked);
        if !is_walked && program.heap.parts().any(|part| part.listing == Listing::TrackedInRust) {
            self.untracked += rest.resident;
            self.add(MemoryKind::Unexplained, UNTRACKED, "", 0, rest);
        } else {
            self.add(kind, name, "", 0, rest);
        }
    }

    /// Adds an `area` of the variables of `module`, which takes up `all` outside blocks. Large variables get a part each.
    fn add_data(&mut self, program: &Program, area: &Area, module: &Module, mut all: Usage) {
        let mut next = area.range.start;
        while all.bytes() >= LEAST_VARIABLE && next < area.range.end {
            let Some(symbol) = module.symbol_at(next) else {
                next += LEAST_VARIABLE / 2;
                continue;
            };
            let [start, end] = [symbol.range.start, symbol.range.end].map(|at| at.wrapping_add(module.bias));
            let range = start.max(area.range.start)..end.min(area.range.end);
            let usage = program.regions.areas.residency.usage(range.clone());
            if usage.bytes() >= LEAST_VARIABLE && program.blocks.within(range).next().is_none() {
                self.add(MemoryKind::Data, &module.name, &module.source_name(symbol), 0, usage);
                all = all.without(usage);
            }
            next = end.max(next + LEAST_VARIABLE / 2);
        }
        self.add(MemoryKind::Data, &module.name, "", 0, all);
    }
}

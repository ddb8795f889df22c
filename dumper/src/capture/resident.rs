//! Where the resident memory is, and a warning if the heap that was seen is the smaller part of it.

use super::Subject;
use super::regions::{Regions, Use};
use crate::process::{BlockId, Module};
use crate::walkers::glibc::layout::{chunk_size, is_thread_arena};
use heapstats_format::{Info, figure};
use object::Object;
use std::collections::BTreeMap;

const NOTABLE: u64 = 8 << 20;

/// A part of a module's name, a section or a symbol that gives a runtime or an allocator away; and what will work.
const OWN_HEAPS: [(&str, &str); 12] = [
    (".go.buildinfo", "Go has a heap of its own: use its runtime/pprof package, or goref."),
    ("libjvm", "The JVM has a heap of its own: take a dump with `jcmd PID GC.heap_dump FILE`, which heapstats reads."),
    (
        "napi_create_object",
        "V8 has a heap of its own: take a snapshot with v8.writeHeapSnapshot(), which heapstats reads.",
    ),
    ("python", "Python keeps its small objects in arenas: run it with PYTHONMALLOC=malloc."),
    ("tcmalloc", "tcmalloc cannot be walked: start the program with `heapstats run`, without --passive."),
    (
        "tc_malloc",
        "tcmalloc cannot be walked: link it as a shared library, and start the program with `heapstats run`.",
    ),
    ("mimalloc", "This build of mimalloc cannot be walked: start the program with `heapstats run`, without --passive."),
    (
        "jemalloc",
        "Only jemalloc 5 with 4 KiB pages can be walked: start the program with `heapstats run`, without --passive.",
    ),
    ("ld-musl", "musl's malloc cannot be walked: build the program against glibc."),
    ("libcoreclr", ".NET has a heap of its own: use dotnet-gcdump."),
    ("libruby", "Ruby has a heap of its own: use ObjectSpace.dump_all."),
    ("caml_alloc_shr", "OCaml has a heap of its own: link the dune library heapstats, and call Heapstats.install ()."),
];

/// What will work for the memory that no walker knows.
pub fn advice(subject: &Subject) -> &'static str {
    let has = |module: &Module, sign: &str| {
        let has_section = module.file.as_ref().is_some_and(|file| file.section_by_name(sign).is_some());
        module.name.contains(sign)
            || has_section
            || !module.is_glibc() && !module.is_ours() && module.lookup(sign).is_some()
    };
    let unseen = OWN_HEAPS.iter().filter(|(sign, _)| !subject.heap.sources.contains(sign));
    let known = unseen.into_iter().find(|(sign, _)| subject.modules.0.iter().any(|module| has(module, sign)));
    let general = "That is an arena, a runtime's own heap, or an allocator that cannot be walked. `heapstats run` sees any \
                   shared malloc, and heapstats_dumper::Tracked any allocator of a Rust program.";
    known.map_or(general, |(_, advice)| advice)
}

pub(super) fn reconcile(subject: &Subject, regions: &Regions, info: &mut Info) {
    let (blocks, memory) = (&subject.heap.blocks, &subject.stopped.memory);
    let [mut allocated, mut malloc, mut stacks, mut other, mut ours] = [0; 5];
    // Bytes in blocks and free bytes, by glibc's arena: 0 is the main one.
    let mut arenas = BTreeMap::<u64, [u64; 2]>::new();
    let mut spilled = 0;
    for (mapping, usage) in &regions.mappings {
        let within = blocks.within(mapping.range()).filter(|&block| blocks.range(block).start >= mapping.start);
        let rounded: u64 = within.map(|block| rounded_size(subject, block, *usage)).sum();
        // A large block may go on in the next mapping.
        let in_blocks = (rounded + spilled).min(mapping.resident);
        let last = blocks.within(mapping.range()).next_back().map_or(0, |block| blocks.range(block).end);
        spilled = last.saturating_sub(mapping.end);
        allocated += rounded;
        malloc += in_blocks;
        if *usage == Use::GlibcHeap {
            let arena = memory.word(mapping.start).filter(|_| is_thread_arena(memory, mapping)).unwrap_or(0);
            let [used, free] = arenas.entry(arena).or_default();
            (*used, *free) = (*used + in_blocks, *free + mapping.resident - in_blocks);
        }
        *match usage {
            Use::GlibcHeap | Use::OtherHeap => &mut malloc,
            Use::Stack => &mut stacks,
            Use::Ours => &mut ours,
            Use::Unknown if subject.modules.at(mapping.end - 4096).is_none() => &mut other,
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
    let first = usize::from(!arenas.contains_key(&0));
    for (number, [used, free]) in (first..).zip(arenas.values()) {
        info.figures.extend([
            (format!("{}{number}", figure::ARENA_USED), *used),
            (format!("{}{number}", figure::ARENA_FREE), *free),
        ]);
    }
    let (free, free_in_glibc) = (malloc.saturating_sub(allocated), arenas.values().map(|[_, free]| free).sum::<u64>());
    if other > malloc.max(NOTABLE) {
        info.notes.push(format!(
            "{}: {} MiB is in mappings that no known allocator made. {}",
            Info::OUTSIDE,
            other >> 20,
            advice(subject)
        ));
    } else if !subject.heap.has_all_malloc && free > allocated.max(NOTABLE) {
        let cause = "is free, or belongs to C libraries, which `Tracked` does not see. `heapstats run` sees both.";
        info.notes.push(format!("{}: {} MiB {cause}", Info::OUTSIDE, free >> 20));
    } else if free > (malloc / 3).max(4 * NOTABLE) {
        let remedy = match (2 * free_in_glibc > free, arenas.len()) {
            (true, 0..=2) => "Live blocks among the free ones pin it: call malloc_trim(0) after a peak.",
            (true, _) => "Call malloc_trim(0) after a peak, or share fewer arenas: MALLOC_ARENA_MAX=2.",
            _ => {
                "Make it give back sooner: MALLOC_CONF=background_thread:true,dirty_decay_ms:1000, or MIMALLOC_PURGE_DELAY=0."
            }
        };
        info.notes.push(format!("The allocator keeps {} MiB that is free. {remedy}", free >> 20));
    }
}

/// A block's size as its allocator counts it.
fn rounded_size(subject: &Subject, block: BlockId, usage: Use) -> u64 {
    let range = subject.heap.blocks.range(block);
    let size = range.end - range.start;
    match usage {
        _ if subject.heap.declared.ranges.contains(range.start) => size,
        Use::OtherHeap if subject.heap.other_territory.contains(range.start) => size,
        // jemalloc and mimalloc have four classes for each doubling.
        Use::OtherHeap if size <= 8 => 8,
        Use::OtherHeap => size.next_multiple_of((size.next_power_of_two() / 8).max(16)),
        _ => {
            let chunk = chunk_size(&subject.stopped.memory, range.start);
            if (size..size + (128 << 10)).contains(&chunk) { chunk } else { size }
        }
    }
}

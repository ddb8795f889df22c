//! A process's resident memory in the few parts that every native dump has measured. A newer one has a map too.

use super::resident_map::{ResidentMap, heading};
use crate::advice;
use heapstats_format::{Facts, Info, figure};

/// A process's resident memory, split into parts that add up to it.
#[derive(Clone)]
pub struct Resident {
    /// All resident bytes. For a module that runs in a sandbox it is the size of its memory.
    pub total: u64,
    /// The name and the bytes of each part.
    pub parts: Vec<(&'static str, u64)>,
}

impl Resident {
    /// The parts of a dump that has a `map`.
    pub fn of_map(map: &ResidentMap) -> Self {
        let headings: [(_, &[&str]); 7] = [
            ("heap", &["heap"]),
            ("malloc overhead", &["malloc overhead"]),
            ("free in malloc", &["free in malloc"]),
            ("stacks", &["stacks"]),
            ("other mappings", &["anonymous mappings", "shared memory", "unexplained"]),
            ("tracker", &["heapstats"]),
            ("files and code", &["mapped files", "code", "static data"]),
        ];
        let parts =
            headings.map(|(name, headings)| (name, map.sum(|part| headings.contains(&heading(&part.kind))).resident));
        Self { total: map.total().resident, parts: parts.into() }
    }

    /// Splits the resident memory of a process whose objects have `heap_bytes`, if its dump has measured that.
    pub fn new(info: &Info, heap_bytes: u64) -> Option<Self> {
        let total = info.figure(figure::RESIDENT)?;
        let measured = |name| info.figure(name).unwrap_or(0);
        let in_malloc = measured(figure::RESIDENT_MALLOC);
        // Blocks that were never touched are not resident.
        let heap = heap_bytes.min(in_malloc);
        let rounded = measured(figure::ALLOCATED).clamp(heap, in_malloc);
        let mut parts = vec![
            ("heap", heap),
            ("malloc overhead", rounded - heap),
            ("free in malloc", in_malloc - rounded),
            ("stacks", measured(figure::RESIDENT_STACKS)),
            ("other mappings", measured(figure::RESIDENT_MAPPINGS)),
            ("tracker", measured(figure::RESIDENT_TRACKER)),
        ];
        // The figures were measured at different moments, so together they may exceed the total.
        let mut rest = total;
        for (_, bytes) in &mut parts {
            *bytes = rest.min(*bytes);
            rest -= *bytes;
        }
        parts.push((advice::rest_of_memory(info), rest));
        Some(Self { total, parts })
    }
}

/// The resident bytes of one of glibc's arenas.
#[derive(Clone)]
pub struct ArenaRow {
    /// `main arena`, `arena 2`.
    pub name: String,
    /// The bytes in live blocks.
    pub used: u64,
    /// The bytes that are free.
    pub free: u64,
}

/// The arenas in `facts`, those with the most free bytes first.
pub fn arena_rows(facts: &Facts) -> Vec<ArenaRow> {
    let name = |number| if number == 0 { "main arena".into() } else { format!("arena {number}") };
    let arenas =
        facts.arenas.iter().map(|arena| ArenaRow { name: name(arena.number), used: arena.used, free: arena.free });
    let mut rows: Vec<_> = arenas.collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.free));
    rows
}

//! heapstats' own tracker, which records each block as the program allocates it, whatever the allocator is.
//!
//! `layout` says where its data is. `shadow` reads the blocks, `counters` the threads' totals, `samples` the
//! allocation stacks, and `registry` what the program has declared.

mod counters;
pub mod layout;
mod registry;
mod samples;
mod shadow;

pub use registry::declarations;
pub use samples::SampledBlock;

use super::{Absent, Allocator, EarlierParts, Listing, Part};
use crate::process::{Address, Mapping, Memory, ModuleId, Process};
use heapstats_format::facts::Note;
use layout::{beacon, gate, threads};
use rustc_hash::FxHashSet;
use std::ops::Range;

pub struct Tracker;

impl Allocator for Tracker {
    fn name(&self) -> &'static str {
        "tracker"
    }

    fn find(&self, process: &Process, _: EarlierParts) -> Result<Part, Absent> {
        let beacon = best_beacon(process).ok_or("the program has not recorded any block")?;
        let (memory, field) = (&process.memory, |offset: u64| process.word(beacon + offset));
        let (records, mut samples) = (samples::records(process, beacon), Vec::new());
        let (blocks, mut state) = shadow::read(memory, field(beacon::LEAVES), |start| {
            samples.push(samples::read(process, start, *records.get(&start)?));
            samples.last().map(|sample| sample.size)
        });
        state.extend(beacons(process).into_iter().flat_map(|any| samples::state(process, any)));
        state.extend(registry::pages(process));
        let thread_pages: Vec<_> = linked_pages(memory, field(beacon::THREADS), threads::NEXT).collect();
        state.extend(thread_pages.iter().map(|&page| page..page + threads::PAGE_SIZE));
        state.push(beacon..beacon + if field(0) == layout::MARK { beacon::SIZE } else { beacon::SAMPLES });
        let is_library = |&id: &ModuleId| {
            let module = &process.modules[id];
            !module.is_libc() && !module.is_program && !module.is_ours()
        };
        Ok(Part {
            listing: if field(beacon::INTERPOSED) != 0 { Listing::Tracked } else { Listing::TrackedInRust },
            blocks,
            samples,
            state,
            library: process.modules.id_at(field(beacon::INTERPOSED)).filter(is_library),
            faults: Vec::from_iter(is_anyone_inside(memory, field(beacon::GATE)).then_some(Note::InsideRealloc)),
            notes: Vec::from_iter((field(beacon::INCOMPLETE) != 0).then_some(Note::TrackerOutOfMemory)),
            counters: counters::read(process, &thread_pages),
            ..Part::default()
        })
    }

    fn rounding(&self, _size: u64) -> u64 {
        0
    }

    /// The allocator behind the tracker is not known here. Most have four size classes for each doubling.
    fn footprint(&self, _: &Memory, block: Range<Address>) -> u64 {
        match block.end - block.start {
            ..=8 => 8,
            size => size.next_multiple_of((size.next_power_of_two() / 8).max(16)),
        }
    }
}

/// The beacon of each copy of heapstats' library in the program. It is in the copy's initialised data.
fn beacons(process: &Process) -> Vec<Address> {
    let is_data =
        |mapping: &&Mapping| mapping.writable && mapping.is_file() && process.modules.at(mapping.start).is_some();
    let mut beacons = Vec::new();
    for mapping in process.mappings.iter().filter(is_data) {
        process.memory.for_each_word(mapping.range(), |address, word| {
            let is_mark = word == layout::MARK || word == layout::MARK_WITHOUT_SAMPLES;
            if is_mark && process.word(address + beacon::ITSELF) == address {
                beacons.push(address);
            }
        });
    }
    beacons
}

/// The beacon of the tracker to read: the preferred one, or else the one that sees all of malloc.
fn best_beacon(process: &Process) -> Option<Address> {
    let sees_malloc = |beacon: &Address| process.word(beacon + beacon::INTERPOSED) != 0;
    let is_in_use = |beacon: &Address| sees_malloc(beacon) || process.word(beacon + beacon::LEAVES) != 0;
    let preferred = process.preferred_beacon.filter(is_in_use);
    preferred.or_else(|| beacons(process).into_iter().filter(is_in_use).max_by_key(sees_malloc))
}

/// Whether a thread is inside `realloc`, where its block is on no record. `counters` is the address of the gate's.
fn is_anyone_inside(memory: &Memory, counters: Address) -> bool {
    let counters = memory.bytes(counters, (gate::COUNTERS * gate::STRIDE) as u64).unwrap_or_default();
    counters.chunks(gate::STRIDE).any(|counter| counter[..4] != [0; 4])
}

/// The pages of a list, each of which has the address of the next at offset `next`. It ends at a null or a cycle.
fn linked_pages(memory: &Memory, first: Address, next: u64) -> impl Iterator<Item = Address> {
    let mut seen = FxHashSet::default();
    let pages = std::iter::successors(Some(first), move |page| memory.word(page.wrapping_add(next)));
    pages.take_while(move |&page| page != 0 && page < 1 << 56 && seen.insert(page))
}

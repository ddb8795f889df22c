//! What this library keeps in a program: the tracker's table, the counters and the declarations. In this process or another.

use super::Found;
use crate::process::{Address, Memory, Modules, Stopped, Thread};
use crate::runtime::registry::{self, Entry};
use crate::tracker::threads::{Page, Slot};
use crate::tracker::{self, Beacon, gate, shadow};
use heapstats_format::ThreadCounters;
use std::mem::offset_of;

/// Each copy of this library in the program has one, in its initialised data.
pub fn beacons(stopped: &Stopped, modules: &Modules) -> Vec<Address> {
    let mut beacons = Vec::new();
    for mapping in stopped
        .mappings
        .iter()
        .filter(|mapping| mapping.writable && !mapping.is_anonymous() && modules.at(mapping.start).is_some())
    {
        stopped.memory.for_each_word(mapping.range(), |address, word| {
            let is_beacon = word == tracker::MARK
                && stopped.memory.word(address + offset_of!(Beacon, itself) as u64) == Some(address);
            beacons.extend(is_beacon.then_some(address));
        });
    }
    beacons
}

/// What the program has declared through any of them.
pub fn declarations(memory: &Memory, beacons: &[Address]) -> Vec<Entry> {
    let first_pages = beacons.iter().filter_map(|beacon| memory.word(beacon + offset_of!(Beacon, declarations) as u64));
    first_pages.flat_map(|page| registry::read(memory, page)).collect()
}

#[derive(Clone, Copy)]
pub struct Table {
    beacon: Address,
    /// The `malloc` that it stands in front of, unless it only sees Rust's blocks.
    pub malloc: Option<Address>,
}

impl Table {
    fn at(memory: &Memory, beacon: Address) -> Option<Self> {
        let field = |offset: usize| memory.word(beacon + offset as u64).filter(|&word| word != 0);
        let malloc = field(offset_of!(Beacon, interposed));
        (malloc.is_some() || field(offset_of!(Beacon, leaves)).is_some()).then_some(Self { beacon, malloc })
    }

    /// This copy of the library's, if it tracks anything.
    pub fn own(memory: &Memory) -> Option<Self> {
        Self::at(memory, &raw const tracker::BEACON as Address)
    }

    /// Of a program that has several, the one that sees all of malloc.
    pub fn best(memory: &Memory, beacons: &[Address]) -> Option<Self> {
        beacons.iter().filter_map(|&beacon| Self::at(memory, beacon)).max_by_key(|table| table.malloc.is_some())
    }

    /// Each live thread's, and then the sum of the others.
    pub fn counters(self, stopped: &Stopped, name: impl Fn(&Thread) -> String) -> Vec<ThreadCounters> {
        let word =
            |address: Address, offset: usize| stopped.memory.word(address.wrapping_add(offset as u64)).unwrap_or(0);
        let counts = |slot, offset: usize| [0, 8, 16].map(|field| word(slot, offset + field));
        let (mut threads, mut ended) = (Vec::new(), [0u64; 3]);
        let slots = self
            .thread_pages(&stopped.memory)
            .flat_map(|page| (page..page + offset_of!(Page, next) as u64).step_by(size_of::<Slot>()));
        for slot in slots.take_while(|&slot| word(slot, offset_of!(Slot, thread_pointer)) != 0) {
            let owns = |thread: &&Thread| {
                thread
                    .registers
                    .is_some_and(|registers| registers.thread_pointer == word(slot, offset_of!(Slot, thread_pointer)))
            };
            let (owner, totals) = (stopped.threads.iter().find(owns), counts(slot, offset_of!(Slot, totals)));
            let before = if owner.is_some() { counts(slot, offset_of!(Slot, at_start)) } else { totals };
            ended = [0, 1, 2].map(|index| ended[index].wrapping_add(before[index]));
            threads.extend(
                owner.map(|thread| (name(thread), [0, 1, 2].map(|index| totals[index].wrapping_sub(before[index])))),
            );
        }
        threads.extend((ended != [0; 3]).then(|| ("threads that have ended".into(), ended)));
        threads
            .into_iter()
            .map(|(name, [allocated, allocations, freed])| ThreadCounters { name, allocated, allocations, freed })
            .collect()
    }

    fn thread_pages(self, memory: &Memory) -> impl Iterator<Item = Address> {
        let first = memory.word(self.beacon + offset_of!(Beacon, threads) as u64);
        let pages = std::iter::successors(first, |&page| memory.word(page.wrapping_add(offset_of!(Page, next) as u64)));
        pages.take_while(|&page| page != 0 && page < 1 << 56).take(1 << 12)
    }

    pub(super) fn read(self, memory: &Memory, notes: &mut Vec<String>) -> Found {
        let field = |offset: usize| memory.word(self.beacon + offset as u64).unwrap_or(0);
        let (blocks, mut state) = shadow::read(memory, field(offset_of!(Beacon, leaves)));
        state.extend(self.thread_pages(memory).map(|page| page..page + size_of::<Page>() as u64));
        state.push(self.beacon..self.beacon + size_of::<Beacon>() as u64);
        if field(offset_of!(Beacon, incomplete)) != 0 {
            notes.push("Some blocks are missing: the tracker could not map its table. Raise `ulimit -v`.".into());
        }
        let is_moving = gate::is_anyone_inside(memory, field(offset_of!(Beacon, gate)));
        let faults =
            is_moving.then(|| "a thread was inside realloc, so one block is missing".into()).into_iter().collect();
        Found { blocks, state, faults, ..Found::default() }
    }
}

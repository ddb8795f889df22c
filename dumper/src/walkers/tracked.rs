//! Our tracker's table, in this process or another.

use super::Found;
use crate::process::{Address, Memory, Modules};
use crate::tracker::{self, Beacon, gate, shadow};
use std::mem::offset_of;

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

    /// Of a program that has both, the one that sees all of malloc.
    pub fn search(memory: &Memory, modules: &Modules) -> Option<Self> {
        let mut tables = Vec::new();
        for range in modules.0.iter().flat_map(|module| &module.writable) {
            memory.for_each_word(range.clone(), |address, word| {
                if word == tracker::MARK && memory.word(address + offset_of!(Beacon, itself) as u64) == Some(address) {
                    tables.extend(Self::at(memory, address));
                }
            });
        }
        tables.into_iter().max_by_key(|table| table.malloc.is_some())
    }

    pub(super) fn read(self, memory: &Memory, notes: &mut Vec<String>) -> Found {
        let field = |offset: usize| memory.word(self.beacon + offset as u64).unwrap_or(0);
        let (blocks, mut state) = shadow::read(memory, field(offset_of!(Beacon, leaves)));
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

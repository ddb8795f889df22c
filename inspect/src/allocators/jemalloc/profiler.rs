//! The blocks that jemalloc's own profiler has allocated, with `prof:true`. They are no part of the program's heap.
//!
//! A static hash table has a block for each stack. Each thread has a block with a table like it, for its counters.

use crate::allocators::Part;
use crate::process::{Address, ModuleId, Process};

/// The size of a table's bucket, which has four cells of a key and a value.
const BUCKET: u64 = 64;
/// Where a thread's block has its name, and where it may have its table's functions, by version.
const THREAD_NAME: u64 = 24;
const THREAD_FUNCTIONS: std::ops::Range<u64> = 64..128;

/// One of the profiler's hash tables.
struct Table {
    /// The functions that hash and compare its keys.
    functions: [Address; 2],
    /// The block with its cells.
    cells: Address,
    /// The key and the value of each cell that is in use.
    entries: Vec<[Address; 2]>,
}

impl Table {
    /// The table whose functions are at `address`. Its size comes before them, and its cells after.
    fn at(process: &Process, part: &Part, address: Address) -> Option<Self> {
        let (doublings, cells) = (process.word(address - 8) >> 32, process.word(address + 16));
        let size = part.size_of_block_at(cells).filter(|&size| doublings < 32 && size == BUCKET << doublings)?;
        let words = process.memory.bytes(cells, size)?.as_chunks().0.as_chunks::<2>().0;
        let entries = words.iter().map(|cell| cell.map(u64::from_le_bytes)).filter(|&[key, _]| key != 0).collect();
        Some(Self { functions: [process.word(address), process.word(address + 8)], cells, entries })
    }

    /// Its own block, and those that are its values.
    fn blocks(&self) -> impl Iterator<Item = Address> {
        self.entries.iter().map(|&[_, value]| value).chain([self.cells])
    }
}

/// The blocks of `part` that the profiler in the module `home` has. The blocks must be sorted.
pub fn own_blocks(process: &Process, home: ModuleId, part: &Part) -> Vec<Address> {
    let is_code =
        |word| process.modules.id_at(word) == Some(home) && process.mapping_at(word).is_some_and(|it| it.executable);
    // A key is in its value, and points at the frames that follow it.
    let has_stacks = |table: &Table| {
        table
            .entries
            .iter()
            .all(|&[key, value]| key.wrapping_sub(value) < 256 && process.word(key) == key.wrapping_add(16))
    };
    let mut candidates = Vec::new();
    for range in &process.modules[home].writable {
        process.memory.for_each_word(range.clone(), |address, word| {
            if address >= 8 && is_code(word) && is_code(process.word(address + 8)) {
                candidates.extend(Table::at(process, part, address).filter(has_stacks));
            }
        });
    }
    candidates
        .into_iter()
        .map(|stacks| with_threads(process, part, &stacks))
        .find(|own| !own.is_empty())
        .unwrap_or_default()
}

/// The blocks of the table of `stacks` and of the threads, if any thread has a table that bears it out.
fn with_threads(process: &Process, part: &Part, stacks: &Table) -> Vec<Address> {
    let mut own = Vec::new();
    for (thread, _) in part.blocks.at_least(THREAD_FUNCTIONS.end + 1) {
        let places = THREAD_FUNCTIONS.step_by(8).map(|offset| thread + offset);
        let mut tables = places
            .filter(|&place| process.word(place) == stacks.functions[0])
            .filter_map(|place| Table::at(process, part, place));
        // Each counter starts with its thread.
        let is_own = |table: &Table| {
            table.functions == stacks.functions && table.entries.iter().all(|&[_, it]| process.word(it) == thread)
        };
        if let Some(counters) = tables.find(is_own) {
            own.extend(counters.blocks().chain([thread, process.word(thread + THREAD_NAME)]));
        }
    }
    if !own.is_empty() {
        own.extend(stacks.blocks());
    }
    own
}

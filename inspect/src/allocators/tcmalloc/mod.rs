//! gperftools' tcmalloc, from 2.6 on. Memory is in *spans* of pages: each is one large block, or blocks of one class.
//!
//! A table of the classes' sizes gives the allocator away. `spans` reads the map from pages to spans, and `caches` the
//! lists of the blocks that have left their span and are still free.

mod caches;
mod purge;
mod spans;

use super::part::{dedicated_library, possible_homes};
use super::{Absent, Allocator, EarlierParts, Part, size_class_rounding};
use crate::process::{Address, Module, ModuleId, Process};
use heapstats_format::facts::Note;

/// The size of the last class.
const LARGEST_CLASS: u32 = 256 << 10;
/// How many classes there may be, with the class 0 of the large blocks.
const CLASS_COUNTS: std::ops::RangeInclusive<usize> = 40..=128;

/// The walker of tcmalloc.
pub struct Tcmalloc;

impl Allocator for Tcmalloc {
    fn name(&self) -> &'static str {
        "tcmalloc"
    }

    fn find(&self, process: &Process, earlier: EarlierParts) -> Result<Part, Absent> {
        earlier.unless_tracked(process, self.name(), || {
            let mut parts =
                possible_homes(process).filter_map(|(id, home)| walk(process, id, &class_sizes(process, home)?.1));
            parts.next().ok_or("no module has the size classes and the page map of gperftools")
        })
    }

    fn purge(&self) -> Option<&'static dyn super::Purge> {
        Some(&Self)
    }

    fn rounding(&self, size: u64) -> u64 {
        size_class_rounding(size)
    }
}

/// The address of the table of the classes' sizes, if the data of `home` has one; and its run from 0 to the largest.
pub fn class_sizes(process: &Process, home: &Module) -> Option<(Address, Vec<u64>)> {
    let mut written =
        home.writable.iter().flat_map(|range| process.memory.written(range.start.next_multiple_of(4)..range.end));
    written.find_map(|range| {
        let (numbers, _) = process.memory.bytes(range.start, range.end - range.start)?.as_chunks();
        let ascends = |one: &[u8; 4], next: &[u8; 4]| u32::from_le_bytes(*one) < u32::from_le_bytes(*next);
        let is_table = |run: &&[[u8; 4]]| {
            CLASS_COUNTS.contains(&run.len())
                && run[0] == [0; 4]
                && run[run.len() - 1] == LARGEST_CLASS.to_le_bytes()
                && run.iter().all(|size| size[0] % 8 == 0)
        };
        let table = numbers.chunk_by(ascends).find(is_table)?;
        let address = range.start + (table.as_ptr().addr() - numbers.as_ptr().addr()) as u64;
        Some((address, table.iter().map(|&size| u32::from_le_bytes(size).into()).collect()))
    })
}

/// The part of the tcmalloc in the module `home`, whose classes have these `sizes`.
fn walk(process: &Process, home: ModuleId, sizes: &[u64]) -> Option<Part> {
    let (spans, territory) = spans::find_all(process, &process.modules[home])?;
    let mut part = Part { library: dedicated_library(process, home), territory, ..Part::default() };
    let mut doubtful = Vec::new();
    for span in spans.iter().filter(|span| span.is_in_use && process.memory.has_either_end(&span.range)) {
        let (start, length) = (span.range.start, span.range.end - span.range.start);
        let size = match sizes.get(span.class) {
            Some(0) => length,
            Some(&size) if length <= spans::LARGEST_SLAB => size,
            _ => continue,
        };
        let mut is_used = vec![true; (length / size) as usize];
        let index =
            |block: Address| block.checked_sub(start).filter(|at| at % size == 0).map(|at| (at / size) as usize);
        let mut next = if span.class == 0 { 0 } else { span.first_free };
        while let Some(is_used @ true) = index(next).and_then(|index| is_used.get_mut(index)) {
            (*is_used, next) = (false, process.word(next));
        }
        let before = part.blocks.len();
        part.blocks
            .extend((0..).zip(is_used).filter(|&(_, is_used)| is_used).map(|(index, _)| (start + index * size, size)));
        if span.class != 0 && (part.blocks.len() - before) as u16 != span.handed_out {
            doubtful.push(start);
        }
    }
    // Each thread may be in the middle of one.
    part.faults.extend(doubtful.get(process.threads.len()).map(|&address| Note::BrokenFreeList { address }));
    part.blocks.sort();
    let cached = caches::free_blocks(process, home, sizes, &mut part);
    part.blocks.remove(cached);
    Some(part)
}

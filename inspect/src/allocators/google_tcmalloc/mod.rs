//! Google's TCMalloc, as Envoy has it. It shares its idea and its table of sizes with gperftools' tcmalloc, and no layout.
//!
//! `spans` reads the map from pages to spans, and which blocks of each are free. `caches` finds the blocks that have left
//! their span and are still free.

mod caches;
mod spans;

use super::part::possible_homes;
use super::tcmalloc::class_sizes;
use super::{Absent, Allocator, EarlierParts, Part, size_class_rounding};
use crate::process::{Module, ModuleId, Process};
use heapstats_format::facts::Note;
use object::Object;

/// A class has 8 bits. The table has the sizes once for each kind of memory, with zeros between.
const CLASSES: u64 = 256;

/// The walker of Google's TCMalloc.
pub struct GoogleTcmalloc;

impl Allocator for GoogleTcmalloc {
    fn name(&self) -> &'static str {
        "google-tcmalloc"
    }

    fn find(&self, process: &Process, earlier: EarlierParts) -> Result<Part, Absent> {
        earlier.unless_tracked(process, self.name(), || {
            let has_section = |it: &Module| {
                it.file.as_ref().is_some_and(|file| file.elf().section_by_name("google_malloc").is_some())
            };
            let (home, _) =
                possible_homes(process).find(|(_, it)| has_section(it)).ok_or("no module has its section")?;
            walk(process, home).ok_or("its size classes, its page map or its spans are not of a known layout")
        })
    }

    fn rounding(&self, size: u64) -> u64 {
        // Its classes are further apart than those of other allocators.
        size_class_rounding(size).max(size * 2 / 5)
    }
}

/// The part of the TCMalloc in the module `home`.
fn walk(process: &Process, home: ModuleId) -> Option<Part> {
    let (table, _) = class_sizes(process, &process.modules[home])?;
    let (sizes, _) = process.memory.bytes(table, 4 * CLASSES)?.as_chunks();
    let sizes = Vec::from_iter(sizes.iter().map(|&size| u64::from(u32::from_le_bytes(size))));
    let spans = spans::find_all(process, &process.modules[home]);
    let (mut part, mut doubtful) = (Part::default(), Vec::new());
    for span in &spans {
        let (start, length) = (span.range.start, span.range.end - span.range.start);
        match sizes[usize::from(span.class)] {
            size if size < 8 || size > length => part.blocks.push(start, length),
            size => {
                let (free, adds_up) = span.free_blocks(process, size);
                part.blocks.push_bitmap(start, size, length / size, free);
                doubtful.extend((!adds_up).then_some(start));
            }
        }
    }
    (2 * doubtful.len() < spans.iter().filter(|span| span.class != 0).count()).then_some(())?;
    // Each thread may be in the middle of one.
    part.faults.extend(doubtful.get(process.threads.len()).map(|&address| Note::BrokenFreeList { address }));
    // The records of spans and the caches are in mappings of their own.
    let records = spans.iter().filter_map(|span| process.mapping_at(span.record)).map(|mapping| mapping.range());
    let metadata = records.collect();
    part.blocks.sort();
    let cached = caches::free_blocks(process, home, &sizes, &metadata, &part);
    part.blocks.remove(cached);
    part.territory = spans.into_iter().map(|span| span.range).chain(metadata.iter()).collect();
    Some(part)
}

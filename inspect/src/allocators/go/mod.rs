//! Go's allocator. It reserves arenas, cuts spans from their pages, and each span into slots of one size.
//!
//! The stacks of goroutines are cut from spans too. Each is a block, so that it counts towards its goroutine.

use super::part::require_width;
use super::{Absent, Allocator, BlockList, EarlierParts, Part, Purge, Survey};
use crate::golang::{self, Executable, Goroutine, Span, Spans};
use crate::process::{Address, Mapping, Process, Ranges, Width};
use std::ops::Range;

/// The runtime maps memory for its records in pieces of at least this size.
const RECORDS_CHUNK: u64 = 64 << 10;
/// The spans in one task.
const RUN: usize = 512;

/// The walker of Go's heap.
pub struct Go;

impl Allocator for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn find(&self, process: &Process, _earlier: EarlierParts) -> Result<Part, Absent> {
        require_width(process, Width::Wide)?;
        let go = Executable::find(process)?;
        let spans = Spans::read(&go).ok_or("its list of spans was not found")?;
        let stacks: Vec<_> = Goroutine::all(&go, &spans).into_iter().map(|goroutine| goroutine.stack).collect();
        let blocks_of = |run: &&[Span]| {
            let mut blocks = BlockList::default();
            for span in *run {
                blocks.extend(span.objects(&go).map(|start| (start, span.object_size)));
                let later = &stacks[stacks.partition_point(|stack| stack.start < span.range.start)..];
                let inside = later.iter().take_while(|stack| stack.start < span.range.end);
                blocks.extend(inside.map(|stack| (stack.start, stack.end - stack.start)));
            }
            blocks
        };
        let mut blocks = BlockList::default();
        process.workers.for_each(&Vec::from_iter(spans.list.chunks(RUN)), blocks_of, |more| blocks.append(more));

        let records = whole_pages(process, spans.records(&go));
        let in_use: Ranges = spans.list.iter().map(|span| span.range.clone()).collect();
        let survey = Survey {
            tables: spans.list.iter().map(Span::rest).chain(records.iter()).collect(),
            returnable: spans.arenas.iter().flat_map(|arenas| in_use.gaps_in(arenas)).collect(),
            stacks: stacks.into_iter().collect(),
        };
        let territory = spans.arenas.iter().chain(records.iter()).collect();
        Ok(Part { blocks, territory, survey: Some(survey), ..Part::default() })
    }

    fn rounding(&self, size: u64) -> u64 {
        golang::rounding(size)
    }

    /// The kernel merges the mappings of the records with those beside them, which may be the program's own.
    fn owns(&self, _process: &Process, part: &Part, mapping: &Mapping) -> bool {
        part.territory.gaps_in(mapping.range()).is_empty()
    }

    fn purge(&self) -> Option<&'static dyn Purge> {
        Some(&Self)
    }
}

/// `debug.FreeOSMemory` returns the pages that are in no span, which the walk has surveyed. Any free slot is pinned.
impl Purge for Go {}

/// The pages that have the runtime's `records`, with the short gaps between them.
fn whole_pages(process: &Process, records: impl Iterator<Item = Range<Address>>) -> Ranges {
    let page = process.page_size;
    let pages = |range: Range<Address>| range.start / page * page..range.end.div_ceil(page).saturating_mul(page);
    let is_anonymous = |range: &Range<Address>| process.mapping_at(range.start).is_some_and(Mapping::is_anonymous);
    let mut found = Vec::from_iter(Ranges::from_iter(records.map(pages)).iter().filter(is_anonymous));
    found.dedup_by(|later, earlier| {
        (later.start - earlier.end < RECORDS_CHUNK).then(|| earlier.end = later.end).is_some()
    });
    found.into_iter().collect()
}

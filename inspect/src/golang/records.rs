//! The memory that the runtime maps for its own records, outside the heap.
//!
//! No descriptor says which variables lead to it. So each is tried, and is believed if it leads to a known span.

use super::spans::{ARENA, PAGE};
use super::{Executable, Span, WORD};
use crate::process::Address;
use std::ops::Range;

/// Small records are cut from chunks of this size, each of which starts with the address of the one before.
const CHUNK: u64 = 256 << 10;
const MOST_CHUNKS: usize = 1 << 20;
/// The table of arenas has an entry for each in 48 bits of addresses. On x86-64 its first half is for negative ones.
const ARENAS: u64 = (1 << 48) / ARENA;
/// The record of an arena starts with the span of each page. Bitmaps of pages follow.
const ARENA_RECORD: u64 = ARENA / PAGE * WORD + ARENA / PAGE / 2;

/// The chunks of small records, the table of arenas, and the record of each arena that has one of the `spans`.
pub fn find(go: &Executable, spans: &[Span]) -> Vec<Range<Address>> {
    let (mut chunks, mut arenas) = (Vec::new(), Vec::new());
    let (Some(module), Some(span)) = (go.modules.first(), spans.iter().find(|span| !span.is_manual())) else {
        return chunks;
    };
    go.memory.for_each_word(module.variables.clone(), |_, word| {
        if is_mapped(go, word) {
            let found = chunks_from(go, word);
            if found.len() > chunks.len() && found.iter().any(|chunk| chunk.contains(&span.record)) {
                chunks = found;
            }
            if arenas.is_empty() {
                arenas = arena_records(go, word, span, spans).unwrap_or_default();
            }
        }
    });
    chunks.into_iter().chain(arenas).collect()
}

/// Whether a mapping may start at `address`.
fn is_mapped(go: &Executable, address: Address) -> bool {
    (1..1 << 56).contains(&address) && address.is_multiple_of(4096) && go.memory.word(address).is_some()
}

/// The list of chunks that starts at `first`. It is empty unless it ends as such a list does.
fn chunks_from(go: &Executable, first: Address) -> Vec<Range<Address>> {
    let (mut chunks, mut next) = (Vec::new(), first);
    while is_mapped(go, next) && chunks.len() < MOST_CHUNKS {
        chunks.push(next..next + CHUNK);
        // A cycle comes back to the chunk that is half as far from the start.
        next = go.word(next, 0);
        if next == chunks[chunks.len() / 2].start {
            break;
        }
    }
    if next == 0 { chunks } else { Vec::new() }
}

/// The table of arenas and its records, if it is at `table`. Then it leads to `known`, which is one of the `spans`.
fn arena_records(go: &Executable, table: Address, known: &Span, spans: &[Span]) -> Option<Vec<Range<Address>>> {
    let record = |first: u64, span: &Span| go.word(table, (first + span.range.start / ARENA) * WORD);
    let page = known.range.start % ARENA / PAGE;
    let first =
        [0, ARENAS / 2].into_iter().find(|&first| go.word(record(first, known), page * WORD) == known.record)?;
    let mut records = Vec::from_iter(spans.iter().map(|span| record(first, span)));
    records.dedup();
    let records = records.into_iter().filter(|&start| is_mapped(go, start)).map(|start| start..start + ARENA_RECORD);
    Some(records.chain(std::iter::once(table..table + ARENAS * WORD)).collect())
}

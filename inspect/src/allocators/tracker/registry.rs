//! Reads what a program has declared through heapstats' library.

use super::layout::beacon;
use super::layout::declarations::{DISGUISE, NEXT};
use crate::allocators::declared::{Declaration, DeclarationKind as Kind};
use crate::process::{Address, Process};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// The memory of the registry of each copy of the library.
pub fn pages(process: &Process) -> impl Iterator<Item = Range<Address>> {
    let first_pages = super::beacons(process).into_iter().map(|beacon| process.word(beacon + beacon::DECLARATIONS));
    let starts = first_pages.flat_map(|first| super::linked_pages(&process.memory, first, NEXT));
    starts.map(|start| start..start.saturating_add((NEXT + 8).next_multiple_of(process.page_size)))
}

/// The declarations that were made through any copy of the library.
pub fn declarations(process: &Process) -> Vec<Declaration> {
    let memory = &process.memory;
    let records = pages(process)
        .filter_map(|page| memory.bytes(page.start, NEXT))
        .flat_map(|bytes| bytes.as_chunks::<8>().0.as_chunks().0);
    let mut texts = FxHashMap::<_, Arc<str>>::default();
    let declaration = |record: &[[u8; 8]; 5]| {
        let [kind, start, size, text, length] = record.map(u64::from_le_bytes);
        let kind =
            [Kind::Code, Kind::Block, Kind::TypeName, Kind::Root].into_iter().find(|&known| known as u64 == kind)?;
        let start = Some(start ^ DISGUISE).filter(|&start| start != 0 && size != 0)?;
        let end = start.checked_add(size).filter(|&end| end <= 1 << 56)?;
        let bytes = memory.bytes(text ^ DISGUISE, length)?;
        let text = texts.entry((text, length)).or_insert_with(|| String::from_utf8_lossy(bytes).into()).clone();
        Some(Declaration { kind, range: start..end, text })
    };
    records.filter_map(declaration).collect()
}

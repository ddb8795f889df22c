//! Reads what a program has declared through heapstats' library.

use super::layout::beacon;
use super::layout::declarations::{DISGUISE, NEXT};
use crate::allocators::declared::{Declaration, DeclarationKind as Kind};
use crate::process::Process;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The declarations that were made through any copy of the library.
pub fn declarations(process: &Process) -> Vec<Declaration> {
    let memory = &process.memory;
    let first_pages = super::beacons(process).into_iter().map(|beacon| process.word(beacon + beacon::DECLARATIONS));
    let pages = first_pages.flat_map(|first| super::linked_pages(memory, first, NEXT));
    let records =
        pages.filter_map(|page| memory.bytes(page, NEXT)).flat_map(|bytes| bytes.as_chunks::<8>().0.as_chunks().0);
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

//! dlmalloc with 32-bit pointers, which is Emscripten's malloc. Its state is a static that is known by its shape.

use super::part::require_width;
use super::{Absent, Allocator, EarlierParts, Part};
use crate::process::{Address, Memory, Process, Width};
use heapstats_format::facts::Note;

const WORD: u64 = 4;
/// Words in `malloc_state`.
const TOP_SIZE: u64 = 3;
const LEAST_ADDRESS: u64 = 4;
const TOP: u64 = 6;
/// The first segment's record is among these, depending on whether there is a lock.
const SEGMENT: std::ops::Range<u64> = 112..126;
const PREVIOUS_IN_USE: u64 = 1;
const IN_USE: u64 = 2;
const FLAGS: u64 = 7;
/// The header that ends a segment.
const FENCE: u64 = WORD | PREVIOUS_IN_USE | IN_USE;

/// The walker of dlmalloc, which is Emscripten's default.
pub struct Dlmalloc;

impl Allocator for Dlmalloc {
    fn name(&self) -> &'static str {
        "dlmalloc"
    }

    fn find(&self, process: &Process, earlier: EarlierParts) -> Result<Part, Absent> {
        require_width(process, Width::Narrow)?;
        let mut part = walk(&process.memory).ok_or("its state was not found")?;
        // Emscripten's wrappers have exact sizes, but miss what libc allocates for itself.
        if let Some(tracked) = earlier.tracked() {
            part.blocks.sort();
            part.blocks.remove(tracked.blocks.iter().map(|(start, _)| start).collect());
        }
        Ok(part)
    }

    /// To 8 bytes and at least 12, and by a small rest of a free chunk.
    fn rounding(&self, size: u64) -> u64 {
        if size <= 20 { 20 } else { 15 }
    }
}

/// Follows the chunks of each segment. The territory is one range, from the heap's first byte to its last.
fn walk(memory: &Memory) -> Option<Part> {
    let word = |address: Address| memory.word(address).unwrap_or(0) & 0xffff_ffff;
    let first_segment = |state: Address| {
        let [top_size, least, top] = [TOP_SIZE, LEAST_ADDRESS, TOP].map(|index| word(state + index * WORD));
        let has_top = state < least && least <= top && top_size > 0 && word(top + WORD) == top_size | PREVIOUS_IN_USE;
        let ends_with_top = |&record: &Address| {
            let end = word(record) + word(record + WORD);
            (least..=top).contains(&word(record)) && (top + top_size..top + top_size + 128).contains(&end)
        };
        has_top.then(|| SEGMENT.map(|index| state + index * WORD).find(ends_with_top))?
    };
    let mut places = (0..memory.bytes_from(0).len() as u64).step_by(WORD as usize);
    let (state, first) = places.find_map(|state| Some((state, first_segment(state)?)))?;
    let (top, least) = (word(state + TOP * WORD), word(state + LEAST_ADDRESS * WORD));
    let mut part = Part { state: std::iter::once(state..first + 4 * WORD).collect(), ..Part::default() };
    part.territory.insert(least..word(first) + word(first + WORD));
    // Each other segment lies lower, and has its record in a chunk at its end.
    let (mut record, mut below) = (first, Address::MAX);
    while record != 0 && word(record) < below {
        let (start, end) = (word(record), (word(record) + word(record + WORD)).min(below));
        let mut chunk = (start + 2 * WORD).next_multiple_of(8) - 2 * WORD;
        while chunk != top && word(chunk + WORD) != FENCE && chunk + 2 * WORD != record {
            let (header, size) = (word(chunk + WORD), word(chunk + WORD) & !FLAGS);
            let says_in_use = word(chunk + size + WORD) & PREVIOUS_IN_USE != 0;
            if size < 4 * WORD || chunk + size > end || says_in_use != (header & IN_USE != 0) {
                part.faults.push(Note::BrokenChunk { allocator: "dlmalloc".into(), address: chunk, end });
                break;
            }
            part.blocks.extend(says_in_use.then_some((chunk + 2 * WORD, size - WORD)));
            chunk += size;
        }
        (record, below) = (word(record + 2 * WORD), start);
    }
    Some(part)
}

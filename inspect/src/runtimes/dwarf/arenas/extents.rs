//! Which of the proposed parts are carved, and where each one ends.

use crate::allocators::{BlockId, Blocks};
use crate::process::Address;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

/// A block with fewer objects in it is no chunk.
const LEAST_PARTS: usize = 4;
/// So many arrays of one size are the slabs of a pool.
const LEAST_SLABS: usize = 4;
/// Parts that are less of the heap than one in this many bytes are not worth tracing it again.
const LEAST_SHARE: u64 = 50;
/// Unless there are so many of them, and also half as many as there are blocks: they may well hold the rest.
const MANY_PARTS: usize = 256;
/// An open part ends before the next one if that is further off than so many times the usual distance.
const LONGEST_STRETCH: u64 = 4;

/// A block that may have parts.
pub struct Chunk {
    /// The size of its elements, if it has been taken for an array.
    pub element_size: Option<u64>,
}

/// An object that has been proposed inside a chunk.
pub struct Part {
    pub range: Range<Address>,
    /// Whether it may go on past its range.
    pub is_open: bool,
    /// Whether it is more than bytes that a plain pointer leads to.
    pub is_solid: bool,
    /// Whether a container or an owning pointer has said what it is. That proves its block to be a chunk.
    pub is_owned: bool,
}

/// The ranges of the `parts` that should be carved out of `chunks`, in order of address.
pub fn choose_parts(mut parts: Vec<Part>, chunks: &FxHashMap<BlockId, Chunk>, blocks: &Blocks) -> Vec<Range<Address>> {
    parts.sort_unstable_by_key(|part| (part.range.start, Reverse(part.range.end)));
    // What starts inside a part is one of its members. Bytes right behind an open part are its tail.
    parts.dedup_by(|later, earlier| {
        later.range.start < earlier.range.end
            || later.range.start == earlier.range.end && earlier.is_open && earlier.is_solid && !later.is_solid
    });
    let mut candidates = Vec::new();
    for inside in parts.chunk_by_mut(|a, b| blocks.find(a.range.start) == blocks.find(b.range.start)) {
        let Some(block) = blocks.find(inside[0].range.start) else { continue };
        let element_size = chunks.get(&block).and_then(|chunk| chunk.element_size);
        let elements = inside.iter().filter(|part| Some(length(&part.range)) == element_size).count();
        let (is_array, solid) = (elements * 2 > inside.len(), inside.iter().filter(|part| part.is_solid).count());
        close_open_parts(inside, blocks.range(block).end);
        candidates.push((blocks.size(block), solid, is_array, &*inside));
    }
    let mut of_size = FxHashMap::<u64, usize>::default();
    candidates
        .iter()
        .filter(|(_, solid, ..)| *solid >= LEAST_PARTS)
        .for_each(|&(size, ..)| *of_size.entry(size).or_default() += 1);
    let bytes = |parts: &[Part]| parts.iter().map(|part| length(&part.range)).sum::<u64>();
    candidates.retain(|&(size, solid, is_array, inside)| {
        let is_slab = of_size.get(&size).is_some_and(|&count| count >= LEAST_SLABS);
        // An array stays whole, with its owner, unless nearly every element has a pointer of its own.
        is_slab && solid > 0
            || inside.iter().any(|part| part.is_owned)
            || solid >= LEAST_PARTS && (!is_array || bytes(inside) * 10 >= size * 9)
    });
    let carved: u64 = candidates.iter().map(|&(.., inside)| bytes(inside)).sum();
    let total: u64 = blocks.ids().map(|block| blocks.size(block)).sum();
    log::info!("arenas: {} blocks have {carved} bytes of parts, of {total} in the heap", candidates.len());
    let count: usize = candidates.iter().map(|(.., inside)| inside.len()).sum();
    candidates.retain(|_| carved.saturating_mul(LEAST_SHARE) >= total || count >= MANY_PARTS.max(blocks.len() / 2));
    candidates.into_iter().flat_map(|(.., inside)| inside).map(|part| part.range.clone()).collect()
}

fn length(range: &Range<Address>) -> u64 {
    range.end - range.start
}

/// Gives the open ones of a chunk's `parts` their ends: at the next part, unless there seems to be a gap before that.
fn close_open_parts(parts: &mut [Part], chunk_end: Address) {
    let nexts = Vec::from_iter(parts.iter().skip(1).map(|part| part.range.start).chain([chunk_end]));
    for is_solid in [true, false] {
        let is_wanted = |part: &Part| part.is_open && part.is_solid == is_solid;
        let inner = parts.iter().zip(&nexts).filter(|&(part, &next)| is_wanted(part) && next != chunk_end);
        let mut distances = Vec::from_iter(inner.map(|(part, next)| next - part.range.start));
        distances.sort_unstable();
        let Some(&least) = distances.first() else { continue };
        // In a slab all slots have one size, and some may be free.
        let has_slots = is_solid && distances.iter().all(|distance| distance % least == 0);
        let usual = if has_slots { least } else { distances[distances.len() / 2] };
        let longest = if has_slots { least } else { usual * LONGEST_STRETCH };
        for (part, &next) in parts.iter_mut().zip(&nexts).filter(|(part, _)| is_wanted(part)) {
            let distance = next - part.range.start;
            let size = if distance > longest || next == chunk_end { usual.min(distance) } else { distance };
            part.range.end = part.range.end.max(part.range.start + size);
        }
    }
}

#[test]
fn an_open_part_ends_with_its_slot_or_at_the_next() {
    let lengths = |starts: &[u64]| {
        let mut parts = Vec::from_iter(starts.iter().map(|&start| Part {
            range: start..start + 8,
            is_open: true,
            is_solid: true,
            is_owned: false,
        }));
        close_open_parts(&mut parts, 10_000);
        Vec::from_iter(parts.iter().map(|part| length(&part.range)))
    };
    assert_eq!(lengths(&[0, 600, 1800, 2400]), [600; 4]);
    assert_eq!(lengths(&[0, 40, 96, 128, 5000]), [40, 56, 32, 56, 56]);
}

//! Where resident memory grew, beside what the sizes of the objects show.

use super::growth::{Growth, MIN_PERCENT};
use super::merged::change;
use crate::analysis::findings::FindingKind;
use crate::sentence::Sentence;
use crate::summary::resident_map::GO;
use crate::summary::rows::LargeBlocksRow;
use crate::summary::{Finding, Summary};
use crate::words;
use heapstats_format::facts::MemoryKind;
use std::cmp::Reverse;

/// Resident memory changes by this much in a program that does nothing new.
const NOISE: u64 = 1 << 20;
/// Free memory and code come and go by this much, or by one part in so many of all resident memory.
const CHURN: (u64, u64) = (2 << 20, 50);

/// The growth from the first of `dumps` to the last, largest first: that `of_heap`, and all that is outside the objects.
pub fn add_growth(dumps: &[&Summary], of_heap: Vec<Growth>) -> Vec<Growth> {
    let [first, .., last] = dumps else { return of_heap };
    if dumps.iter().any(|dump| dump.map.is_none()) {
        return of_heap;
    }
    let mut all: Vec<_> = of_heap.into_iter().map(|growth| without_untouched(growth, first, last)).collect();
    // These grow with the objects, whose place is the better answer. Go lets its heap double between collections.
    let follows_heap = |place: &Finding| match place.kind {
        FindingKind::FreeMemory => place.key == GO,
        kind => matches!(kind, FindingKind::Overhead | FindingKind::Profiler | FindingKind::Garbage),
    };
    let in_heap: u64 = all.iter().map(|growth| growth.bytes).sum();
    let own_growth = |place| of_place(dumps, place).filter(|it| !follows_heap(place) || in_heap < it.bytes / 8);
    let mut more: Vec<_> = last.places.iter().filter_map(own_growth).collect();
    more.extend(last.large_blocks.iter().filter_map(|row| of_touched_blocks(dumps, row)));
    let least = (in_heap + more.iter().map(|growth| growth.bytes).sum::<u64>()) / 100 * MIN_PERCENT as u64;
    if !more.is_empty() {
        all.extend(more);
        all.retain(|growth| growth.bytes >= least);
    }
    all.sort_by_key(|growth| Reverse(growth.bytes));
    all
}

/// The growth of a `place` of the last of `dumps`, if it is more than noise.
fn of_place(dumps: &[&Summary], place: &Finding) -> Option<Growth> {
    let size_in = |dump: &&Summary| {
        dump.places.iter().find(|it| (it.kind, &it.key) == (place.kind, &place.key)).map_or(0, |it| it.bytes)
    };
    let history: Vec<u64> = dumps.iter().map(size_in).collect();
    let (mut gain, mut least) = (change(&history), NOISE);
    if place.kind == FindingKind::FreeMemory {
        // What was live and is now free was resident all along.
        let is_in_use = |kind: &MemoryKind| matches!(kind, MemoryKind::Heap | MemoryKind::Overhead);
        let in_use = dumps.iter().flat_map(|dump| &dump.map).map(|map| map.sum(|part| is_in_use(&part.kind)).resident);
        gain += change(&Vec::from_iter(in_use)).min(0);
    }
    if place.kind == FindingKind::Garbage {
        // Garbage in memory that was resident already takes no more.
        let resident = dumps.iter().map(|dump| dump.resident_bytes().unwrap_or(0));
        gain = gain.min(change(&Vec::from_iter(resident)));
    }
    if matches!(place.kind, FindingKind::FreeMemory | FindingKind::Code | FindingKind::Garbage) {
        least = CHURN.0.max(dumps[0].resident_bytes()? / CHURN.1);
    }
    let bytes = u64::try_from(gain).ok().filter(|&bytes| bytes >= least)?;
    Some(Growth {
        path: place.path.clone(),
        bytes,
        sites: Vec::new(),
        kind: Some(place.kind),
        history,
        predicate: place.predicate.clone(),
    })
}

/// The growth at the path of `row` that comes from touching blocks which were there already.
fn of_touched_blocks(dumps: &[&Summary], row: &LargeBlocksRow) -> Option<Growth> {
    let rows = dumps.iter().map(|dump| dump.large_blocks.iter().find(|other| other.path == row.path));
    let rows: Vec<_> = rows.collect::<Option<_>>()?;
    let history: Vec<u64> = rows.iter().map(|row| row.bytes - row.untouched).collect();
    // Several rows may have one path. Only the first of them is compared.
    let last = rows.last().filter(|&&last| std::ptr::eq(last, row))?;
    let gain = change(&history) - change(&[rows[0].bytes, last.bytes]).max(0);
    let bytes = u64::try_from(gain).ok().filter(|&bytes| bytes >= NOISE)?;
    let predicate = Sentence::default().words("in ").file(&row.path).words(": more of its blocks has been touched");
    Some(Growth { path: row.path.clone(), bytes, sites: Vec::new(), kind: None, history, predicate })
}

/// The `growth` of a place in the heap, without the part that is not resident, if that is large.
fn without_untouched(growth: Growth, first: &Summary, last: &Summary) -> Growth {
    let is_below = |row: &&LargeBlocksRow| {
        row.path.strip_prefix(&growth.path).is_some_and(|rest| rest.is_empty() || rest.starts_with(" → "))
    };
    let [old, new] =
        [first, last].map(|dump| dump.large_blocks.iter().filter(is_below).map(|row| row.untouched).sum::<u64>());
    let untouched = new.saturating_sub(old).min(growth.bytes);
    if untouched < NOISE.max(growth.bytes / 4) {
        return growth;
    }
    let predicate = growth.predicate.remark().words(format!("; {} more is not resident", words::bytes(untouched)));
    Growth { bytes: growth.bytes - untouched, predicate, ..growth }
}

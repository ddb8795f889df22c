//! Where resident memory grew, beside what the sizes of the objects show.

use super::comparison::change;
use super::growth::{Growth, MIN_PERCENT, NOISE};
use crate::advice;
use crate::analysis::finding_kind::FindingKind;
use crate::summary::{Finding, Summary};
use heapstats_format::facts::MemoryKind;
use std::cmp::Reverse;

/// Free memory and code come and go by this much, or by one part in so many of all resident memory.
const CHURN: (u64, u64) = (2 << 20, 50);

/// The growth from the first of `dumps` to the last, largest first: `all` in the heap, and what is outside its live objects.
pub fn add_growth(dumps: &[&Summary], mut all: Vec<Growth>) -> Vec<Growth> {
    let has_maps = dumps.iter().all(|dump| dump.map.is_some());
    all.retain(|growth| !growth.is_mapped);
    let places = all_places(dumps[dumps.len() - 1]).filter(|place| has_maps || place.kind == FindingKind::Garbage);
    // These grow with the objects, whose place is the better answer.
    let follows_heap = |place: &Finding| match place.kind {
        FindingKind::FreeMemory => advice::allocator(&place.key).keeps_room,
        kind => matches!(kind, FindingKind::Overhead | FindingKind::Profiler | FindingKind::Garbage),
    };
    let in_heap: u64 = all.iter().map(|growth| growth.bytes).sum();
    let own_growth = |place| of_place(dumps, place).filter(|it| !follows_heap(place) || in_heap < it.bytes / 8);
    let more: Vec<_> = places.filter_map(own_growth).collect();
    let least = (in_heap + more.iter().map(|growth| growth.bytes).sum::<u64>()) / 100 * MIN_PERCENT;
    if !more.is_empty() {
        all.extend(more);
        all.retain(|growth| growth.bytes >= least);
    }
    all.sort_by_key(|growth| {
        (growth.kind.is_some_and(FindingKind::is_aside) && growth.bytes < 8 * in_heap, Reverse(growth.bytes))
    });
    all
}

/// The places of `dump`, and the heap of a runtime that it cannot read.
fn all_places(dump: &Summary) -> impl Iterator<Item = &Finding> {
    dump.places.iter().chain(&dump.runtime_heap)
}

/// The growth of a `place` of the last of `dumps`, if it is more than noise.
fn of_place(dumps: &[&Summary], place: &Finding) -> Option<Growth> {
    let size_in = |dump: &&Summary| {
        all_places(dump).find(|it| (it.kind, &it.key) == (place.kind, &place.key)).map_or(0, |it| it.bytes)
    };
    let history: Vec<u64> = dumps.iter().map(size_in).collect();
    let (mut gain, mut least) = (change(&history), NOISE);
    if place.kind == FindingKind::FreeMemory {
        // What was live and is now free was resident all along.
        let is_in_use = |kind: &MemoryKind| matches!(kind, MemoryKind::Heap | MemoryKind::Overhead);
        let in_use = dumps.iter().flat_map(|dump| &dump.map).map(|map| map.sum(|part| is_in_use(&part.kind)).resident);
        gain += change(&Vec::from_iter(in_use)).min(0);
    }
    if place.kind == FindingKind::Garbage && dumps.iter().all(|dump| dump.map.is_some()) {
        // Garbage in memory that was resident already takes no more.
        let resident = dumps.iter().map(|dump| dump.resident_bytes().unwrap_or(0));
        gain = gain.min(change(&Vec::from_iter(resident)));
    }
    if matches!(place.kind, FindingKind::FreeMemory | FindingKind::Code | FindingKind::Garbage) {
        least = CHURN.0.max(dumps[0].resident_bytes().unwrap_or(dumps[0].bytes) / CHURN.1);
    }
    let bytes = u64::try_from(gain).ok().filter(|&bytes| bytes >= least)?;
    Some(Growth {
        path: place.path.clone(),
        bytes,
        sites: Vec::new(),
        evidence: place.evidence.clone(),
        grows_at: None,
        ancestry: Vec::new(),
        objects: place.objects.first().copied(),
        is_mapped: false,
        kind: Some(place.kind),
        history,
        predicate: place.predicate.clone(),
    })
}

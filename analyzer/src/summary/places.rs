//! The memory that is in no live object, as findings: free memory, garbage, stacks, mapped files, code and static data.
//!
//! Each such place has a finding, however small. A report shows those that stand out, and a diff those that grew.

use super::findings::Finding;
use super::resident_map::{self, ResidentMap};
use super::sites::Makers;
use super::wording::Wording;
use crate::advice::{self, Remedy};
use crate::analysis::Analysis;
use crate::analysis::finding_kind::FindingKind;
use crate::analysis::paths::{PathId, Role};
use crate::analysis::piles::Scales;
use crate::graph::OrderedMap;
use crate::sentence::Sentence;
use crate::words::{bytes, plural};
use heapstats_format::facts::{Facts, MemoryKind, ResidentPart};
use std::cmp::Reverse;

/// The places of one dump, largest first. No two have a byte in common. Without a `map` only garbage is known.
pub fn all(analysis: &Analysis, scales: &Scales, map: Option<&ResidentMap>) -> Vec<Finding> {
    let mut places = Vec::from_iter(garbage(analysis, scales));
    let Some(map) = map else { return places };
    places.extend(mapped_files(analysis, scales));
    let allocators = resident_map::merge(map.parts.iter().filter(|part| advice::is_free(part)), |part| {
        (&MemoryKind::Free, &part.name, "")
    });
    places.extend(allocators.iter().map(|free| free_memory(analysis, scales, map, free)));
    let merged = resident_map::merge(&map.parts, |part| match part.kind {
        MemoryKind::Data => (&part.kind, &part.name, &part.detail),
        MemoryKind::Stack | MemoryKind::Unexplained => (&part.kind, &part.name, ""),
        _ => (&part.kind, "", ""),
    });
    places.extend(merged.iter().filter_map(|part| plain_place(map, part)));
    places.sort_by_key(|place| Reverse(place.bytes));
    places
}

/// Those of `places` that stand out among so many `resident` bytes. Places of one kind may do so only together.
pub fn standing_out(places: &[Finding], resident: u64, facts: &Facts) -> Vec<Finding> {
    let is_large = |kind, bytes: u64| {
        // Every program has code, and overhead grows with the objects that other findings name.
        let (percent, least) = match kind {
            FindingKind::Overhead | FindingKind::Profiler => (50, 8 << 20),
            FindingKind::Garbage => (advice::garbage(facts).percent, 4 << 20),
            FindingKind::Code => (20, 8 << 20),
            _ => (10, 2 << 20),
        };
        bytes >= (resident / 100 * percent).max(least)
    };
    let (large, small): (Vec<_>, Vec<_>) = places.iter().partition(|place| is_large(place.kind, place.bytes));
    let mut by_kind = OrderedMap::<&str, Vec<&Finding>>::default();
    small.into_iter().for_each(|place| by_kind.entry(place.kind.keyword()).or_default().push(place));
    let together = by_kind.into_values().map(|places| {
        let sum = |figure: fn(&Finding) -> u64| places.iter().copied().map(figure).sum();
        let lead = format!("in {} like this one: {} ", plural(places.len() as u64, "place"), bytes(places[0].bytes));
        let sizes = [sum(|place| place.bytes), sum(|place| place.proportional)];
        Finding {
            count: sum(|place| place.count),
            ..Finding::plain(places[0].kind, "", places[0].predicate.clone().after(lead), sizes)
        }
    });
    large.into_iter().cloned().chain(together.filter(|sum| is_large(sum.kind, sum.bytes))).collect()
}

/// The place that is all of a collector's garbage.
fn garbage(analysis: &Analysis, scales: &Scales) -> Option<Finding> {
    let pile = scales.unreachable(scales.paths.top_with(Role::Garbage)?)?;
    let (head, wording, garbage) =
        (&scales.paths[pile.head()], Wording::new(scales, &pile), advice::garbage(&analysis.nodes.facts));
    let predicate = match (head.step.is_weak(), head.is_untyped()) {
        (true, _) => wording.members(say("garbage or held only by soft or weak references, the most in ")),
        (false, true) => say(garbage.words).remark().words(garbage.remark),
        (false, false) => wording.members(say(garbage.words).words(", the most in ")).remark().words(garbage.remark),
    };
    Some(Finding::plain(FindingKind::Garbage, "garbage", predicate, [pile.bytes as u64; 2]).about(
        scales,
        &pile,
        &wording,
        &Makers::default(),
        &[],
    ))
}

fn say(words: impl Into<String>) -> Sentence {
    Sentence::default().words(words)
}

/// The place that `part` is, if it needs nothing but the `map` to be put into words.
fn plain_place(map: &ResidentMap, part: &ResidentPart) -> Option<Finding> {
    let alike = || map.parts.iter().filter(|other| other.kind == part.kind);
    let largest = resident_map::merge(alike(), |other| (&other.kind, &other.name, "")).into_iter().next()?;
    let threads = plural(part.count, "thread");
    let (kind, predicate) = match (&part.kind, &*part.name) {
        (MemoryKind::Stack, function) => {
            let sentence = match alike().find(|other| other.name == function).filter(|_| part.count == 1) {
                Some(only) => say("in the stack of thread ").name(&only.detail),
                None => match common_name(alike().filter(|other| other.name == function)) {
                    Some(name) => say(format!("in the stacks of {threads} called ")).file(name),
                    None => say(format!("in the stacks of {threads}")),
                },
            };
            let is_telling = !["", "main"].contains(&function);
            (FindingKind::Stacks, if is_telling { sentence.words(", started in ").name(function) } else { sentence })
        }
        (MemoryKind::UnjoinedStack, _) => {
            let mut sentence = say(format!("in the stacks of {threads} that ended and were never joined"));
            if !largest.name.is_empty() {
                let lead = if largest.count == part.count { ", started in " } else { ", the most started in " };
                sentence = sentence.words(lead).name(&largest.name);
            }
            (FindingKind::UnjoinedThreads, sentence.remark().words("; join or detach them"))
        }
        (MemoryKind::CachedStack, _) => {
            (FindingKind::Stacks, say(format!("in {} that libc keeps for later threads", plural(part.count, "stack"))))
        }
        (MemoryKind::Data, module) if part.detail.is_empty() => {
            (FindingKind::StaticData, say("in the variables of ").file(module))
        }
        (MemoryKind::Data, module) => {
            (FindingKind::StaticData, say("in the variable ").name(&part.detail).words(" of ").file(module))
        }
        (MemoryKind::Code, _) => (FindingKind::Code, say("code and constants, the most of ").file(&largest.name)),
        (MemoryKind::Overhead, _) => (
            FindingKind::Overhead,
            say("headers, rounding and tables of ").name(&largest.name).words("; use fewer, larger blocks"),
        ),
        (MemoryKind::Profiler, _) => {
            (FindingKind::Profiler, say("heapstats' own; `run --passive` and a dump by pid need none"))
        }
        (MemoryKind::Unexplained, "") => {
            (FindingKind::Unexplained, say("counted by the kernel, and the dump could not place it"))
        }
        (MemoryKind::Unexplained, name) => (FindingKind::Unexplained, say("").name(name)),
        _ => return None,
    };
    let name = [&part.detail, &part.name].into_iter().find(|name| !name.is_empty()).unwrap_or(&largest.name);
    let key = format!("{} {}", resident_map::title(part), part.detail);
    let plain = Finding::plain(kind, &key, predicate, [part.resident, part.proportional]);
    Some(Finding { path: name.clone(), count: part.count, ..plain })
}

/// The name that the threads of all these `stacks` have, apart from their numbers.
fn common_name<'a>(stacks: impl Iterator<Item = &'a ResidentPart>) -> Option<&'a str> {
    let mut names = stacks.map(|stack| stack.detail.trim_end_matches(|letter: char| !letter.is_alphabetic()));
    names.next().filter(|&first| !first.is_empty() && names.all(|name| name == first))
}

/// The place that is all the `free` memory of one allocator: what pins it, and what would give it back.
fn free_memory(analysis: &Analysis, scales: &Scales, map: &ResidentMap, free: &ResidentPart) -> Finding {
    let sentence = say("free in ").name(advice::allocator(&free.name).title);
    let mut place = Finding::plain(FindingKind::FreeMemory, &free.name, sentence, [free.resident, free.proportional]);
    let cached = map.sum(|part| part.kind == MemoryKind::Cached && part.name == free.name).resident;
    let pins =
        analysis.measures.pins.iter().find(|(name, pins)| *name == free.name && pins.bytes() >= free.resident / 3);
    if cached > free.resident / 2 {
        let threads = plural(map.sum(|part| part.kind == MemoryKind::Stack).count, "thread");
        place.predicate = place.predicate.words(format!(", {} of it in the caches of {threads}", bytes(cached)));
    } else if let Some((id, pinned)) = pins.and_then(|(_, pins)| pins.iter().max_by_key(|(_, tally)| tally.bytes)) {
        let lead = match pinned.bytes >= free.resident / 4 * 3 {
            true => ", pinned by ".into(),
            false => format!(", {} of it pinned by ", bytes(pinned.bytes)),
        };
        let pile = scales.pile(vec![id]);
        let wording = Wording::new(scales, &pile);
        let sentence = wording.times(place.predicate.words(lead), id, scales[id].count.max(1));
        place.predicate = wording.place(sentence.words(format!(" ({})", bytes(scales.paths[id].own.bytes))), " in ");
        place = place.about(scales, &pile, &wording, &Makers::default(), &[]);
    }
    if let Some(Remedy { text, helps }) = advice::on_free_memory(&free.name, &map.parts) {
        place.predicate = if helps { place.predicate } else { place.predicate.remark() }.words(format!("; {text}"));
    }
    place
}

/// A place for the mapped files of each holder.
fn mapped_files(Analysis { measures, paths, .. }: &Analysis, scales: &Scales) -> Vec<Finding> {
    let mut by_holder = OrderedMap::<_, Vec<PathId>>::default();
    measures
        .files
        .iter()
        .for_each(|(id, _)| by_holder.entry((paths[id].parent, &paths[id].step.name)).or_default().push(id));
    let place = |mut ids: Vec<PathId>| {
        ids.sort_by_key(|&id| Reverse(measures.files.get(id).bytes));
        let sum = |figure: &dyn Fn(PathId) -> u64| ids.iter().copied().map(figure).sum::<u64>();
        let (resident, pile) = (sum(&|id| measures.files.get(id).bytes), scales.pile(ids.clone()));
        let sentence = match ids.len() as u64 {
            // A database's lock file is not worth a word.
            _ if measures.files.get(ids[0]).bytes >= resident - resident / 100 => say("in the mapped file "),
            files => say(format!("in {}, the most in ", plural(files, "mapped file"))),
        };
        let (sentence, wording) = (sentence.file(&paths[ids[0]].kind.name), Wording::new(scales, &pile));
        let sentence = wording.holder(sentence.clone().words(", ")).unwrap_or(sentence);
        let sizes = [resident, resident.saturating_sub(sum(&|id| measures.shared.get(id).bytes))];
        let place = Finding::plain(FindingKind::MappedFile, &wording.path_text(), sentence, sizes).about(
            scales,
            &pile,
            &wording,
            &Makers::default(),
            &[],
        );
        Finding { count: sum(&|id| measures.files.get(id).objects), ..place }
    };
    by_holder.into_values().map(place).collect()
}

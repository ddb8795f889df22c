//! The resident memory that is in no object, as findings: free memory, stacks, mapped files, code and static data.
//!
//! Each such place has a finding, however small. A report shows those that stand out, and a diff those that grew.

use super::findings::{self, Finding};
use super::resident_map::{self, GO, ResidentMap};
use crate::analysis::Analysis;
use crate::analysis::findings::FindingKind;
use crate::analysis::measures::Measures;
use crate::analysis::paths::FrameId;
use crate::graph::OrderedMap;
use crate::notes::NO_CACHES;
use crate::sentence::{self, Sentence};
use crate::words::{bytes, plural};
use heapstats_format::GARBAGE_TYPE;
use heapstats_format::facts::{MemoryKind, ResidentPart};
use std::cmp::Reverse;

/// The places of one dump, largest first. No two have a byte in common.
pub fn all(analysis: &Analysis, measures: &Measures, map: &ResidentMap) -> Vec<Finding> {
    let mut places = mapped_files(analysis, measures);
    let allocators =
        resident_map::merge(map.parts.iter().filter(|part| is_free(part)), |part| (&MemoryKind::Free, &part.name, ""));
    places.extend(allocators.iter().map(|free| free_memory(analysis, measures, map, free)));
    places.extend(garbage(analysis, measures));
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
pub fn standing_out(places: &[Finding], resident: u64) -> Vec<Finding> {
    let is_large = |kind, bytes: u64| {
        // Every program has code, and overhead grows with the objects that other findings name.
        let (percent, least) = match kind {
            FindingKind::Overhead | FindingKind::Profiler => (50, 8 << 20),
            // By default, Go collects when half of its heap is garbage.
            FindingKind::Garbage => (50, 8 << 20),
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

/// The place that is all of Go's garbage.
fn garbage(analysis: &Analysis, measures: &Measures) -> Option<Finding> {
    let (id, frame) = analysis.paths.iter().find(|&(id, _)| analysis.is_garbage(id))?;
    let sentence = say("garbage that Go's collector has not freed yet");
    let predicate = sentence.remark().words("; a lower GOGC or GOMEMLIMIT has it collect sooner");
    let place = Finding::plain(FindingKind::Garbage, GARBAGE_TYPE, predicate, [measures.resident(analysis, id); 2]);
    Some(Finding { count: frame.count, frame: Some(id), ..place })
}

fn is_free(part: &ResidentPart) -> bool {
    matches!(part.kind, MemoryKind::Returnable | MemoryKind::Pinned | MemoryKind::Cached | MemoryKind::Free)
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
fn free_memory(analysis: &Analysis, measures: &Measures, map: &ResidentMap, free: &ResidentPart) -> Finding {
    let of_kind = |kind| map.sum(|part| part.kind == kind && part.name == free.name).resident;
    let sentence = say("free in ").name(if free.name == GO { "Go's heap" } else { &free.name });
    let mut place = Finding::plain(FindingKind::FreeMemory, &free.name, sentence, [free.resident, free.proportional]);
    if of_kind(MemoryKind::Cached) > free.resident / 2 {
        let threads = plural(map.sum(|part| part.kind == MemoryKind::Stack).count, "thread");
        let cause = format!(", {} of it in the caches of {threads}", bytes(of_kind(MemoryKind::Cached)));
        let predicate = place.predicate.clone().words(cause).remark().words(format!("; {NO_CACHES} turns those off"));
        return Finding { predicate, ..place };
    }
    let pins = measures.pins.iter().find(|(name, pins)| *name == free.name && pins.bytes() >= free.resident / 3);
    if let Some((_, pins)) = pins
        && let Some((id, frame)) = analysis.paths.iter().max_by_key(|&(id, _)| pins.get(id).bytes)
    {
        let (path, pinned) = (findings::path_to(analysis, id), pins.get(id).bytes);
        let lead = match pinned >= free.resident / 4 * 3 {
            true => ", pinned by ".into(),
            false => format!(", {} of it pinned by ", bytes(pinned)),
        };
        (place.path, place.count, place.certainty) =
            (sentence::path_text(&path), frame.count, analysis.frame_certainty(frame));
        place.frame = Some(id);
        let sentence = findings::times(place.predicate.words(lead), analysis, frame, place.count, place.certainty);
        place.predicate = sentence.words(format!(" ({}) in ", bytes(frame.own_bytes))).path(path);
    }
    let [returnable, kept] = [MemoryKind::Returnable, MemoryKind::Free].map(of_kind);
    Finding { predicate: with_remedy(place.predicate.clone(), free, returnable, kept), ..place }
}

/// Adds what to do about the `free` memory of an allocator, of which a purge would give back `returnable` and leave `kept`.
fn with_remedy(sentence: Sentence, free: &ResidentPart, returnable: u64, kept: u64) -> Sentence {
    let purge = match &*free.name {
        "glibc" => "malloc_trim(0)",
        "jemalloc" => "mallctl(\"arena.4096.purge\")",
        "mimalloc" => "MIMALLOC_PURGE_DELAY=0 (2.0: DECOMMIT_DELAY)",
        "tcmalloc" => "MallocExtension_ReleaseFreeMemory()",
        GO => "debug.FreeOSMemory()",
        "musl" => return sentence.remark().words("; musl has no purge, so allocate the survivors apart"),
        _ => return sentence,
    };
    if kept > returnable && kept >= free.resident / 3 {
        sentence
            .words(format!("; MALLOC_TRIM_THRESHOLD_=131072 would return {}", bytes(kept)))
            .remark()
            .words(format!(", which {purge} leaves"))
    } else if returnable >= free.resident / 4 {
        sentence.words(format!("; {purge} would return {}", bytes(returnable)))
    } else {
        let amount = if returnable == 0 { "nothing".into() } else { format!("only {}", bytes(returnable)) };
        sentence.remark().words(format!("; a purge would return {amount}, so allocate the survivors apart"))
    }
}

/// A place for the mapped files of each holder.
fn mapped_files(analysis: &Analysis, measures: &Measures) -> Vec<Finding> {
    let mut by_path = OrderedMap::<String, Vec<FrameId>>::default();
    for (id, _) in analysis.paths.iter().filter(|&(id, _)| measures.files.get(id).bytes > 0) {
        by_path.entry(sentence::path_text(&findings::path_to(analysis, id))).or_default().push(id);
    }
    let place = |(path, frames): (String, Vec<FrameId>)| {
        let largest = *frames.iter().max_by_key(|&&id| measures.files.get(id).bytes)?;
        let sum = |figure: &dyn Fn(FrameId) -> u64| frames.iter().copied().map(figure).sum::<u64>();
        let resident = sum(&|id| measures.files.get(id).bytes);
        let mut sentence = match frames.len() as u64 {
            // A database's lock file is not worth a word.
            _ if measures.files.get(largest).bytes >= resident - resident / 100 => say("in the mapped file "),
            files => say(format!("in {}, the most in ", plural(files, "mapped file"))),
        };
        sentence = sentence.file(analysis.frame_names(&analysis.paths[largest])[1]);
        if !findings::is_unheld_mapping(analysis, measures, largest) {
            sentence = sentence.words(", held by ").path(findings::path_to(analysis, largest));
        }
        let sizes = [resident, resident.saturating_sub(sum(&|id| measures.shared.get(id).bytes))];
        Some(Finding {
            count: sum(&|id| measures.files.get(id).objects),
            frame: Some(largest),
            ..Finding::plain(FindingKind::MappedFile, &path, sentence, sizes)
        })
    };
    by_path.into_iter().filter_map(place).collect()
}

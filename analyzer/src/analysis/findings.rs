//! Finds the few places in a heap that deserve the first lines of a report. They compete by their resident bytes.

use super::Analysis;
use super::certainty::Certainty;
use super::holders::HolderKind;
use super::measures::Measures;
use super::paths::{FrameId, Subject};
use super::steps::StepId;
use super::waste::Waste;
use crate::graph::OrderedMap;
use heapstats_format::facts::Language;
use std::cmp::Reverse;

/// The most places that hold memory, and the most that waste it.
const MAX_SUSPECTS: usize = 3;
/// Nothing smaller is anyone's memory problem.
const MIN_BYTES: u64 = 1 << 20;
/// The share of the heap, in percent, from which held memory stands out.
const HELD_PERCENT: u64 = 20;
/// Leaked and wasted bytes do no work, so they stand out sooner.
const LEAKED_PERCENT: u64 = 5;
const WASTED_PERCENT: u64 = 10;
/// Every collected heap has some garbage.
const GARBAGE_PERCENT: u64 = 50;
/// From this many listeners for each object on, they pile up.
const MANY_LISTENERS: u64 = 100;
/// From this many objects on, a type that is spread over the heap may be a finding.
const MANY_OBJECTS: u64 = 1000;
/// From this many on, goroutines that wait in one place are the finding themselves, whatever each of them holds.
pub const MANY_GOROUTINES: u64 = 50;

/// Why a [`Finding`](crate::Finding) stands out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// Much retained memory flows down one path, and there it stops or fans out.
    Accumulation,
    /// The many objects of one type, at paths all over the heap, add up to much.
    ManySmall,
    /// Much memory is unreachable, and no collector will free it.
    Leak,
    /// Much memory is unreachable, and most of that is in reference cycles.
    LeakedCycles,
    /// Python objects count references that nothing holds: native code lacks a `Py_DECREF`.
    LostReferences,
    /// The containers at one path have much unused capacity.
    SpareCapacity,
    /// The containers at one path have storage and no element.
    EmptyContainers,
    /// The strings or buffers at one path have the same contents as others.
    Duplicates,
    /// The buffers at one path are kept alive only by small slices of them.
    PinnedBuffers,
    /// Most of a Java or Go heap is unreachable, and waits for the collector.
    Garbage,
    /// The numbers at one path are each an object of its own.
    BoxedNumbers,
    /// The direct buffers at one path own much memory outside the heap.
    DirectBuffers,
    /// The DOM trees at one path are in no document.
    DetachedDom,
    /// Very many listeners wait for the events of one object.
    Listeners,
    /// A native dump has the mappings in which a JVM or V8 keeps its own heap.
    RuntimeHeap,
    /// An allocator keeps much free memory.
    FreeMemory,
    /// An allocator's headers, rounding and tables take much memory.
    Overhead,
    /// The stacks of live threads, or those that libc keeps for later ones, take much memory.
    Stacks,
    /// Threads have ended and were never joined, so their stacks stay.
    UnjoinedThreads,
    /// Much of a mapped file is resident.
    MappedFile,
    /// The code of the modules takes much memory.
    Code,
    /// The variables of a module take much memory.
    StaticData,
    /// heapstats' own tables take much memory.
    Profiler,
    /// Much resident memory has no known use.
    Unexplained,
}

impl FindingKind {
    /// The kind's name in JSON.
    pub(crate) fn keyword(self) -> &'static str {
        match self {
            Self::Accumulation => "accumulation",
            Self::ManySmall => "many-small",
            Self::Leak => "leak",
            Self::LeakedCycles => "cycles",
            Self::LostReferences => "lost-references",
            Self::SpareCapacity => "spare-capacity",
            Self::EmptyContainers => "empty-containers",
            Self::Duplicates => "duplicates",
            Self::PinnedBuffers => "pinned-buffers",
            Self::Garbage => "garbage",
            Self::BoxedNumbers => "boxed-numbers",
            Self::DirectBuffers => "direct-buffers",
            Self::DetachedDom => "detached-dom",
            Self::Listeners => "listeners",
            Self::RuntimeHeap => "runtime-heap",
            Self::FreeMemory => "free-memory",
            Self::Overhead => "overhead",
            Self::Stacks => "stacks",
            Self::UnjoinedThreads => "unjoined-threads",
            Self::MappedFile => "mapped-file",
            Self::Code => "code",
            Self::StaticData => "static-data",
            Self::Profiler => "heapstats",
            Self::Unexplained => "unexplained",
        }
    }
}

/// A frame that stands out. The summary puts it into words.
pub struct Suspect {
    /// Why it stands out.
    pub kind: FindingKind,
    /// The frame, or of several the one that has the most.
    pub frame: FrameId,
    /// The resident bytes in question.
    pub bytes: u64,
    /// How many more are allocated there, and not resident.
    pub untouched: u64,
    /// The number of objects in question.
    pub count: u64,
    /// How the type of those objects is known.
    pub certainty: Certainty,
}

impl Suspect {
    /// A suspect that is about the objects of one `frame`.
    fn at(analysis: &Analysis, kind: FindingKind, frame: FrameId, bytes: u64) -> Self {
        let objects = &analysis.paths[frame];
        Self { kind, frame, bytes, untouched: 0, count: objects.count, certainty: analysis.frame_certainty(objects) }
    }
}

/// The frames that stand out most, largest first. `waste` is all that the frames waste, largest first.
pub fn find(analysis: &Analysis, measures: &Measures, waste: &[Waste]) -> Vec<Suspect> {
    let dead = analysis.paths.iter().filter(|&(id, _)| analysis.is_garbage(id));
    let garbage_bytes: u64 = dead.map(|(id, _)| measures.resident(analysis, id)).sum();
    let resident = (analysis.bytes() - measures.untouched.bytes()).saturating_sub(garbage_bytes);
    let threshold = |percent: u64| (resident / 100 * percent).max(MIN_BYTES);
    let mut suspects = Vec::new();
    for &top in analysis.paths.tops() {
        match analysis.paths[top].subject {
            Subject::Holder(id) if analysis.holders[id].kind == HolderKind::Unreachable => {
                // A leak is a fault even where it takes only addresses.
                let is_large = |leak: &Suspect| leak.bytes + leak.untouched >= threshold(LEAKED_PERCENT);
                suspects.extend(leak(analysis, measures, top).filter(is_large));
                suspects.extend(garbage(analysis, top).filter(|it| it.bytes >= threshold(GARBAGE_PERCENT)));
            }
            _ => suspects.extend(accumulations(analysis, measures, top, threshold(HELD_PERCENT))),
        }
    }
    suspects.extend(many_small(analysis, measures, &suspects).filter(|many| many.bytes >= threshold(HELD_PERCENT)));
    suspects.sort_by_key(|suspect| Reverse(suspect.bytes));
    suspects.truncate(MAX_SUSPECTS);
    let mut hoards = hoards(analysis, measures);
    hoards.retain(|hoard| hoard.bytes >= threshold(LEAKED_PERCENT));
    hoards.sort_by_key(|hoard| Reverse(hoard.bytes));
    for hoard in hoards.into_iter().take(MAX_SUSPECTS) {
        // It says more of the same memory.
        suspects.retain(|other| (other.frame, other.bytes) != (hoard.frame, hoard.bytes));
        suspects.push(hoard);
    }
    for Waste { kind, frame, tally } in waste.iter().take(MAX_SUSPECTS) {
        let suspect = Suspect { count: tally.objects, ..Suspect::at(analysis, *kind, *frame, tally.bytes) };
        let is_told = suspects.iter().any(|told| (told.kind, told.frame) == (*kind, *frame));
        suspects.extend((tally.bytes >= threshold(WASTED_PERCENT) && !is_told).then_some(suspect));
    }
    suspects.sort_by_key(|suspect| Reverse(suspect.bytes));
    suspects
}

/// The frames below `top`, each of at least `min_bytes`, in which retained size stops flowing into a few children.
fn accumulations(analysis: &Analysis, measures: &Measures, top: FrameId, min_bytes: u64) -> Vec<Suspect> {
    let (paths, mut found) = (&analysis.paths, Vec::new());
    let resident = |id: FrameId| measures.resident(analysis, id);
    let mut pending = Vec::from_iter((resident(top) >= min_bytes).then_some(top));
    while let Some(id) = pending.pop() {
        let (frame, bytes) = (&paths[id], resident(id));
        // The fields of one object are separate questions. Among many objects, only a field that explains them is.
        let enough = if frame.count <= 1 { min_bytes } else { bytes / 3 * 2 };
        // One of the user's fields is a better name than the size of an untyped block that has only a part of it.
        let is_vague = |child: FrameId| {
            let is_unnamed = analysis.is_untyped(&paths[child]) && analysis.frame_names(&paths[child])[0].is_empty();
            is_unnamed && resident(child) < bytes / 10 * 9 && analysis.is_below_users_field(id)
        };
        let is_large = |&child: &FrameId| resident(child) >= enough && !is_vague(child);
        let large = frame.children.iter().copied().filter(is_large);
        let is_pile = id == top && analysis.goroutines(top).is_some_and(|(_, count)| count >= MANY_GOROUTINES);
        // A JavaScript root has all of a program's variables, so any large one is a better answer than `Window`.
        let is_scope = id == top && analysis.nodes.facts.languages.first() == Some(&Language::JavaScript);
        if is_pile || large.clone().map(resident).sum::<u64>() < if is_scope { min_bytes } else { bytes / 2 } {
            found.push(Suspect {
                untouched: frame.bytes - bytes,
                ..Suspect::at(analysis, FindingKind::Accumulation, id, bytes)
            });
        } else {
            pending.extend(large);
        }
    }
    found
}

/// The unreachable memory that no collector will free, at the frame below `top` that has the most of it.
fn leak(analysis: &Analysis, measures: &Measures, top: FrameId) -> Option<Suspect> {
    let Analysis { nodes, tree, paths, .. } = analysis;
    let mut by_frame = OrderedMap::<FrameId, u64>::default();
    if nodes.facts.collected.is_empty() {
        by_frame.extend(paths[top].children.iter().map(|&child| (child, paths[child].bytes)));
    } else {
        for entry in tree.children(tree.unreachable()).filter(|&entry| !nodes.is_collected(tree.node(entry))) {
            *by_frame.entry(paths.frame_of(entry)).or_default() += tree.retained(entry);
        }
    }
    let bytes = if nodes.facts.collected.is_empty() { paths[top].bytes } else { by_frame.values().sum() };
    let is_cycle = |frame: FrameId| paths[frame].transition().is_some_and(|it| it.step == StepId::CYCLE);
    // Cycles of several types may be most of the leak, though none of them is its largest part.
    let cycle_bytes: u64 = by_frame.iter().filter(|&(&frame, _)| is_cycle(frame)).map(|(_, bytes)| bytes).sum();
    by_frame.retain(|&frame, _| is_cycle(frame) || 2 * cycle_bytes <= bytes);
    let (&frame, _) =
        by_frame.iter().min_by_key(|&(&frame, &bytes)| (Reverse(bytes), analysis.frame_names(&paths[frame])))?;
    let kind = match measures.lost_references.get(frame).objects {
        lost if 2 * lost > paths[frame].count => FindingKind::LostReferences,
        _ if is_cycle(frame) => FindingKind::LeakedCycles,
        _ => FindingKind::Leak,
    };
    let untouched = (paths[top].bytes - measures.resident(analysis, top)).min(bytes);
    Some(Suspect { untouched, ..Suspect::at(analysis, kind, frame, bytes - untouched) })
}

/// The frames that have what programs are known to forget: detached DOM trees, listeners and direct buffers.
fn hoards(analysis: &Analysis, measures: &Measures) -> Vec<Suspect> {
    let paths = &analysis.paths;
    let step = |id: FrameId| analysis.frame_names(&paths[id])[0];
    let is_javascript = analysis.nodes.facts.languages.contains(&Language::JavaScript);
    let is_detached = |id: FrameId| analysis.frame_names(&paths[id])[1].starts_with("Detached ");
    // Node's `EventEmitter` has an array of functions for each event.
    let is_in_emitter =
        |id| step(id) == "[items]" && paths.ancestry(id).nth(2).is_some_and(|it| step(it) == "._events");
    let mut found = Vec::new();
    for (id, frame) in paths.iter() {
        let outside = measures.outside_heap.get(id);
        if outside.bytes > 0 {
            let suspect = Suspect::at(analysis, FindingKind::DirectBuffers, id, outside.bytes);
            found.push(Suspect { count: outside.objects, ..suspect });
        }
        let Some(parent) = frame.parent().filter(|_| is_javascript) else { continue };
        if is_detached(id) && !paths.ancestry(parent).any(is_detached) {
            found.push(Suspect::at(analysis, FindingKind::DetachedDom, id, frame.bytes));
        } else if frame.count >= MANY_LISTENERS * paths[parent].count.max(1)
            && (step(id) == "[listeners]" || is_in_emitter(id))
        {
            // The step to a listener's function has its name.
            let is_main_function =
                |&child: &FrameId| step(child).ends_with("()") && 2 * paths[child].count > frame.count;
            let named = frame.children.iter().copied().find(is_main_function).unwrap_or(id);
            found.push(Suspect::at(analysis, FindingKind::Listeners, named, paths[named].bytes));
        }
    }
    found
}

/// All that is below the unreachable `top` of a Java heap, at the frame that has the most of it.
///
/// A JVM collects before it dumps, unless it has run out of memory. Other heaps are caught between two collections.
fn garbage(analysis: &Analysis, top: FrameId) -> Option<Suspect> {
    let paths = &analysis.paths;
    let &largest = paths[top].children.iter().max_by_key(|&&child| paths[child].bytes)?;
    let is_java = analysis.nodes.facts.languages.first() == Some(&Language::Java);
    is_java.then(|| Suspect::at(analysis, FindingKind::Garbage, largest, paths[top].bytes))
}

/// The type with many objects that has the most bytes outside the frames that are `explained` already.
fn many_small(analysis: &Analysis, measures: &Measures, explained: &[Suspect]) -> Option<Suspect> {
    let paths = &analysis.paths;
    let mut is_explained = vec![false; paths.iter().len()];
    for suspect in explained {
        let frame = if suspect.kind == FindingKind::Garbage { paths.top_of(suspect.frame) } else { suspect.frame };
        is_explained[frame.index()] = true;
    }
    let mut by_type: Vec<Option<Suspect>> = analysis.types.ids().map(|_| None).collect();
    for (id, frame) in paths.iter() {
        is_explained[id.index()] |= analysis.is_garbage(id);
        is_explained[id.index()] |= frame.parent().is_some_and(|parent| is_explained[parent.index()]);
        let Some(type_id) = frame.type_id().filter(|_| !is_explained[id.index()]) else { continue };
        let empty = Suspect {
            kind: FindingKind::ManySmall,
            frame: id,
            bytes: 0,
            untouched: 0,
            count: 0,
            certainty: Certainty::Unknown,
        };
        let total = by_type[type_id.index()].get_or_insert(empty);
        let untouched = measures.untouched.get(id).bytes;
        total.bytes += frame.own_bytes - untouched;
        total.untouched += untouched;
        total.count += frame.count;
        total.certainty = total.certainty.and(analysis.frame_certainty(frame));
        if paths[total.frame].own_bytes < frame.own_bytes {
            total.frame = id;
        }
    }
    let numerous = by_type.into_iter().flatten().filter(|total| total.count >= MANY_OBJECTS);
    numerous.max_by_key(|total| (total.bytes, total.count, total.frame))
}

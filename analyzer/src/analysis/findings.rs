//! Finds the few places in a heap that deserve the first lines of a report.

use super::Analysis;
use super::certainty::Certainty;
use super::holders::HolderKind;
use super::paths::{Frame, FrameId, Subject};
use super::steps::StepId;
use crate::graph::OrderedMap;
use std::cmp::Reverse;

const MAX_SUSPECTS: usize = 3;
/// Nothing smaller is anyone's memory problem.
const MIN_BYTES: u64 = 1 << 20;
/// The share of the heap, in percent, from which held memory stands out.
const HELD_PERCENT: u64 = 20;
/// Leaked and spare bytes do no work, so they stand out sooner.
const LEAKED_PERCENT: u64 = 5;
const SPARE_PERCENT: u64 = 10;
/// From this many objects on, a type that is spread over the heap may be a finding.
const MANY_OBJECTS: u64 = 1000;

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
    /// The containers at one path have much unused capacity.
    SpareCapacity,
}

/// A frame that stands out. The summary puts it into words.
pub struct Suspect {
    /// Why it stands out.
    pub kind: FindingKind,
    /// The frame, or of several the one that has the most.
    pub frame: FrameId,
    /// The bytes in question.
    pub bytes: u64,
    /// The number of objects in question.
    pub count: u64,
    /// How the type of those objects is known.
    pub certainty: Certainty,
}

impl Suspect {
    /// A suspect that is about the objects of one `frame`.
    fn at(analysis: &Analysis, kind: FindingKind, frame: FrameId, bytes: u64) -> Self {
        let objects = &analysis.paths[frame];
        Self { kind, frame, bytes, count: objects.count, certainty: analysis.frame_certainty(objects) }
    }
}

/// The frames that stand out most, largest first.
pub fn find(analysis: &Analysis) -> Vec<Suspect> {
    let threshold = |percent: u64| (analysis.bytes() / 100 * percent).max(MIN_BYTES);
    let mut suspects = Vec::new();
    for &top in analysis.paths.tops() {
        match analysis.paths[top].subject {
            Subject::Holder(id) if analysis.holders[id].kind == HolderKind::Unreachable => {
                suspects.extend(leak(analysis, top).filter(|leak| leak.bytes >= threshold(LEAKED_PERCENT)));
            }
            _ => suspects.extend(accumulations(analysis, top, threshold(HELD_PERCENT))),
        }
    }
    suspects.extend(many_small(analysis, &suspects).filter(|many| many.bytes >= threshold(HELD_PERCENT)));
    suspects.extend(spare_capacity(analysis).filter(|spare| spare.bytes >= threshold(SPARE_PERCENT)));
    suspects.sort_by_key(|suspect| Reverse(suspect.bytes));
    suspects.truncate(MAX_SUSPECTS);
    suspects
}

/// The frames below `top`, each of at least `min_bytes`, in which retained size stops flowing into a few children.
fn accumulations(analysis: &Analysis, top: FrameId, min_bytes: u64) -> Vec<Suspect> {
    let (paths, mut found) = (&analysis.paths, Vec::new());
    let mut pending = Vec::from_iter((paths[top].bytes >= min_bytes).then_some(top));
    while let Some(id) = pending.pop() {
        let frame = &paths[id];
        // The fields of one object are separate questions. Among many objects, only a field that explains them is.
        let enough = if frame.count <= 1 { min_bytes } else { frame.bytes / 3 * 2 };
        // One of the user's fields is a better name than the size of an untyped block that has only a part of it.
        let is_vague = |child: &Frame| {
            let is_unnamed = analysis.is_untyped(child) && analysis.frame_names(child)[0].is_empty();
            is_unnamed && child.bytes < frame.bytes / 10 * 9 && analysis.is_below_users_field(id)
        };
        let is_large = |&child: &FrameId| paths[child].bytes >= enough && !is_vague(&paths[child]);
        let large = frame.children.iter().copied().filter(is_large);
        if large.clone().map(|child| paths[child].bytes).sum::<u64>() < frame.bytes / 2 {
            found.push(Suspect::at(analysis, FindingKind::Accumulation, id, frame.bytes));
        } else {
            pending.extend(large);
        }
    }
    found
}

/// The unreachable memory that no collector will free, at the frame below `top` that has the most of it.
fn leak(analysis: &Analysis, top: FrameId) -> Option<Suspect> {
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
    let (&frame, _) = by_frame.iter().min_by_key(|&(_, &bytes)| Reverse(bytes))?;
    let kind = if is_cycle(frame) { FindingKind::LeakedCycles } else { FindingKind::Leak };
    Some(Suspect::at(analysis, kind, frame, bytes))
}

/// The type with many objects that has the most bytes outside the frames that are `explained` already.
fn many_small(analysis: &Analysis, explained: &[Suspect]) -> Option<Suspect> {
    let paths = &analysis.paths;
    let mut is_explained = vec![false; paths.iter().len()];
    explained.iter().for_each(|suspect| is_explained[suspect.frame.index()] = true);
    let mut by_type: Vec<Option<Suspect>> = analysis.types.ids().map(|_| None).collect();
    for (id, frame) in paths.iter() {
        is_explained[id.index()] |= frame.parent().is_some_and(|parent| is_explained[parent.index()]);
        let Some(type_id) = frame.type_id().filter(|_| !is_explained[id.index()]) else { continue };
        let empty =
            Suspect { kind: FindingKind::ManySmall, frame: id, bytes: 0, count: 0, certainty: Certainty::Unknown };
        let total = by_type[type_id.index()].get_or_insert(empty);
        total.bytes += frame.own_bytes;
        total.count += frame.count;
        total.certainty = total.certainty.and(analysis.frame_certainty(frame));
        if paths[total.frame].own_bytes < frame.own_bytes {
            total.frame = id;
        }
    }
    let numerous = by_type.into_iter().flatten().filter(|total| total.count >= MANY_OBJECTS);
    numerous.max_by_key(|total| (total.bytes, total.count, total.frame))
}

/// The frame with the most unused capacity.
fn spare_capacity(analysis: &Analysis) -> Option<Suspect> {
    let (id, frame) = analysis.paths.iter().max_by_key(|(_, frame)| frame.spare_bytes)?;
    Some(Suspect::at(analysis, FindingKind::SpareCapacity, id, frame.spare_bytes))
}

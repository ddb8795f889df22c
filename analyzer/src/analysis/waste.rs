//! The bytes that a change to one field would save.

use super::Analysis;
use super::findings::FindingKind;
use super::holders::HolderKind;
use super::measures::{Measures, Tally};
use super::paths::{FrameId, Subject};
use heapstats_format::ObjectId;
use std::cmp::Reverse;

/// The types whose objects each wrap one number.
const BOXES: [&str; 7] = [
    "java.lang.Byte",
    "java.lang.Character",
    "java.lang.Double",
    "java.lang.Float",
    "java.lang.Integer",
    "java.lang.Long",
    "java.lang.Short",
];

/// What the objects of one frame waste.
pub struct Waste {
    /// In which way they waste it.
    pub kind: FindingKind,
    /// The frame.
    pub frame: FrameId,
    /// The objects that waste, and the resident bytes that a fix would save.
    pub tally: Tally,
}

/// The largest waste of each frame that has any, largest first. The kinds overlap, so a frame has only one.
pub fn find(analysis: &Analysis, measures: &Measures) -> Vec<Waste> {
    let of_frame = |(id, frame): (FrameId, &super::paths::Frame)| {
        let untouched = measures.untouched.get(id).bytes;
        let resident = |tally: Tally| Tally { bytes: tally.bytes.saturating_sub(untouched), ..tally };
        let at_most_resident = |tally: Tally| Tally { bytes: tally.bytes.min(frame.own_bytes - untouched), ..tally };
        let (spare, empty) = (Tally { objects: frame.count, bytes: frame.spare_bytes }, measures.empty.get(id));
        let unused = match empty.bytes >= spare.bytes / 10 * 9 && empty.bytes > 0 {
            true => (FindingKind::EmptyContainers, resident(empty)),
            false => (FindingKind::SpareCapacity, resident(spare)),
        };
        let is_box = BOXES.contains(&analysis.frame_names(frame)[1]);
        let boxes = if is_box { Tally { objects: frame.count, bytes: frame.own_bytes } } else { Tally::default() };
        let kinds = [
            unused,
            (FindingKind::BoxedNumbers, boxes),
            (FindingKind::Duplicates, at_most_resident(measures.copies.get(id))),
            (FindingKind::PinnedBuffers, resident(measures.outside_slices.get(id))),
            (FindingKind::LostReferences, at_most_resident(measures.lost_references.get(id))),
        ];
        // Of nearly equal savings the later is the root of the matter: pinned buffers are often copies too.
        let most = kinds.iter().map(|(_, tally)| tally.bytes).max().filter(|&bytes| bytes > 0)?;
        let (kind, tally) = kinds.into_iter().rfind(|(_, tally)| tally.bytes >= most - most / 4)?;
        Some(Waste { kind, frame: id, tally })
    };
    let mut found: Vec<_> = analysis.paths.iter().filter_map(of_frame).collect();
    found.retain(|waste| !is_garbage(analysis, waste.frame));
    found.sort_by_key(|waste| Reverse(waste.tally.bytes));
    found
}

/// Whether `frame` is unreachable in a heap that is all collected. No change to a field would save that.
fn is_garbage(analysis: &Analysis, frame: FrameId) -> bool {
    let Subject::Holder(holder) = analysis.paths[analysis.paths.top_of(frame)].subject else { return false };
    let is_collected =
        |range: &std::ops::Range<ObjectId>| (range.end.0 - range.start.0) as usize == analysis.nodes.object_count();
    analysis.holders[holder].kind == HolderKind::Unreachable && analysis.nodes.facts.collected.iter().any(is_collected)
}

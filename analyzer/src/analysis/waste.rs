//! The bytes that a change to one field would save.

use super::Analysis;
use super::finding_kind::FindingKind;
use super::measures::Tally;
use super::paths::{Path, PathId, Role};
use std::cmp::Reverse;

/// What the objects of one path waste.
pub struct Waste {
    /// In which way they waste it.
    pub kind: FindingKind,
    /// The path.
    pub path: PathId,
    /// The objects that waste, and the resident bytes that a fix would save.
    pub tally: Tally,
}

/// The largest waste of each path that has any, largest first. The kinds overlap, so a path has only one.
pub fn find(Analysis { paths, measures, .. }: &Analysis) -> Vec<Waste> {
    let of_path = |(id, path): (PathId, &Path)| {
        let untouched = path.own.untouched;
        let resident = |tally: Tally| Tally { bytes: tally.bytes.saturating_sub(untouched), ..tally };
        let at_most_resident = |tally: Tally| Tally { bytes: tally.bytes.min(path.own.bytes - untouched), ..tally };
        let (spare, empty) = (Tally { objects: path.own.count, bytes: path.own.spare }, measures.empty.get(id));
        let unused = match empty.bytes >= spare.bytes / 10 * 9 && empty.bytes > 0 {
            true => (FindingKind::EmptyContainers, resident(empty)),
            false => (FindingKind::SpareCapacity, resident(spare)),
        };
        let is_box = path.kind.role == Role::BoxedNumber;
        let boxes = if is_box { Tally { objects: path.own.count, bytes: path.own.bytes } } else { Tally::default() };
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
        Some(Waste { kind, path: id, tally })
    };
    // No change to a field would save garbage.
    let is_garbage = paths.below(paths.top_with(Role::Garbage));
    let mut found: Vec<_> = paths.iter().filter(|(id, _)| !is_garbage[id.index()]).filter_map(of_path).collect();
    found.sort_by_key(|waste| Reverse(waste.tally.bytes));
    found
}

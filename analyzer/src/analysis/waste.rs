//! The bytes that a change to one field would save.

use super::Analysis;
use super::finding_kind::FindingKind;
use super::measures::Tally;
use super::paths::{PathId, Role};
use crate::graph::Node;
use heapstats_format::facts::MeasureKind;
use std::cmp::Reverse;

/// What the objects of one path waste.
#[derive(Clone, Copy)]
pub struct Waste {
    /// In which way they waste it.
    pub kind: FindingKind,
    /// The path.
    pub path: PathId,
    /// The objects that waste, and the resident bytes that a fix would save.
    pub tally: Tally,
}

/// Each kind of waste of each path that has any, in order of path.
pub fn all(Analysis { paths, measures, .. }: &Analysis) -> Vec<Waste> {
    // No change to a field would save garbage.
    let (is_garbage, mut found) = (paths.below(paths.top_with(Role::Garbage)), Vec::new());
    for (id, path) in paths.iter().filter(|(id, _)| !is_garbage[id.index()]) {
        let untouched = path.own.untouched;
        let resident = |tally: Tally| Tally { bytes: tally.bytes.saturating_sub(untouched), ..tally };
        let at_most_resident = |tally: Tally| Tally { bytes: tally.bytes.min(path.own.bytes - untouched), ..tally };
        let (spare, empty) = (Tally { objects: path.own.with_spare, bytes: path.own.spare }, measures.empty.get(id));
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
        found.extend(kinds.into_iter().filter(|(_, it)| it.bytes > 0).map(|(kind, tally)| Waste {
            kind,
            path: id,
            tally,
        }));
    }
    found
}

/// The largest waste of each path, largest first. The kinds overlap, so a path has only one. `all` is in order of path.
pub fn largest(all: &[Waste]) -> Vec<Waste> {
    let of_path = |kinds: &[Waste]| {
        // Of nearly equal savings the later is the root of the matter: pinned buffers are often copies too.
        let most = kinds.iter().map(|waste| waste.tally.bytes).max()?;
        kinds.iter().rfind(|waste| waste.tally.bytes >= most - most / 4).copied()
    };
    let mut found = Vec::from_iter(all.chunk_by(|one, other| one.path == other.path).filter_map(of_path));
    found.sort_by_key(|waste| Reverse(waste.tally.bytes));
    found
}

/// The objects at the path `id` that have the measure of that `kind`, each with its bytes of that.
pub fn measured<'a>(analysis: &'a Analysis, id: PathId, kind: &'a MeasureKind) -> impl Iterator<Item = (Node, u64)> {
    let measures = analysis.nodes.facts.measures.iter().filter(move |measure| measure.kind == *kind);
    let objects = measures.flat_map(|measure| measure.iter()).map(|(object, bytes)| (object.0, bytes));
    objects.filter(move |&(node, _)| analysis.placement.of(analysis.tree.position(node)) == id)
}

/// The objects that make up the waste of that `kind` at the path `id`, each with the bytes that it wastes.
pub fn objects(analysis: &Analysis, id: PathId, kind: FindingKind) -> Vec<(Node, u64)> {
    let (nodes, is_there) = (&analysis.nodes, |node| analysis.placement.of(analysis.tree.position(node)) == id);
    let spare = nodes.objects.fills.iter().filter(|fill| fill.length < fill.capacity && is_there(fill.node));
    let spare = spare.filter(|fill| kind == FindingKind::SpareCapacity || fill.length == 0);
    let spare = spare.map(|&fill| (fill.node, nodes.spare_bytes(fill))).filter(|&(_, bytes)| bytes > 0);
    let of = |kind| Vec::from_iter(measured(analysis, id, &kind));
    match kind {
        FindingKind::SpareCapacity => spare.collect(),
        FindingKind::EmptyContainers => spare.chain(of(MeasureKind::Empty)).collect(),
        FindingKind::Duplicates => of(MeasureKind::Copy),
        FindingKind::PinnedBuffers => of(MeasureKind::OutsideSlices),
        FindingKind::LostReferences => of(MeasureKind::LostReference),
        FindingKind::DirectBuffers => of(MeasureKind::OutsideHeap),
        _ => (0..nodes.object_count() as Node)
            .filter(|&node| is_there(node))
            .map(|node| (node, nodes.size(node)))
            .collect(),
    }
}

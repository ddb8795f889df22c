//! What strings waste: copies, and long ones that only slices keep alive.

use super::Names;
use super::meta::{EdgeKind, NodeKind};
use crate::graph::{BATCH, BitSet, Graph, Node};
use heapstats_format::ObjectId;
use heapstats_format::facts::{Measure, MeasureKind};
use rayon::prelude::*;
use std::collections::BTreeMap;

/// A snapshot has only so many characters of each string, so longer ones cannot be compared.
const LONGEST_TEXT: u64 = 1024;
/// The length that a slice is taken to have if the snapshot does not say, as Node's do not.
const ASSUMED_SLICE: u64 = 1024;
/// A string is pinned if its slices cover at most one part in so many.
const PINNED_RATIO: u64 = 4;
/// Less than this is not worth a pass over all edges.
const MIN_PINNED_BYTES: u64 = 1 << 18;

/// The strings that have the text of an earlier one. The snapshot's table has each text once.
pub fn copies(graph: &Graph, names: &Names) -> Measure {
    let (mut seen, mut copies) = (BitSet::new(names.strings.len()), Measure::new(MeasureKind::Copy, ""));
    for node in (0..names.kinds.len() as Node).filter(|&node| names.kind(node) == NodeKind::String) {
        let size = graph.nodes.size(node);
        if (1..LONGEST_TEXT).contains(&size) && !seen.insert(names.names[node as usize]) {
            copies.add(ObjectId(node), size);
        }
    }
    copies
}

/// The strings that only slices hold, with the bytes that those do not cover.
pub fn outside_slices(graph: &Graph, kinds: &[EdgeKind], names: &Names) -> Measure {
    let count = names.kinds.len();
    let targets = |node: Node| graph.edges.of(node).map(|edge| graph.edges.target(edge));
    let mut covered = BTreeMap::<Node, u64>::new();
    for slice in (0..count as Node).filter(|&node| names.kind(node) == NodeKind::Slice) {
        let is_long = |&node: &Node| names.kind(node) == NodeKind::String && graph.nodes.size(node) >= LONGEST_TEXT;
        if let Some(parent) = targets(slice).find(is_long) {
            let length = follow(graph, slice, "(length)").and_then(|number| follow(graph, number, "(value)"));
            let length = length.and_then(|text| names.name(text).parse::<u32>().ok());
            *covered.entry(parent).or_default() += length.map_or(ASSUMED_SLICE, u64::from);
        }
    }
    covered.retain(|&parent, bytes| *bytes <= graph.nodes.size(parent) / PINNED_RATIO);
    let mut measure = Measure::new(MeasureKind::OutsideSlices, "");
    if covered.keys().map(|&parent| graph.nodes.size(parent)).sum::<u64>() < MIN_PINNED_BYTES {
        return measure;
    }
    let mut is_parent = BitSet::new(count);
    covered.keys().for_each(|&parent| _ = is_parent.insert(parent));
    let edges = (0..graph.edges.count()).into_par_iter().with_min_len(BATCH);
    let to_parents = edges.filter(|&edge| is_parent.contains(graph.edges.target(edge)));
    let holds = |&edge: &usize| {
        kinds[graph.edges.labels.get(edge) as usize] != EdgeKind::Weak
            && names.kind(graph.edges.source(edge)) != NodeKind::Slice
    };
    let held: Vec<usize> = to_parents.filter(holds).collect();
    held.into_iter().for_each(|edge| _ = covered.remove(&graph.edges.target(edge)));
    covered.into_iter().for_each(|(parent, bytes)| measure.add(ObjectId(parent), graph.nodes.size(parent) - bytes));
    measure
}

/// The target of the edge of `node` that has that `label`.
fn follow(graph: &Graph, node: Node, label: &str) -> Option<Node> {
    graph.edges.of(node).find(|&edge| graph.label(edge).name == label).map(|edge| graph.edges.target(edge))
}

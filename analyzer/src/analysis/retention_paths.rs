//! What keeps some objects alive: the paths that they are at, and for shared ones every root that leads to them.

use super::Analysis;
use super::holders::HolderKind;
use super::paths::{PathId, Paths};
use super::tree::Position;
use crate::graph::{BitSet, Edges, Node, OrderedMap, Retainers, raw};
use crate::sentence::LEFT_OUT;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A way from a root is cut at this many references.
const MAX_LENGTH: usize = 10_000;

/// Some objects, and the bytes that they retain. One that is below another counts once.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wanted {
    /// The retained bytes.
    pub bytes: u64,
    /// The number of objects.
    pub count: u64,
}

impl std::ops::AddAssign for Wanted {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.count += other.count;
    }
}

/// The references that hold wanted objects directly, and that have one source and label.
pub struct DirectReferences<'a> {
    /// The name of the root or type that has the references.
    pub source: &'a str,
    /// Their label.
    pub step: &'a str,
    /// How many there are.
    pub count: u64,
}

/// The paths from the roots to a set of wanted objects.
pub struct Retention<'a> {
    /// The paths of the whole heap.
    pub paths: &'a Paths,
    /// The wanted objects at each path that has any, by the name of their type. Parts have another than their path has.
    pub own: FxHashMap<PathId, OrderedMap<&'a str, Wanted>>,
    /// By path, the wanted objects there and below.
    pub totals: Vec<Wanted>,
    /// The wanted objects that no root holds alone.
    pub shared: Wanted,
    /// The shortest way from each root that leads to one of those: its name, and then each step. The nearest comes first.
    pub sharers: Vec<Vec<&'a str>>,
    /// The references that hold the wanted objects directly, the most numerous first.
    pub references: Vec<DirectReferences<'a>>,
}

impl<'a> Retention<'a> {
    /// Finds the paths to the objects at the positions that `is_wanted` accepts.
    pub fn new(analysis: &'a Analysis, edges: &Edges, is_wanted: impl Fn(Position) -> bool) -> Self {
        let Analysis { tree, paths, holders, .. } = analysis;
        let (mut wanted, mut counted_until) = (BitSet::new(analysis.nodes.count()), Position::TOP);
        let (mut by_type, mut shared, mut shared_nodes) =
            (OrderedMap::<_, Wanted>::default(), Wanted::default(), Vec::new());
        for position in tree.subtree(Position::TOP).filter(|&at| analysis.is_object(at) && is_wanted(at)) {
            let object =
                Wanted { bytes: if position >= counted_until { tree.retained(position) } else { 0 }, count: 1 };
            counted_until = counted_until.max(tree.end(position));
            wanted.insert(tree.node(position));
            *by_type.entry((analysis.placement.of(position), analysis.type_of(tree.node(position)))).or_default() +=
                object;
            if matches!(holders[holders.of(position)].kind, HolderKind::Shared(_)) {
                shared += object;
                shared_nodes.push(tree.node(position));
            }
        }
        let (mut own, mut sums) =
            (FxHashMap::<_, OrderedMap<_, Wanted>>::default(), vec![Wanted::default(); paths.iter().len()]);
        for ((id, type_id), objects) in by_type {
            *own.entry(id).or_default().entry(&*analysis.types[type_id].kind.name).or_default() += objects;
            sums[id.index()] += objects;
        }
        let (totals, sharers) =
            (paths.sums(|id, _| sums[id.index()]), ways_from_each_root(analysis, edges, shared_nodes));
        Self { paths, own, totals, shared, sharers, references: direct_references(analysis, edges, &wanted) }
    }

    /// Those of the paths `ids` that lead to wanted objects, the heaviest first.
    pub fn heaviest(&self, ids: &[PathId]) -> Vec<PathId> {
        let mut ids = Vec::from_iter(ids.iter().copied().filter(|id| self.totals[id.index()].count > 0));
        ids.sort_by_key(|id| Reverse(self.totals[id.index()]));
        ids
    }

    /// All the wanted objects.
    pub fn total(&self) -> Wanted {
        let mut total = Wanted::default();
        self.paths.tops().iter().for_each(|top| total += self.totals[top.index()]);
        total
    }
}

/// The shortest way from each root that leads to any of the `objects`, found by searching backwards from them.
fn ways_from_each_root<'a>(analysis: &'a Analysis, edges: &Edges, objects: Vec<Node>) -> Vec<Vec<&'a str>> {
    if objects.is_empty() {
        return Vec::new();
    }
    let nodes = &analysis.nodes;
    let retainers = Retainers::new(edges);
    let mut seen = BitSet::new(nodes.count());
    // For each node, one more than the edge that leads on towards the objects.
    let mut onward = raw::zeroed::<u32>(nodes.count());
    let (mut queue, mut next) = (objects, 0);
    queue.iter().for_each(|&node| _ = seen.insert(node));
    while let Some(&node) = queue.get(next) {
        for edge in retainers.of(node).take_while(|&edge| edges.holds(edge)) {
            let source = edges.source(edge);
            if seen.insert(source) {
                onward[source as usize] = edge as u32 + 1;
                queue.push(source);
            }
        }
        next += 1;
    }
    let edge_from = |node: Node| (onward[node as usize] as usize).checked_sub(1);
    let path = |root: Node| {
        let way = std::iter::successors(edge_from(root), |&edge| edge_from(edges.target(edge))).take(MAX_LENGTH);
        let shown = way.filter(|&edge| !edges.label(nodes, edge).internal || edge_from(edges.target(edge)).is_none());
        let item = |edge| match &*edges.label(nodes, edge).name {
            "" => analysis.name_of(edges.target(edge)),
            name => name,
        };
        let items = Vec::from_iter([analysis.name_of(root)].into_iter().chain(shown.map(item)));
        let runs = items.chunk_by(|one, other| one == other);
        runs.flat_map(|run| [run[0]].into_iter().chain((run.len() > 1).then_some(LEFT_OUT))).collect()
    };
    queue.into_iter().filter(|node| nodes.roots().contains(node)).map(path).collect()
}

fn direct_references<'a>(analysis: &'a Analysis, edges: &Edges, wanted: &BitSet) -> Vec<DirectReferences<'a>> {
    let mut counts = FxHashMap::default();
    for node in 0..analysis.nodes.count() as Node {
        for edge in edges.of(node).filter(|&edge| edges.holds(edge) && wanted.contains(edges.target(edge))) {
            *counts.entry((analysis.name_of(node), &*edges.label(&analysis.nodes, edge).name)).or_insert(0) += 1;
        }
    }
    let mut rows: Vec<_> =
        counts.into_iter().map(|((source, step), count)| DirectReferences { source, step, count }).collect();
    rows.sort_by_key(|row| (Reverse(row.count), row.source, row.step));
    rows
}

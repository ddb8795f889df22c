//! What keeps some objects alive: the paths that they are at, and for shared ones every root that leads to them.

use super::Analysis;
use super::holders::HolderKind;
use super::paths::{PathId, Paths};
use super::tree::Position;
use super::types::TypeId;
use crate::graph::{self, BitSet, Edges, Flood, Node, OrderedMap, Verdict, batches};
use crate::sentence::LEFT_OUT;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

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
    pub fn new(analysis: &'a Analysis, edges: &Edges, is_wanted: impl Fn(Position) -> bool + Sync) -> Self {
        let Analysis { tree, paths, .. } = analysis;
        let is_wanted = |at: u32| analysis.is_object(Position(at)) && is_wanted(Position(at));
        let positions = BitSet::from_fn(tree.len(), is_wanted);
        // The end of the wanted subtrees that start before each batch.
        let last_end = |batch| positions.within(batch).map(|at| tree.end(Position(at))).max().unwrap_or(Position::TOP);
        let mut counted: Vec<Position> = batches(tree.len()).into_par_iter().map(last_end).collect();
        counted.iter_mut().fold(Position::TOP, |end, slot| std::mem::replace(slot, end).max(end));
        let tasks = batches(tree.len()).into_par_iter().zip(counted);
        let parts: Vec<Part> =
            tasks.map(|(batch, counted)| Part::new(analysis, positions.within(batch), counted)).collect();
        let (mut by_type, mut shared) = (OrderedMap::<_, Wanted>::default(), Wanted::default());
        for part in &parts {
            part.by_type.iter().for_each(|(&key, &objects)| *by_type.entry(key).or_default() += objects);
            shared += part.shared;
        }
        let wanted = BitSet::from_fn(analysis.nodes.count(), |node| positions.contains(tree.position(node).0));
        let shared_nodes = parts.into_iter().flat_map(|part| part.shared_nodes);
        let (sharers, references) = rayon::join(
            || if shared.count > 0 { ways_from_each_root(analysis, edges, shared_nodes) } else { Vec::new() },
            || direct_references(analysis, edges, &wanted),
        );
        let (mut own, mut sums) =
            (FxHashMap::<_, OrderedMap<_, Wanted>>::default(), vec![Wanted::default(); paths.iter().len()]);
        for ((id, type_id), objects) in by_type {
            *own.entry(id).or_default().entry(&*analysis.types[type_id].kind.name).or_default() += objects;
            sums[id.index()] += objects;
        }
        Self { paths, own, totals: paths.sums(|id, _| sums[id.index()]), shared, sharers, references }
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

/// The wanted objects in one batch of positions.
#[derive(Default)]
struct Part {
    by_type: OrderedMap<(PathId, TypeId), Wanted>,
    /// Those that no root holds alone.
    shared: Wanted,
    shared_nodes: Vec<Node>,
}

impl Part {
    /// Adds up the objects at `positions`. The bytes before `counted_until` have been counted.
    fn new(analysis: &Analysis, positions: impl Iterator<Item = u32>, mut counted_until: Position) -> Self {
        let (Analysis { tree, holders, types, placement, .. }, mut part) = (analysis, Self::default());
        for (position, type_id) in positions.map(Position).filter_map(|at| Some((at, types.of(at)?))) {
            let object =
                Wanted { bytes: if position >= counted_until { tree.retained(position) } else { 0 }, count: 1 };
            counted_until = counted_until.max(tree.end(position));
            *part.by_type.entry((placement.of(position), type_id)).or_default() += object;
            if matches!(holders[holders.of(position)].kind, HolderKind::Shared(_)) {
                part.shared += object;
                part.shared_nodes.push(tree.node(position));
            }
        }
        part
    }
}

/// The shortest way from each root that leads to any of the `objects`, found by searching backwards from them.
fn ways_from_each_root<'a>(
    analysis: &'a Analysis,
    edges: &Edges,
    objects: impl Iterator<Item = Node>,
) -> Vec<Vec<&'a str>> {
    let nodes = &analysis.nodes;
    let mut flood = Flood::beyond(BitSet::new(nodes.count()), nodes.count());
    objects.for_each(|node| _ = flood.start_at(node, node));
    let object_count = flood.order.len() as u32;
    flood.run::<()>(&graph::reversed(edges), |_, _| Verdict::Follow);
    // A node that is nearer to the objects comes earlier in the search.
    let ranks = graph::invert(&flood.order, nodes.count());
    let mut onward = FxHashMap::default();
    let mut find_edge = |node: Node| {
        let found = edges.of(node).filter(|&edge| edges.holds(edge) && flood.reached.contains(edges.target(edge)));
        *onward.entry(node).or_insert_with(|| found.min_by_key(|&edge| ranks[edges.target(edge) as usize]))
    };
    let mut way_from = |root: Node| {
        let (mut way, mut node) = (Vec::new(), root);
        while let Some(edge) =
            (ranks[node as usize] >= object_count && way.len() < MAX_LENGTH).then(|| find_edge(node)).flatten()
        {
            way.push(edge);
            node = edges.target(edge);
        }
        way
    };
    let path = |root: Node| {
        let way = way_from(root);
        let shown = way.iter().copied().filter(|edge| !edges.label(nodes, *edge).internal || way.last() == Some(edge));
        let item = |edge| match &*edges.label(nodes, edge).name {
            "" => analysis.name_of(edges.target(edge)),
            name => name,
        };
        let items = Vec::from_iter([analysis.name_of(root)].into_iter().chain(shown.map(item)));
        let runs = items.chunk_by(|one, other| one == other);
        runs.flat_map(|run| [run[0]].into_iter().chain((run.len() > 1).then_some(LEFT_OUT))).collect()
    };
    let mut roots = Vec::from_iter(flood.reached.within(nodes.roots()));
    roots.sort_by_key(|&root| ranks[root as usize]);
    roots.into_iter().map(path).collect()
}

fn direct_references<'a>(analysis: &'a Analysis, edges: &Edges, wanted: &BitSet) -> Vec<DirectReferences<'a>> {
    // For each type or root and each label: one such source, and the number of references.
    let in_batch = |batch: Range<Node>| {
        let (nodes, mut found, mut chosen) = (&analysis.nodes, FxHashMap::default(), Vec::new());
        edges.for_each_run(batch, |run| {
            run.select(&mut chosen, |index| run.holds(index) & wanted.contains(run.target(index)));
            for (source, edge) in chosen.iter().map(|&index| (run.sources[index as usize], run.first + index as usize))
            {
                let kind = nodes.is_object(source).then(|| analysis.type_of(source)).ok_or(source);
                found.entry((kind, edges.labels.get(edge))).or_insert((source, 0)).1 += 1;
            }
        });
        found
    };
    let mut counts = FxHashMap::default();
    for ((_, label), (source, count)) in
        batches(edges.node_count()).into_par_iter().flat_map_iter(in_batch).collect::<Vec<_>>()
    {
        *counts.entry((analysis.name_of(source), &*analysis.nodes.catalog.labels[label as usize].name)).or_insert(0) +=
            count;
    }
    let mut rows: Vec<_> =
        counts.into_iter().map(|((source, step), count)| DirectReferences { source, step, count }).collect();
    rows.sort_by_key(|row| (Reverse(row.count), row.source, row.step));
    rows
}

//! What keeps some objects alive. Dominators say who alone would free them; this follows the references themselves.

use super::Analysis;
use super::holders::{HolderKind, UNREACHABLE};
use super::steps::StepId;
use super::tree::Position;
use crate::graph::{BitSet, Edges, Node, Retainers, raw};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Paths are cut at this many hops.
const MAX_DEPTH: usize = 200;

/// Some objects, and the bytes that they retain. One that is below another counts once.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    /// The retained bytes.
    pub bytes: u64,
    /// The number of objects.
    pub count: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.count += other.count;
    }
}

/// One element of a path: the label of an edge, and the root or type that it arrives at.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Link<'a> {
    /// The label. It is empty at a root, and for an edge without a name.
    pub step: &'a str,
    /// The name of the root or of the type.
    pub name: &'a str,
}

/// A node in the tree of merged paths: all the paths that have come the same way so far.
#[derive(Default)]
pub struct Hop<'a> {
    /// The last element of those paths.
    pub link: Link<'a>,
    parent: usize,
    /// The hops that follow this one, heaviest first.
    pub children: Vec<usize>,
    /// The wanted objects at this hop.
    pub own: Weight,
    /// The wanted objects at this hop and after it.
    pub total: Weight,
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
    /// The shortest paths, merged into a tree. Hop 0 stands above the roots.
    pub hops: Vec<Hop<'a>>,
    /// The wanted objects that no root holds alone.
    pub shared: Weight,
    /// The shortest path from each root that leads to one of the shared objects. The nearest root comes first.
    pub sharers: Vec<Vec<Link<'a>>>,
    /// The references that hold the wanted objects directly, the most numerous first.
    pub references: Vec<DirectReferences<'a>>,
}

impl<'a> Retention<'a> {
    /// Finds the paths to the objects at the positions that `is_wanted` accepts.
    pub fn new(analysis: &'a Analysis, edges: &Edges, is_wanted: impl Fn(Position) -> bool) -> Self {
        let tree = &analysis.tree;
        let mut wanted = BitSet::new(analysis.nodes.count());
        // The wanted objects that are below no other.
        let mut outermost = wanted.clone();
        let mut counted_until = Position::TOP;
        let (mut shared, mut shared_nodes) = (Weight::default(), Vec::new());
        for position in tree.subtree(Position::TOP).filter(|&at| analysis.is_object(at) && is_wanted(at)) {
            let node = tree.node(position);
            let is_outermost = position >= counted_until;
            wanted.insert(node);
            if is_outermost {
                outermost.insert(node);
                counted_until = tree.end(position);
            }
            if matches!(analysis.holders[analysis.holders.of(position)].kind, HolderKind::Shared(_)) {
                shared += Weight { bytes: if is_outermost { tree.retained(position) } else { 0 }, count: 1 };
                shared_nodes.push(node);
            }
        }
        let weigh = |node: Node| Weight {
            bytes: if outermost.contains(node) { tree.retained(tree.position(node)) } else { 0 },
            count: wanted.contains(node).into(),
        };
        let hops = merge(analysis, edges, &shortest_paths(analysis, edges, &wanted), weigh);
        let sharers = paths_from_each_root(analysis, edges, shared_nodes);
        Self { hops, shared, sharers, references: direct_references(analysis, edges, &wanted) }
    }
}

/// One node of a breadth-first search.
#[derive(Clone, Copy)]
struct Visit {
    node: Node,
    /// The index of the visit before this one, and the edge from there. A search starts without.
    from: Option<(u32, u32)>,
}

/// Searches breadth first, and keeps the visits that are on the way to a `wanted` node.
///
/// What is unreachable is searched from where the dominator tree enters it.
fn shortest_paths(analysis: &Analysis, edges: &Edges, wanted: &BitSet) -> Vec<Option<Visit>> {
    let Analysis { nodes, tree, .. } = analysis;
    let mut seen = BitSet::new(nodes.count());
    let entries = tree.children(tree.unreachable()).map(|position| tree.node(position));
    let starts = nodes.roots().chain(entries).filter(|&node| seen.insert(node));
    let mut visits: Vec<_> = starts.map(|node| Some(Visit { node, from: None })).collect();
    let mut next = 0;
    while let Some(&Some(Visit { node, .. })) = visits.get(next) {
        let onward = edges.of(node).filter(|&edge| edges.holds(edge) && seen.insert(edges.target(edge)));
        visits.extend(
            onward.map(|edge| Some(Visit { node: edges.target(edge), from: Some((next as u32, edge as u32)) })),
        );
        next += 1;
    }
    let mut is_needed = BitSet::new(visits.len());
    for (index, visit) in visits.iter_mut().enumerate().rev() {
        *visit = visit.filter(|visit| wanted.contains(visit.node) || is_needed.contains(index as u32));
        if let Some((before, _)) = visit.and_then(|visit| visit.from) {
            is_needed.insert(before);
        }
    }
    visits
}

/// The tree of hops while it is built.
struct HopTree<'a> {
    hops: Vec<Hop<'a>>,
    targets: FxHashMap<(usize, Link<'a>), usize>,
}

impl<'a> HopTree<'a> {
    /// The hop that `link` leads to from `parent`. Recursion folds back into the hop where it began.
    fn follow(&mut self, parent: usize, link: Link<'a>, is_generic: bool) -> usize {
        let hops = &mut self.hops;
        *self.targets.entry((parent, link)).or_insert_with(|| {
            let ancestry = std::iter::successors(Some(parent), |&id| Some(hops[id].parent)).take_while(|&id| id != 0);
            let is_same =
                |hop: &Hop| hop.parent != 0 && hop.link.name == link.name && (!is_generic || hop.link == link);
            if let Some(same) = ancestry.clone().find(|&id| is_same(&hops[id])) {
                return same;
            }
            if ancestry.count() >= MAX_DEPTH {
                return parent;
            }
            hops.push(Hop { link, parent, ..Hop::default() });
            hops.len() - 1
        })
    }

    /// Links each hop to its parent, and adds up the weights.
    fn finish(self) -> Vec<Hop<'a>> {
        let mut hops = self.hops;
        for id in (0..hops.len()).rev() {
            let mut children = std::mem::take(&mut hops[id].children);
            children.sort_by_key(|&child| (Reverse(hops[child].total), child));
            let mut total = hops[id].own;
            children.iter().for_each(|&child| total += hops[child].total);
            hops[id].children = children;
            hops[id].total = total;
            let parent = hops[id].parent;
            hops[parent].children.extend((id > 0).then_some(id));
        }
        hops
    }
}

/// Merges the paths in `visits` by name. The internal parts of a container get no hop.
fn merge<'a>(
    analysis: &'a Analysis,
    edges: &Edges,
    visits: &[Option<Visit>],
    weigh: impl Fn(Node) -> Weight,
) -> Vec<Hop<'a>> {
    let mut tree = HopTree { hops: vec![Hop::default()], targets: FxHashMap::default() };
    let mut hop_of_visit = raw::zeroed::<u32>(visits.len());
    for (index, visit) in visits.iter().enumerate() {
        let Some(Visit { node, from }) = *visit else { continue };
        let (name, weight) = (analysis.name_of(node), weigh(node));
        let id = match from {
            Some((before, edge)) => {
                let (parent, label) =
                    (hop_of_visit[before as usize] as usize, edges.label(&analysis.nodes, edge as usize));
                if label.internal && weight.count == 0 {
                    parent
                } else {
                    tree.follow(
                        parent,
                        Link { step: &label.name, name },
                        analysis.types[analysis.type_of(node)].is_generic,
                    )
                }
            }
            None if analysis.nodes.root_index(node).is_some() => tree.follow(0, Link { step: "", name }, true),
            None => {
                let is_cycle = analysis.steps.to(analysis.tree.position(node)) == StepId::CYCLE;
                let step = if is_cycle { analysis.steps.name(StepId::CYCLE) } else { "" };
                let parent = tree.follow(0, Link { step: "", name: UNREACHABLE }, true);
                tree.follow(parent, Link { step, name }, true)
            }
        };
        tree.hops[id].own += weight;
        hop_of_visit[index] = id as u32;
    }
    tree.finish()
}

/// The shortest path from each root that leads to any of the `objects`, found by searching backwards from them.
fn paths_from_each_root<'a>(analysis: &'a Analysis, edges: &Edges, objects: Vec<Node>) -> Vec<Vec<Link<'a>>> {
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
        let way = std::iter::successors(edge_from(root), |&edge| edge_from(edges.target(edge))).take(50 * MAX_DEPTH);
        let shown = way.filter(|&edge| !edges.label(nodes, edge).internal || edge_from(edges.target(edge)).is_none());
        let mut path = vec![Link { step: "", name: analysis.name_of(root) }];
        path.extend(
            shown.map(|edge| Link { step: &edges.label(nodes, edge).name, name: analysis.name_of(edges.target(edge)) }),
        );
        path.dedup();
        path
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

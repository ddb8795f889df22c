//! A graph's references, in compressed sparse row form.

use super::{BitSet, Column, Flood, Node, Nodes, Verdict, raw};
use heapstats_format::{Edge, Label};
use std::ops::Range;

/// The bit that is set in [`Edges::targets`] on an edge that refers to its target without keeping it alive.
pub const NON_HOLDING: u32 = 1 << 31;

/// The most edges in a [`Run`]. What a pass keeps for each of them stays in the first cache.
const RUN: usize = 1024;

/// Consecutive edges, each with its source.
///
/// A pass over runs needs no loop for each node, whose end a processor cannot predict. With a short loop for each of its
/// steps it keeps many loads in flight.
pub struct Run<'a> {
    /// The first of the edges.
    pub first: usize,
    /// Each edge's source.
    pub sources: &'a [Node],
    /// Each edge's target, perhaps with [`NON_HOLDING`] set.
    pub targets: &'a [u32],
}

impl Run<'_> {
    /// Replaces `chosen` by the indexes in the run of the edges that `wanted` accepts.
    #[inline]
    pub fn select(&self, chosen: &mut Vec<u32>, mut wanted: impl FnMut(usize) -> bool) {
        chosen.resize(self.targets.len(), 0);
        let mut count = 0;
        for index in 0..self.targets.len() {
            chosen[count] = index as u32;
            count += usize::from(wanted(index));
        }
        chosen.truncate(count);
    }

    /// The object that the edge at `index` leads to, whether it holds it or not.
    #[inline]
    pub fn target(&self, index: usize) -> Node {
        self.targets[index] & !NON_HOLDING
    }

    /// Whether the edge at `index` keeps its target alive.
    #[inline]
    pub fn holds(&self, index: usize) -> bool {
        self.targets[index] & NON_HOLDING == 0
    }
}

/// The references of all nodes, in order of their source. An edge is its index in `targets` and `labels`.
///
/// `Edges<()>` has no labels.
pub struct Edges<Labels = Column> {
    /// The edges of node `n` are `offsets[n]..offsets[n + 1]`.
    offsets: Vec<u32>,
    /// Each edge's target, perhaps with [`NON_HOLDING`] set.
    pub targets: Vec<u32>,
    /// Each edge's position in the catalog's labels.
    pub labels: Labels,
}

impl Edges {
    /// Frees the edges of the nodes from `node` on, and forgets those nodes.
    pub fn truncate(&mut self, node: Node) {
        let count = self.offsets[node as usize] as usize;
        raw::truncate(&mut self.offsets, node as usize + 1);
        raw::truncate(&mut self.targets, count);
        self.labels.truncate(count);
    }

    /// Starts loading the targets and the labels of the edges of `node` into the cache.
    #[inline]
    pub fn prefetch_with_labels(&self, node: Node) {
        self.prefetch_edges(node);
        self.labels.prefetch(self.offsets[node as usize] as usize);
    }

    /// The name and strength of `edge`, from the catalog of the graph's `nodes`.
    #[inline]
    pub fn label<'a>(&self, nodes: &'a Nodes, edge: usize) -> &'a Label {
        &nodes.catalog.labels[self.labels.get(edge) as usize]
    }

    /// The offsets, the targets and the labels, for a pass that rewrites the targets.
    pub fn parts_mut(&mut self) -> (&[u32], &mut [u32], &Column) {
        (&self.offsets, &mut self.targets, &self.labels)
    }

    /// Adds to `seen` the `seeds`, and all that they lead to over the edges that `passes` accepts.
    pub fn mark_reachable(
        &self,
        seen: &mut BitSet,
        seeds: impl IntoIterator<Item = Node>,
        passes: impl Fn(usize) -> bool + Sync,
    ) {
        let mut flood = Flood::beyond(seen.clone(), self.node_count());
        seeds.into_iter().for_each(|seed| _ = flood.start_at(seed, seed));
        flood.run::<()>(self, |_, edge| if passes(edge) { Verdict::Follow } else { Verdict::Ignore });
        *seen = flood.reached;
    }

    pub(super) fn reserve_exact(&mut self, nodes: usize, edges: usize) {
        self.offsets.reserve_exact(nodes);
        self.targets.reserve_exact(edges);
    }

    pub(super) fn push_node(&mut self, edges: &[Edge]) {
        for edge in edges {
            self.targets.push(edge.target.0);
            self.labels.push(edge.label.0);
        }
        self.offsets.push(self.targets.len() as u32);
    }

    /// Inserts `count` nodes without edges at `first`. No edge may lead to a later node.
    pub(super) fn insert_leaves(&mut self, first: Node, count: usize) {
        let first = first as usize;
        self.offsets.splice(first..first, vec![self.offsets[first]; count]);
    }
}

impl<Labels> Edges<Labels> {
    /// Makes the edges in which those of node `n` are `offsets[n]..offsets[n + 1]` of `targets` and `labels`.
    pub fn new(offsets: Vec<u32>, targets: Vec<u32>, labels: Labels) -> Self {
        Self { offsets, targets, labels }
    }

    /// The number of edges.
    pub fn count(&self) -> usize {
        self.targets.len()
    }

    /// The number of nodes, with or without edges.
    pub fn node_count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The edges that start at `node`.
    #[inline]
    pub fn of(&self, node: Node) -> Range<usize> {
        self.offsets[node as usize] as usize..self.offsets[node as usize + 1] as usize
    }

    /// The number of edges of each of the `nodes`.
    #[inline]
    pub fn degrees(&self, nodes: Range<Node>) -> impl Iterator<Item = u32> {
        let offsets = &self.offsets[nodes.start as usize..=nodes.end as usize];
        offsets[1..].iter().zip(offsets).map(|(end, start)| end - start)
    }

    /// Passes `visit` all edges of `nodes`, in order.
    #[inline]
    pub fn for_each_run(&self, nodes: Range<Node>, mut visit: impl FnMut(Run)) {
        let [start, end] = [nodes.start, nodes.end].map(|node| self.offsets[node as usize] as usize);
        let (mut buffer, mut node) = ([0; RUN], nodes.start);
        for first in (start..end).step_by(RUN) {
            let sources = &mut buffer[..RUN.min(end - first)];
            // Each node is written at its first edge, where a later one replaces it if it has none.
            sources.fill(0);
            sources[0] = node;
            for &offset in &self.offsets[node as usize + 1..] {
                let Some(slot) = sources.get_mut(offset as usize - first) else { break };
                node += 1;
                *slot = node;
            }
            sources.iter_mut().fold(0, |last, slot| (*slot = last.max(*slot), *slot).1);
            visit(Run { first, targets: &self.targets[first..first + sources.len()], sources });
        }
    }

    /// The node that `edge` starts at. This takes a binary search.
    pub fn source(&self, edge: usize) -> Node {
        self.offsets.partition_point(|&offset| offset as usize <= edge) as Node - 1
    }

    /// The object that `edge` leads to, whether it holds it or not.
    #[inline]
    pub fn target(&self, edge: usize) -> Node {
        self.targets[edge] & !NON_HOLDING
    }

    /// Whether `edge` keeps its target alive. Every edge does until `analysis::holding` has run.
    #[inline]
    pub fn holds(&self, edge: usize) -> bool {
        self.targets[edge] & NON_HOLDING == 0
    }

    /// The targets of those edges of `node` that hold.
    #[inline]
    pub fn held_by(&self, node: Node) -> impl DoubleEndedIterator<Item = Node> {
        self.targets[self.of(node)].iter().copied().filter(|target| target & NON_HOLDING == 0)
    }

    /// Starts loading the place of the edges of `node` into the cache. [`Self::prefetch_edges`] follows a little later.
    #[inline]
    pub fn prefetch_offset(&self, node: Node) {
        raw::prefetch(&self.offsets, node as usize);
    }

    /// Starts loading the targets of the edges of `node` into the cache.
    #[inline]
    pub fn prefetch_edges(&self, node: Node) {
        raw::prefetch(&self.targets, self.offsets[node as usize] as usize);
    }
}

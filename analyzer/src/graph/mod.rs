//! The one graph that every source becomes. It knows neither where it came from nor what is asked of it.

mod bits;
mod column;
mod frontier;
mod ids;
pub mod raw;
mod retainers;
#[cfg(test)]
pub mod samples;
mod sizes;

pub use bits::{Bits, Ranks};
pub use column::{Column, ColumnSlice};
pub use frontier::Frontier;
pub use ids::Ids;
pub use retainers::Retainers;
pub use sizes::{LargeSizes, Sizes};

use heapstats_format::{Catalog, Facts, Fill, Label, Root};
use std::ops::Range;

/// An object, or after the last object a root.
pub type Node = u32;

/// Set in `Graph::targets` on an edge that refers to its target without holding it.
pub const HOLDS_NOTHING: u32 = 1 << 31;

/// What is known of each object, by node.
#[derive(Default)]
pub struct Objects {
    pub ids: Ids,
    pub types: Column,
    pub sizes: Sizes,
    /// Sorted by node.
    pub fills: Vec<CompactFill>,
}

/// A container's fill in half the space. Past 2³² elements only the ratio is kept.
#[derive(Clone, Copy)]
pub struct CompactFill {
    pub node: Node,
    pub length: u32,
    pub capacity: u32,
}

impl CompactFill {
    pub fn new(node: Node, fill: Fill) -> Self {
        let shift = 32u32.saturating_sub(fill.capacity.leading_zeros());
        Self { node, length: (fill.length >> shift) as u32, capacity: (fill.capacity >> shift) as u32 }
    }
}

/// Objects and roots with their edges, in compressed adjacency form.
#[derive(Default)]
pub struct Graph {
    /// The roots' edges are with all the others, not in here.
    pub catalog: Catalog,
    pub facts: Facts,
    pub objects: Objects,
    offsets: Vec<u32>,
    pub targets: Vec<u32>,
    pub labels: Column,
}

impl Graph {
    /// Node `n`'s edges are `offsets[n]..offsets[n + 1]` of `targets` and `labels`.
    /// The edges of the catalog's roots are moved behind them.
    pub fn new(mut catalog: Catalog, objects: Objects, offsets: Vec<u32>, targets: Vec<u32>, labels: Column) -> Self {
        let roots = std::mem::take(&mut catalog.roots);
        let mut graph = Self { catalog, facts: Facts::default(), objects, offsets, targets, labels };
        graph.add_roots(roots);
        graph
    }

    /// Adds objects without edges, each as its id, size and type.
    pub fn add_leaves(&mut self, leaves: &[(u64, u64, u32)]) {
        let first = self.object_count();
        self.objects.ids.append(Ids::pack(first as Node, &Vec::from_iter(leaves.iter().map(|leaf| leaf.0))));
        self.objects.types.widen(self.catalog.types.len());
        for &(_, size, type_id) in leaves {
            self.objects.sizes.push(size);
            self.objects.types.push(type_id);
        }
        self.offsets.splice(first..first, vec![self.offsets[first]; leaves.len()]);
    }

    pub fn add_roots(&mut self, mut roots: Vec<Root>) {
        self.labels.widen(self.catalog.labels.len());
        self.offsets.reserve_exact(roots.len());
        self.targets.reserve_exact(roots.iter().map(|root| root.edges.len()).sum());
        for root in &mut roots {
            for edge in std::mem::take(&mut root.edges) {
                self.targets.push(edge.target.0);
                self.labels.push(edge.label.0);
            }
            self.offsets.push(self.targets.len() as u32);
        }
        self.catalog.roots.append(&mut roots);
    }

    /// An edge's target, whether it holds it or not.
    #[inline]
    pub fn target(&self, edge: usize) -> Node {
        self.targets[edge] & !HOLDS_NOTHING
    }

    #[inline]
    pub fn holds(&self, edge: usize) -> bool {
        self.targets[edge] & HOLDS_NOTHING == 0
    }

    /// The node that an edge starts at.
    pub fn source(&self, edge: usize) -> Node {
        self.offsets.partition_point(|&offset| offset as usize <= edge) as Node - 1
    }

    #[inline]
    pub fn label(&self, edge: usize) -> &Label {
        &self.catalog.labels[self.labels.get(edge) as usize]
    }

    /// Adds to `seen` the seeds, and all that they lead to over the edges that `passes` accepts.
    pub fn flood(&self, seen: &mut Bits, seeds: impl IntoIterator<Item = Node>, mut passes: impl FnMut(usize) -> bool) {
        let (mut frontier, mut batch) = (Frontier::new(self.node_count()), Vec::new());
        seeds.into_iter().filter(|&seed| seen.insert(seed)).for_each(|seed| frontier.push(seed));
        while self.take_batch(&mut frontier, &mut batch) {
            batch.iter().flat_map(|&node| self.edges(node)).for_each(|edge| {
                if !seen.contains(self.target(edge)) && passes(edge) {
                    seen.insert(self.target(edge));
                    frontier.push(self.target(edge));
                }
            });
        }
    }

    /// The frontier's next nodes, with their edges on the way into the cache. Returns whether there are any.
    #[inline]
    pub fn take_batch(&self, frontier: &mut Frontier, batch: &mut Vec<Node>) -> bool {
        frontier.take(batch);
        batch.iter().for_each(|&node| self.prefetch_offset(node));
        for &node in &*batch {
            self.prefetch_edges(node);
            self.labels.prefetch(self.edges(node).start);
        }
        !batch.is_empty()
    }

    pub fn object_count(&self) -> usize {
        self.objects.sizes.small.len()
    }

    pub fn node_count(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn edge_count(&self) -> usize {
        self.offsets[self.node_count()] as usize
    }

    pub fn roots(&self) -> Range<Node> {
        self.object_count() as Node..self.node_count() as Node
    }

    /// Zero for anything but an object.
    #[inline]
    pub fn size(&self, node: Node) -> u64 {
        self.objects.sizes.get(node)
    }

    /// The bytes of a container's storage that hold no element.
    pub fn spare_bytes(&self, fill: CompactFill) -> u64 {
        let unused = u128::from(self.size(fill.node)) * u128::from(fill.capacity - fill.length);
        (unused / u128::from(fill.capacity.max(1))) as u64
    }

    #[inline]
    pub fn edges(&self, node: Node) -> Range<usize> {
        self.offsets[node as usize] as usize..self.offsets[node as usize + 1] as usize
    }

    /// The objects that `node` holds, which is all that it refers to until `analysis::holding` has run.
    #[inline]
    pub fn held_by(&self, node: Node) -> impl Iterator<Item = Node> {
        self.targets[self.edges(node)].iter().copied().filter(|target| target & HOLDS_NOTHING == 0)
    }

    /// The first half of asking for a node's edges ahead of time.
    #[inline]
    pub fn prefetch_offset(&self, node: Node) {
        raw::prefetch(&self.offsets, node as usize);
    }

    /// The second half, for when the offset has arrived.
    #[inline]
    pub fn prefetch_edges(&self, node: Node) {
        raw::prefetch(&self.targets, self.offsets[node as usize] as usize);
    }

    /// For a pass that rewrites the targets: the offsets, the targets and the labels.
    pub fn adjacency_mut(&mut self) -> (&[u32], &mut [u32], &Column) {
        (&self.offsets, &mut self.targets, &self.labels)
    }
}

/// `0..count` in pieces that are worth a task. They do not depend on the number of threads.
pub fn batches(count: usize) -> Vec<Range<u32>> {
    const BATCH: usize = 1 << 17;
    (0..count).step_by(BATCH).map(|start| start as u32..(start + BATCH).min(count) as u32).collect()
}

/// Each batch of nodes, with the part of `by_edge` that belongs to its edges and the index of the first of them.
pub fn edge_batches<'a, T>(offsets: &[u32], mut by_edge: &'a mut [T]) -> Vec<(Range<Node>, &'a mut [T], usize)> {
    let part = |nodes: Range<Node>| {
        let edges = offsets[nodes.start as usize] as usize..offsets[nodes.end as usize] as usize;
        (nodes, take_front(&mut by_edge, edges.len()), edges.start)
    };
    batches(offsets.len() - 1).into_iter().map(part).collect()
}

/// Takes the first `count` items off a slice that is being shared out among tasks.
pub fn take_front<'a, T>(slice: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    let (front, rest) = std::mem::take(slice).split_at_mut(count);
    *slice = rest;
    front
}

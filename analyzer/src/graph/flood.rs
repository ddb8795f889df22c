//! A breadth-first search that uses every core.
//!
//! It takes all nodes of a large level at once, in ascending order. So it reads the graph in sweeps, and keeps many loads in
//! flight where a depth-first search would wait for each.

use super::bit_set::SharedBitSet;
use super::{BitSet, Edges, Node, raw};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// With fewer nodes waiting, and fewer edges from the next one, one thread is faster.
const LEAST_SHARED: usize = 2048;
/// So many nodes make one task, and so many edges of a node that has more.
const TASK: usize = 1024;
/// Found nodes are sorted while they are fewer than one in so many. More are read off a bit set.
const SPARSE: usize = 2048;

/// What a search does with an edge to a node that it has not reached.
pub enum Verdict<Note> {
    /// Go on to the target.
    Follow,
    /// Leave the edge, and give the caller this note.
    Defer(Note),
    /// Leave the edge.
    Ignore,
}

/// A search in progress. Its order is the same for any number of threads; which parent a node gets is not.
pub struct Flood {
    /// The nodes that have been reached.
    pub reached: BitSet,
    /// Those nodes, each after its parent.
    pub order: Vec<Node>,
    /// By node, the one from which it was reached. Two more places follow those of the graph's nodes.
    pub parents: Vec<Node>,
    /// The nodes in `order`. While threads are at work, `reached` has more.
    listed: BitSet,
    /// How many nodes of `order` have had their edges followed.
    done: usize,
}

impl Flood {
    /// A search that has reached none of so many `nodes`.
    pub fn new(nodes: usize) -> Self {
        Self { parents: raw::zeroed(nodes + 2), ..Self::beyond(BitSet::new(nodes), nodes) }
    }

    /// A search that stops at the `seen` ones of so many `nodes`, and keeps no parents.
    pub fn beyond(seen: BitSet, nodes: usize) -> Self {
        Self { listed: seen.clone(), reached: seen, order: raw::with_capacity(nodes + 2), parents: Vec::new(), done: 0 }
    }

    /// Reaches `node` from `parent`, and returns whether it is new.
    #[inline]
    pub fn start_at(&mut self, node: Node, parent: Node) -> bool {
        let is_new = self.reached.insert(node);
        if is_new {
            self.listed.insert(node);
            self.parents.get_mut(node as usize).into_iter().for_each(|slot| *slot = parent);
            self.order.push(node);
        }
        is_new
    }

    /// Puts one of the two nodes that follow the graph's into the order. No node may be waiting.
    pub fn add_made_up(&mut self, node: Node, parent: Node) {
        self.parents[node as usize] = parent;
        self.order.push(node);
        self.done += 1;
    }

    /// Searches until no node is waiting. `judge` gets an edge and its source. Returns its notes, in no fixed order.
    pub fn run<Note: Send>(&mut self, edges: &Edges, judge: impl Fn(Node, usize) -> Verdict<Note> + Sync) -> Vec<Note> {
        let mut notes = Vec::new();
        let mut level_end = self.done;
        while let Some(&node) = self.order.get(self.done) {
            if self.done == level_end {
                level_end = self.order.len();
            }
            if level_end - self.done >= LEAST_SHARED || edges.of(node).len() >= LEAST_SHARED {
                notes.extend(self.expand_level(edges, level_end, &judge));
                continue;
            }
            prefetch_ahead(edges, &self.order[self.done..]);
            self.done += 1;
            for edge in edges.of(node) {
                if self.reached.contains(edges.target(edge)) {
                    continue;
                }
                match judge(node, edge) {
                    Verdict::Follow => _ = self.start_at(edges.target(edge), node),
                    Verdict::Defer(note) => notes.push(note),
                    Verdict::Ignore => {}
                }
            }
        }
        notes
    }

    /// Follows the edges of the waiting nodes up to that `end` in the order, in parallel.
    fn expand_level<Note: Send>(
        &mut self,
        edges: &Edges,
        end: usize,
        judge: &(impl Fn(Node, usize) -> Verdict<Note> + Sync),
    ) -> Vec<Note> {
        let level = Level { edges, judge, reached: self.reached.shared(), parents: raw::atomic_u32(&mut self.parents) };
        let tasks = self.order[self.done..end].par_chunks(TASK);
        let mut found =
            tasks.fold(Found::default, |found, nodes| level.expand(nodes, found)).reduce(Found::default, Found::join);
        self.done = end;
        if found.count < edges.node_count() / SPARSE {
            found.nodes.sort_unstable();
            found.nodes.iter().for_each(|&node| _ = self.listed.insert(node));
            self.order.extend(found.nodes);
        } else {
            self.listed.absorb(&self.reached, &mut self.order);
        }
        found.notes
    }
}

/// Starts loading the edges of the nodes that come a little after the first of `nodes`.
#[inline]
fn prefetch_ahead(edges: &Edges, nodes: &[Node]) {
    if let Some(ahead) = nodes.first_chunk::<17>() {
        edges.prefetch_offset(ahead[16]);
        edges.prefetch_with_labels(ahead[8]);
    }
}

/// What the tasks of one level share.
struct Level<'a, Judge> {
    edges: &'a Edges,
    judge: &'a Judge,
    reached: SharedBitSet<'a>,
    parents: &'a [AtomicU32],
}

/// What some tasks have found.
struct Found<Note> {
    count: usize,
    /// The new nodes, as long as they are sparse.
    nodes: Vec<Node>,
    notes: Vec<Note>,
    /// The sources and the edges that are still to be judged.
    candidates: Vec<(Node, u32)>,
}

impl<Note> Default for Found<Note> {
    fn default() -> Self {
        Self { count: 0, nodes: Vec::new(), notes: Vec::new(), candidates: Vec::new() }
    }
}

impl<Note> Found<Note> {
    fn join(mut self, other: Self) -> Self {
        self.count += other.count;
        self.nodes.extend(other.nodes);
        self.notes.extend(other.notes);
        self
    }
}

impl<Note: Send, Judge: Fn(Node, usize) -> Verdict<Note> + Sync> Level<'_, Judge> {
    fn expand(&self, nodes: &[Node], mut found: Found<Note>) -> Found<Note> {
        for (index, &node) in nodes.iter().enumerate() {
            prefetch_ahead(self.edges, &nodes[index..]);
            match self.edges.of(node) {
                edges if edges.len() >= LEAST_SHARED => found = found.join(self.expand_wide(node, edges)),
                edges => found.candidates.extend(edges.map(|edge| (node, edge as u32))),
            }
        }
        self.claim(found)
    }

    #[cold]
    fn expand_wide(&self, node: Node, edges: Range<usize>) -> Found<Note> {
        let expand_part = |mut found: Found<Note>, first: usize| {
            found.candidates.extend((first..edges.end.min(first + TASK)).map(|edge| (node, edge as u32)));
            self.claim(found)
        };
        edges
            .clone()
            .into_par_iter()
            .step_by(TASK)
            .fold(Found::default, expand_part)
            .reduce(Found::default, Found::join)
    }

    /// Judges the candidates, and reaches the targets of those that are followed.
    ///
    /// Each step has a loop of its own: an atomic write would wait for every store before it.
    fn claim(&self, mut found: Found<Note>) -> Found<Note> {
        let target = |edge: u32| self.edges.target(edge as usize);
        raw::retain_unpredictable(&mut found.candidates, |(_, edge)| !self.reached.contains(target(edge)));
        raw::retain_unpredictable(&mut found.candidates, |(source, edge)| match (self.judge)(source, edge as usize) {
            Verdict::Follow => true,
            Verdict::Defer(note) => {
                found.notes.push(note);
                false
            }
            Verdict::Ignore => false,
        });
        raw::retain_unpredictable(&mut found.candidates, |(_, edge)| self.reached.insert(target(edge)));
        for &(source, edge) in found.candidates.iter().take_while(|_| !self.parents.is_empty()) {
            self.parents[target(edge) as usize].store(source, Relaxed);
        }
        found.count += found.candidates.len();
        if found.count < self.edges.node_count() / SPARSE {
            found.nodes.extend(found.candidates.iter().map(|&(_, edge)| target(edge)));
        }
        found.candidates.clear();
        found
    }
}

#[test]
fn nearer_nodes_come_first() {
    use heapstats_format::Strength::Owning;
    let mut sample = super::samples::Sample::with_degree(&mut fastrand::Rng::with_seed(1), 100_000, 4, &[Owning]);
    sample.objects[0].2.extend((1..9).map(|node| (node, Owning)));
    // A wide node in the middle of a small level.
    sample.objects[4].2.extend((10..5000).map(|node| (node, Owning)));
    let edges = sample.graph().edges;
    let mut flood = Flood::new(edges.node_count());
    flood.start_at(0, 0);
    flood.run::<()>(&edges, |_, _| Verdict::Follow);
    let distances = petgraph::algo::dijkstra(
        &petgraph::Graph::<(), ()>::from_edges((0..edges.count()).map(|edge| (edges.source(edge), edges.target(edge)))),
        0.into(),
        None,
        |_| 1,
    );
    assert!(flood.order.len() == distances.len() && distances.len() > 30_000);
    assert!(flood.order.iter().map(|&node| distances[&petgraph::graph::NodeIndex::from(node)]).is_sorted());
}

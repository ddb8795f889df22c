//! The small graph among the children of the dominator tree's top, and its strongly connected components.
//!
//! Those children are called heads: they are the roots, and the objects that several roots share. An edge that enters
//! a head's subtree from outside always leads to the head itself. So the edges among heads say who reaches what.

use crate::analysis::tree::{Position, Tree};
use crate::graph::{BitSet, Edges, Node, Nodes, RankIndex, batches, raw};
use rayon::prelude::*;

/// The vertex that stands for all heads in the giant component.
const GIANT: u32 = 0;

/// The graph with a vertex for each head, and an edge where one head's subtree holds another head.
pub struct HeadGraph {
    /// The heads in preorder. The node above everything unreachable is not among them.
    heads: Vec<Position>,
    vertex_of_head: Vec<u32>,
    /// The successors of vertex `v` are `targets[offsets[v]..offsets[v + 1]]`.
    offsets: Vec<u32>,
    targets: Vec<u32>,
}

/// The acyclic graph of the strongly connected components of a [`HeadGraph`].
pub struct Components {
    /// The heads in preorder. Other fields refer to a head by its index in this list.
    pub heads: Vec<Position>,
    /// The component of each head.
    pub component_of_head: Vec<u32>,
    /// The number of components.
    pub count: usize,
    /// The edges between components, in topological order of their sources.
    pub edges: Vec<(u32, u32)>,
    /// The heads that are roots and lead to something shared.
    pub sharing_roots: Vec<u32>,
}

/// The edges that one task found, as runs of consecutive edges from one vertex.
#[derive(Default)]
struct EdgeRuns {
    /// Each run's source, and its number of edges.
    runs: Vec<(u32, u32)>,
    targets: Vec<u32>,
}

impl HeadGraph {
    /// Finds the edges among the heads of `tree`. The nodes in `giant` are all reached by the same roots.
    pub fn new(nodes: &Nodes, edges: &Edges, tree: &Tree<()>, giant: &BitSet) -> Self {
        let heads: Vec<Position> =
            tree.children(Position::TOP).take_while(|&head| head != tree.unreachable()).collect();
        let mut last_vertex = GIANT;
        let next_vertex = |&head: &Position| {
            if giant.contains(tree.node(head)) {
                return GIANT;
            }
            last_vertex += 1;
            last_vertex
        };
        let vertex_of_head = heads.iter().map(next_vertex).collect();
        let mut graph = Self { heads, vertex_of_head, offsets: vec![0; last_vertex as usize + 2], targets: Vec::new() };
        if graph.heads.len() > nodes.roots().len() {
            let pieces = graph.find_edges(edges, tree, giant);
            graph.store_edges(pieces);
        }
        graph
    }

    fn find_edges(&self, edges: &Edges, tree: &Tree<()>, giant: &BitSet) -> Vec<EdgeRuns> {
        let mut is_head = BitSet::new(edges.node_count());
        let mut has_own_vertex = BitSet::new(tree.len());
        let mut is_below_giant = BitSet::new(tree.len());
        for (&head, &vertex) in self.heads.iter().zip(&self.vertex_of_head) {
            is_head.insert(tree.node(head));
            if vertex == GIANT {
                tree.subtree(head).for_each(|position| _ = is_below_giant.insert(position.0));
            } else {
                has_own_vertex.insert(head.0);
            }
        }
        let ranks = RankIndex::new(has_own_vertex);
        let vertex_of = |head: Node| if giant.contains(head) { GIANT } else { 1 + ranks.of(tree.position(head).0) };
        // The edges within the giant component are most of all edges, and say nothing.
        let heads_held_by = |node: Node, is_in_giant: bool| {
            let held = edges.held_by(node).filter(move |&target| !(is_in_giant && giant.contains(target)));
            held.filter(|&target| is_head.contains(target))
        };
        // This pass reads the edges in the order of the nodes, which is fast. The next one can then skip most nodes.
        let mut holds_a_head = BitSet::new(tree.len());
        let marks = holds_a_head.shared();
        batches(edges.node_count()).into_par_iter().for_each_init(Vec::new, |chosen, nodes| {
            edges.for_each_run(nodes, |run| {
                let source = |index: u32| tree.position(run.sources[index as usize]).0;
                run.select(chosen, |index| run.holds(index) & is_head.contains(run.target(index)));
                raw::retain_unpredictable(chosen, |index| {
                    !(giant.contains(run.target(index as usize)) & is_below_giant.contains(source(index)))
                });
                chosen
                    .iter()
                    .map(|&index| source(index))
                    .filter(|&at| !marks.contains(at))
                    .for_each(|at| _ = marks.insert(at));
            })
        });
        let edges_from = |batch: std::ops::Range<u32>| {
            let sources: Vec<Position> = holds_a_head.within(batch).map(Position).collect();
            let EdgeRuns { mut runs, mut targets } = EdgeRuns::default();
            let mut head = self.heads.partition_point(|head| Some(head) <= sources.first()).saturating_sub(1);
            for (index, &position) in sources.iter().enumerate() {
                if let Some(ahead) = sources.get(index..index + 17) {
                    edges.prefetch_offset(tree.node(ahead[16]));
                    edges.prefetch_edges(tree.node(ahead[8]));
                }
                head += self.heads[head + 1..].iter().take_while(|&&next| next <= position).count();
                let (vertex, own_head) = (self.vertex_of_head[head], tree.node(self.heads[head]));
                let mut length = runs.pop_if(|run| run.0 == vertex).map_or(0, |run| run.1 as usize);
                for target in heads_held_by(tree.node(position), vertex == GIANT).filter(|&target| target != own_head) {
                    // Looking a few edges back removes most duplicates, and the rest do no harm.
                    if !targets[targets.len() - length.min(8)..].contains(&target) {
                        targets.push(target);
                        length += 1;
                    }
                }
                runs.push((vertex, length as u32));
            }
            targets.iter_mut().for_each(|target| *target = vertex_of(*target));
            EdgeRuns { runs, targets }
        };
        batches(tree.unreachable().index()).into_par_iter().map(edges_from).collect()
    }

    /// Sorts the edges by their source into `offsets` and `targets`.
    fn store_edges(&mut self, pieces: Vec<EdgeRuns>) {
        for &(vertex, length) in pieces.iter().flat_map(|piece| &piece.runs) {
            self.offsets[vertex as usize + 1] += length;
        }
        // Each vertex's end starts out as its start, and moves on as its edges are stored.
        let mut total = 0;
        for offset in &mut self.offsets {
            total += std::mem::replace(offset, total);
        }
        self.targets = raw::zeroed(total as usize);
        for EdgeRuns { runs, targets } in pieces {
            let mut rest = &targets[..];
            for (vertex, length) in runs {
                let (run, later) = rest.split_at(length as usize);
                let end = &mut self.offsets[vertex as usize + 1];
                self.targets[*end as usize..][..run.len()].copy_from_slice(run);
                *end += length;
                rest = later;
            }
        }
    }

    fn successors(&self, vertex: u32) -> &[u32] {
        &self.targets[self.offsets[vertex as usize] as usize..self.offsets[vertex as usize + 1] as usize]
    }

    /// Merges each strongly connected component into one vertex.
    pub fn condense(self, nodes: &Nodes, tree: &Tree<()>) -> Components {
        let (component, order) = self.find_components();
        let count = component.iter().max().map_or(0, |&last| last as usize + 1);
        let mut last_source = vec![u32::MAX; count];
        let mut edges = Vec::new();
        for vertex in order {
            let from = component[vertex as usize];
            for to in self.successors(vertex).iter().map(|&next| component[next as usize]) {
                if to != from && std::mem::replace(&mut last_source[to as usize], from) != from {
                    edges.push((from, to));
                }
            }
        }
        let is_sharing_root = |&head: &u32| {
            nodes.root_index(tree.node(self.heads[head as usize])).is_some()
                && !self.successors(self.vertex_of_head[head as usize]).is_empty()
        };
        let sharing_roots = (0..self.heads.len() as u32).filter(is_sharing_root).collect();
        let mut component_of_head = self.vertex_of_head;
        component_of_head.iter_mut().for_each(|slot| *slot = component[*slot as usize]);
        Components { heads: self.heads, component_of_head, count, edges, sharing_roots }
    }

    /// Returns each vertex's component, and the vertices in topological order of their components.
    ///
    /// This is Pearce's form of Tarjan's algorithm. A vertex's `rank` is first its search index, then the least index
    /// that it reaches, and at last its component's number. Those numbers count down from above every index.
    fn find_components(&self) -> (Vec<u32>, Vec<u32>) {
        /// Is set on a vertex in `calls` while it may still be the first of its component.
        const MAY_BE_FIRST: u32 = 1 << 31;
        let count = self.offsets.len() as u32 - 1;
        let mut rank = raw::zeroed::<u32>(count as usize);
        let mut order = raw::with_capacity(count as usize);
        // The search's stack: each vertex, with the number of its edges that are done.
        let mut calls = Vec::<(u32, u32)>::new();
        // The vertices that are searched, and have no component yet.
        let mut unassigned = Vec::new();
        let (mut index, mut component) = (1, count);
        for start in 0..count {
            if rank[start as usize] == 0 {
                rank[start as usize] = index;
                index += 1;
                calls.push((start | MAY_BE_FIRST, 0));
            }
            while let Some((flagged, edge)) = calls.last_mut() {
                let vertex = *flagged & !MAY_BE_FIRST;
                if let Some(&next) = self.successors(vertex).get(*edge as usize) {
                    if rank[next as usize] == 0 {
                        rank[next as usize] = index;
                        index += 1;
                        self.successors(next).iter().take(4).for_each(|&far| raw::prefetch(&rank, far as usize));
                        calls.push((next | MAY_BE_FIRST, 0));
                        continue;
                    }
                    if rank[next as usize] < rank[vertex as usize] {
                        rank[vertex as usize] = rank[next as usize];
                        *flagged = vertex;
                    }
                    *edge += 1;
                    continue;
                }
                let is_first = *flagged & MAY_BE_FIRST != 0;
                calls.pop();
                unassigned.push(vertex);
                if is_first {
                    let least = rank[vertex as usize];
                    while let Some(member) = unassigned.pop_if(|&mut member| rank[member as usize] >= least) {
                        rank[member as usize] = component;
                        index -= 1;
                        order.push(member);
                    }
                    component -= 1;
                }
            }
        }
        rank.iter_mut().for_each(|rank| *rank -= component + 1);
        order.reverse();
        (rank, order)
    }
}

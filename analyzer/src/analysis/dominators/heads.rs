//! Finds heads, the nodes whose immediate dominator is the top, by passes over the edges that every core takes part in.
//!
//! A node's *region* is the nearest head above it in the spanning tree. If an edge leads from one region into another,
//! its target has two paths from the top that share no node. So it is a head too, and starts a region of its own.
//! In a tangled heap a few rounds of this explain nearly every edge.

use crate::graph::{BitSet, Edges, NON_HOLDING, Node, SharedBitSet, batches, raw};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The source and the target of edges that the dominators still depend on: they are not the tree's, and lead to no head.
pub type OpenEdges = Vec<Vec<(Node, Node)>>;

/// A round takes a pass over the nodes. That pays only with an open edge for each so many of them.
const NODES_PER_EDGE: usize = 16;
/// How many edges ahead the loads of a loop start.
const AHEAD: usize = 16;
/// So many nodes make one task.
const RUN: usize = 1 << 16;
/// So many edges are tested for being detours at a time, each for so many steps up the tree.
const CLIMBERS: usize = 1024;
const MOST_STEPS: usize = 8;
/// A sample has up to so many edges from each of so many nodes.
const SAMPLED_EDGES: usize = 64;
const SAMPLED_NODES: usize = 1 << 14;
/// The rounds pay if one in so many edges leads to a head from the start.
const LEAST_SHARE: usize = 32;

/// Whether the graph has many edges beside the tree's, and next to none in a sample of them leads to a head.
pub fn are_of_no_help(edges: &Edges, parents: &[Node], edges_beside: usize) -> bool {
    if edges_beside <= edges.node_count() / 2 {
        return false;
    }
    let sources = (0..edges.node_count() as Node).step_by(edges.node_count() / SAMPLED_NODES + 1);
    let pairs = sources.flat_map(|node| edges.held_by(node).take(SAMPLED_EDGES).map(move |target| (node, target)));
    let sample = Vec::from_iter(pairs.filter(|&(source, target)| parents[target as usize] != source));
    let (mut heads, mut links) = (children_of_top(parents), raw::zeroed(parents.len()));
    split_regions(parents, &mut heads, &mut links, |regions| regions.split_by(&sample));
    let explained = sample.iter().filter(|&&(_, target)| heads.contains(target)).count();
    log::debug!("{explained} of {} sampled edges lead to a head", sample.len());
    explained * LEAST_SHARE < sample.len()
}

fn children_of_top(parents: &[Node]) -> BitSet {
    BitSet::from_fn(parents.len(), |node| parents[node as usize] as usize == parents.len() - 1)
}

/// Hangs the heads that it finds from the top, which is the last node of `parents`. Returns all known heads.
///
/// `edges_beside` is the number of edges that hold, and are not the tree's.
pub fn lift(edges: &Edges, parents: &mut [Node], edges_beside: usize) -> (BitSet, OpenEdges) {
    let top = parents.len() as Node - 1;
    let mut heads = children_of_top(parents);
    let is_worth_a_round = |count: usize| count * NODES_PER_EDGE >= top as usize;
    let (mut links, node_batches) = (raw::zeroed(parents.len()), batches(edges.node_count()));
    // The first round reads the graph itself: a list of so many edges would set the peak of memory.
    if is_worth_a_round(edges_beside / 4) {
        round(parents, &mut heads, &mut links, |regions| {
            node_batches.par_iter().for_each_init(Vec::new, |pairs, nodes| {
                for_each_run(edges, nodes.clone(), pairs, |pairs| regions.split_by(pairs));
            })
        });
    }
    let find_open = |pairs: &mut Vec<_>, nodes: &Range<Node>| {
        let mut open = Vec::new();
        for_each_run(edges, nodes.clone(), pairs, |pairs| {
            raw::retain_unpredictable(pairs, |(_, target)| !heads.contains(target));
            pairs.iter().for_each(|&(_, target)| raw::prefetch(parents, target as usize));
            raw::retain_unpredictable(pairs, |(source, target)| parents[target as usize] != source);
            open.extend_from_slice(pairs);
        });
        open.shrink_to_fit();
        open
    };
    let mut open: OpenEdges = node_batches.par_iter().map_init(Vec::new, find_open).collect();
    let count = |open: &OpenEdges| open.iter().map(Vec::len).sum::<usize>();
    drop_detours(parents, &heads, &mut open);
    let mut before = usize::MAX;
    while is_worth_a_round(count(&open)) && count(&open) < before / 4 * 3 {
        before = count(&open);
        round(parents, &mut heads, &mut links, |regions| open.par_iter().for_each(|pairs| regions.split_by(pairs)));
        open.par_iter_mut().for_each(|pairs| raw::retain_unpredictable(pairs, |(_, target)| !heads.contains(target)));
    }
    log::debug!("of {edges_beside} edges beside the spanning tree, {} lead to no known head", count(&open));
    (heads, open)
}

/// Drops the `open` edges that change no dominator, because all ways to their source lead through their target or its parent.
///
/// Such are a pointer back to an owner, and a record's pointer to its own key.
fn drop_detours(parents: &[Node], heads: &BitSet, open: &mut OpenEdges) {
    // The parent of any other node is its dominator.
    let mut doubtful = heads.clone();
    let marks = doubtful.shared();
    let targets = open.par_iter().flat_map_iter(|pairs| pairs.iter().map(|&(_, target)| target));
    targets.filter(|&target| !marks.contains(target)).for_each(|target| _ = marks.insert(target));
    open.par_iter_mut().for_each_init(Vec::new, |climbing, pairs| {
        const DROPPED: Node = Node::MAX;
        for pairs in pairs.chunks_mut(CLIMBERS) {
            // All climb together, so that their loads overlap: an index, an ancestor of the source, and the target's parent.
            climbing.clear();
            climbing.extend((0u32..).zip(&*pairs).map(|(index, &(from, to))| (index, from, parents[to as usize])));
            for _ in 0..MOST_STEPS {
                raw::retain_unpredictable(climbing, |(index, ancestor, parent)| {
                    let (source, target) = &mut pairs[index as usize];
                    let is_detour = (ancestor == *target) | (ancestor == parent);
                    *source = std::hint::select_unpredictable(is_detour, DROPPED, *source);
                    !is_detour & !doubtful.contains(ancestor)
                });
                climbing.iter_mut().for_each(|(_, ancestor, _)| *ancestor = parents[*ancestor as usize]);
            }
            // Where most of the edges stay, so does the core.
            if pairs.iter().filter(|&&(source, _)| source == DROPPED).count() < pairs.len() / 4 {
                break;
            }
        }
        raw::retain_unpredictable(pairs, |(source, _)| source != DROPPED);
    });
}

/// Gives `visit` the edges of `nodes` that hold, a run at a time, in the buffer `pairs`.
fn for_each_run(
    edges: &Edges,
    nodes: Range<Node>,
    pairs: &mut Vec<(Node, Node)>,
    mut visit: impl FnMut(&mut Vec<(Node, Node)>),
) {
    edges.for_each_run(nodes, |run| {
        pairs.clear();
        pairs.extend(run.sources.iter().copied().zip(run.targets.iter().copied()));
        raw::retain_unpredictable(pairs, |(_, target)| target & NON_HOLDING == 0);
        visit(pairs);
    });
}

/// Has `split` look at the open edges, and adds the heads that it finds. `links` is room for a word by node.
fn split_regions(parents: &[Node], heads: &mut BitSet, links: &mut [Node], split: impl FnOnce(&Regions)) {
    let top = parents.len() as Node - 1;
    links.par_chunks_mut(RUN).zip(parents.par_chunks(RUN)).enumerate().for_each(|(run, (links, parents))| {
        for ((node, link), &parent) in ((run * RUN) as Node..).zip(links).zip(parents) {
            *link = if parent == top { node } else { parent };
        }
    });
    let mut found = heads.clone();
    split(&Regions { heads, links: raw::atomic_u32(links), found: found.shared() });
    *heads = found;
}

/// Does [`split_regions`], and hangs the new heads from the top.
fn round(parents: &mut [Node], heads: &mut BitSet, links: &mut [Node], split: impl FnOnce(&Regions)) {
    let top = parents.len() as Node - 1;
    split_regions(parents, heads, links, split);
    parents.par_chunks_mut(RUN).enumerate().for_each(|(run, parents)| {
        for (node, parent) in ((run * RUN) as Node..).zip(parents) {
            *parent = std::hint::select_unpredictable(heads.contains(node), top, *parent);
        }
    });
}

/// The regions at the start of a round, and the heads that are known by now.
struct Regions<'a> {
    heads: &'a BitSet,
    /// For a head itself, and for another node an ancestor in its region.
    links: &'a [AtomicU32],
    found: SharedBitSet<'a>,
}

impl Regions<'_> {
    /// The head of the region of `node`. The path to it is halved on the way.
    #[inline]
    fn of(&self, mut node: Node) -> Node {
        loop {
            let above = self.links[node as usize].load(Relaxed);
            if self.heads.contains(above) {
                return above;
            }
            let further = self.links[above as usize].load(Relaxed);
            self.links[node as usize].store(further, Relaxed);
            node = further;
        }
    }

    /// Makes a head of the target of each of the `pairs` that leads into another region.
    fn split_by(&self, pairs: &[(Node, Node)]) {
        for (index, &(source, target)) in pairs.iter().enumerate() {
            if let Some(ahead) = pairs.get(index..=index + AHEAD) {
                raw::prefetch(self.links, ahead[AHEAD].1 as usize);
                let (source, target) = ahead[AHEAD / 2];
                raw::prefetch(self.links, self.links[source as usize].load(Relaxed) as usize);
                raw::prefetch(self.links, self.links[target as usize].load(Relaxed) as usize);
            }
            if !self.found.contains(target) && self.of(source) != self.of(target) {
                self.found.insert(target);
            }
        }
    }
}

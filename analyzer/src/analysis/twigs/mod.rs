//! Twigs are the small subtrees in which every object has exactly one reference to it, and that lead to nothing else.
//!
//! In most heaps they are most objects: strings, buffers and plain records. A twig's edges all hold, and each comes from
//! its target's dominator. So the passes that decide such things run only on the rest of the graph, which is the *trunk*.
//! `search` finds the twigs, [`Twigs::cut`] takes them off, and `graft` writes them straight into the finished tree.

mod graft;
mod search;

use crate::graph::{BitSet, Column, Edges, Graph, NON_HOLDING, Node, Objects, RankIndex, Sizes, raw};
use rayon::prelude::*;
use search::Weights;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// So many nodes make one task.
const TASK: usize = 1 << 14;
/// A node with more edges than this is shared out among tasks, each of which gets so many.
const SPAN: usize = 1 << 16;

/// The twigs of a graph that has been reduced to its trunk.
pub struct Twigs {
    /// The objects and the edges of the whole graph.
    objects: Objects,
    edges: Edges,
    weights: Weights,
    /// For each node of the trunk, its node in the whole graph.
    members: Vec<Node>,
    /// For each node of the trunk, the number of objects in its twigs.
    loads: Vec<u32>,
}

/// What one task makes of some nodes of the trunk.
#[derive(Default)]
struct Part {
    /// The edges that stay, as the whole graph numbers them, and where those of each node end.
    edges: Vec<u32>,
    ends: Vec<u32>,
}

impl Twigs {
    /// Reduces `graph` to its trunk, if that saves enough. The trunk's objects have no ids, and its facts are not renumbered.
    pub fn cut(graph: &mut Graph) -> Option<Self> {
        let weights = Weights::find(graph)?;
        let trunk = weights.trunk();
        let mut members = raw::with_capacity(trunk.len());
        BitSet::new(graph.nodes.count()).absorb(&trunk, &mut members);
        log::debug!("{} of {} nodes are in no twig", members.len(), graph.nodes.count());
        let mut loads = raw::zeroed(members.len());
        let edges = edges_among(&graph.edges, &weights, &members, &RankIndex::new(trunk), &mut loads);
        let objects = select(&graph.nodes.objects, &members[..members.len() - graph.nodes.roots().len()]);
        let objects = std::mem::replace(&mut graph.nodes.objects, objects);
        Some(Self { objects, edges: std::mem::replace(&mut graph.edges, edges), weights, members, loads })
    }

    /// The node of the whole graph that is `node` of the trunk.
    pub fn in_whole(&self, node: Node) -> Node {
        self.members[node as usize]
    }

    /// For each node of the trunk, the number of objects in its twigs.
    pub fn loads(&self) -> &[u32] {
        &self.loads
    }

    /// Marks those edges of the whole graph that do not hold in the `trunk`.
    fn copy_marks(&mut self, trunk: &Edges) {
        let (offsets, targets, _) = self.edges.parts_mut();
        let targets = raw::atomic_u32(targets);
        self.members.par_iter().enumerate().with_min_len(TASK).for_each(|(index, &node)| {
            let kept = trunk.of(index as Node);
            if kept.clone().any(|edge| !trunk.holds(edge)) {
                let all = &targets[offsets[node as usize] as usize..offsets[node as usize + 1] as usize];
                let to_trunk = all.iter().filter(|slot| self.weights.of_twig(slot.load(Relaxed)) == 0);
                for (slot, _) in to_trunk.zip(kept).filter(|&(_, edge)| !trunk.holds(edge)) {
                    slot.fetch_or(NON_HOLDING, Relaxed);
                }
            }
        });
    }
}

/// The types and the sizes of the objects that are `chosen`.
fn select(objects: &Objects, chosen: &[Node]) -> Objects {
    let mut small = raw::zeroed(chosen.len());
    small
        .par_iter_mut()
        .zip(chosen)
        .with_min_len(TASK)
        .for_each(|(slot, &it)| *slot = objects.sizes.small[it as usize]);
    let large =
        objects.sizes.large.iter().filter_map(|(node, &size)| Some((chosen.binary_search(node).ok()? as Node, size)));
    Objects {
        types: objects.types.select(chosen),
        sizes: Sizes { small, large: large.collect() },
        ..Objects::default()
    }
}

/// The edges among the `members` of the trunk, which `numbers` numbers. Sets each member's entry of `loads`.
fn edges_among(whole: &Edges, weights: &Weights, members: &[Node], numbers: &RankIndex, loads: &mut [u32]) -> Edges {
    let sort = |edges: Range<usize>, kept: &mut Vec<u32>| {
        let weight = |edge: usize| {
            weights.prefetch_beyond(whole, edge);
            let weight = weights.of_twig(whole.targets[edge]);
            kept.extend((weight == 0).then_some(edge as u32));
            weight
        };
        edges.map(weight).sum::<u32>()
    };
    let sort_wide = |edges: Range<usize>, kept: &mut Vec<u32>| {
        let sort_span = |span| {
            let mut kept = Vec::new();
            (sort(span, &mut kept), kept)
        };
        let (loads, parts): (Vec<u32>, Vec<_>) = spans(edges).map(sort_span).unzip();
        kept.extend(parts.concat());
        loads.iter().sum()
    };
    let task = |(nodes, loads): (&[Node], &mut [u32])| {
        let mut part = Part { edges: Vec::with_capacity(nodes.len()), ends: Vec::with_capacity(nodes.len()) };
        for (edges, load) in nodes.iter().map(|&node| whole.of(node)).zip(loads) {
            *load = if edges.len() > SPAN { sort_wide(edges, &mut part.edges) } else { sort(edges, &mut part.edges) };
            part.ends.push(part.edges.len() as u32);
        }
        part
    };
    let parts: Vec<Part> = members.par_chunks(TASK).zip(loads.par_chunks_mut(TASK)).map(task).collect();
    let mut offsets = raw::with_capacity(members.len() + 1);
    let mut targets = raw::with_capacity(parts.iter().map(|part| part.edges.len()).sum());
    offsets.push(0);
    for Part { edges, ends } in parts {
        offsets.extend(ends.iter().map(|end| end + targets.len() as u32));
        targets.extend(edges);
    }
    let labels: Column = whole.labels.select(&targets);
    targets.par_iter_mut().with_min_len(TASK).for_each(|slot| *slot = numbers.of(whole.targets[*slot as usize]));
    Edges::new(offsets, targets, labels)
}

/// Splits the `edges` of a wide node into pieces that are each worth a task.
fn spans(edges: Range<usize>) -> impl IndexedParallelIterator<Item = Range<usize>> {
    edges.clone().into_par_iter().step_by(SPAN).map(move |first| first..edges.end.min(first + SPAN))
}

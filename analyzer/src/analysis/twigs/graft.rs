//! Writes the twigs into the positions that the dominator tree of the trunk has kept free for them.

use super::{SPAN, TASK, Twigs, spans};
use crate::analysis::steps::{StepWriter, Steps};
use crate::analysis::tree::{Position, Tree, TreeWriter};
use crate::graph::{Edges, Graph, Node, raw};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// So many twigs are written together, level by level, so that their loads from memory overlap.
const TWIGS_AT_ONCE: usize = 512;
/// The twigs of a wide node are sorted into so many ranges of nodes. Later passes then find neighbours in the cache.
const RANGES: usize = 512;
/// How many objects ahead the loads of a loop start.
const AHEAD: usize = 12;

impl Twigs {
    /// Makes the trunk in `graph` whole again, and completes its `tree` and its `steps`.
    ///
    /// If the caller `keeps_edges`, those that do not hold in the trunk are marked in the whole too.
    pub fn graft(mut self, graph: &mut Graph, tree: &mut Tree<()>, steps: &mut Steps, keeps_edges: bool) {
        if keeps_edges {
            self.copy_marks(&graph.edges);
        }
        let trunk = tree.renumber(&self.members, self.edges.node_count());
        let (tree, steps) = (&tree.writer(), &steps.writer());
        let writer = || Writer { twigs: &self, tree, steps, level: Vec::new(), children: Vec::new() };
        let members = self.members.par_chunks(TASK).zip(trunk.par_chunks(TASK).zip(self.loads.par_chunks(TASK)));
        members.for_each_init(writer, |writer, (nodes, (positions, loads))| {
            for (index, (&node, &load)) in nodes.iter().zip(loads).enumerate().filter(|(_, (_, load))| **load > 0) {
                positions.get(index + AHEAD).inspect(|&&ahead| tree.prefetch_end(Position(ahead)));
                let (edges, first) = (self.edges.of(node), tree.end(Position(positions[index])).0 - load);
                match edges.len() > SPAN {
                    true => writer.add_wide(edges, first),
                    false => {
                        writer.add(edges.map(|edge| (self.edges.target(edge), self.edges.labels.get(edge))), first)
                    }
                }
            }
            writer.finish();
        });
        (graph.nodes.objects, graph.edges) = (self.objects, self.edges);
    }
}

/// An object that has its position, and whose children have none yet.
#[derive(Clone, Copy)]
struct Placed {
    node: Node,
    position: u32,
}

/// One task's part of the graft.
struct Writer<'a> {
    twigs: &'a Twigs,
    tree: &'a TreeWriter<'a>,
    steps: &'a StepWriter<'a>,
    level: Vec<Placed>,
    /// The children of a level, each with its label. The first child of an object has its position, and the others 0.
    children: Vec<(Node, u32, u32)>,
}

impl Writer<'_> {
    /// Writes the twigs among the `targets`, which each have the label of their edge, from the position `next` on.
    #[inline]
    fn add(&mut self, targets: impl Iterator<Item = (Node, u32)>, mut next: u32) {
        for (node, label) in targets {
            next = self.write(node, label, next);
            if self.level.len() >= TWIGS_AT_ONCE {
                self.finish();
            }
        }
    }

    /// Writes `node` at `position`, unless it is of the trunk. Returns the position after its subtree.
    #[inline(always)]
    fn write(&mut self, node: Node, label: u32, position: u32) -> u32 {
        let weight = self.twigs.weights.of_twig(node);
        if weight > 0 {
            self.tree.write(node, Position(position)..Position(position + weight));
            self.steps.write(Position(position), label);
        }
        raw::push_if(&mut self.level, Placed { node, position }, weight > 1);
        position + weight
    }

    /// Writes all that is below the objects which have been written.
    fn finish(&mut self) {
        let Twigs { edges, weights, .. } = self.twigs;
        let mut children = std::mem::take(&mut self.children);
        while !self.level.is_empty() {
            for (index, &Placed { node, position }) in self.level.iter().enumerate() {
                self.level.get(index + 2 * AHEAD).inspect(|ahead| edges.prefetch_offset(ahead.node));
                self.level.get(index + AHEAD).inspect(|ahead| edges.prefetch_with_labels(ahead.node));
                let firsts = [position + 1].into_iter().chain(std::iter::repeat(0));
                children.extend(
                    edges.of(node).zip(firsts).map(|(edge, first)| (edges.target(edge), edges.labels.get(edge), first)),
                );
            }
            self.level.clear();
            let mut next = 0;
            for (index, &(node, label, first)) in children.iter().enumerate() {
                if let Some(&(ahead, ..)) = children.get(index + 2 * AHEAD) {
                    weights.prefetch(ahead);
                    self.tree.prefetch_position(ahead);
                }
                next = self.write(node, label, std::hint::select_unpredictable(first == 0, next, first));
            }
            children.clear();
        }
        self.children = children;
    }

    /// Like [`Self::add`] for the many `edges` of one node, on every core.
    #[cold]
    fn add_wide(&self, edges: Range<usize>, first: u32) {
        let Twigs { weights, edges: all, .. } = self.twigs;
        let sorted = by_target(all, edges);
        let load = |targets: &[[u32; 2]]| targets.iter().map(|&[node, _]| weights.of_twig(node)).sum();
        let mut firsts: Vec<u32> = sorted.par_chunks(TASK).map(load).collect();
        firsts.iter_mut().fold(first, |next, slot| next + std::mem::replace(slot, next));
        let writer = || Writer { level: Vec::new(), children: Vec::new(), ..*self };
        sorted.par_chunks(TASK).zip(firsts).for_each_init(writer, |writer, (targets, first)| {
            writer.add(targets.iter().map(|&[node, label]| (node, label)), first);
            writer.finish();
        });
    }
}

/// The target and the label of each of the `edges`, roughly in order of target.
fn by_target(all: &Edges, edges: Range<usize>) -> Vec<[u32; 2]> {
    let shift = all.node_count().div_ceil(RANGES).next_power_of_two().ilog2();
    let range_of = |edge: usize| (all.target(edge) >> shift) as usize % RANGES;
    let count = |span: Range<usize>| {
        let mut counts = [0u32; RANGES];
        span.for_each(|edge| counts[range_of(edge)] += 1);
        counts
    };
    // Each count turns into the index of the first of its edges.
    let (mut starts, mut total) = (spans(edges.clone()).map(count).collect::<Vec<_>>(), 0);
    for range in 0..RANGES {
        starts.iter_mut().for_each(|starts| total += std::mem::replace(&mut starts[range], total));
    }
    let mut sorted = raw::zeroed::<[u32; 2]>(edges.len());
    let slots = raw::atomic_u32(sorted.as_flattened_mut());
    spans(edges).zip(starts).for_each(|(span, mut next)| {
        for edge in span {
            let index = 2 * next[range_of(edge)] as usize;
            next[range_of(edge)] += 1;
            slots[index].store(all.target(edge), Relaxed);
            slots[index + 1].store(all.labels.get(edge), Relaxed);
        }
    });
    sorted
}

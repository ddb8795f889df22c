//! Nodes that are known to all lead to each other.
//!
//! A tangled heap has one giant strongly connected component, and searching it for its components would take as long
//! as finding the dominators. But that search has already passed along a long cycle in it, which a few sweeps grow.

use crate::graph::{Bits, Graph};

const SWEEPS: usize = 3;

/// The longest cycle that the depth-first search saw, in its numbers.
pub struct Cycle {
    pub members: Bits,
    /// The descendants of its first member.
    pub reached: std::ops::Range<u32>,
}

impl Cycle {
    /// `last` is a descendant of `first`, with an edge back to it.
    pub fn new(first: u32, last: u32, count: usize, parent: impl Fn(u32) -> u32) -> Self {
        let mut members = Bits::new(count);
        std::iter::successors(Some(last), |&number| (number > first).then(|| parent(number)))
            .for_each(|number| _ = members.insert(number));
        let end =
            (last + 1..count as u32).find(|&number| parent(number) < first || first == last).unwrap_or(count as u32);
        Self { members, reached: first..end }
    }

    /// By node.
    pub fn grow(&self, graph: &Graph, number_of: &[u32]) -> Bits {
        if self.reached.len() < graph.node_count() / 8 {
            return Bits::new(graph.node_count());
        }
        let mut knot = Bits::from_fn(graph.node_count(), |node| self.members.contains(number_of[node as usize]));
        for _ in 0..SWEEPS {
            let joins = |node| {
                self.reached.contains(&number_of[node as usize]) && graph.held_by(node).any(|next| knot.contains(next))
            };
            knot = Bits::from_fn(graph.node_count(), |node| knot.contains(node) || joins(node));
        }
        knot
    }
}

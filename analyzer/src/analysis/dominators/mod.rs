//! Immediate dominators. Most objects get theirs without a depth-first search, which is serial and waits for memory.
//!
//! They start from any spanning tree, in which each object's dominators are among its ancestors.
//!
//! 1. `heads` finds objects that only the top dominates. The references to those no longer matter, nor do short detours.
//! 2. The references that are left beside the tree's own, with the ancestors of their ends, make the `core`. Outside
//!    it, an object's parent is its dominator.
//! 3. `semi_nca` searches only the core.
//!
//! A tangle that one root holds has no heads, and is all core. It is searched `whole`, which saves those steps.

mod core;
mod heads;
mod semi_nca;
mod sparse_stack;
mod whole;

use super::holding::SpanningTree;
use crate::graph::{Edges, Node, invert};
use rayon::prelude::*;

/// So many nodes make one task.
const TASK: usize = 1 << 16;

/// The immediate dominators of a graph, in the numbers that the order of its spanning tree gives the nodes.
pub struct Dominators {
    /// Each node's number. One more node, after the roots, stands above everything unreachable.
    pub number_of: Vec<u32>,
    /// For each number, the number of its immediate dominator, which is always smaller. 0 is the top.
    pub dominator: Vec<u32>,
}

/// Finds the immediate dominators over the `edges` that hold. `tree` spans them.
pub fn compute(edges: &Edges, SpanningTree { order, mut parents, edges_beside }: SpanningTree) -> Dominators {
    if heads::are_of_no_help(edges, &parents, edges_beside) {
        whole::solve(edges, &mut parents);
    } else if edges_beside > 0 {
        let (heads, open) = heads::lift(edges, &mut parents, edges_beside);
        core::solve(edges, &mut parents, &heads, open);
    }
    let mut number_of = invert(&order, order.len());
    // Two loops, so that no load depends on another.
    let mut dominator: Vec<Node> = order;
    dominator.par_iter_mut().with_min_len(TASK).for_each(|slot| *slot = parents[*slot as usize]);
    dominator.par_iter_mut().with_min_len(TASK).for_each(|slot| *slot = number_of[*slot as usize]);
    number_of.pop();
    Dominators { number_of, dominator }
}

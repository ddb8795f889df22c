//! The search of a whole graph, for one whose core would be nearly all of it.

use super::{TASK, invert, semi_nca};
use crate::graph::{Column, Edges, Node};
use rayon::prelude::*;

/// Replaces the parent of each node by its immediate dominator.
pub fn solve(edges: &Edges, parents: &mut [Node]) {
    let (unreachable, top) = (edges.node_count() as Node, edges.node_count() as Node + 1);
    let parents = &mut parents[..edges.node_count()];
    let children_of = |above: Node| (0..).zip(&*parents).filter(move |&(_, &parent)| parent == above);
    let starts = Vec::from_iter(children_of(top).chain(children_of(unreachable)).map(|(node, _)| node));
    let first_entry = starts.iter().copied().find(|&start| parents[start as usize] == unreachable);
    let (number_of, mut dominator) = semi_nca::compute::<Column>(edges, &starts);

    let mut node_of = invert(&number_of, dominator.len());
    // No edge that holds leads between the reachable nodes and the others, which are therefore numbered last.
    let first_unreachable = first_entry.map_or(dominator.len(), |entry| number_of[entry as usize] as usize);
    let (of_reachable, of_unreachable) = dominator.split_at_mut(first_unreachable);
    for (numbers, above) in [(of_reachable, top), (of_unreachable, unreachable)] {
        node_of[0] = above;
        numbers.par_iter_mut().with_min_len(TASK).for_each(|slot| *slot = node_of[*slot as usize]);
    }
    let slots = parents.par_iter_mut().zip(&number_of).with_min_len(TASK);
    slots.for_each(|(slot, &number)| *slot = dominator[number as usize]);
}

#[test]
fn the_whole_and_the_core_give_the_same_dominators() {
    use heapstats_format::Strength::{Borrowed, Guessed, Owning, Stray, Weak};
    for seed in 0..300 {
        let strengths = if seed % 2 == 0 { &[Owning][..] } else { &[Owning, Owning, Borrowed, Guessed, Stray, Weak] };
        let mut graph = crate::graph::samples::Sample::random(seed, 300, strengths).graph();
        let (tree, _) = crate::analysis::holding::resolve(&mut graph);
        let (mut by_core, mut by_whole) = (tree.parents.clone(), tree.parents);
        let (heads, open) = super::heads::lift(&graph.edges, &mut by_core, tree.edges_beside);
        super::core::solve(&graph.edges, &mut by_core, &heads, open);
        solve(&graph.edges, &mut by_whole);
        assert_eq!(by_whole, by_core, "seed {seed}");
    }
}

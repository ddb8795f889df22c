//! A cheap way to find a large set of nodes that exactly the same roots lead to.
//!
//! A tangled heap has one giant strongly connected component, and searching it for its components would take as long
//! as finding the dominators. But that search has already passed along a long cycle in it, and has numbered much of what
//! the cycle leads to. The roots that reach the cycle reach all of that, and the others are soon traced.

use crate::graph::{BitSet, Graph, Node};

/// A cycle that the depth-first search came across, in its preorder numbers.
pub struct Cycle {
    members: BitSet,
    /// The descendants of the cycle's first member.
    reached: std::ops::Range<u32>,
}

impl Cycle {
    /// The cycle from `first` down to its descendant `last`, which has an edge back to it. `parents` is the tree of the
    /// search.
    pub fn new(first: u32, last: u32, parents: &[u32]) -> Self {
        let count = parents.len();
        let parent = |number: u32| parents[number as usize];
        let mut members = BitSet::new(count);
        std::iter::successors(Some(last), |&number| (number > first).then(|| parent(number)))
            .for_each(|number| _ = members.insert(number));
        let end =
            (last + 1..count as u32).find(|&number| parent(number) < first || first == last).unwrap_or(count as u32);
        Self { members, reached: first..end }
    }

    /// The nodes that are reached by the roots that lead to this cycle, and by no others.
    ///
    /// The set is empty if it would be small, or too much work to find.
    pub fn giant_component(&self, graph: &Graph, number_of: &[u32]) -> BitSet {
        let count = graph.nodes.count();
        match (self.reached.len() >= count / 8).then(|| self.reached_by_other_roots(graph, number_of)).flatten() {
            Some(apart) => {
                BitSet::from_fn(count, |node| self.reached.contains(&number_of[node as usize]) && !apart.contains(node))
            }
            None => BitSet::new(count),
        }
    }

    /// All that is reached by the roots that do not lead to the cycle, unless that is too much work to find.
    fn reached_by_other_roots(&self, graph: &Graph, number_of: &[u32]) -> Option<BitSet> {
        let mut seen = BitSet::new(graph.nodes.count());
        let mut leads_to_cycle = seen.clone();
        // The visits of searches that did reach the cycle, and had to be undone.
        let mut wasted = 0;
        // A breadth-first search: each node, and the index of the one that it was reached from.
        let mut queue: Vec<(Node, u32)> = Vec::new();
        for root in graph.nodes.roots() {
            queue.clear();
            queue.push((root, 0));
            seen.insert(root);
            let is_goal = |node: Node| leads_to_cycle.contains(node) || self.members.contains(number_of[node as usize]);
            let mut next = 0;
            while let Some(&(node, _)) = queue.get(next).filter(|&&(node, _)| !is_goal(node)) {
                queue.extend(
                    graph.edges.held_by(node).filter(|&target| seen.insert(target)).map(|target| (target, next as u32)),
                );
                next += 1;
            }
            if next < queue.len() {
                let path =
                    std::iter::successors(Some(next), |&position| (position > 0).then(|| queue[position].1 as usize));
                path.for_each(|position| _ = leads_to_cycle.insert(queue[position].0));
                queue.iter().for_each(|&(node, _)| seen.remove(node));
                wasted += queue.len();
            }
            if wasted > graph.nodes.count() + 1000 {
                return None;
            }
        }
        Some(seen)
    }
}

//! Nodes that exactly the same roots lead to.
//!
//! A tangled heap has one giant strongly connected component, and searching it for its components would take as long
//! as finding the dominators. But that search has already passed along a long cycle in it, and has numbered much of what
//! the cycle leads to. The roots that reach the cycle reach all of that, and the others are soon traced.

use crate::graph::{Bits, Graph, Node};

/// The longest cycle that the depth-first search saw, in its numbers.
pub struct Cycle {
    pub members: Bits,
    /// The descendants of its first member.
    pub reached: std::ops::Range<u32>,
}

impl Cycle {
    /// `last` is a descendant of `first`, with an edge back to it.
    pub fn new(first: u32, last: u32, parents: &[u32]) -> Self {
        let (count, parent) = (parents.len(), |number: u32| parents[number as usize]);
        let mut members = Bits::new(count);
        std::iter::successors(Some(last), |&number| (number > first).then(|| parent(number)))
            .for_each(|number| _ = members.insert(number));
        let end =
            (last + 1..count as u32).find(|&number| parent(number) < first || first == last).unwrap_or(count as u32);
        Self { members, reached: first..end }
    }

    /// By node. It may be empty.
    pub fn knot(&self, graph: &Graph, number_of: &[u32]) -> Bits {
        let count = graph.node_count();
        match (self.reached.len() >= count / 8).then(|| self.reached_by_other_roots(graph, number_of)).flatten() {
            Some(apart) => {
                Bits::from_fn(count, |node| self.reached.contains(&number_of[node as usize]) && !apart.contains(node))
            }
            None => Bits::new(count),
        }
    }

    /// All that the roots lead to which do not lead to the cycle. Nothing if that is too much work to find out.
    fn reached_by_other_roots(&self, graph: &Graph, number_of: &[u32]) -> Option<Bits> {
        let (mut seen, mut leads, mut wasted) = (Bits::new(graph.node_count()), Bits::new(graph.node_count()), 0);
        // Each node, and the position of the one before it.
        let mut queue: Vec<(Node, u32)> = Vec::new();
        for root in graph.roots() {
            queue.clear();
            queue.push((root, 0));
            seen.insert(root);
            let is_goal = |node: Node| leads.contains(node) || self.members.contains(number_of[node as usize]);
            let mut next = 0;
            while let Some(&(node, _)) = queue.get(next).filter(|&&(node, _)| !is_goal(node)) {
                queue.extend(
                    graph.held_by(node).filter(|&target| seen.insert(target)).map(|target| (target, next as u32)),
                );
                next += 1;
            }
            if next < queue.len() {
                let path =
                    std::iter::successors(Some(next), |&position| (position > 0).then(|| queue[position].1 as usize));
                path.for_each(|position| _ = leads.insert(queue[position].0));
                queue.iter().for_each(|&(node, _)| seen.remove(node));
                wasted += queue.len();
            }
            if wasted > graph.node_count() + 1000 {
                return None;
            }
        }
        Some(seen)
    }
}

//! A cheap way to find a large set of nodes that exactly the same roots lead to.
//!
//! A tangled heap has one giant strongly connected component, and a search for components is serial. But a short search
//! finds a long cycle in it, and every core helps to find what that leads to. The roots that reach the cycle reach all
//! of that, and the others are soon traced.

use crate::analysis::tree::{Position, Tree};
use crate::graph::{BitSet, Graph, Node};
use rustc_hash::FxHashMap;

/// With less than one head in so many nodes, the search for components is short anyway.
const NODES_PER_HEAD: usize = 16;
/// The search for a cycle starts from so many places.
const STARTS: usize = 8;

/// The nodes that are reached by the roots that lead to one long cycle, and by no others.
///
/// The set is empty if it would save little, or be too much work to find.
pub fn find(graph: &Graph, tree: &Tree<()>) -> BitSet {
    let count = graph.nodes.count();
    let has_many_heads =
        tree.children(Position::TOP).nth(count / NODES_PER_HEAD + graph.nodes.roots().len() + 1).is_some();
    let cycle = if has_many_heads { longest_cycle(graph, tree) } else { Vec::new() };
    let Some(apart) = cycle.first().and_then(|_| reached_by_other_roots(graph, &cycle)) else {
        return BitSet::new(count);
    };
    let mut reached = BitSet::new(count);
    graph.edges.mark_reachable(&mut reached, cycle, |edge| graph.edges.holds(edge));
    reached.without(&apart)
}

/// The members of the longest cycle that a few short depth-first searches of what is reachable come across.
fn longest_cycle(graph: &Graph, tree: &Tree<()>) -> Vec<Node> {
    const LEFT: usize = usize::MAX;
    let (count, most_steps) = (graph.nodes.count(), graph.nodes.count() / 256 + 256);
    let (mut longest, mut depth_of) = (Vec::new(), FxHashMap::default());
    let part = |index: usize| (index * count / STARTS) as Node..((index + 1) * count / STARTS) as Node;
    for start in (0..STARTS).filter_map(|index| part(index).find(|&node| tree.position(node) < tree.unreachable())) {
        let mut path = vec![(start, graph.edges.held_by(start))];
        depth_of.clear();
        depth_of.insert(start, 0);
        for _ in 0..most_steps {
            let Some((node, targets)) = path.last_mut() else { break };
            let Some(target) = targets.next() else {
                depth_of.insert(*node, LEFT);
                path.pop();
                continue;
            };
            match *depth_of.entry(target).or_insert(path.len()) {
                depth if depth == path.len() => path.push((target, graph.edges.held_by(target))),
                // Only a much longer one is worth copying.
                depth if depth != LEFT && path.len() - depth > longest.len() / 4 * 5 + 1 => {
                    longest = path[depth..].iter().map(|&(node, _)| node).collect();
                }
                _ => {}
            }
        }
    }
    longest
}

/// All that is reached by the roots that do not lead to the `cycle`, unless that is too much work to find.
fn reached_by_other_roots(graph: &Graph, cycle: &[Node]) -> Option<BitSet> {
    let mut seen = BitSet::new(graph.nodes.count());
    let mut leads_to_cycle = seen.clone();
    cycle.iter().for_each(|&node| _ = leads_to_cycle.insert(node));
    // The visits of searches that did reach the cycle, and had to be undone.
    let mut wasted = 0;
    // A breadth-first search: each node, and the index of the one that it was reached from.
    let mut queue: Vec<(Node, u32)> = Vec::new();
    for root in graph.nodes.roots() {
        queue.clear();
        queue.push((root, 0));
        seen.insert(root);
        let mut next = 0;
        while let Some(&(node, _)) = queue.get(next).filter(|&&(node, _)| !leads_to_cycle.contains(node)) {
            let targets = graph.edges.held_by(node).filter(|&target| seen.insert(target));
            queue.extend(targets.map(|target| (target, next as u32)));
            next += 1;
        }
        if next < queue.len() {
            let path = std::iter::successors(Some(next), |&index| (index > 0).then(|| queue[index].1 as usize));
            path.for_each(|index| _ = leads_to_cycle.insert(queue[index].0));
            queue.iter().for_each(|&(node, _)| seen.remove(node));
            wasted += queue.len();
        }
        if wasted > graph.nodes.count() + 1000 {
            return None;
        }
    }
    Some(seen)
}

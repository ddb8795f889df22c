//! The references that close a leaked cycle. One of them is the one to make weak.

use super::steps::{StepId, Steps};
use super::tree::{Position, Tree};
use crate::graph::{Graph, Node, OrderedMap};
use heapstats_format::Strength;
use rustc_hash::FxHashSet;

/// Cycles are traced for at most so many types, and each through at most so many objects.
const MAX_CYCLES: usize = 256;
const MAX_VISITS: usize = 10_000;

/// A shortest way from an unreachable object back to itself.
pub struct Cycle {
    /// The object at which the dominator tree enters the cycle.
    pub entry: Position,
    /// Each step, with the object that it leads to. The last leads to the entry.
    pub links: Vec<(StepId, Position)>,
}

/// One cycle for each type among the objects at which the `leaked` cycles are entered.
pub fn find(graph: &Graph, tree: &Tree<()>, steps: &Steps, leaked: impl Iterator<Item = Node>) -> Vec<Cycle> {
    let mut seen_types = FxHashSet::default();
    let examples = leaked.filter(|&node| seen_types.insert(graph.nodes.objects.types.get(node as usize)));
    let cycle = |entry: Node| {
        let link = |edge| (steps.of_label(graph.edges.labels.get(edge)), tree.position(graph.edges.target(edge)));
        Some(Cycle { entry: tree.position(entry), links: way_back(graph, entry)?.into_iter().map(link).collect() })
    };
    examples.take(MAX_CYCLES).filter_map(cycle).collect()
}

/// The edges of a shortest way from `start` to itself, without any that only borrows.
fn way_back(graph: &Graph, start: Node) -> Option<Vec<usize>> {
    let may_own = |&edge: &usize| !matches!(graph.label(edge).strength, Strength::Borrowed | Strength::Weak);
    // The objects in the order in which they were found, each with the edge that led to it and that edge's source.
    let mut found = OrderedMap::<Node, (usize, Node)>::default();
    let mut node = start;
    for visits in 0..MAX_VISITS {
        for edge in graph.edges.of(node).filter(may_own).take(MAX_VISITS) {
            found.entry(graph.edges.target(edge)).or_insert((edge, node));
        }
        if let Some(&last) = found.get(&start) {
            let before = |&(_, source): &(usize, Node)| (source != start).then(|| found[&source]);
            let mut edges: Vec<usize> = std::iter::successors(Some(last), before).map(|(edge, _)| edge).collect();
            edges.reverse();
            return Some(edges);
        }
        node = *found.get_index(visits).filter(|_| found.len() < 10 * MAX_VISITS)?.0;
    }
    None
}

//! The objects where several paths meet, and the references that lead to them.
//!
//! The dominator tree hangs such an object below the last thing that all its paths have in common, which may be the top.
//! `homes` moves it below one of the objects that refer to it. It needs these edges after all others have been freed.

use super::steps::{StepId, Steps};
use super::tree::{Position, Tree};
use crate::graph::{BitSet, Graph, Node, Nodes, RankIndex, batches, raw};
use heapstats_format::{Strength, Type};
use rayon::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

/// The most references that are kept. The joins that have the least memory for each of theirs are left out.
const MAX_REFERENCES: u64 = 1 << 20;
/// The same for a heap that knows the user's source, where a home says much more than a dominator does.
const MAX_REFERENCES_WITH_AUTHORSHIP: u64 = 8 << 20;
/// What the objects below a join are taken to weigh, since their sizes are not added up yet.
const TYPICAL_BYTES: u64 = 64;

/// A reference that holds a join, from outside of what that join dominates.
#[derive(Clone, Copy)]
pub struct Reference {
    /// The object or root that has the reference.
    pub source: Position,
    /// The join.
    pub target: Position,
    /// The step from the one to the other.
    pub step: StepId,
    /// Whether it is a library's pointer that need not own its target, such as a link in an intrusive list.
    pub is_link: bool,
    /// Whether it leads from one node of a list or a tree to another.
    pub is_recursive: bool,
}

/// The reachable objects that their dominator holds only through others.
pub struct Joins {
    positions: BitSet,
    /// The positions that have any of the `references`.
    sources: BitSet,
    /// In order of source.
    references: Vec<Reference>,
    /// The joins that are in the midst of a list or a tree, each with every step by which another node refers to it.
    /// It is sorted.
    linked_nodes: Vec<(Position, StepId)>,
}

impl Joins {
    /// Finds the objects that several roots share, and if the user's source is known also the joins below one root.
    pub fn new(graph: &Graph, tree: &Tree<()>, steps: &Steps) -> Self {
        let is_object = |&position: &Position| (tree.node(position) as usize) < graph.nodes.object_count();
        let (candidates, budget): (Vec<Position>, _) = if graph.nodes.facts.authorship.is_empty() {
            (tree.children(Position::TOP).filter(is_object).collect(), MAX_REFERENCES)
        } else {
            let reachable = (1..tree.unreachable().0).map(Position);
            (reachable.filter(|&at| steps.is_indirect(at)).filter(is_object).collect(), MAX_REFERENCES_WITH_AUTHORSHIP)
        };
        let mut joins = Self {
            positions: BitSet::new(tree.len()),
            sources: BitSet::new(tree.len()),
            references: vec![],
            linked_nodes: vec![],
        };
        if candidates.is_empty() {
            return joins;
        }
        let chosen = within_budget(graph, tree, candidates, budget);
        chosen.iter().for_each(|position| _ = joins.positions.insert(position.0));
        let reference = |(node, edge): (Node, usize)| {
            let (source, target) = (tree.position(node), tree.position(graph.edges.target(edge)));
            let step = steps.of_label(graph.edges.labels.get(edge));
            let is_link = graph.label(edge).strength != Strength::Owning && steps.folded(step) != step;
            let is_recursive = is_recursive(&graph.nodes, node, graph.edges.target(edge));
            (source < tree.unreachable() && source != target).then_some(Reference {
                source,
                target,
                step,
                is_link,
                is_recursive,
            })
        };
        joins.references = edges_into(graph, &nodes_at(tree, &chosen)).filter_map(reference).collect();
        let is_from_outside = |reference: &Reference| !tree.is_below(reference.source, reference.target);
        joins.linked_nodes = linked_nodes(&joins.references, tree, is_from_outside);
        joins.references.retain(is_from_outside);
        joins.references.par_sort_unstable_by_key(|reference| {
            (reference.source, reference.target, reference.step, reference.is_link)
        });
        joins.references.iter().for_each(|reference| _ = joins.sources.insert(reference.source.0));
        log::debug!("{} shared objects have {} references", chosen.len(), joins.references.len());
        joins
    }

    /// Whether the object at `position` is a join.
    #[inline]
    pub fn contains(&self, position: Position) -> bool {
        self.positions.contains(position.0)
    }

    /// Every reference to a join.
    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    /// How many kinds of link lead to the join at `position` from other nodes of its list or tree.
    ///
    /// That is 0 if it is no such node, or if it dominates all those that refer to it.
    pub fn link_kinds(&self, position: Position) -> usize {
        let first = self.linked_nodes.partition_point(|&(node, _)| node < position);
        self.linked_nodes[first..].iter().take_while(|&&(node, _)| node == position).count()
    }

    /// The indexes among [`Self::references`] of those that start at `source`.
    #[inline]
    pub fn references_from(&self, source: Position) -> std::ops::Range<usize> {
        if !self.sources.contains(source.0) {
            return 0..0;
        }
        let first = self.references.partition_point(|reference| reference.source < source);
        first..first + self.references[first..].iter().take_while(|reference| reference.source == source).count()
    }
}

/// Whether `source` and `target` are objects of one type, whose name means the same wherever it is met.
fn is_recursive(nodes: &Nodes, source: Node, target: Node) -> bool {
    let type_of = |node: Node| &nodes.catalog.types[nodes.objects.types.get(node as usize) as usize];
    let Type { name, generic, .. } = type_of(target);
    (source as usize) < nodes.object_count() && !generic && !name.is_empty() && type_of(source).name == *name
}

/// The target and step of each recursive reference, for the targets that have one that `is_from_outside`.
fn linked_nodes(
    references: &[Reference],
    tree: &Tree<()>,
    is_from_outside: impl Fn(&Reference) -> bool,
) -> Vec<(Position, StepId)> {
    let links = references.iter().filter(|reference| reference.is_recursive);
    let mut wanted = BitSet::new(tree.len());
    links.clone().for_each(|link| wanted.insert_if(link.target.0, is_from_outside(link)));
    let mut nodes: Vec<_> =
        links.filter(|link| wanted.contains(link.target.0)).map(|it| (it.target, it.step)).collect();
    nodes.par_sort_unstable();
    nodes.dedup();
    nodes
}

fn nodes_at(tree: &Tree<()>, positions: &[Position]) -> BitSet {
    let mut nodes = BitSet::new(tree.len());
    positions.iter().for_each(|&position| _ = nodes.insert(tree.node(position)));
    nodes
}

/// The edges that hold one of the `targets`, each with its source.
fn edges_into(graph: &Graph, targets: &BitSet) -> impl ParallelIterator<Item = (Node, usize)> {
    let edges = &graph.edges;
    let of_node = move |node: Node| {
        let wanted = edges.of(node).filter(move |&edge| targets.contains(edges.target(edge)) && edges.holds(edge));
        wanted.map(move |edge| (node, edge))
    };
    batches(graph.nodes.count()).into_par_iter().flat_map_iter(move |nodes| nodes.flat_map(of_node))
}

/// As many of the `joins` as have `budget` references together. Those with the most bytes for each reference stay.
fn within_budget(graph: &Graph, tree: &Tree<()>, mut joins: Vec<Position>, budget: u64) -> Vec<Position> {
    if graph.edges.count() as u64 <= budget {
        return joins;
    }
    let nodes = nodes_at(tree, &joins);
    let (numbers, mut degrees) = (RankIndex::new(nodes.clone()), raw::zeroed::<u32>(joins.len()));
    let slots = raw::atomic_u32(&mut degrees);
    edges_into(graph, &nodes).for_each(|(_, edge)| {
        // Past the budget the count makes no difference, and threads would fight over it.
        let slot = &slots[numbers.of(graph.edges.target(edge)) as usize];
        if u64::from(slot.load(Relaxed)) <= budget {
            slot.fetch_add(1, Relaxed);
        }
    });
    let degree = |join: Position| u64::from(degrees[numbers.of(tree.node(join)) as usize]);
    // Joins are kept or left out by the power of two of their worth, so that alike ones fare alike.
    let worth = |join: Position| {
        let bytes = graph.nodes.size(tree.node(join)) + TYPICAL_BYTES * tree.descendant_count(join) as u64;
        if degree(join) > budget / 2 { 0 } else { (bytes / degree(join).max(1) + 2).ilog2() as usize }
    };
    let mut references_by_worth = [0; 64];
    joins.iter().for_each(|&join| references_by_worth[worth(join)] += degree(join));
    let fits = |&least: &usize| references_by_worth[least..].iter().sum::<u64>() <= budget;
    let least = (0..64).find(fits).unwrap_or(64);
    joins.retain(|&join| worth(join) >= least);
    joins
}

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

/// A reference that holds a join.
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
    /// In order of source.
    references: Vec<Reference>,
    /// Numbers the positions that have any of the `references`.
    sources: RankIndex,
    /// The index of the first reference of each of those positions, and then the number of references.
    starts: Vec<u32>,
    /// The result of [`count_link_kinds`].
    link_kinds: Vec<u8>,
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
        let chosen = within_budget(graph, tree, candidates, budget);
        let mut references = references_to(graph, tree, steps, &chosen);
        let is_from_outside = |reference: &Reference| !tree.is_below(reference.source, reference.target);
        let link_kinds = count_link_kinds(&references, tree, is_from_outside);
        references.retain(is_from_outside);
        references.par_sort_unstable_by_key(|it| (it.source, it.target, it.step, it.is_link));
        log::debug!("{} shared objects have {} references", chosen.len(), references.len());

        let (mut positions, mut sources) = (BitSet::new(tree.len()), BitSet::new(tree.len() + 1));
        chosen.iter().for_each(|position| _ = positions.insert(position.0));
        let firsts = (0..).zip(&references).filter(|(_, reference)| sources.insert(reference.source.0));
        let starts = firsts.map(|(index, _)| index).chain([references.len() as u32]).collect();
        Self { positions, references, sources: RankIndex::new(sources), starts, link_kinds }
    }

    /// Whether the object at `position` is a join.
    #[inline]
    pub fn contains(&self, position: Position) -> bool {
        self.positions.contains(position.0)
    }

    /// Every reference to a join from outside of what that join dominates.
    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    /// How many kinds of link lead to the join at `position` from other nodes of its list or tree.
    ///
    /// That is 0 if it is no such node, or if it dominates all those that refer to it.
    pub fn link_kinds(&self, position: Position) -> u8 {
        self.link_kinds.get(position.index()).copied().unwrap_or(0)
    }

    /// The indexes among [`Self::references`] of those that start at `source`.
    #[inline]
    pub fn references_from(&self, source: Position) -> std::ops::Range<usize> {
        let start = |position: u32| self.starts[self.sources.of(position) as usize] as usize;
        if self.sources.contains(source.0) { start(source.0)..start(source.0 + 1) } else { 0..0 }
    }
}

/// The references from reachable nodes that hold one of the `joins`.
fn references_to(graph: &Graph, tree: &Tree<()>, steps: &Steps, joins: &[Position]) -> Vec<Reference> {
    if joins.is_empty() {
        return Vec::new();
    }
    let reference = |(node, edge): (Node, usize)| {
        let (source, target) = (tree.position(node), tree.position(graph.edges.target(edge)));
        let step = steps.of_label(graph.edges.labels.get(edge));
        let is_link = graph.label(edge).strength != Strength::Owning && steps.folded(step) != step;
        let is_recursive = is_recursive(&graph.nodes, node, graph.edges.target(edge));
        Reference { source, target, step, is_link, is_recursive }
    };
    let is_wanted =
        |reference: &Reference| reference.source < tree.unreachable() && reference.source != reference.target;
    edges_into(graph, &nodes_at(tree, joins)).map(reference).filter(is_wanted).collect()
}

/// Whether `source` and `target` are objects of one type, whose name means the same wherever it is met.
fn is_recursive(nodes: &Nodes, source: Node, target: Node) -> bool {
    let type_of = |node: Node| &nodes.catalog.types[nodes.objects.types.get(node as usize) as usize];
    let Type { name, generic, .. } = type_of(target);
    (source as usize) < nodes.object_count() && !generic && !name.is_empty() && type_of(source).name == *name
}

/// By position, the number of different steps among the recursive `references` to it. It ends at the last such position.
///
/// A position counts only if one of those references `is_from_outside`.
fn count_link_kinds(
    references: &[Reference],
    tree: &Tree<()>,
    is_from_outside: impl Fn(&Reference) -> bool,
) -> Vec<u8> {
    let links = references.iter().filter(|reference| reference.is_recursive);
    let mut wanted = BitSet::new(tree.len());
    links.clone().for_each(|link| wanted.insert_if(link.target.0, is_from_outside(link)));
    let mut kinds: Vec<_> = links.filter(|it| wanted.contains(it.target.0)).map(|it| (it.target, it.step)).collect();
    kinds.par_sort_unstable();
    kinds.dedup();
    let mut counts = vec![0u8; kinds.last().map_or(0, |(target, _)| target.index() + 1)];
    kinds.iter().for_each(|(target, _)| counts[target.index()] = counts[target.index()].saturating_add(1));
    counts
}

fn nodes_at(tree: &Tree<()>, positions: &[Position]) -> BitSet {
    let mut nodes = BitSet::new(tree.len());
    positions.iter().for_each(|&position| _ = nodes.insert(tree.node(position)));
    nodes
}

/// The edges that hold one of the `targets`, each with its source.
fn edges_into(graph: &Graph, targets: &BitSet) -> impl ParallelIterator<Item = (Node, usize)> {
    let edges = &graph.edges;
    let of_batch = move |nodes: std::ops::Range<Node>| {
        // Most edges lead elsewhere, so their sources are not looked at.
        let (first, mut source) = (edges.of(nodes.start).start, nodes.start);
        let mut found = Vec::new();
        for edge in (first..edges.of(nodes.end - 1).end)
            .filter(|&edge| targets.contains(edges.target(edge)) && edges.holds(edge))
        {
            while edges.of(source).end <= edge {
                source += 1;
            }
            found.push((source, edge));
        }
        found
    };
    batches(graph.nodes.count()).into_par_iter().flat_map_iter(of_batch)
}

/// As many of the `joins` as have `budget` references together. Those with the most bytes for each reference stay.
fn within_budget(graph: &Graph, tree: &Tree<()>, mut joins: Vec<Position>, budget: u64) -> Vec<Position> {
    if joins.is_empty() || graph.edges.count() as u64 <= budget {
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

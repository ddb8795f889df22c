//! The joins, which are the objects where several paths meet, and the references that lead to them.
//!
//! The dominator tree hangs a join below the last thing that all its paths have in common, which may be the top.
//! `homes` moves it below one of the objects that refer to it. It needs these references after all edges have been freed.

use super::steps::{StepId, Steps};
use super::tree::{Position, Tree};
use crate::graph::{BATCH, BitSet, Graph, Interner, Node, RankIndex, batches, raw};
use rayon::prelude::*;
use std::hash::BuildHasher;
use std::ops::Range;

/// So many references to one join, with one label and from nearby objects of one type, say all that more of them would.
const ENOUGH_ALIKE: u32 = 8;
/// The number of such groups of references that are remembered at a time.
const REMEMBERED: usize = 1 << 12;

/// A reference that holds a join.
#[derive(Clone, Copy)]
pub struct Reference {
    /// The object or root that has the reference.
    pub source: Position,
    /// The join.
    pub target: Position,
    /// The step from the one to the other.
    pub step: StepId,
    /// Whether it is a link: it leads from one node of a list or a tree to another.
    pub is_link: bool,
}

/// The objects that their dominator holds only through others, or by a pointer into their list. In most heaps they are few.
pub struct Joins {
    /// Numbers the positions of the joins.
    positions: RankIndex,
    /// For each join, the number of links that lead to it, up to 255.
    link_counts: Vec<u8>,
    /// The references from each of the [`batches`] of nodes, in order of node.
    references: Vec<Vec<Reference>>,
    /// Numbers the positions that have any of the `references`.
    sources: RankIndex,
    /// For each of those, where its references start in their batch.
    starts: Vec<u32>,
}

impl Joins {
    /// Finds the joins of `graph`, and the references to them.
    pub fn new(graph: &Graph, tree: &Tree<()>, steps: &Steps) -> Self {
        let is_join = |at: Position| {
            (steps.is_indirect(at) || steps.is_cursor(at)) && (tree.node(at) as usize) < graph.nodes.object_count()
        };
        let positions =
            RankIndex::new(BitSet::from_fn(tree.len() + 1, |at| (at as usize) < tree.len() && is_join(Position(at))));
        let mut nodes = BitSet::new(tree.len());
        positions.within(0..tree.len() as u32).for_each(|position| _ = nodes.insert(tree.node(Position(position))));
        let (mut link_counts, mut names) = (vec![0u8; positions.len()], Interner::default());
        let linkable = graph.nodes.catalog.types.iter().map(|it| (names.insert_full(&it.name).0, !it.generic));
        let scan = Scan { graph, tree, steps, joins: nodes, types: linkable.collect() };
        let all = if link_counts.is_empty() { Vec::new() } else { batches(graph.nodes.count()) };
        let (references, back_links): (Vec<_>, Vec<_>) = all.into_par_iter().map(|nodes| scan.batch(nodes)).unzip();

        let mut sources = BitSet::new(tree.len() + 1);
        for reference in references.iter().flatten() {
            sources.insert(reference.source.0);
            if reference.is_link {
                let count = &mut link_counts[positions.of(reference.target.0) as usize];
                *count = count.saturating_add(1);
            }
        }
        // They tell the middle of a list from its ends. A join that only they lead to is an owner, and no such node.
        for target in back_links.iter().flatten() {
            let count = &mut link_counts[positions.of(target.0) as usize];
            *count = count.saturating_add(u8::from(*count > 0));
        }
        let sources = RankIndex::new(sources);
        let mut starts = raw::zeroed(sources.len());
        for (index, reference) in references.iter().flat_map(|batch| batch.iter().enumerate().rev()) {
            starts[sources.of(reference.source.0) as usize] = index as u32;
        }
        log::debug!("{} joins have {} references", positions.len(), references.iter().map(Vec::len).sum::<usize>());
        Self { positions, link_counts, references, sources, starts }
    }

    /// The number of joins.
    pub fn count(&self) -> usize {
        self.link_counts.len()
    }

    /// The number of the join at `position`, below [`Self::count`], if there is one.
    #[inline]
    pub fn number(&self, position: Position) -> Option<usize> {
        self.positions.contains(position.0).then(|| self.positions.of(position.0) as usize)
    }

    /// How many links lead to the join that has this `number`. The ends of a list have the fewest.
    pub fn link_count(&self, number: usize) -> u8 {
        self.link_counts[number]
    }

    /// The first position in `range` that is a join, or that has a reference to one.
    #[inline]
    pub fn next_stop(&self, range: Range<Position>) -> Option<Position> {
        self.positions.first_of_either(&self.sources, range.start.0..range.end.0).map(Position)
    }

    /// The references, in pieces that are each worth a task. None comes from what its target dominates.
    pub fn references(&self) -> &[Vec<Reference>] {
        &self.references
    }

    /// Those of the references that start at `source`, which is the position of `node`.
    #[inline]
    pub fn references_from(&self, source: Position, node: Node) -> &[Reference] {
        if !self.sources.contains(source.0) {
            return &[];
        }
        let rest = &self.references[node as usize / BATCH][self.starts[self.sources.of(source.0) as usize] as usize..];
        &rest[..rest.iter().take_while(|reference| reference.source == source).count()]
    }
}

/// The pass over the edges that finds the references to joins.
struct Scan<'a> {
    graph: &'a Graph,
    tree: &'a Tree<()>,
    steps: &'a Steps,
    /// The joins, by node.
    joins: BitSet,
    /// For each type of the catalog, the number of its name, and whether that means the same wherever it is met.
    types: Vec<(usize, bool)>,
}

impl Scan<'_> {
    /// What the objects that are like `node` have in common: their type or, without one, their size.
    #[inline]
    fn likeness(&self, node: Node) -> Option<(usize, u64, bool)> {
        let nodes = &self.graph.nodes;
        let index =
            ((node as usize) < nodes.object_count()).then(|| nodes.objects.types.get(node as usize) as usize)?;
        let (name, is_specific) = self.types[index];
        Some((name, if nodes.catalog.types[index].name.is_empty() { nodes.size(node) } else { 0 }, is_specific))
    }

    /// The references from a batch of `nodes`, and the targets of their links to joins that dominate them.
    fn batch(&self, nodes: Range<Node>) -> (Vec<Reference>, Vec<Position>) {
        let (edges, tree) = (&self.graph.edges, self.tree);
        let (mut references, mut back_links, mut recent) = (Vec::new(), Vec::new(), vec![(0, 0); REMEMBERED]);
        // Most edges lead elsewhere, so their sources are not looked at.
        let (all, mut node) = (edges.of(nodes.start).start..edges.of(nodes.end - 1).end, nodes.start);
        for edge in all.filter(|&edge| self.joins.contains(edges.target(edge)) && edges.holds(edge)) {
            while edges.of(node).end <= edge {
                node += 1;
            }
            let (source, target) = (tree.position(node), tree.position(edges.target(edge)));
            let (step, likeness) = (self.steps.of_label(edges.labels.get(edge)), self.likeness(node));
            let is_link =
                || likeness.is_some_and(|(.., specific)| specific) && likeness == self.likeness(edges.target(edge));
            if tree.is_below(source, target) {
                back_links.extend(is_link().then_some(target));
                continue;
            }
            // Each join has a reference from an earlier position. As long as one of those stays, all can be reached.
            let group = rustc_hash::FxBuildHasher.hash_one((target, step, likeness, source < target));
            let (known, count) = &mut recent[group as usize % REMEMBERED];
            let key = (target.0 as u64) << 33 | u64::from(source < target) << 32 | group >> 32;
            (*known, *count) = (key, if *known == key { *count + 1 } else { 1 });
            if *count <= ENOUGH_ALIKE || likeness.is_none() {
                references.push(Reference { source, target, step, is_link: is_link() });
            }
        }
        references.shrink_to_fit();
        (references, back_links)
    }
}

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

/// How many items ahead the loads of a loop start.
pub const AHEAD: usize = 8;

/// A reference that holds a join.
#[derive(Clone, Copy)]
pub struct Reference {
    /// The object or root that has the reference.
    pub source: Position,
    /// The join.
    pub target: Position,
    /// Twice the id of its step, and one more if it is a link.
    way: u32,
}

impl Reference {
    /// The step from the source to the target.
    #[inline]
    pub fn step(self) -> StepId {
        StepId(self.way / 2)
    }

    /// Whether the reference is a link: it leads from one node of a list or a tree to another.
    #[inline]
    pub fn is_link(self) -> bool {
        self.way % 2 == 1
    }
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
            if reference.is_link() {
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
        let rest = self.references_from_on(source, node);
        &rest[..rest.iter().take_while(|reference| reference.source == source).count()]
    }

    /// Starts loading those references into the cache.
    #[inline]
    pub fn prefetch_references(&self, source: Position, node: Node) {
        raw::prefetch(self.references_from_on(source, node), 0);
    }

    #[inline]
    fn references_from_on(&self, source: Position, node: Node) -> &[Reference] {
        if !self.sources.contains(source.0) {
            return &[];
        }
        &self.references[node as usize / BATCH][self.starts[self.sources.of(source.0) as usize] as usize..]
    }
}

/// The references that have been kept of those to one join, with one label and from objects of one type.
#[derive(Clone, Copy, Default)]
struct Group {
    /// The join, and a hash of the rest.
    key: (Node, u32),
    count: u32,
    /// Whether one comes from an earlier position. Each join has such a one, and as long as that stays all can be reached.
    has_earlier: bool,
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
    #[inline(always)]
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
        let (mut references, mut back_links, mut groups) = (Vec::new(), Vec::new(), vec![Group::default(); REMEMBERED]);
        // Most edges lead elsewhere, so their sources are not looked at.
        let mut wanted = Vec::from_iter(edges.of(nodes.start).start as u32..edges.of(nodes.end - 1).end as u32);
        raw::retain_unpredictable(&mut wanted, |it| {
            self.joins.contains(edges.target(it as usize)) & edges.holds(it as usize)
        });
        let (mut node, mut likeness) = (nodes.start, self.likeness(nodes.start));
        let mut end = edges.of(node).end;
        for (index, edge) in wanted.iter().map(|&edge| edge as usize).enumerate() {
            if let Some(&ahead) = wanted.get(index + 2 * AHEAD) {
                tree.prefetch_position(edges.target(ahead as usize));
                self.graph.nodes.objects.types.prefetch(edges.target(ahead as usize) as usize);
            }
            if end <= edge {
                node = (node + 1..).find(|&next| edge < edges.of(next).end).expect("every edge has a source");
                (likeness, end) = (self.likeness(node), edges.of(node).end);
            }
            let (join, label) = (edges.target(edge), edges.labels.get(edge));
            let hash = rustc_hash::FxBuildHasher.hash_one((
                join,
                label,
                likeness.map(|(name, size, _)| name as u64 ^ size << 32),
            ));
            let (group, key) = (&mut groups[hash as usize % REMEMBERED], (join, (hash >> 32) as u32));
            if group.key != key || likeness.is_none() {
                *group = Group { key, ..Group::default() };
            } else if group.count >= ENOUGH_ALIKE && group.has_earlier {
                continue;
            }
            let (source, target) = (tree.position(node), tree.position(join));
            let is_link = || likeness.is_some_and(|(.., specific)| specific) && likeness == self.likeness(join);
            if tree.is_below(source, target) {
                back_links.extend(is_link().then_some(target));
            } else if group.count < ENOUGH_ALIKE || source < target {
                (group.count, group.has_earlier) = (group.count + 1, group.has_earlier | (source < target));
                references.push(Reference {
                    source,
                    target,
                    way: 2 * self.steps.of_label(label).0 + u32::from(is_link()),
                });
            }
        }
        references.shrink_to_fit();
        (references, back_links)
    }
}

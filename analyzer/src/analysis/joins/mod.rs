//! The joins, which are the objects where several paths meet, and the references that lead to them.
//!
//! The dominator tree hangs a join below the last thing that all its paths have in common, which may be the top.
//! `homes` moves it below one of the objects that refer to it. It needs these references after all edges have been freed.

mod scan;

use super::steps::{StepId, Steps};
use super::tree::{Position, Tree};
use crate::graph::{BitSet, Edges, Node, Nodes, RankIndex, batches, raw};
use rayon::prelude::*;
use scan::{Scan, Task};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// More links to one join than this are not counted.
const MOST_LINKS: u8 = 100;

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
    /// For each join, the number of links that lead to it, up to [`MOST_LINKS`].
    link_counts: Vec<u8>,
    /// The references. Those from one source are together.
    references: Vec<Reference>,
    /// Those from each of the [`batches`] of nodes.
    pieces: Vec<Range<usize>>,
    /// Numbers the positions that have any of the `references`.
    sources: RankIndex,
    /// For each of those, where its references start.
    starts: Vec<u32>,
}

impl Joins {
    /// Finds the joins of a graph, and the references to them. Unless the `edges` are to be `kept`, they are used up.
    pub fn new(nodes: &Nodes, edges: &mut Edges, are_kept: bool, tree: &Tree<()>, steps: &Steps) -> Self {
        let is_join = |at: Position| steps.is_indirect(at) || steps.is_cursor(at);
        let joins = BitSet::from_fn(nodes.object_count(), |node| is_join(tree.position(node)));
        let mut positions = BitSet::new(tree.len() + 1);
        joins.within(0..nodes.object_count() as Node).for_each(|node| _ = positions.insert(tree.position(node).0));
        let (positions, scan) = (RankIndex::new(positions), Scan::new(nodes, tree, steps, joins));

        let (mut references, mut pieces) = (Vec::new(), Vec::new());
        let mut tasks = Vec::from_iter((0..2 * rayon::current_num_threads()).map(|_| Task::default()));
        let mut counts = LinkCounts { positions: &positions, counts: vec![0; positions.len()] };
        let mut sources = BitSet::new(tree.len() + 1);
        let all = if positions.len() == 0 { Vec::new() } else { batches(nodes.count()) };
        // From the last nodes on, so that the edges shrink as the references grow.
        for wave in all.rchunks(tasks.len()) {
            tasks.par_iter_mut().zip(wave).for_each(|(task, nodes)| scan.batch(edges, nodes.clone(), task));
            let tasks = &tasks[..wave.len()];
            let append = || {
                if !are_kept {
                    edges.truncate(wave[0].start);
                }
                for task in tasks.iter().rev() {
                    pieces.push(references.len()..references.len() + task.references.len());
                    raw::extend(&mut references, &task.references);
                }
            };
            rayon::join(append, || {
                tasks.iter().for_each(|task| counts.add(task));
                tasks.iter().flat_map(|task| &task.references).for_each(|it| sources.insert_if(it.source.0, true));
            });
        }
        let (sources, link_counts) = (RankIndex::new(sources), counts.finish());
        let mut starts = raw::zeroed(sources.len());
        let slots = raw::atomic_u32(&mut starts);
        pieces.par_iter().for_each(|piece| {
            for index in piece.clone().rev() {
                slots[sources.of(references[index].source.0) as usize].store(index as u32, Relaxed);
            }
        });
        log::debug!("{} joins have {} references", positions.len(), references.len());
        Self { positions, link_counts, references, pieces, sources, starts }
    }

    /// Whether there is a join at `position`.
    #[inline]
    pub fn contains(&self, position: Position) -> bool {
        self.positions.contains(position.0)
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
    pub fn references(&self) -> impl ParallelIterator<Item = &[Reference]> {
        self.pieces.par_iter().map(|piece| &self.references[piece.clone()])
    }

    /// Those of the references that start at `source`.
    #[inline]
    pub fn references_from(&self, source: Position) -> &[Reference] {
        let rest = self.references_from_on(source);
        &rest[..rest.iter().take_while(|reference| reference.source == source).count()]
    }

    /// Starts loading the place of those references into the cache. [`Self::prefetch_references`] follows a little later.
    #[inline]
    pub fn prefetch_start(&self, source: Position) {
        raw::prefetch(&self.starts, self.sources.of(source.0) as usize);
    }

    /// Starts loading those references into the cache.
    #[inline]
    pub fn prefetch_references(&self, source: Position) {
        raw::prefetch(self.references_from_on(source), 0);
    }

    /// Starts loading the references from a source that comes a little after `position`.
    #[inline]
    pub fn prefetch_later_references(&self, position: Position) {
        let start = self.starts.get(self.sources.of(position.0) as usize + AHEAD / 2);
        raw::prefetch(&self.references, start.map_or(0, |&start| start as usize));
    }

    #[inline(always)]
    fn references_from_on(&self, source: Position) -> &[Reference] {
        if !self.sources.contains(source.0) {
            return &[];
        }
        &self.references[self.starts[self.sources.of(source.0) as usize] as usize..]
    }
}

/// The links that lead to each join, while they are counted.
struct LinkCounts<'a> {
    positions: &'a RankIndex,
    /// For each join, twice the number of links up to [`MOST_LINKS`], and one more if one of them is no back link.
    counts: Vec<u8>,
}

impl LinkCounts<'_> {
    fn add(&mut self, task: &Task) {
        for &(target, is_forward) in &task.links {
            let count = &mut self.counts[self.positions.of(target.0) as usize];
            *count = (*count + 2).min(2 * MOST_LINKS + *count % 2) | u8::from(is_forward);
        }
    }

    /// Back links tell the middle of a list from its ends. A join that only they lead to is an owner, and no such node.
    fn finish(mut self) -> Vec<u8> {
        self.counts.iter_mut().for_each(|count| *count = *count / 2 * (*count & 1));
        self.counts
    }
}

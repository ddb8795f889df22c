//! Sorts the objects of a heap into [`Paths`]. The `placer` sends each along one of the `ways`.

mod placer;
mod ways;

use super::Sources;
use super::homes::Homes;
use super::joins::{Joins, Reference};
use super::paths::{CrossReference, Domination, PathId, Paths};
use super::tree::{Position, Tree};
use crate::graph::{BATCH, BitSet, Edges, Node, batches};
use placer::{DICTIONARY_EDGES, Placer};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// Objects are much if they have one part in so many of the heap. Only such paths keep their cross references.
const LARGE_SHARE: u64 = 10_000;
/// One batch of nodes adds at most so many different cross references. More of them are a web, and explain nothing.
const MOST_CROSS_REFERENCES: usize = 1 << 14;
/// [`add_up`] makes so many entries at a time, so that their loads from memory overlap.
const ENTRIES_AT_ONCE: usize = 256;

/// The nodes that have enough edges to be a dictionary.
pub fn find_wide_nodes(edges: &Edges) -> Vec<Node> {
    let in_batch = |nodes: std::ops::Range<Node>| {
        let degrees = nodes.clone().zip(edges.degrees(nodes));
        degrees.filter(|&(_, degree)| degree as usize > DICTIONARY_EDGES).map(|(node, _)| node)
    };
    batches(edges.node_count()).into_par_iter().flat_map_iter(in_batch).collect()
}

/// The positions of `nodes` in `tree`.
pub fn positions_of(nodes: &[Node], tree: &Tree) -> BitSet {
    let mut positions = BitSet::new(tree.len());
    nodes.iter().for_each(|&node| _ = positions.insert(tree.position(node).0));
    positions
}

/// The path of each position of a dominator tree.
pub struct Placement {
    /// By position, the id that its path had before recursion was folded.
    first_ids: Vec<u32>,
    /// For each of those, the final one.
    ids: Vec<PathId>,
}

impl Placement {
    /// The path that the object or the root at `position` counts towards.
    #[inline]
    pub fn of(&self, position: Position) -> PathId {
        self.ids[self.first_ids[position.index()] as usize]
    }
}

/// The paths that reports show, on which each join is below the source of its home.
pub fn by_homes(from: Sources, joins: &Joins, homes: &Homes) -> (Paths, Placement) {
    let heads = from.holders.heads();
    let mut top_of_holder = FxHashMap::default();
    let (mut paths, placement) = Placer::run(from, Some(joins), |placer| {
        for &(head, holder) in heads.iter().filter(|&&(head, _)| !joins.contains(head)) {
            top_of_holder.insert(holder, head);
            placer.place_head(head, holder);
        }
        homes.rounds().for_each(|round| placer.place_round(round));
    });
    let domination = |home: &Reference| {
        // What a root shares only with its engine counts as that root's.
        let dominator = match from.tree.parent(home.target) {
            Position::TOP => top_of_holder.get(&from.holders.of(home.target)).copied(),
            dominator => Some(dominator),
        };
        let is_part = from.steps.traits(home.step()).is_part;
        let key = (placement.of(home.target), dominator.map(|at| placement.of(at)), is_part);
        Some((key, [from.tree.retained(home.target).max(1)]))
    };
    let dominations = add_up(homes.list.par_chunks(BATCH), usize::MAX, domination);
    paths.dominations = dominations
        .map(|((path, dominator, are_parts), [bytes])| Domination { path, dominator, are_parts, bytes })
        .collect();
    paths.cross_references = cross_references(from, joins, &paths, &placement);
    (paths, placement)
}

/// The paths of the dominator tree itself, on which each holder has exactly what it retains.
pub fn by_dominators(from: Sources) -> (Paths, Placement) {
    Placer::run(from, None, |placer| {
        from.holders.heads().iter().for_each(|&(head, holder)| placer.place_head(head, holder))
    })
}

/// The references to joins that are not the step of their path, added up by path.
fn cross_references(from: Sources, joins: &Joins, paths: &Paths, placement: &Placement) -> Vec<CrossReference> {
    let is_large = Vec::from_iter(paths.iter().map(|(_, path)| path.bytes >= large_bytes(from)));
    let count = |reference: &Reference| {
        let (source, target) = (placement.of(reference.source), placement.of(reference.target));
        (source != target && is_large[target.index()]).then_some(((source, reference.step(), target), [1]))
    };
    let added = add_up(joins.references(), MOST_CROSS_REFERENCES, count).map(|((source, step, target), [count])| {
        CrossReference { source, step: from.steps[step].clone(), target, count }
    });
    let is_own_step =
        |it: &CrossReference| paths[it.target].parent == Some(it.source) && paths[it.target].step.name == it.step.name;
    added.filter(|it| !is_own_step(it)).collect()
}

/// The sums of the amounts that `entry` gives for each key, over all `pieces` of items, in the order of the keys.
///
/// Only so many `keys` of each piece count, from its end on, which is where the references from roots are.
pub(super) fn add_up<'a, Item: Sync + 'a, Key: Copy + Ord + Hash + Send, const N: usize>(
    pieces: impl ParallelIterator<Item = &'a [Item]>,
    keys: usize,
    entry: impl Fn(&Item) -> Option<(Key, [u64; N])> + Sync,
) -> impl Iterator<Item = (Key, [u64; N])> {
    let add = |sums: &mut [u64; N], amounts: &[u64; N]| sums.iter_mut().zip(amounts).for_each(|(sum, it)| *sum += it);
    let add_piece = |piece: &[Item]| {
        let (mut sums, mut entries) = (FxHashMap::default(), Vec::with_capacity(ENTRIES_AT_ONCE));
        for items in piece.rchunks(ENTRIES_AT_ONCE) {
            items.iter().rev().for_each(|item| entries.extend(entry(item)));
            for (key, amounts) in &entries {
                if let Some(sums) = sums.get_mut(key) {
                    add(sums, amounts);
                } else if sums.len() < keys {
                    sums.insert(*key, *amounts);
                }
            }
            entries.clear();
        }
        sums
    };
    let mut sums: Vec<_> = pieces.flat_map_iter(add_piece).collect();
    sums.par_sort_unstable();
    sums.dedup_by(|(key, amounts), (earlier, sums)| (key == earlier).then(|| add(sums, amounts)).is_some());
    sums.into_iter()
}

/// The bytes from which some objects are much.
fn large_bytes(from: Sources) -> u64 {
    from.tree.retained(Position::TOP) / LARGE_SHARE
}

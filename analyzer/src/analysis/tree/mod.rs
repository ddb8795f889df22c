//! The dominator tree, laid out in preorder: a subtree is a range, and every report is a linear sweep.

mod sums;

use super::dominators::Dominators;
use crate::graph::{BATCH, Node, Nodes, batches, raw, take_front};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use sums::PrefixSums;

/// How many items ahead the loads of a loop start.
const AHEAD: usize = 24;
/// So many items make one task.
const TASK: usize = 1 << 16;

/// A position in the preorder of the dominator tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u32);

impl Position {
    /// The root of the tree, which stands above the program's roots.
    pub const TOP: Self = Self(0);

    /// The position as an index into an array.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The dominator tree of a graph.
///
/// The children of [`Position::TOP`] are the roots, the objects that several roots share, and last a made-up node
/// above everything unreachable.
///
/// `Tree<()>` has only the tree's shape. The passes that need most memory run on that, before [`Tree::measure`].
pub struct Tree<M = Measures> {
    /// The node at each position.
    nodes: Vec<Node>,
    /// The position of each node, and then that of the made-up one.
    positions: Vec<u32>,
    /// The position after each subtree.
    ends: Vec<u32>,
    measures: M,
}

/// What a [`Tree`] knows beside its shape.
pub struct Measures {
    parents: Vec<u32>,
    bytes_before: PrefixSums,
}

impl Tree<()> {
    /// Lays out the tree of `dominators`.
    ///
    /// At the end of each node's subtree, as many positions as its entry of `loads` says are left free. That may be empty.
    pub fn new(Dominators { number_of, dominator }: Dominators, loads: &[u32]) -> Self {
        let count = dominator.len();
        let mut next_child: Vec<u32> = raw::zeroed(count);
        let slots = raw::atomic_u32(&mut next_child);
        let loaded = number_of.par_iter().zip(loads).with_min_len(TASK);
        loaded.for_each(|(&number, &load)| slots[number as usize].store(load, Relaxed));
        let ahead = |numbers: &[u32], index: usize| numbers.get(index).map_or(0, |&number| number as usize);
        for number in (1..count).rev() {
            raw::prefetch(&next_child, ahead(&dominator, number.wrapping_sub(AHEAD)));
            next_child[dominator[number] as usize] += next_child[number] + 1;
        }
        // Each entry of `next_child` turns from a count of descendants into the position of the next child,
        // while each entry of `dominator` turns into its number's position.
        let (mut position_of_number, length) = (dominator, std::mem::replace(&mut next_child[0], 1) as usize + 1);
        for number in 1..count {
            raw::prefetch(&next_child, ahead(&position_of_number, number + AHEAD));
            let parent = position_of_number[number] as usize;
            let position = next_child[parent];
            next_child[parent] = position + next_child[number] + 1;
            next_child[number] = position + 1;
            position_of_number[number] = position;
        }
        // After its last child, a number's next position is where its load starts.
        let slots = raw::atomic_u32(&mut next_child);
        number_of.par_iter().zip(loads).with_min_len(TASK).for_each(|(&number, &load)| {
            slots[number as usize].store(slots[number as usize].load(Relaxed) + load, Relaxed);
        });
        let mut ends = raw::zeroed::<u32>(length);
        let slots = raw::atomic_u32(&mut ends);
        let numbers = position_of_number.par_iter().zip(&next_child).with_min_len(TASK);
        numbers.for_each(|(&position, &end)| slots[position as usize].store(end, Relaxed));

        let mut positions = number_of;
        positions.par_iter_mut().with_min_len(TASK).for_each(|slot| *slot = position_of_number[*slot as usize]);
        let mut nodes = if length == count { next_child } else { raw::zeroed(length) };
        nodes[Position::TOP.index()] = Node::MAX;
        let slots = raw::atomic_u32(&mut nodes);
        let indexed = positions.par_iter().enumerate().with_min_len(TASK);
        indexed.for_each(|(node, &position)| slots[position as usize].store(node as Node, Relaxed));
        Self { nodes, positions, ends, measures: () }
    }

    /// Makes the tree that of a graph of `count` nodes, among which its own are the `members`. Returns their positions.
    pub fn renumber(&mut self, members: &[Node], count: usize) -> Vec<u32> {
        let unreachable = self.unreachable();
        let old = std::mem::replace(&mut self.positions, raw::zeroed(count + 1));
        (self.nodes[unreachable.index()], self.positions[count]) = (count as Node, unreachable.0);
        let TreeWriter { nodes, positions, .. } = self.writer();
        members.par_iter().zip(&old).with_min_len(TASK).for_each(|(&node, &position)| {
            nodes[position as usize].store(node, Relaxed);
            positions[node as usize].store(position, Relaxed);
        });
        old
    }

    /// The tree, in a form in which several tasks can fill its free positions.
    pub fn writer(&mut self) -> TreeWriter<'_> {
        let [nodes, positions, ends] =
            [&mut self.nodes, &mut self.positions, &mut self.ends].map(|it| raw::atomic_u32(it));
        TreeWriter { nodes, positions, ends }
    }

    /// Adds each position's parent and sizes.
    pub fn measure(self, nodes: &Nodes) -> Tree {
        let measures = Measures { parents: self.find_parents(), bytes_before: PrefixSums::new(nodes, &self.nodes) };
        Tree { nodes: self.nodes, positions: self.positions, ends: self.ends, measures }
    }

    fn find_parents(&self) -> Vec<u32> {
        let mut parents = raw::zeroed::<u32>(self.len());
        // Each task finds the parents in its own batch, and returns the positions whose subtree goes on after it.
        let within_batch = |(parents, batch): (&mut [u32], Range<u32>)| {
            let (ends, mut open) = (&self.ends[batch.start as usize..batch.end as usize], Vec::new());
            for index in 0..ends.len() as u32 {
                let mut above = index.wrapping_sub(1);
                while ends.get(above as usize).is_some_and(|&end| end <= batch.start + index) {
                    above = parents[above as usize];
                }
                parents[index as usize] = above;
                open.extend((ends[index as usize] > batch.end).then_some(batch.start + index));
            }
            open
        };
        let open: Vec<_> = parents.par_chunks_mut(BATCH).zip(batches(self.len())).map(within_batch).collect();
        // For each batch, the earlier positions that may be parents in it, the nearest last.
        let (mut earlier, mut stack) = (Vec::new(), Vec::<u32>::new());
        for (open, batch) in open.into_iter().zip(batches(self.len())) {
            let lasting = stack.partition_point(|&above| self.ends[above as usize] > batch.end);
            earlier.push(stack[lasting.saturating_sub(1)..].to_vec());
            stack.splice(lasting.., open);
        }
        parents.par_chunks_mut(BATCH).zip(batches(self.len())).zip(earlier).for_each(|((parents, batch), earlier)| {
            let mut rest = parents;
            // The top is its own parent.
            for above in earlier.into_iter().rev().chain([Position::TOP.0]) {
                let start = batch.end - rest.len() as u32;
                let below = take_front(&mut rest, (self.ends[above as usize].min(batch.end) - start) as usize);
                below.iter_mut().for_each(|it| *it = if *it == u32::MAX { above } else { *it + batch.start });
            }
        });
        parents
    }
}

/// A [`Tree`] whose free positions several tasks fill.
pub struct TreeWriter<'a> {
    nodes: &'a [AtomicU32],
    positions: &'a [AtomicU32],
    ends: &'a [AtomicU32],
}

impl TreeWriter<'_> {
    /// Gives `node` and what it dominates the positions of `subtree`.
    #[inline]
    pub fn write(&self, node: Node, subtree: Range<Position>) {
        self.positions[node as usize].store(subtree.start.0, Relaxed);
        self.nodes[subtree.start.index()].store(node, Relaxed);
        self.ends[subtree.start.index()].store(subtree.end.0, Relaxed);
    }

    /// The position after the subtree of `position`.
    #[inline]
    pub fn end(&self, position: Position) -> Position {
        Position(self.ends[position.index()].load(Relaxed))
    }

    /// Starts loading [`Self::end`] into the cache.
    #[inline]
    pub fn prefetch_end(&self, position: Position) {
        raw::prefetch(self.ends, position.index());
    }

    /// Starts loading the position of `node` into the cache.
    #[inline]
    pub fn prefetch_position(&self, node: Node) {
        raw::prefetch(self.positions, node as usize);
    }
}

impl<M> Tree<M> {
    /// The number of positions: one for each node, the top, and the node above everything unreachable.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The node at `position`. At the two made-up positions it is past the graph's last node.
    #[inline]
    pub fn node(&self, position: Position) -> Node {
        self.nodes[position.index()]
    }

    /// The node at each position.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The position of `node`.
    #[inline]
    pub fn position(&self, node: Node) -> Position {
        Position(self.positions[node as usize])
    }

    /// The position after the subtree of `position`.
    #[inline]
    pub fn end(&self, position: Position) -> Position {
        Position(self.ends[position.index()])
    }

    /// `position`, and then all that it dominates.
    #[inline]
    pub fn subtree(&self, position: Position) -> impl Iterator<Item = Position> + use<M> {
        (position.0..self.ends[position.index()]).map(Position)
    }

    /// The number of positions that `position` dominates, itself left out.
    #[inline]
    pub fn descendant_count(&self, position: Position) -> usize {
        self.end(position).index() - position.index() - 1
    }

    /// Whether `above` dominates `position`, and is not the same.
    #[inline]
    pub fn is_below(&self, position: Position, above: Position) -> bool {
        (above < position) & (position < self.end(above))
    }

    /// The position of the made-up node above everything unreachable. Its subtree comes after all else.
    #[inline]
    pub fn unreachable(&self) -> Position {
        Position(self.positions[self.positions.len() - 1])
    }

    /// The positions whose immediate dominator is `position`.
    pub fn children(&self, position: Position) -> impl Iterator<Item = Position> + Clone {
        let end = self.end(position);
        let within = move |child: Position| (child < end).then_some(child);
        std::iter::successors(within(Position(position.0 + 1)), move |&child| within(self.end(child)))
    }

    /// Starts loading the position of `node` into the cache.
    #[inline]
    pub fn prefetch_position(&self, node: Node) {
        raw::prefetch(&self.positions, node as usize);
    }

    /// Starts loading the end of the subtree of `node`, if there is such a node, into the cache.
    #[inline]
    pub fn prefetch_end_of(&self, node: Node) {
        self.positions.get(node as usize).inspect(|&&position| self.prefetch_end(Position(position)));
    }

    /// Starts loading the end of the subtree of `position` into the cache.
    #[inline]
    pub fn prefetch_end(&self, position: Position) {
        raw::prefetch(&self.ends, position.index());
    }
}

impl Tree {
    /// The immediate dominator of `position`. That of the top is the top.
    #[inline]
    pub fn parent(&self, position: Position) -> Position {
        Position(self.measures.parents[position.index()])
    }

    /// `position`, and then its dominators up to a child of the top.
    pub fn ancestry(&self, position: Position) -> impl Iterator<Item = Position> {
        std::iter::successors(Some(position), |&below| Some(self.parent(below)).filter(|&above| above != Position::TOP))
    }

    /// Starts loading the sizes of the node at `position` into the cache.
    #[inline]
    pub fn prefetch_sizes(&self, position: Position) {
        raw::prefetch(&self.ends, position.index());
        self.measures.bytes_before.prefetch(position);
    }

    /// The bytes of the object at `position` itself.
    #[inline]
    pub fn shallow(&self, position: Position) -> u64 {
        self.measures.bytes_before.between(position, Position(position.0 + 1))
    }

    /// The bytes that would be freed if the node at `position` went away.
    #[inline]
    pub fn retained(&self, position: Position) -> u64 {
        self.measures.bytes_before.between(position, self.end(position))
    }
}

//! The dominator tree, laid out in preorder: a subtree is a range, and every report is a linear sweep.

use super::dominators::TOP;
use crate::graph::{Graph, Node, batches, raw};
use rayon::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

/// A position in the tree's preorder.
pub type Place = u32;

/// Place 0 is the top. Its children are the roots, the objects that several roots share, and the node above
/// everything leaked.
pub struct Tree {
    pub node: Vec<Node>,
    pub place_of: Vec<Place>,
    pub parent: Vec<Place>,
    /// Where each subtree ends.
    pub end: Vec<Place>,
    /// The bytes of all earlier places. Empty until `weigh`.
    bytes_before: Vec<u64>,
}

/// The tree before it knows its nodes.
pub struct Shape {
    place_of_number: Vec<Place>,
    parent: Vec<Place>,
    end: Vec<Place>,
    /// As long as the others, to be used again.
    spare: Vec<u32>,
}

impl Shape {
    /// `dominator` is by number.
    pub fn new(dominator: Vec<u32>) -> Self {
        let count = dominator.len();
        let mut next_child: Vec<u32> = raw::zeroed(count);
        for number in (1..count).rev() {
            next_child[dominator[number] as usize] += next_child[number] + 1;
        }
        // Each entry turns from a count of descendants into the place of the next child,
        // while `dominator` turns into each number's place.
        let (mut parent, mut end) = (raw::zeroed::<Place>(count), raw::zeroed::<Place>(count));
        let mut place_of_number = dominator;
        (end[0], next_child[0]) = (count as Place, 1);
        for number in 1..count {
            let above = place_of_number[number] as usize;
            let place = next_child[above];
            let after = place + next_child[number] + 1;
            (next_child[above], next_child[number]) = (after, place + 1);
            (parent[place as usize], end[place as usize]) = (place_of_number[above], after);
            place_of_number[number] = place;
        }
        Self { place_of_number, parent, end, spare: next_child }
    }
}

impl Tree {
    pub fn new(Shape { place_of_number, parent, end, spare: mut node }: Shape, number_of: Vec<u32>) -> Self {
        let mut place_of = number_of;
        place_of.par_iter_mut().with_min_len(1 << 16).for_each(|slot| *slot = place_of_number[*slot as usize]);
        node[0] = Node::MAX;
        let slots = raw::atomic_u32(&mut node);
        let nodes = batches(place_of.len()).into_par_iter().flatten_iter();
        nodes.for_each(|node| slots[place_of[node as usize] as usize].store(node, Relaxed));
        Self { node, place_of, parent, end, bytes_before: Vec::new() }
    }

    /// Makes sizes available. Apart from `new` so that passes that need much memory can run in between.
    pub fn weigh(&mut self, graph: &Graph) {
        let mut bytes: Vec<u64> = raw::zeroed(self.node.len() + 1);
        bytes[1..]
            .par_iter_mut()
            .zip(&self.node)
            .with_min_len(1 << 16)
            .for_each(|(slot, &node)| *slot = graph.size(node));
        (1..bytes.len()).for_each(|place| bytes[place] += bytes[place - 1]);
        self.bytes_before = bytes;
    }

    pub fn len(&self) -> usize {
        self.node.len()
    }

    #[inline]
    pub fn shallow(&self, place: Place) -> u64 {
        self.bytes_before[place as usize + 1] - self.bytes_before[place as usize]
    }

    #[inline]
    pub fn retained(&self, place: Place) -> u64 {
        self.bytes_before[self.end[place as usize] as usize] - self.bytes_before[place as usize]
    }

    /// The node above everything leaked, which comes after all else.
    pub fn leaked(&self) -> Place {
        self.place_of[self.place_of.len() - 1]
    }

    pub fn children(&self, place: Place) -> impl Iterator<Item = Place> + Clone {
        let within = move |child: Place| (child < self.end[place as usize]).then_some(child);
        std::iter::successors(within(place + 1), move |&child| within(self.end[child as usize]))
    }

    /// From `place` up to a child of the top.
    pub fn ancestry(&self, place: Place) -> impl Iterator<Item = Place> {
        std::iter::successors(Some(place), |&below| Some(self.parent[below as usize]).filter(|&above| above != TOP))
    }
}

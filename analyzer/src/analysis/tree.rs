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
    /// Where each subtree ends.
    pub end: Vec<Place>,
    /// Empty until it is set to `find_parents`.
    pub parent: Vec<Place>,
    /// Empty until `weigh`.
    bytes_before: RunningTotal,
}

/// The bytes of all earlier places, in 32 bits each.
#[derive(Default)]
struct RunningTotal {
    low: Vec<u32>,
    /// The places at which the high half changes, and to what.
    high: Vec<(Place, u32)>,
}

/// The tree before it knows its nodes.
pub struct Shape {
    place_of_number: Vec<Place>,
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
        let (mut end, mut place_of_number) = (raw::zeroed::<Place>(count), dominator);
        (end[0], next_child[0]) = (count as Place, 1);
        for number in 1..count {
            let above = place_of_number[number] as usize;
            let place = next_child[above];
            let after = place + next_child[number] + 1;
            (next_child[above], next_child[number]) = (after, place + 1);
            (end[place as usize], place_of_number[number]) = (after, place);
        }
        Self { place_of_number, end, spare: next_child }
    }
}

impl Tree {
    pub fn new(Shape { place_of_number, end, spare: mut node }: Shape, number_of: Vec<u32>) -> Self {
        let mut place_of = number_of;
        place_of.par_iter_mut().with_min_len(1 << 16).for_each(|slot| *slot = place_of_number[*slot as usize]);
        node[0] = Node::MAX;
        let slots = raw::atomic_u32(&mut node);
        let nodes = batches(place_of.len()).into_par_iter().flatten_iter();
        nodes.for_each(|node| slots[place_of[node as usize] as usize].store(node, Relaxed));
        Self { node, place_of, end, parent: Vec::new(), bytes_before: RunningTotal::default() }
    }

    /// Makes sizes available. Apart from `new` so that passes that need much memory can run in between.
    pub fn weigh(&mut self, graph: &Graph) {
        self.bytes_before = RunningTotal::new(graph, &self.node);
    }

    /// Apart from `new` for the same reason.
    pub fn find_parents(&self) -> Vec<Place> {
        let mut parent = raw::zeroed(self.len());
        for place in 1..self.len() as Place {
            let mut above = place - 1;
            while self.end[above as usize] <= place {
                above = parent[above as usize];
            }
            parent[place as usize] = above;
        }
        parent
    }

    pub fn len(&self) -> usize {
        self.node.len()
    }

    #[inline]
    pub fn shallow(&self, place: Place) -> u64 {
        self.bytes_before.at(place + 1) - self.bytes_before.at(place)
    }

    #[inline]
    pub fn retained(&self, place: Place) -> u64 {
        self.bytes_before.at(self.end[place as usize]) - self.bytes_before.at(place)
    }

    #[inline]
    pub fn is_below(&self, place: Place, above: Place) -> bool {
        above < place && place < self.end[above as usize]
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

impl RunningTotal {
    fn new(graph: &Graph, nodes: &[Node]) -> Self {
        let (mut low, mut high, mut total) = (raw::zeroed::<u32>(nodes.len() + 1), Vec::new(), 0u64);
        let slots = low[1..].par_iter_mut().zip(nodes).with_min_len(1 << 16);
        slots.for_each(|(slot, &node)| *slot = graph.size(node).min(u32::MAX.into()) as u32);
        for ((place, slot), &node) in (1..).zip(&mut low[1..]).zip(nodes) {
            let before = total;
            total += if *slot == u32::MAX { graph.size(node) } else { u64::from(*slot) };
            *slot = total as u32;
            if total >> 32 != before >> 32 {
                high.push((place, (total >> 32) as u32));
            }
        }
        Self { low, high }
    }

    #[inline]
    fn at(&self, place: Place) -> u64 {
        let changes = &self.high[..self.high.partition_point(|&(first, _)| first <= place)];
        changes.last().map_or(0, |&(_, high)| u64::from(high) << 32) | u64::from(self.low[place as usize])
    }
}

//! A graph's objects, indexed by the ids that they have in their program.

use super::{Ids, Node};
use rayon::prelude::*;

/// The objects in order of their ids. The analysis does without; only queries need them.
pub struct IdIndex {
    ids: Vec<u64>,
    /// The object of each id. Most dumps list their objects in this order, and then it is empty.
    nodes: Vec<Node>,
}

impl IdIndex {
    /// Sorts the objects that have these `ids`.
    pub fn new(ids: &Ids) -> Self {
        let ids = ids.to_vec();
        if ids.is_sorted() {
            return Self { ids, nodes: Vec::new() };
        }
        let mut pairs: Vec<(u64, Node)> = ids.into_iter().zip(0..).collect();
        pairs.par_sort_unstable();
        let (ids, nodes) = pairs.into_iter().unzip();
        Self { ids, nodes }
    }

    /// The objects that have this `id`. Only a damaged dump has more than one.
    pub fn find(&self, id: u64) -> impl Iterator<Item = Node> {
        let first = self.ids.partition_point(|&other| other < id);
        let indexes = (first..self.ids.len()).take_while(move |&index| self.ids[index] == id);
        indexes.map(|index| self.node(index))
    }

    /// The greatest id that is not above `id`, and its object.
    pub fn at_or_before(&self, id: u64) -> Option<(u64, Node)> {
        let index = self.ids.partition_point(|&other| other <= id).checked_sub(1)?;
        Some((self.ids[index], self.node(index)))
    }

    fn node(&self, index: usize) -> Node {
        self.nodes.get(index).copied().unwrap_or(index as Node)
    }
}

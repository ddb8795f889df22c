//! What the typed walk has found, by block.

use crate::process::BlockId;
use heapstats_format::{Edge, Fill, LabelId, ObjectId, TypeId};

#[derive(Default)]
pub struct Findings {
    types: Vec<TypeId>,
    scanned: Vec<bool>,
    /// Where each block's edges start.
    starts: Vec<u32>,
    edges: Vec<Edge>,
    /// Sorted, with the next block's last.
    fills: Vec<(BlockId, Fill)>,
}

impl Findings {
    pub fn new(
        types: Vec<TypeId>,
        scanned: Vec<bool>,
        found: Vec<(BlockId, Edge)>,
        mut fills: Vec<(BlockId, Fill)>,
    ) -> Self {
        let mut starts = vec![0u32; types.len() + 2];
        found.iter().for_each(|&(source, _)| starts[source as usize + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut edges = vec![Edge { target: ObjectId(0), label: LabelId(0) }; found.len()];
        for (source, edge) in found {
            edges[starts[source as usize + 1] as usize] = edge;
            starts[source as usize + 1] += 1;
        }
        fills.reverse();
        Self { types, scanned, starts, edges, fills }
    }

    pub fn type_of(&self, block: BlockId) -> Option<TypeId> {
        self.types.get(block as usize).copied().filter(|&type_id| type_id != super::Names::UNKNOWN)
    }

    /// All of a block's edges, unless no type has led to it.
    pub fn edges(&self, block: BlockId) -> Option<&[Edge]> {
        let index = block as usize;
        self.scanned.get(index)?.then(|| &self.edges[self.starts[index] as usize..self.starts[index + 1] as usize])
    }

    /// Ask in the order of the blocks.
    pub fn take_fill(&mut self, block: BlockId) -> Option<Fill> {
        self.fills.pop_if(|(filled, _)| *filled == block).map(|(_, fill)| fill)
    }
}

//! What the typed walk has found, by block.

use super::walk::DataLengths;
use crate::allocators::BlockId;
use crate::graph::GraphBuilder;
use crate::runtimes::{Data, Description, Objects};
use heapstats_format::{Edge, Fill, LabelId, ObjectId, TypeId};

/// The types, edges and fills of the blocks that the walk has reached.
pub struct Findings {
    types: Vec<TypeId>,
    /// Whether a type has led to each block, so that `edges` has all of its own.
    scanned: Vec<bool>,
    /// Where each block's edges start.
    starts: Vec<u32>,
    edges: Vec<Edge>,
    /// In order of block.
    fills: Vec<(BlockId, Fill)>,
    /// For each 64 blocks, how many of the `fills` are of earlier ones.
    fills_before: Vec<u32>,
    data: DataLengths,
}

impl Findings {
    pub fn new(
        types: Vec<TypeId>,
        scanned: Vec<bool>,
        found: Vec<(BlockId, Edge)>,
        fills: Vec<(BlockId, Fill)>,
        data: DataLengths,
    ) -> Self {
        let mut starts = vec![0u32; types.len() + 2];
        found.iter().for_each(|&(source, _)| starts[source.index() + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut edges = vec![Edge { target: ObjectId(0), label: LabelId(0) }; found.len()];
        for (source, edge) in found {
            edges[starts[source.index() + 1] as usize] = edge;
            starts[source.index() + 1] += 1;
        }
        let before = |first| fills.partition_point(|(block, _)| block.index() < first) as u32;
        let fills_before = (0..types.len() + 128).step_by(64).map(before).collect();
        Self { types, scanned, starts, edges, fills, fills_before, data }
    }

    /// The type of `block`, if it has one.
    pub fn type_of(&self, block: BlockId) -> Option<TypeId> {
        self.types.get(block.index()).copied().filter(|&type_id| type_id != GraphBuilder::UNKNOWN_TYPE)
    }

    fn fill(&self, block: BlockId) -> Option<Fill> {
        let &[first, end] = self.fills_before.get(block.index() / 64..)?.first_chunk()?;
        let near = &self.fills[first as usize..end as usize];
        Some(near[near.binary_search_by_key(&block, |&(filled, _)| filled).ok()?].1)
    }

    /// All of a block's edges, unless no type has led to it.
    pub fn edges(&self, block: BlockId) -> Option<&[Edge]> {
        let index = block.index();
        self.scanned.get(index)?.then(|| &self.edges[self.starts[index] as usize..self.starts[index + 1] as usize])
    }
}

impl Objects for Findings {
    fn describe(&self, block: BlockId, description: &mut Description) {
        self.type_of(block).inspect(|&type_id| description.set_type(type_id));
        self.edges(block).inspect(|edges| description.set_edges(edges.iter().copied()));
        if description.data == Data::Unknown {
            description.data = self.data.get(block);
        }
        description.fill = description.fill.or_else(|| self.fill(block));
    }

    fn has_type(&self, block: BlockId) -> bool {
        self.type_of(block).is_some()
    }
}

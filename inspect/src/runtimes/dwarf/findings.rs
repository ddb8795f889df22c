//! What the typed walk has found, by block.

use super::walk::DataLengths;
use crate::allocators::BlockId;
use crate::graph::GraphBuilder;
use crate::runtimes::{Data, Description, Objects};
use heapstats_format::{Edge, Fill, LabelId, ObjectId, TypeId};

/// How many edges are moved before their old place is given back.
const MOVED_AT_ONCE: usize = 1 << 18;

/// An edge's target and label. A vector of plain zeros takes no memory until it is written to.
type PlainEdge = [u32; 2];

/// The types, edges and fills of the blocks that the walk has reached.
pub struct Findings {
    types: Vec<TypeId>,
    /// Whether a type has led to each block, so that `edges` has all of its own.
    scanned: Vec<bool>,
    /// Where each block's edges start.
    starts: Vec<u32>,
    edges: Vec<PlainEdge>,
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
        let (starts, edges) = group_by_source(found, types.len());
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
    pub fn edges(&self, block: BlockId) -> Option<impl Iterator<Item = Edge>> {
        let index = block.index();
        let own = || &self.edges[self.starts[index] as usize..self.starts[index + 1] as usize];
        let edge = |&[target, label]: &PlainEdge| Edge { target: ObjectId(target), label: LabelId(label) };
        self.scanned.get(index)?.then(|| own().iter().map(edge))
    }
}

/// Sorts the edges that were `found` by their source, one of so many `blocks`. Also returns where each one's start.
fn group_by_source(mut found: Vec<(BlockId, Edge)>, blocks: usize) -> (Vec<u32>, Vec<PlainEdge>) {
    let mut starts = vec![0u32; blocks + 1];
    found.iter().for_each(|&(source, _)| starts[source.index()] += 1);
    (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
    let mut edges = vec![PlainEdge::default(); found.len()];
    while !found.is_empty() {
        for (source, edge) in found.drain(found.len().saturating_sub(MOVED_AT_ONCE)..).rev() {
            starts[source.index()] -= 1;
            edges[starts[source.index()] as usize] = [edge.target.0, edge.label.0];
        }
        found.shrink_to_fit();
    }
    (starts, edges)
}

impl Objects for Findings {
    fn describe(&self, block: BlockId, description: &mut Description) {
        self.type_of(block).inspect(|&type_id| description.set_type(type_id));
        self.edges(block).into_iter().for_each(|edges| description.set_edges(edges));
        if description.data == Data::Unknown {
            description.data = self.data.get(block);
        }
        description.fill = description.fill.or_else(|| self.fill(block));
    }

    fn has_type(&self, block: BlockId) -> bool {
        self.type_of(block).is_some()
    }
}

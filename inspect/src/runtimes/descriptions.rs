//! What the runtimes say of a run of blocks, on its way into the image.

use crate::allocators::{BlockId, BlockRun, Blocks};
use crate::graph::GraphBuilder;
use crate::process::{Address, ModuleId};
use heapstats_format::{Edge, Fill, TypeId};
use std::ops::Range;

/// The part of a block that is plain data, such as characters or numbers.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Data {
    /// None is known to be.
    #[default]
    Unknown,
    /// The block is an array of bytes whose length is not known.
    Bytes,
    /// The block holds only the `length` bytes at `offset`.
    Exactly { offset: u64, length: u64 },
}

/// What the runtimes have said of one block so far.
pub struct Description {
    /// The block's addresses.
    pub range: Range<Address>,
    /// The bytes that the program asked for if they are known, and otherwise those of the block.
    pub size: u64,
    pub type_id: TypeId,
    /// Whether a collector frees the block once it is unreachable. If not, an unreachable block is leaked.
    pub is_collected: bool,
    /// Whether a runtime has given the block all of its edges.
    pub has_edges: bool,
    has_fill: bool,
    has_data: bool,
    /// Its place among the edges of the run.
    edges: Range<u32>,
}

impl Description {
    /// Whether a runtime has given the block a type.
    #[inline]
    pub fn has_type(&self) -> bool {
        self.type_id != GraphBuilder::UNKNOWN_TYPE
    }

    /// Whether the block has any edge so far.
    #[inline]
    pub fn has_any_edge(&self) -> bool {
        self.edges.start < self.edges.end
    }

    /// Gives the block a type, unless it has one.
    #[inline]
    pub fn set_type(&mut self, type_id: TypeId) {
        self.type_id = if self.has_type() { self.type_id } else { type_id };
    }
}

/// The descriptions of a run of blocks. Indexing it by a block of the run gives that block's.
#[derive(Default)]
pub struct Descriptions {
    run: BlockRun,
    list: Vec<Description>,
    /// By position in the run. An entry counts only if the block's description says so.
    fills: Vec<Fill>,
    data: Vec<Data>,
    edges: Vec<Edge>,
    /// The words that have no type and may hold a mapping, each with its block.
    pub into_mappings: Vec<(BlockId, Address)>,
    /// The modules whose code or data the untyped blocks point at, each with such a block.
    pub into_modules: Vec<(BlockId, ModuleId)>,
}

impl Descriptions {
    /// The most blocks in a run. What is said of so many stays in the cache. Each run starts at a multiple of this.
    pub const LENGTH: usize = 1 << 12;

    /// Forgets the last run, and starts on `run`, of which nothing has been said.
    pub fn start(&mut self, blocks: &Blocks, run: BlockRun) {
        self.list.clear();
        self.list.extend(blocks.ranges(&run).map(|range| Description {
            size: range.end - range.start,
            range,
            type_id: GraphBuilder::UNKNOWN_TYPE,
            is_collected: false,
            has_edges: false,
            has_fill: false,
            has_data: false,
            edges: 0..0,
        }));
        self.fills.resize(self.list.len(), Fill { length: 0, capacity: 0 });
        self.data.resize(self.list.len(), Data::Unknown);
        self.edges.clear();
        self.into_mappings.clear();
        self.into_modules.clear();
        self.run = run;
    }

    /// The blocks that are being described.
    #[inline]
    pub fn run(&self) -> BlockRun {
        self.run.clone()
    }

    /// The description of each of those.
    #[inline]
    pub fn all(&self) -> &[Description] {
        &self.list
    }

    #[inline]
    fn position(&self, block: BlockId) -> usize {
        block.index() - self.run.indexes().start
    }

    /// How full `block` is, if it is a container's storage.
    #[inline]
    pub fn fill(&self, block: BlockId) -> Option<Fill> {
        self[block].has_fill.then(|| self.fills[self.position(block)])
    }

    /// Says how full `block` is, unless that has been said.
    #[inline]
    pub fn set_fill(&mut self, block: BlockId, fill: Fill) {
        let position = self.position(block);
        if !std::mem::replace(&mut self.list[position].has_fill, true) {
            self.fills[position] = fill;
        }
    }

    /// The part of `block` that is plain data.
    #[inline(always)]
    pub fn data(&self, block: BlockId) -> Data {
        if self[block].has_data { self.data[self.position(block)] } else { Data::Unknown }
    }

    /// Says which part of `block` is plain data, unless that has been said.
    #[inline(always)]
    pub fn set_data(&mut self, block: BlockId, data: Data) {
        let position = self.position(block);
        if data != Data::Unknown && !std::mem::replace(&mut self.list[position].has_data, true) {
            self.data[position] = data;
        }
    }

    /// Takes back what has been said of the data in `block`.
    pub fn forget_data(&mut self, block: BlockId) {
        self[block].has_data = false;
    }

    /// The edges that `block` has so far.
    #[inline]
    pub fn edges_mut(&mut self, block: BlockId) -> &mut [Edge] {
        let Range { start, end } = self[block].edges;
        &mut self.edges[start as usize..end as usize]
    }

    /// Gives `block` all of its edges, unless it has them.
    #[inline]
    pub fn set_edges(&mut self, block: BlockId, edges: impl IntoIterator<Item = Edge>) {
        if !self[block].has_edges {
            self.add_edges(block, |all| all.extend(edges));
        }
    }

    /// Gives `block` the edges that `push` adds to the end of a list, beside any that it has.
    #[inline(always)]
    pub fn add_edges(&mut self, block: BlockId, push: impl FnOnce(&mut Vec<Edge>)) {
        let (position, count) = (self.position(block), self.edges.len() as u32);
        let description = &mut self.list[position];
        if description.edges.end != count {
            if description.edges.start < description.edges.end {
                self.edges.extend_from_within(description.edges.start as usize..description.edges.end as usize);
            }
            description.edges.start = count;
        }
        push(&mut self.edges);
        (description.edges.end, description.has_edges) = (self.edges.len() as u32, true);
    }

    /// Like [`Self::set_edges`] for each block that `is_known`, whose edges are those of `edges` that start at it.
    pub fn set_all_edges(&mut self, is_known: impl Fn(BlockId) -> bool, edges: &[(BlockId, Edge)]) {
        let (mut next, mut end) = (vec![0u32; self.list.len()], self.edges.len() as u32);
        edges.iter().for_each(|&(source, _)| next[self.position(source)] += 1);
        for ((block, description), next) in self.run.ids().zip(&mut self.list).zip(&mut next) {
            let count = std::mem::replace(next, end);
            if is_known(block) && !description.has_edges {
                (description.edges, description.has_edges) = (end..end + count, true);
            }
            end += count;
        }
        self.edges.extend(edges.iter().map(|&(_, edge)| edge));
        for &(source, edge) in edges {
            let next = &mut next[self.position(source)];
            self.edges[*next as usize] = edge;
            *next += 1;
        }
    }

    /// Takes back the edges that `block` has, and keeps it from getting others by [`Self::set_edges`].
    pub fn clear_edges(&mut self, block: BlockId) {
        (self[block].edges, self[block].has_edges) = (0..0, true);
    }
}

impl std::ops::Index<BlockId> for Descriptions {
    type Output = Description;

    #[inline]
    fn index(&self, block: BlockId) -> &Description {
        &self.list[self.position(block)]
    }
}

impl std::ops::IndexMut<BlockId> for Descriptions {
    #[inline]
    fn index_mut(&mut self, block: BlockId) -> &mut Description {
        let position = self.position(block);
        &mut self.list[position]
    }
}

//! What the typed walk has found, by block.

use super::contents::Contents;
use super::coverage::{Coverage, Scanned};
use super::journal::{Journal, Record};
use super::walk::State;
use crate::allocators::BlockId;
use crate::graph::GraphBuilder;
use crate::runtimes::{Data, Descriptions, Objects};
use crate::values::Reading;
use heapstats_format::values::Recorder;
use heapstats_format::{Edge, TypeId};

/// The types, edges and fills of the blocks that the walk has reached.
pub struct Findings {
    states: Vec<State>,
    /// Whether a type has led to each block, so that the journal has all of its edges.
    scanned: Scanned,
    journal: Journal,
    contents: Contents,
}

impl Findings {
    pub fn new(states: Vec<State>, coverage: Coverage, journal: Journal, contents: Contents) -> Self {
        Self { states, scanned: coverage.into_scanned(), journal, contents }
    }

    /// The type of `block`, if it has one.
    #[inline]
    pub fn type_of(&self, block: BlockId) -> Option<TypeId> {
        self.states.get(block.index()).map(State::type_id).filter(|&type_id| type_id != GraphBuilder::UNKNOWN_TYPE)
    }

    /// The edges of the `wanted` ones among the blocks that a type has led to, in order of source.
    pub fn edges(&self, wanted: impl Fn(BlockId) -> bool) -> Vec<(BlockId, Edge)> {
        let mut edges = Vec::new();
        let is_wanted = |source| self.scanned.has(source) && wanted(source);
        self.journal.for_each_edge(|source, edge| edges.extend(is_wanted(source).then_some((source, edge))));
        edges.sort_by_key(|&(source, _)| source);
        edges
    }
}

impl Objects for Findings {
    fn describe(&self, run: &mut Descriptions) {
        let (blocks, mut edges) = (run.run(), Vec::with_capacity(Descriptions::LENGTH));
        self.journal.for_each_near(
            BlockId::at(blocks.indexes().start),
            #[inline(always)]
            |block, record| match record {
                Record::Edge(edge) => edges.push((block, edge)),
                Record::Fill { fill, .. } => {
                    run.set_fill(block, fill);
                    run.set_data(block, record.data());
                }
                Record::Data { .. } => run.set_data(block, record.data()),
            },
        );
        run.set_all_edges(|block| self.scanned.has(block), &edges);
        for (block, state) in blocks.ids().zip(&self.states[blocks.indexes()]) {
            run[block].set_type(state.type_id());
            if state.is_bytes() {
                run.set_data(block, Data::Bytes);
            }
        }
    }

    fn read_values(&self, reading: &Reading, out: &mut Recorder) -> bool {
        self.contents.read(reading, self.type_of(reading.block), out)
    }

    fn drop_typed(&self, blocks: &mut Vec<BlockId>) {
        blocks.retain(|&block| self.type_of(block).is_none());
    }
}

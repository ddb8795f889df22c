//! What is left of an arena's chunk around the parts that another runtime has found in it.

use super::{Absent, Descriptions, Objects, Runtime, Tracing};
use crate::allocators::BlockId;
use crate::graph::GraphBuilder;
use crate::process::Address;
use crate::program::Program;
use heapstats_format::facts::RootRole;
use heapstats_format::{Edge, LabelId, Strength, TypeId};
use std::ops::Range;

/// The type of what is left of a chunk.
pub const REST: &str = "(rest of an arena's chunk)";
/// Has a root of its own hold the `rest` of a chunk, in case its arena is not found.
pub fn hold_unused(graph: &mut GraphBuilder, rest: BlockId) {
    let root = graph.root("unused parts of arenas".into(), "arena", "", None);
    let stray = graph.label("", Strength::Stray);
    graph.set_root_role(root, RootRole::Unexplained);
    graph.add_root_edge(root, rest, stray);
}

/// The rests of carved chunks, as a runtime.
pub struct Arenas;

struct Rests<'a> {
    program: Program<'a>,
    /// Each rest and its whole chunk, in order.
    list: Vec<(BlockId, Range<Address>)>,
    type_id: TypeId,
    guessed: LabelId,
    stray: LabelId,
}

impl Runtime for Arenas {
    fn name(&self) -> &'static str {
        "arenas"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let Tracing { program, graph, .. } = tracing;
        if !program.blocks.are_carved() {
            return Err("no block has been carved into parts");
        }
        let (guessed, stray) = (graph.label("", Strength::Guessed), graph.label("", Strength::Stray));
        // A slab allocator need not remember its chunks.
        let list = Vec::from_iter(program.blocks.rests());
        list.iter().for_each(|&(rest, _)| hold_unused(graph, rest));
        Ok(Box::new(Rests { program: *program, list, type_id: graph.type_id(REST), guessed, stray }))
    }
}

impl Rests<'_> {
    /// The edges of the `rest` of a `chunk`.
    fn edges(&self, rest: BlockId, chunk: &Range<Address>) -> Vec<Edge> {
        let (blocks, mut edges) = (self.program.blocks, Vec::new());
        let mut add = |target: BlockId| {
            // An arena frees its parts, so none of them leaks. But it holds them less than anything else does.
            edges.push(Edge {
                target: target.into(),
                label: if blocks.is_part(target) { self.stray } else { self.guessed },
            });
        };
        let mut gap_start = chunk.start;
        for part in blocks.within(chunk.clone()).filter(|&part| part != rest) {
            add(part);
            self.program.guess_in_block(gap_start..blocks.range(part).start, &mut add);
            gap_start = blocks.range(part).end;
        }
        self.program.guess_in_block(gap_start..chunk.end, &mut add);
        edges
    }
}

impl Objects for Rests<'_> {
    fn describe(&self, run: &mut Descriptions) {
        for (rest, chunk) in run.run().among(&self.list, |&(rest, _)| rest) {
            run[*rest].size = self.program.blocks.object_size(*rest);
            run[*rest].set_type(self.type_id);
            run.set_edges(*rest, self.edges(*rest, chunk));
        }
    }

    fn drop_typed(&self, blocks: &mut Vec<BlockId>) {
        blocks.retain(|&block| self.program.blocks.chunk_of_rest(block).is_none());
    }
}

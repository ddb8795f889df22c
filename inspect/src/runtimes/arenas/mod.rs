//! What is left of an arena's chunk around the parts that another runtime has found in it.

use super::{Absent, Description, Objects, Runtime, Tracing};
use crate::allocators::BlockId;
use crate::graph::GraphBuilder;
use crate::program::Program;
use heapstats_format::facts::RootRole;
use heapstats_format::{Edge, LabelId, Strength, TypeId};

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
    type_id: TypeId,
    guessed: LabelId,
    stray: LabelId,
}

impl Runtime for Arenas {
    fn name(&self) -> &'static str {
        "arenas"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let Tracing { program, graph, .. } = tracing;
        if !program.blocks.are_carved() {
            return Err("no block has been carved into parts");
        }
        let (guessed, stray) = (graph.label("", Strength::Guessed), graph.label("", Strength::Stray));
        // A slab allocator need not remember its chunks.
        let rests = program.blocks.ids().filter(|&block| program.blocks.chunk_of_rest(block).is_some());
        rests.for_each(|rest| hold_unused(graph, rest));
        Ok(Box::new(Rests { program: *program, type_id: graph.type_id(REST), guessed, stray }))
    }
}

impl Objects for Rests<'_> {
    fn describe(&self, block: BlockId, description: &mut Description) {
        let blocks = self.program.blocks;
        let Some(chunk) = blocks.chunk_of_rest(block) else { return };
        let mut edges = Vec::new();
        let mut add = |target: BlockId| {
            // An arena frees its parts, so none of them leaks. But it holds them less than anything else does.
            edges.push(Edge {
                target: target.into(),
                label: if blocks.is_part(target) { self.stray } else { self.guessed },
            });
        };
        let mut gap_start = chunk.start;
        for part in blocks.within(chunk.clone()).filter(|&part| part != block) {
            add(part);
            self.program.guess_in_block(gap_start..blocks.range(part).start, &mut add);
            gap_start = blocks.range(part).end;
        }
        self.program.guess_in_block(gap_start..chunk.end, &mut add);
        description.set_type(self.type_id);
        description.set_edges(edges);
    }

    fn has_type(&self, block: BlockId) -> bool {
        self.program.blocks.chunk_of_rest(block).is_some()
    }
}

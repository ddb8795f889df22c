//! What the program has declared itself: names for blocks, roots, and generated code.

use super::arenas::{self, REST};
use super::{Absent, Descriptions, Objects, Runtime, Tracing};
use crate::allocators::BlockId;
use crate::allocators::declared::{Declaration, DeclarationKind as Kind};
use crate::graph::GraphBuilder;
use crate::process::Address;
use crate::program::Program;
use heapstats_format::{CodeRegion, Edge, LabelId, Strength, TypeId};
use rustc_hash::FxHashMap;

/// What the program has declared of itself, as a runtime.
pub struct Declarations;

/// The blocks that the program has named.
struct Named<'a> {
    program: Program<'a>,
    /// The type of each, and whether it is code.
    blocks: FxHashMap<BlockId, (TypeId, bool)>,
    guessed: LabelId,
}

impl Runtime for Declarations {
    fn name(&self) -> &'static str {
        "declarations"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let Tracing { program, graph, claimed, managed, .. } = tracing;
        let first_root = graph.next_root();
        let (declared, mut blocks) = (&program.heap.declared, FxHashMap::default());
        if declared.entries.is_empty() {
            return Err("the program has declared nothing");
        }
        let chunk_names: FxHashMap<Address, &str> =
            declared.of_kind(Kind::TypeName).map(|entry| (entry.range.start, entry.name())).collect();
        for (chunk, pieces) in &declared.rests {
            for block in pieces.iter().filter_map(|&piece| program.blocks.find(piece)) {
                blocks.insert(block, (graph.type_id(chunk_names.get(chunk).unwrap_or(&REST)), false));
                // Nothing need point at a gap between two blocks.
                arenas::hold_unused(graph, block);
            }
        }
        for entry in &declared.entries {
            match (entry.kind, program.blocks.find(entry.range.start)) {
                (Kind::Root, Some(block)) => hold(graph, entry.name(), "declared", block),
                (Kind::Root, None) => {
                    claimed.insert(entry.range.clone());
                    program.guess(entry.range.clone(), |_, _, block| hold(graph, entry.name(), "declared", block));
                }
                (Kind::TypeName, Some(block)) => {
                    _ = blocks.entry(block).or_insert((graph.type_id(entry.name()), false))
                }
                (Kind::Block | Kind::Code, Some(block)) => {
                    blocks.insert(block, (graph.type_id(entry.name()), entry.kind == Kind::Code));
                    // A buffer in the program's data is no root as well.
                    claimed.insert(entry.range.clone());
                    if entry.kind == Kind::Code {
                        hold(graph, CodeRegion::ROOT, "code", block);
                    }
                }
                (_, None) => {}
            }
        }
        managed.add_roots(first_root..graph.next_root());
        graph.code = declared.of_kind(Kind::Code).map(Declaration::to_code).collect();
        Ok(Box::new(Named { program: *program, blocks, guessed: graph.label("", Strength::Guessed) }))
    }
}

/// Makes the root with this `name` and `kind` hold `block`.
fn hold(graph: &mut GraphBuilder, name: &str, kind: &str, block: BlockId) {
    let (root, label) = (graph.root(name.into(), kind, "", None), graph.label("", Strength::Owning));
    graph.add_root_edge(root, block, label);
}

impl Objects for Named<'_> {
    fn describe(&self, run: &mut Descriptions) {
        for (block, &(type_id, is_code)) in run.run().ids().filter_map(|block| Some((block, self.blocks.get(&block)?)))
        {
            run[block].set_type(type_id);
            if is_code {
                // An address in an instruction may be at any offset.
                let targets = self.program.guess_unaligned(self.program.blocks.range(block));
                run.set_edges(block, targets.map(|(_, target)| Edge { target: target.into(), label: self.guessed }));
            }
        }
    }

    fn drop_typed(&self, blocks: &mut Vec<BlockId>) {
        blocks.retain(|&block| !self.blocks.contains_key(&block));
    }
}

//! The last step: has the runtimes describe each block, and writes the image.

use crate::allocators::BlockRun;
use crate::facts::copies::{Candidate, Copies};
use crate::graph::{Aim, Batch, GraphBuilder};
use crate::program::Program;
use crate::runtimes::{Description, Traced};
use heapstats_format::facts::Facts;
use heapstats_format::{Edge, Object, Strength};
use std::io::{self, Write};

/// A heap whose roots, types and edges are known, and which can be written.
pub struct TracedHeap<'a> {
    pub(super) program: Program<'a>,
    pub(super) graph: GraphBuilder,
    pub(super) traced: Traced<'a>,
}

impl TracedHeap<'_> {
    /// Writes the image, and returns the facts in it.
    pub fn write(self, out: impl Write) -> io::Result<Facts> {
        let Self { program, graph, traced } = self;
        let (firmness, mut copies) = (graph.firmness(), Copies::new(program));
        let mut image = graph.into_writer(out)?;
        let encode = |run: &BlockRun| encode(program, &traced, &firmness, run);
        program.process.workers.in_order(&program.blocks.runs(), encode, |(batch, candidates)| {
            copies.look_up(&candidates);
            image.append(batch)
        })?;
        image.graph.add_measure(copies.finish());
        traced.mappings.write(&traced.managed, &mut image)?;
        image.finish()
    }
}

/// The objects of a `run` of blocks, and those of them that may be copies. `firmness` is by label.
fn encode<'a>(
    program: Program<'a>,
    traced: &Traced,
    firmness: &[(Strength, Aim)],
    run: &BlockRun,
) -> (Batch, Vec<Candidate<'a>>) {
    let (mut batch, mut candidates, mut description) = (Batch::new(run.first()), Vec::new(), Description::default());
    for block in run.ids() {
        description.clear();
        traced.objects.iter().for_each(|objects| objects.describe(block, &mut description));
        traced.mappings.describe(block, &mut description);
        candidates.extend(Candidate::of(program, block, &description));
        let Description { type_id, size, fill, ref mut edges, is_collected, .. } = description;
        let is_managed = traced.managed.has(block);
        if is_managed {
            traced.managed.name_edges(block, edges);
        }
        edges.retain(|edge| edge.target != block.into() && (is_managed || !traced.managed.is_sealed(edge.target)));
        if edges.len() > 1 {
            keep_firmest(edges, firmness);
        }
        let (id, size) = (program.blocks.range(block).start, size.unwrap_or_else(|| program.blocks.object_size(block)));
        batch.add(
            Object { id, size, type_id: type_id.unwrap_or(GraphBuilder::UNKNOWN_TYPE), fill },
            edges,
            is_collected,
        );
    }
    batch.compress();
    (batch, candidates)
}

/// Keeps one of the `edges` to each target: the one that holds most firmly.
fn keep_firmest(edges: &mut Vec<Edge>, firmness: &[(Strength, Aim)]) {
    edges.sort_unstable_by_key(|edge| edge.target);
    edges.dedup_by(|later, kept| {
        let is_same = later.target == kept.target;
        if is_same {
            kept.label = std::cmp::min_by_key(kept.label, later.label, |&label| (firmness[label.0 as usize], label));
        }
        is_same
    });
}

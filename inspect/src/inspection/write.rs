//! The last step: has the runtimes describe each block, and writes the image.

use super::firmest::Firmness;
use crate::allocators::BlockRun;
use crate::facts::copies::{Candidate, Copies};
use crate::graph::{Batch, GraphBuilder, add_run};
use crate::program::Program;
use crate::runtimes::{Descriptions, Managed, Traced};
use heapstats_format::facts::Facts;
use heapstats_format::{Chunk, ObjectBatch, ObjectId};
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
        let (firmness, mut copies) = (Firmness(graph.firmness()), Copies::new(program));
        let mut image = graph.into_writer(out)?;
        let encode = |room: &mut _, task: &BlockRun| encode(&program, &traced, &firmness, task, room);
        program.process.workers.in_order(&program.blocks.runs(), encode, |(batch, candidates)| {
            copies.look_up(&candidates);
            image.append(batch)
        })?;
        image.graph.add_measure(copies.finish());
        traced.mappings.write(&traced.managed, &mut image)?;
        image.finish()
    }
}

/// The objects of the blocks of one `task`, and those of them that may be copies. The last argument is only room.
fn encode<'a>(
    program: &Program<'a>,
    traced: &Traced,
    firmness: &Firmness,
    task: &BlockRun,
    (run, chunk): &mut (Descriptions, Chunk),
) -> (Batch, Vec<Candidate<'a>>) {
    let (mut collected, mut candidates) = (Vec::new(), Vec::with_capacity(task.ids().len()));
    chunk.clear();
    for blocks in task.split(Descriptions::LENGTH) {
        run.start(program.blocks, blocks.clone());
        traced.objects.iter().for_each(|objects| objects.describe(run));
        traced.mappings.describe(run);
        Candidate::find_all(program, run, &mut candidates);
        let first = chunk.ids.len() as u32;
        chunk
            .fills
            .extend((first..).zip(blocks.ids()).filter_map(|(position, block)| Some((position, run.fill(block)?))));
        chunk.ids.extend(run.all().iter().map(|it| it.range.start));
        chunk.sizes.extend(run.all().iter().map(|it| it.size));
        chunk.types.extend(run.all().iter().map(|it| it.type_id.0));
        let mut first = blocks.first().0;
        for alike in run.all().chunk_by(|one, other| one.is_collected == other.is_collected) {
            let objects = ObjectId(first)..ObjectId(first + alike.len() as u32);
            first = objects.end.0;
            alike[0].is_collected.then(|| add_run(&mut collected, objects));
        }
        add_edges(&traced.managed, firmness, run, chunk);
    }
    let (objects, end) = (ObjectBatch::new(task.first(), chunk), ObjectId(task.indexes().end as u32));
    (Batch { objects, end, collected }, candidates)
}

/// Adds to `chunk` those edges of the blocks in `run` that the image should have.
fn add_edges(managed: &Managed, firmness: &Firmness, run: &mut Descriptions, chunk: &mut Chunk) {
    let Chunk { degrees, targets, labels, .. } = chunk;
    degrees.extend(run.run().ids().map(|block| {
        let (edges, before) = (run.edges_mut(block), targets.len());
        if edges.is_empty() {
            return 0;
        }
        let is_managed = managed.has(block);
        if is_managed {
            managed.name_edges(block, edges);
        }
        for edge in firmness.keep_firmest(edges) {
            if edge.target != block.into() && (is_managed || !managed.is_sealed(edge.target)) {
                targets.push(edge.target.0);
                labels.push(edge.label.0);
            }
        }
        (targets.len() - before) as u32
    }));
}

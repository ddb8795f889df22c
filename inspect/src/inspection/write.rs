//! The last step: has the runtimes describe each block, and writes the image.

use super::firmest::Firmness;
use crate::allocators::{BlockId, BlockRun};
use crate::facts::copies::{Candidate, Copies};
use crate::graph::{Batch, GraphBuilder, add_run};
use crate::process::ModuleId;
use crate::program::Program;
use crate::runtimes::{Data, Descriptions, Managed, Traced};
use crate::values::{self, Reading};
use heapstats_format::facts::Facts;
use heapstats_format::values::{Recorder, ValueRun};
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
        program.process.workers.in_order(
            &program.blocks.runs(),
            encode,
            |Encoded { batch, candidates, of_modules }| {
                copies.look_up(&candidates);
                for (block, module) in of_modules {
                    let size = program.blocks.size(block);
                    image.graph.library(module.position()).into_iter().for_each(|it| it.blocks.add(block.into(), size));
                }
                image.append(batch)
            },
        )?;
        image.graph.add_measure(copies.finish());
        traced.mappings.write(&traced.managed, &mut image)?;
        image.finish()
    }
}

/// The blocks of one task, ready for the image.
struct Encoded<'a> {
    batch: Batch,
    /// Those that may be copies.
    candidates: Vec<Candidate<'a>>,
    /// The untyped ones that point into one module, each with that.
    of_modules: Vec<(BlockId, ModuleId)>,
}

/// Has the runtimes describe the blocks of one `task`. The last argument is only room.
fn encode<'a>(
    program: &Program<'a>,
    traced: &Traced,
    firmness: &Firmness,
    task: &BlockRun,
    (run, chunk): &mut (Descriptions, Chunk),
) -> Encoded<'a> {
    let (mut collected, mut of_modules, mut candidates) =
        (Vec::new(), Vec::new(), Vec::with_capacity(task.ids().len()));
    let mut values = Vec::new();
    chunk.clear();
    for blocks in task.split(Descriptions::LENGTH) {
        run.start(program.blocks, blocks.clone());
        traced.objects.iter().for_each(|objects| objects.describe(run));
        traced.objects.iter().for_each(|objects| objects.add_edges(run));
        traced.mappings.describe(run);
        of_modules.extend(sole_modules(program, &mut run.into_modules));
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
        let first_edge = chunk.targets.len();
        add_edges(&traced.managed, firmness, run, chunk);
        if program.keeps_values {
            let degrees = &chunk.degrees[chunk.degrees.len() - run.all().len()..];
            values.push(read_values(program, traced, run, degrees, &chunk.targets[first_edge..]));
        }
    }
    let (objects, end) = (ObjectBatch::new(task.first(), chunk), ObjectId(task.indexes().end as u32));
    Encoded { batch: Batch { objects, end, collected, values }, candidates, of_modules }
}

/// The values of the blocks of `run`, which have edges of these `degrees` to those `targets`.
fn read_values(
    program: &Program,
    traced: &Traced,
    run: &Descriptions,
    degrees: &[u32],
    mut targets: &[u32],
) -> ValueRun<'static> {
    let mut out = Recorder::new(run.run().first());
    for (block, &degree) in run.run().ids().zip(degrees) {
        let reading =
            Reading { program: *program, block, targets: targets.split_off(..degree as usize).unwrap_or_default() };
        if !traced.objects.iter().any(|objects| objects.read_values(&reading, &mut out)) {
            match run.data(block) {
                Data::Exactly { offset, length } => {
                    program
                        .memory
                        .bytes(run[block].range.start + offset, length)
                        .inspect(|it| out.own(values::padded(it)));
                }
                Data::Unknown if run[block].has_type() => {}
                Data::Unknown | Data::Bytes => reading.guess(&mut out),
            }
        }
        out.end_object();
    }
    out.finish()
}

/// Those blocks among `pointers` that point into one module only, beside the standard ones, each with that module.
fn sole_modules(program: &Program, pointers: &mut Vec<(BlockId, ModuleId)>) -> Vec<(BlockId, ModuleId)> {
    pointers.retain(|&(_, module)| !program.modules[module].is_standard);
    pointers.sort_unstable();
    pointers.dedup();
    pointers.chunk_by(|one, other| one.0 == other.0).filter(|same| same.len() == 1).map(|same| same[0]).collect()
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

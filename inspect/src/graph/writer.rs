//! Streams the objects of a graph into an image, one at a time or in batches that other threads have encoded.

use super::GraphBuilder;
use heapstats_format::facts::Facts;
use heapstats_format::values::ValueRun;
use heapstats_format::{Edge, Object, ObjectBatch, ObjectId, Writer};
use std::io::{self, Write};
use std::ops::Range;

/// Streams the objects of a graph into an image.
pub struct ImageWriter<W> {
    /// The rest of the graph, which may still grow.
    pub graph: GraphBuilder,
    writer: Writer<W>,
    objects: u32,
}

/// Consecutive objects that wait for their turn in an image.
pub(crate) struct Batch {
    pub objects: ObjectBatch,
    /// The object after the last.
    pub end: ObjectId,
    /// Those that a collector frees once they are unreachable, in order.
    pub collected: Vec<Range<ObjectId>>,
    /// Their values, if the image is to have any.
    pub values: Vec<ValueRun<'static>>,
}

impl<W: Write> ImageWriter<W> {
    pub(super) fn new(graph: GraphBuilder, out: W) -> io::Result<Self> {
        Ok(Self { graph, writer: Writer::new(out)?, objects: 0 })
    }

    /// Adds the next object. If a collector frees it once it is unreachable, it `is_collected`; otherwise it can leak.
    #[inline]
    pub fn object(&mut self, object: Object, edges: &[Edge], is_collected: bool) -> io::Result<()> {
        if is_collected {
            add_run(&mut self.graph.facts.collected, ObjectId(self.objects)..ObjectId(self.objects + 1));
        }
        self.objects += 1;
        self.writer.object(object, edges.iter().copied())
    }

    /// Adds the objects of `batch`, which must be the next ones.
    pub(crate) fn append(&mut self, batch: Batch) -> io::Result<()> {
        batch.collected.into_iter().for_each(|run| add_run(&mut self.graph.facts.collected, run));
        self.objects = batch.end.0;
        self.writer.append(batch.objects)?;
        batch.values.iter().try_for_each(|run| self.writer.values(run))
    }

    /// Ends the image, and returns the facts that it has.
    pub fn finish(self) -> io::Result<Facts> {
        let (catalog, facts) = self.graph.finish();
        self.writer.finish_with_facts(&catalog, &facts).map(|_| facts)
    }
}

/// Adds a `run` of objects after the earlier `runs`.
#[inline]
pub(crate) fn add_run(runs: &mut Vec<Range<ObjectId>>, run: Range<ObjectId>) {
    match runs.last_mut() {
        Some(last) if last.end == run.start => last.end = run.end,
        _ => runs.push(run),
    }
}

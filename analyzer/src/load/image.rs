//! Our own images. Chunks decode in parallel, straight into their part of the graph.

use crate::graph::{
    Column, ColumnSlice, CompactFill, Edges, Graph, Ids, Node, Objects, Sizes, Values, raw, take_front,
};
use crate::input::Input;
use anyhow::Result;
use heapstats_format::facts::Note;
use heapstats_format::{Chunk, EncodedChunk, Error, Image, MAX_BYTES};
use rayon::prelude::*;

/// One chunk, and the parts of the graph that are its to fill.
struct Task<'a> {
    chunk: EncodedChunk<'a>,
    first_edge: u32,
    sizes: &'a mut [u16],
    types: ColumnSlice<'a>,
    /// The end of each object's edges.
    ends: &'a mut [u32],
    targets: &'a mut [u32],
    labels: ColumnSlice<'a>,
    fills: &'a mut [CompactFill],
}

/// Reads the image in `input`.
pub fn load(input: &Input) -> Result<Graph> {
    let mut image = Image::parse(input)?;
    let (mut sizes, mut offsets) = (raw::zeroed(image.objects), raw::zeroed(image.objects + 1));
    let mut targets = raw::zeroed(image.edges);
    let mut types = Column::zeroed(image.objects, image.catalog.types.len());
    let mut labels = Column::zeroed(image.edges, image.catalog.labels.len());
    let mut fills = raw::zeroed(image.chunks.iter().map(|chunk| chunk.fills).sum());
    // What is left of each array, as the tasks take their parts.
    let (mut rest_of_sizes, mut rest_of_types) = (&mut sizes[..], types.as_slice());
    let (mut rest_of_ends, mut rest_of_targets) = (&mut offsets[1..], &mut targets[..]);
    let (mut rest_of_labels, mut rest_of_fills) = (labels.as_slice(), &mut fills[..]);
    let mut edges = 0;
    let tasks = image.chunks.iter().map(|&chunk| {
        edges += chunk.edges;
        Task {
            chunk,
            first_edge: (edges - chunk.edges) as u32,
            sizes: take_front(&mut rest_of_sizes, chunk.objects),
            types: rest_of_types.take_front(chunk.objects),
            ends: take_front(&mut rest_of_ends, chunk.objects),
            targets: take_front(&mut rest_of_targets, chunk.edges),
            labels: rest_of_labels.take_front(chunk.edges),
            fills: take_front(&mut rest_of_fills, chunk.fills),
        }
    });
    let tasks = tasks.collect::<Vec<_>>().into_par_iter();
    let parts: Vec<_> = tasks.map_init(Chunk::default, |columns, task| task.run(columns, input)).collect();
    let sizes = Sizes { small: sizes, ..Sizes::default() };
    let (mut objects, mut bytes) = (Objects { sizes, types, fills, ..Objects::default() }, 0);
    for part in parts {
        let (part, part_bytes) = part?;
        bytes += part_bytes;
        if bytes > MAX_BYTES {
            return Err(Error::TooLarge("bytes").into());
        }
        objects.ids.append(part.ids);
        objects.sizes.large.extend(part.sizes.large);
    }
    super::legacy::migrate(&mut image.catalog, image.objects, &mut image.facts);
    // The sections decide whether the reader is warned, whatever the writer has said.
    image.facts.notes.retain(|note| *note != Note::HasValues);
    image.facts.notes.extend((!image.values.is_empty()).then_some(Note::HasValues));
    let mut graph = Graph::new(image.catalog, image.facts, objects, Edges::new(offsets, targets, labels));
    graph.nodes.values = Values::of_image(image.objects, image.values);
    Ok(graph)
}

impl Task<'_> {
    /// Decodes the chunk, by way of `columns`, into its parts of the graph.
    ///
    /// Returns what has no fixed place there (ids and large sizes), and the bytes of the chunk's objects.
    fn run(mut self, columns: &mut Chunk, input: &Input) -> Result<(Objects, u64), Error> {
        self.chunk.decode(columns)?;
        input.release(self.chunk.bytes());
        let first = self.chunk.first as Node;
        let mut part = Objects { ids: Ids::pack(first, &columns.ids), ..Objects::default() };
        for ((node, slot), &size) in (first..).zip(self.sizes).zip(&columns.sizes) {
            *slot = Sizes::narrow(node, size, &mut part.sizes.large);
        }
        let mut end = self.first_edge;
        for (slot, degree) in self.ends.iter_mut().zip(&columns.degrees) {
            end += degree;
            *slot = end;
        }
        self.types.fill(columns.types.iter().copied());
        self.targets.copy_from_slice(&columns.targets);
        self.labels.fill(columns.labels.iter().copied());
        for (slot, &(index, fill)) in self.fills.iter_mut().zip(&columns.fills) {
            *slot = CompactFill::new(first + index, fill);
        }
        Ok((part, columns.sizes.iter().sum()))
    }
}

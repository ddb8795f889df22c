//! A run of consecutive objects, stored as compressed columns.

use crate::section::Section;
use crate::wire::{Cursor, checked_index, put, put_delta};
use crate::{Edge, Error, Fill, MAX_BYTES, Object};

const MAX_OBJECTS: usize = 1 << 16;
/// A chunk ends early after the object that takes it past this many edges.
const ENOUGH_EDGES: usize = 1 << 20;
/// No LZ4 block expands by more.
const MAX_EXPANSION: u64 = 255;

/// The columns of the chunk being written.
#[derive(Default)]
pub(crate) struct Encoder {
    objects: usize,
    edges: usize,
    last_id: u64,
    last_filled: usize,
    fill_count: usize,
    ids: Vec<u8>,
    sizes: Vec<u8>,
    types: Vec<u8>,
    degrees: Vec<u8>,
    targets: Vec<u8>,
    labels: Vec<u8>,
    fills: Vec<u8>,
}

impl Encoder {
    /// Adds the object at position `index` of the image, and returns how many edges it has.
    #[inline]
    pub fn push(&mut self, index: u64, object: Object, edges: impl IntoIterator<Item = Edge>) -> usize {
        put_delta(&mut self.ids, self.last_id, object.id);
        put(&mut self.sizes, object.size);
        put(&mut self.types, object.type_id.0.into());
        let (mut degree, mut last_target) = (0, index);
        for edge in edges {
            put_delta(&mut self.targets, last_target, edge.target.0.into());
            put(&mut self.labels, edge.label.0.into());
            (degree, last_target) = (degree + 1, edge.target.0.into());
        }
        put(&mut self.degrees, degree as u64);
        if let Some(fill) = object.fill {
            put(&mut self.fills, (self.objects - self.last_filled) as u64);
            put(&mut self.fills, fill.length);
            put(&mut self.fills, fill.capacity.saturating_sub(fill.length));
            (self.last_filled, self.fill_count) = (self.objects, self.fill_count + 1);
        }
        (self.last_id, self.objects, self.edges) = (object.id, self.objects + 1, self.edges + degree);
        degree
    }

    pub fn is_empty(&self) -> bool {
        self.objects == 0
    }

    pub fn is_full(&self) -> bool {
        self.objects == MAX_OBJECTS || self.edges >= ENOUGH_EDGES
    }

    /// The section's payload. Leaves the encoder empty.
    pub fn take(&mut self) -> Vec<u8> {
        let mut columns = Vec::new();
        let Self { ids, sizes, types, degrees, targets, labels, fills, .. } = self;
        for column in [ids, sizes, types, degrees, targets, labels, fills] {
            columns.append(column);
        }
        let mut payload = Vec::new();
        for count in [self.objects, self.edges, self.fill_count, columns.len()] {
            put(&mut payload, count as u64);
        }
        payload.extend(lz4_flex::block::compress(&columns));
        (self.objects, self.edges, self.last_id, self.last_filled, self.fill_count) = (0, 0, 0, 0, 0);
        payload
    }
}

/// The lengths of the tables that a chunk refers into.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bounds {
    pub objects: usize,
    pub types: usize,
    pub labels: usize,
}

/// A chunk as it lies in the file. Its counts fit its length; [`Self::decode`] checks the rest.
#[derive(Clone, Copy)]
pub struct EncodedChunk<'a> {
    /// The position of its first object in the image.
    pub first: usize,
    /// How many objects it holds.
    pub objects: usize,
    /// How many edges leave them.
    pub edges: usize,
    fills: usize,
    expanded: usize,
    compressed: &'a [u8],
    section: Section<'a>,
    pub(crate) bounds: Bounds,
}

/// The decoded columns of a chunk. Reuse one to save allocations.
#[derive(Default)]
#[non_exhaustive]
pub struct Chunk {
    /// Each object's [`Object::id`].
    pub ids: Vec<u64>,
    /// Each object's bytes.
    pub sizes: Vec<u64>,
    /// Each object's type.
    pub types: Vec<u32>,
    /// How many of `targets` and `labels` are each object's, in order.
    pub degrees: Vec<u32>,
    /// Each edge's target.
    pub targets: Vec<u32>,
    /// Each edge's label.
    pub labels: Vec<u32>,
    /// The containers, by position in this chunk.
    pub fills: Vec<(u32, Fill)>,
    expanded: Vec<u8>,
}

impl<'a> EncodedChunk<'a> {
    pub(crate) fn new(section: Section<'a>, first: usize) -> Result<Self, Error> {
        let mut from = Cursor(section.unchecked_payload);
        let (objects, edges, fills, expanded) = (from.number()?, from.number()?, from.number()?, from.number()?);
        let least = objects.saturating_mul(4).saturating_add(edges.saturating_mul(2));
        let fits = objects <= MAX_OBJECTS as u64 && fills <= objects && least <= expanded;
        if !fits || expanded > from.0.len() as u64 * MAX_EXPANSION {
            return Err(Error::Corrupt("a chunk claims more than it can hold"));
        }
        let [objects, edges, fills, expanded] = [objects, edges, fills, expanded].map(|count| count as usize);
        Ok(Self { first, objects, edges, fills, expanded, compressed: from.0, section, bounds: Bounds::default() })
    }

    /// Its bytes in the file, for a caller that releases what it has read.
    pub fn bytes(&self) -> &'a [u8] {
        self.section.unchecked_payload
    }

    /// Replaces the contents of `chunk`. Every index in it is then within its table.
    pub fn decode(&self, chunk: &mut Chunk) -> Result<(), Error> {
        self.section.payload()?;
        chunk.expanded.resize(self.expanded, 0);
        if lz4_flex::block::decompress_into(self.compressed, &mut chunk.expanded).ok() != Some(self.expanded) {
            return Err(Error::Corrupt("a chunk does not decompress"));
        }
        let from = &mut Cursor(&chunk.expanded);
        let mut id = 0;
        column(&mut chunk.ids, self.objects, || from.delta(id).inspect(|&next| id = next))?;
        column(&mut chunk.sizes, self.objects, || from.number())?;
        column(&mut chunk.types, self.objects, || from.index(self.bounds.types))?;
        column(&mut chunk.degrees, self.objects, || from.index(self.edges + 1))?;
        if chunk.sizes.iter().fold(0u64, |sum, &size| sum.saturating_add(size)) > MAX_BYTES {
            return Err(Error::TooLarge("bytes"));
        }
        if chunk.degrees.iter().map(|&degree| u64::from(degree)).sum::<u64>() != self.edges as u64 {
            return Err(Error::Corrupt("a chunk's edges do not add up"));
        }
        chunk.targets.clear();
        for (index, &degree) in chunk.degrees.iter().enumerate() {
            let mut target = (self.first + index) as u64;
            for _ in 0..degree {
                target = from.delta(target)?;
                chunk.targets.push(checked_index(target, self.bounds.objects)?);
            }
        }
        column(&mut chunk.labels, self.edges, || from.index(self.bounds.labels))?;
        let mut filled = 0;
        column(&mut chunk.fills, self.fills, || {
            filled += from.index(self.objects - filled as usize)?;
            let length = from.number()?;
            Ok((filled, Fill { length, capacity: length.saturating_add(from.number()?) }))
        })
    }
}

#[inline]
fn column<T>(values: &mut Vec<T>, count: usize, mut next: impl FnMut() -> Result<T, Error>) -> Result<(), Error> {
    values.clear();
    values.reserve(count);
    for _ in 0..count {
        values.push(next()?);
    }
    Ok(())
}

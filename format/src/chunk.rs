//! A run of consecutive objects, stored as compressed columns.

use crate::section::Section;
use crate::wire::{Cursor, checked_index, delta, put, put_all, undo_delta};
use crate::{Edge, Error, Fill, MAX_BYTES, Object};
use std::hint::select_unpredictable;

const MAX_OBJECTS: usize = 1 << 16;
/// A chunk ends early after the object that takes it past this many edges.
const ENOUGH_EDGES: usize = 1 << 20;
/// No LZ4 block expands by more.
const MAX_EXPANSION: u64 = 255;

impl Chunk {
    /// Adds an object, with its `edges`.
    #[inline]
    pub fn push(&mut self, object: Object, edges: impl IntoIterator<Item = Edge>) {
        self.fills.extend(object.fill.map(|fill| (self.ids.len() as u32, fill)));
        self.ids.push(object.id);
        self.sizes.push(object.size);
        self.types.push(object.type_id.0);
        let before = self.targets.len();
        for edge in edges {
            self.targets.push(edge.target.0);
            self.labels.push(edge.label.0);
        }
        self.degrees.push((self.targets.len() - before) as u32);
    }

    /// Takes all objects out.
    pub fn clear(&mut self) {
        let Self { ids, sizes, types, degrees, targets, labels, fills, .. } = self;
        [ids, sizes].into_iter().for_each(Vec::clear);
        [types, degrees, targets, labels].into_iter().for_each(Vec::clear);
        fills.clear();
    }

    pub(crate) fn is_full(&self) -> bool {
        self.ids.len() >= MAX_OBJECTS || self.targets.len() >= ENOUGH_EDGES
    }

    /// The payload of its section, if its `first` object has that position in the image.
    pub(crate) fn encode(&mut self, first: u64) -> Vec<u8> {
        let Self { ids, sizes, types, degrees, targets, labels, fills, expanded: out } = self;
        assert!(ids.len() <= MAX_OBJECTS && [sizes.len(), types.len(), degrees.len()] == [ids.len(); 3]);
        out.clear();
        put_all(out, ids.first().map(|&id| delta(0, id)).into_iter());
        put_all(out, ids.windows(2).map(|pair| delta(pair[0], pair[1])));
        put_all(out, sizes.iter().copied());
        [&*types, &*degrees].into_iter().for_each(|column| put_all(out, column.iter().map(|&value| value.into())));
        // The first target of an object counts from the object, and each other from the target before it.
        let mut bases = Vec::with_capacity(targets.len() + 1);
        bases.push(0);
        bases.extend_from_slice(targets);
        let mut edge = 0;
        for (object, &degree) in (first as u32..).zip(&*degrees) {
            bases[edge] = object;
            edge += degree as usize;
        }
        put_all(out, bases.iter().zip(&*targets).map(|(&base, &target)| delta(base.into(), target.into())));
        put_all(out, labels.iter().map(|&label| label.into()));
        let mut last = 0;
        for &(object, Fill { length, capacity }) in &*fills {
            let numbers =
                [(object - std::mem::replace(&mut last, object)).into(), length, capacity.saturating_sub(length)];
            numbers.into_iter().for_each(|number| put(out, number));
        }
        let mut payload = Vec::new();
        put_all(&mut payload, [ids.len(), targets.len(), fills.len(), out.len()].into_iter().map(|count| count as u64));
        payload.extend(lz4_flex::block::compress(out));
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
    /// How many of them are containers that have a fill.
    pub fills: usize,
    expanded: usize,
    compressed: &'a [u8],
    section: Section<'a>,
    pub(crate) bounds: Bounds,
}

/// The columns of a run of at most 65,536 objects. Reuse one to save allocations.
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
        from.column(&mut chunk.ids, self.objects)?;
        let mut id = 0;
        chunk.ids.iter_mut().for_each(|slot| (id, *slot) = (undo_delta(id, *slot), undo_delta(id, *slot)));
        from.column(&mut chunk.sizes, self.objects)?;
        from.indexes(&mut chunk.types, self.objects, self.bounds.types)?;
        from.indexes(&mut chunk.degrees, self.objects, self.edges + 1)?;
        if chunk.sizes.iter().map(|&size| u128::from(size)).sum::<u128>() > MAX_BYTES.into() {
            return Err(Error::TooLarge("bytes"));
        }
        if chunk.degrees.iter().map(|&degree| u64::from(degree)).sum::<u64>() != self.edges as u64 {
            return Err(Error::Corrupt("a chunk's edges do not add up"));
        }
        // No distance between two objects takes more bits, so one that does leads outside the table too.
        from.indexes(&mut chunk.targets, self.edges, u32::MAX as usize)?;
        // The labels lend their room: each object's first edge gets one more than the object, which its target counts from.
        chunk.labels.clear();
        chunk.labels.resize(self.edges + 1, 0);
        let mut edge = 0;
        for (object, &degree) in (self.first as u32..).zip(&chunk.degrees) {
            chunk.labels[edge] = object + 1;
            edge += degree as usize;
        }
        let (mut target, mut highest) = (0, 0);
        for (slot, &mark) in chunk.targets.iter_mut().zip(&chunk.labels) {
            target = undo_delta(select_unpredictable(mark == 0, target, mark.wrapping_sub(1).into()), (*slot).into());
            (*slot, highest) = (target as u32, highest.max(target));
        }
        if self.edges > 0 {
            checked_index(highest, self.bounds.objects)?;
        }
        from.indexes(&mut chunk.labels, self.edges, self.bounds.labels)?;
        let mut filled = 0;
        chunk.fills.clear();
        for _ in 0..self.fills {
            filled += from.index(self.objects - filled as usize)?;
            let length = from.number()?;
            chunk.fills.push((filled, Fill { length, capacity: length.saturating_add(from.number()?) }));
        }
        Ok(())
    }
}

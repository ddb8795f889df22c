//! The values of a run of objects: as an image stores them, and decoded.

use super::{Field, Value, header};
use crate::wire::{Cursor, checked_index, put, undo_delta};
use crate::{Error, MAX_OBJECTS, ObjectId};
use std::borrow::Cow;
use std::ops::Range;

const CORRUPT: Error = Error::Corrupt("its values cannot be decoded");
/// The most times that an LZ4 block expands.
const MAX_EXPANSION: u64 = 255;

/// The values of some consecutive objects, compressed.
#[derive(Clone)]
pub struct ValueRun<'a> {
    /// The numbers of those objects.
    pub objects: Range<u32>,
    expanded: u64,
    compressed: Cow<'a, [u8]>,
}

/// A [`ValueRun`] whose fields can be read in any order. They are numbered, object by object.
#[derive(Default)]
pub struct DecodedRun {
    first: u32,
    names: Vec<String>,
    bytes: Vec<u8>,
    /// For each object, the number after that of its last field.
    ends: Vec<u32>,
    places: Vec<Place>,
}

/// Where a field is.
#[derive(Clone, Copy)]
struct Place {
    offset: u32,
    object: u32,
    /// The number of the last entry that has started.
    entry: u32,
}

impl<'a> ValueRun<'a> {
    pub(super) fn compress(ObjectId(first): ObjectId, objects: u32, bytes: &[u8]) -> Self {
        let mut compressed = lz4_flex::block::compress(bytes);
        compressed.shrink_to_fit();
        Self { objects: first..first + objects, expanded: bytes.len() as u64, compressed: compressed.into() }
    }

    /// Reads the start of a section's `payload`. Its objects must be among those that are `allowed`.
    pub(crate) fn parse(payload: &'a [u8], allowed: Range<u64>) -> Result<Self, Error> {
        let mut from = Cursor(payload);
        let (first, count, expanded) = (from.number()?, from.number()?, from.number()?);
        let end = first.saturating_add(count);
        let most = (MAX_EXPANSION * from.0.len() as u64).min(u32::MAX.into());
        let is_sound = allowed.start <= first && end <= allowed.end && count <= expanded && expanded <= most;
        is_sound.then(|| Self { objects: first as u32..end as u32, expanded, compressed: from.0.into() }).ok_or(CORRUPT)
    }

    pub(crate) fn payload(&self) -> Vec<u8> {
        let mut payload = Vec::new();
        let numbers = [self.objects.start.into(), self.objects.len() as u64, self.expanded];
        numbers.into_iter().for_each(|number| put(&mut payload, number));
        payload.extend_from_slice(&self.compressed);
        payload
    }

    /// The same run, apart from the image that it is in.
    pub fn into_owned(self) -> ValueRun<'static> {
        ValueRun { objects: self.objects, expanded: self.expanded, compressed: self.compressed.into_owned().into() }
    }

    /// The bytes that it takes.
    pub fn bytes(&self) -> u64 {
        self.compressed.len() as u64
    }

    /// Expands the run, and checks all but that the targets of its fields exist.
    pub fn decode(&self) -> Result<DecodedRun, Error> {
        let bytes = lz4_flex::block::decompress(&self.compressed, self.expanded as usize).map_err(|_| CORRUPT)?;
        let mut from = Cursor(&bytes);
        let names = from.list(Cursor::text)?;
        let counts = self.objects.clone().map(|_| from.count()).collect::<Result<Vec<_>, _>>()?;
        let (mut ends, mut places, mut entry) = (Vec::with_capacity(counts.len()), Vec::new(), 0);
        for (object, count) in self.objects.clone().zip(counts) {
            for _ in 0..count {
                entry += u32::from(from.0.first().is_some_and(|&byte| u64::from(byte) & header::STARTS_ENTRY != 0));
                let place = Place { offset: (bytes.len() - from.0.len()) as u32, object, entry };
                read_field(&mut from, &names, place)?;
                places.push(place);
            }
            ends.push(places.len() as u32);
        }
        places.shrink_to_fit();
        Ok(DecodedRun { first: self.objects.start, names, bytes, ends, places })
    }
}

fn read_field<'a>(from: &mut Cursor<'a>, names: &'a [String], place: Place) -> Result<Field<'a>, Error> {
    let name = |position| checked_index(position, names.len()).map(|position| &*names[position as usize]);
    let flags = from.number()?;
    let target = (flags & header::HAS_TARGET != 0).then(|| from.number()).transpose()?;
    let target = target.map(|coded| checked_index(undo_delta(place.object.into(), coded), MAX_OBJECTS as usize));
    let value = match flags & header::KIND {
        header::NOTHING => None,
        header::NATURAL => Some(Value::Integer(from.number()?.into())),
        header::NEGATIVE => Some(Value::Integer(-i128::from(from.number()?))),
        header::FLOAT => Some(Value::Float(f64::from_bits(from.number()?.swap_bytes()))),
        header::WORD => Some(Value::Word(name(from.number()?)?)),
        kind @ (header::TEXT | header::BYTES) => {
            let length = from.number()?;
            let (start, is_cut) = (from.0.split_off(..(length >> 1) as usize).ok_or(CORRUPT)?, length & 1 != 0);
            Some(match kind {
                header::TEXT => Value::Text { start: str::from_utf8(start).map_err(|_| CORRUPT)?, is_cut },
                _ => Value::Bytes { start, is_cut },
            })
        }
        _ => return Err(CORRUPT),
    };
    Ok(Field {
        name: name(flags >> header::NAME_SHIFT)?,
        entry: (flags & header::IS_IN_ENTRY != 0).then_some(place.entry),
        value,
        target: target.transpose()?.map(ObjectId),
    })
}

impl DecodedRun {
    /// The numbers of all its fields.
    pub fn fields(&self) -> Range<u32> {
        0..self.places.len() as u32
    }

    /// The numbers of the fields of `object`. One that is not in the run has none.
    pub fn fields_of(&self, ObjectId(object): ObjectId) -> Range<u32> {
        let index = object.wrapping_sub(self.first) as usize;
        self.ends.get(index).map_or(0..0, |&end| index.checked_sub(1).map_or(0, |before| self.ends[before])..end)
    }

    /// The field that has this `number`.
    pub fn field(&self, number: u32) -> Field<'_> {
        let place = self.places[number as usize];
        let mut from = Cursor(&self.bytes[place.offset as usize..]);
        read_field(&mut from, &self.names, place).expect("every field has been read once")
    }

    /// The object that has the field with this `number`.
    pub fn object_of(&self, number: u32) -> ObjectId {
        ObjectId(self.places[number as usize].object)
    }
}

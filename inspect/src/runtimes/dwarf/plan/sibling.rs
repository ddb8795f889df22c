//! The fields that say something of another field beside them: its length, or what it is.

use super::field_words::{Meaning, mentions};
use crate::debuginfo::{NumberField, read_bits};

/// A number beside a step, in the same record.
#[derive(Clone, Copy, PartialEq)]
pub struct Sibling {
    /// From the step's first bit to the number's.
    distance: i64,
    bits: u32,
}

/// The fields, if any, that say what a `void *` or a union beside them is.
pub type Tags = [Option<Sibling>; 2];

impl Sibling {
    /// The `field`, as seen from a step at `offset` in the same record.
    pub fn new(field: &NumberField, offset: u64) -> Self {
        Self { distance: field.first_bit.wrapping_sub(offset.wrapping_mul(8)) as i64, bits: field.bits }
    }

    /// The same number, as seen from a step that is `offset` bytes further on.
    pub fn seen_from(self, offset: u64) -> Self {
        Self { distance: self.distance.wrapping_sub(offset.wrapping_mul(8) as i64), ..self }
    }

    /// The number's value, for the step at `offset` in `value`.
    #[inline]
    pub fn read(self, value: &[u8], offset: u64) -> Option<u64> {
        read_bits(value, offset.checked_mul(8)?.checked_add_signed(self.distance)?, self.bits)
    }

    /// The tags among the `fields` of a record, for a step at `offset` in it.
    pub fn tags(fields: &[NumberField], offset: u64) -> Tags {
        let mut tags = fields.iter().filter(|field| field.is_enum || mentions(field.name, &[Meaning::Tag]));
        [(); 2].map(|()| Some(Self::new(tags.next()?, offset)))
    }

    /// The one field among a record's `fields` that counts the elements of the array at `offset` in it.
    pub fn count(fields: &[NumberField], offset: u64) -> Option<Self> {
        let is_ring = fields.iter().any(|field| mentions(field.name, &[Meaning::Cursor]));
        let is_count = |field: &&NumberField| {
            mentions(field.name, &[Meaning::Length, Meaning::Count]) || field.name.starts_with("num")
        };
        let [only] = Vec::from_iter(fields.iter().filter(is_count))[..] else { return None };
        (!is_ring).then(|| Self::new(only, offset))
    }
}

/// The values of `tags`, for the step at `offset` in `value`.
#[inline]
pub fn read_tags([first, second]: Tags, value: &[u8], offset: u64) -> [u64; 2] {
    let read = |tag: Option<Sibling>| tag.and_then(|tag| tag.read(value, offset)).unwrap_or(0);
    [read(first), read(second)]
}

//! Indexes into a table, each in as few bytes as the table's length needs.

use super::{BATCH, raw, take_front};
use rayon::prelude::*;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, Ordering::Relaxed};

/// An array of indexes into a table, each stored in one, two or four bytes.
///
/// Whoever stores an index must first have made room for it, by the `limit` of a constructor or of [`Self::widen`].
pub enum Column {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
}

/// A part of a [`Column`], for one task to fill.
pub enum ColumnSlice<'a> {
    U8(&'a mut [u8]),
    U16(&'a mut [u16]),
    U32(&'a mut [u32]),
}

/// A [`Column`] that all tasks write to at once.
pub enum SharedColumn<'a> {
    U8(&'a [AtomicU8]),
    U16(&'a [AtomicU16]),
    U32(&'a [AtomicU32]),
}

impl Default for Column {
    fn default() -> Self {
        Self::U8(Vec::new())
    }
}

impl Column {
    /// A column of `length` zeros, with room for any index below `limit`.
    pub fn zeroed(length: usize, limit: usize) -> Self {
        match limit {
            0..=0x100 => Self::U8(raw::zeroed(length)),
            0x101..=0x1_0000 => Self::U16(raw::zeroed(length)),
            _ => Self::U32(raw::zeroed(length)),
        }
    }

    /// A column with the `index` of each of the `keys`, computed in parallel. Every index is below `limit`.
    pub fn of_each(keys: &[u32], limit: usize, index: impl Fn(u32) -> u32 + Sync) -> Self {
        let mut column = Self::zeroed(keys.len(), limit);
        let mut rest = column.as_slice();
        let tasks: Vec<_> = keys.chunks(BATCH).map(|keys| (rest.take_front(keys.len()), keys)).collect();
        tasks.into_par_iter().for_each(|(mut part, keys)| part.fill(keys.iter().map(|&key| index(key))));
        column
    }

    /// A column with the values at `indexes`.
    pub fn select(&self, indexes: &[u32]) -> Self {
        let limit = match self {
            Self::U8(_) => 0x100,
            Self::U16(_) => 0x1_0000,
            Self::U32(_) => usize::MAX,
        };
        Self::of_each(indexes, limit, |index| self.get(index as usize))
    }

    /// Replaces each value by the entry of `table` at that index, in parallel. The entries must fit.
    pub fn translate(&mut self, table: &[u32]) {
        macro_rules! translate {
            ($values:ident) => {
                $values.par_chunks_mut(BATCH).for_each(|it| it.iter_mut().for_each(|it| *it = table[*it as usize] as _))
            };
        }
        match self {
            Self::U8(values) => translate!(values),
            Self::U16(values) => translate!(values),
            Self::U32(values) => translate!(values),
        }
    }

    /// The value at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        match self {
            Self::U8(values) => values[index].into(),
            Self::U16(values) => values[index].into(),
            Self::U32(values) => values[index],
        }
    }

    /// Starts loading the value at `index` into the cache.
    #[inline]
    pub fn prefetch(&self, index: usize) {
        match self {
            Self::U8(values) => raw::prefetch(values, index),
            Self::U16(values) => raw::prefetch(values, index),
            Self::U32(values) => raw::prefetch(values, index),
        }
    }

    /// Replaces the value at `index`.
    pub fn set(&mut self, index: usize, value: u32) {
        match self {
            Self::U8(values) => values[index] = value as u8,
            Self::U16(values) => values[index] = value as u16,
            Self::U32(values) => values[index] = value,
        }
    }

    /// An empty column with room for `length` indexes below `limit`.
    pub fn with_capacity(length: usize, limit: usize) -> Self {
        match limit {
            0..=0x100 => Self::U8(raw::with_capacity(length)),
            0x101..=0x1_0000 => Self::U16(raw::with_capacity(length)),
            _ => Self::U32(raw::with_capacity(length)),
        }
    }

    /// Makes room for any index below `limit`, and keeps the values.
    pub fn widen(&mut self, limit: usize) {
        match self {
            Self::U8(values) if limit > 0x100 => {
                *self = Self::U16(values.iter().map(|&value| u16::from(value)).collect());
                self.widen(limit);
            }
            Self::U16(values) if limit > 0x1_0000 => {
                *self = Self::U32(values.iter().map(|&value| value.into()).collect())
            }
            _ => {}
        }
    }

    /// Appends the values in `from`.
    pub fn extend(&mut self, from: &[u32]) {
        match self {
            Self::U8(values) => values.extend(from.iter().map(|&value| value as u8)),
            Self::U16(values) => values.extend(from.iter().map(|&value| value as u16)),
            Self::U32(values) => values.extend(from),
        }
    }

    /// Appends `value`.
    pub fn push(&mut self, value: u32) {
        match self {
            Self::U8(values) => values.push(value as u8),
            Self::U16(values) => values.push(value as u16),
            Self::U32(values) => values.push(value),
        }
    }

    /// Frees all values but the first `length`.
    pub fn truncate(&mut self, length: usize) {
        match self {
            Self::U8(values) => raw::truncate(values, length),
            Self::U16(values) => raw::truncate(values, length),
            Self::U32(values) => raw::truncate(values, length),
        }
    }

    /// The whole column, to be split among tasks.
    pub fn as_slice(&mut self) -> ColumnSlice<'_> {
        match self {
            Self::U8(values) => ColumnSlice::U8(values),
            Self::U16(values) => ColumnSlice::U16(values),
            Self::U32(values) => ColumnSlice::U32(values),
        }
    }

    /// The whole column, for several tasks to write to at once.
    pub fn shared(&mut self) -> SharedColumn<'_> {
        match self.as_slice() {
            ColumnSlice::U8(values) => SharedColumn::U8(raw::atomic_u8(values)),
            ColumnSlice::U16(values) => SharedColumn::U16(raw::atomic_u16(values)),
            ColumnSlice::U32(values) => SharedColumn::U32(raw::atomic_u32(values)),
        }
    }
}

impl SharedColumn<'_> {
    /// The value at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        match self {
            Self::U8(values) => values[index].load(Relaxed).into(),
            Self::U16(values) => values[index].load(Relaxed).into(),
            Self::U32(values) => values[index].load(Relaxed),
        }
    }

    /// Replaces the value at `index`.
    #[inline]
    pub fn set(&self, index: usize, value: u32) {
        match self {
            Self::U8(values) => values[index].store(value as u8, Relaxed),
            Self::U16(values) => values[index].store(value as u16, Relaxed),
            Self::U32(values) => values[index].store(value, Relaxed),
        }
    }

    /// Replaces the value at `index` with `value`, if that is larger.
    #[inline]
    pub fn raise(&self, index: usize, value: u32) {
        match self {
            Self::U8(values) => _ = values[index].fetch_max(value as u8, Relaxed),
            Self::U16(values) => _ = values[index].fetch_max(value as u16, Relaxed),
            Self::U32(values) => _ = values[index].fetch_max(value, Relaxed),
        }
    }
}

impl ColumnSlice<'_> {
    /// Splits off the first `count` values, and keeps the rest.
    pub fn take_front(&mut self, count: usize) -> Self {
        match self {
            Self::U8(values) => Self::U8(take_front(values, count)),
            Self::U16(values) => Self::U16(take_front(values, count)),
            Self::U32(values) => Self::U32(take_front(values, count)),
        }
    }

    /// Overwrites the slice, from its start, with the values of `from`.
    #[inline]
    pub fn fill(&mut self, from: impl Iterator<Item = u32>) {
        match self {
            Self::U8(values) => values.iter_mut().zip(from).for_each(|(slot, value)| *slot = value as u8),
            Self::U16(values) => values.iter_mut().zip(from).for_each(|(slot, value)| *slot = value as u16),
            Self::U32(values) => values.iter_mut().zip(from).for_each(|(slot, value)| *slot = value),
        }
    }
}

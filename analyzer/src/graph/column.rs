//! Indexes into a table, each in as few bytes as the table's length needs.

use super::{raw, take_front};
use rayon::prelude::*;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, Ordering::Relaxed};

#[derive(Default)]
pub enum Column {
    #[default]
    Empty,
    Bytes(Vec<u8>),
    Halves(Vec<u16>),
    Words(Vec<u32>),
}

/// A part of a column, for one task to fill.
pub enum ColumnSlice<'a> {
    Bytes(&'a mut [u8]),
    Halves(&'a mut [u16]),
    Words(&'a mut [u32]),
}

/// A column that all tasks write to.
pub enum SharedColumn<'a> {
    Bytes(&'a [AtomicU8]),
    Halves(&'a [AtomicU16]),
    Words(&'a [AtomicU32]),
}

impl Column {
    /// `length` zeros, with room for any index below `limit`.
    pub fn zeroed(length: usize, limit: usize) -> Self {
        match limit {
            0..=0x100 => Self::Bytes(raw::zeroed(length)),
            0x101..=0x1_0000 => Self::Halves(raw::zeroed(length)),
            _ => Self::Words(raw::zeroed(length)),
        }
    }

    /// The index below `limit` that each key has, computed in parallel.
    pub fn of_each(keys: &[u32], limit: usize, index: impl Fn(u32) -> u32 + Sync) -> Self {
        let mut column = Self::zeroed(keys.len(), limit);
        let mut rest = column.as_slice();
        let tasks: Vec<_> = keys.chunks(1 << 17).map(|keys| (rest.take_front(keys.len()), keys)).collect();
        tasks.into_par_iter().for_each(|(mut part, keys)| part.fill(keys.iter().map(|&key| index(key))));
        column
    }

    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        match self {
            Self::Empty => 0,
            Self::Bytes(values) => values[index].into(),
            Self::Halves(values) => values[index].into(),
            Self::Words(values) => values[index],
        }
    }

    #[inline]
    pub fn prefetch(&self, index: usize) {
        match self {
            Self::Empty => {}
            Self::Bytes(values) => raw::prefetch(values, index),
            Self::Halves(values) => raw::prefetch(values, index),
            Self::Words(values) => raw::prefetch(values, index),
        }
    }

    pub fn set(&mut self, index: usize, value: u32) {
        match self {
            Self::Empty => {}
            Self::Bytes(values) => values[index] = value as u8,
            Self::Halves(values) => values[index] = value as u16,
            Self::Words(values) => values[index] = value,
        }
    }

    /// Makes room for `length` indexes below `limit`, to be pushed.
    pub fn with_capacity(length: usize, limit: usize) -> Self {
        match limit {
            0..=0x100 => Self::Bytes(raw::with_capacity(length)),
            0x101..=0x1_0000 => Self::Halves(raw::with_capacity(length)),
            _ => Self::Words(raw::with_capacity(length)),
        }
    }

    /// Makes room for any index below `limit`.
    pub fn widen(&mut self, limit: usize) {
        match self {
            Self::Bytes(values) if limit > 0x100 => {
                *self = Self::Halves(values.iter().map(|&value| u16::from(value)).collect());
                self.widen(limit);
            }
            Self::Halves(values) if limit > 0x1_0000 => {
                *self = Self::Words(values.iter().map(|&value| value.into()).collect())
            }
            _ => {}
        }
    }

    pub fn extend(&mut self, from: &[u32]) {
        match self {
            Self::Empty => *self = Self::Words(from.into()),
            Self::Bytes(values) => values.extend(from.iter().map(|&value| value as u8)),
            Self::Halves(values) => values.extend(from.iter().map(|&value| value as u16)),
            Self::Words(values) => values.extend(from),
        }
    }

    pub fn push(&mut self, value: u32) {
        match self {
            Self::Empty => *self = Self::Words(vec![value]),
            Self::Bytes(values) => values.push(value as u8),
            Self::Halves(values) => values.push(value as u16),
            Self::Words(values) => values.push(value),
        }
    }

    pub fn as_slice(&mut self) -> ColumnSlice<'_> {
        match self {
            Self::Empty => ColumnSlice::Bytes(&mut []),
            Self::Bytes(values) => ColumnSlice::Bytes(values),
            Self::Halves(values) => ColumnSlice::Halves(values),
            Self::Words(values) => ColumnSlice::Words(values),
        }
    }

    pub fn shared(&mut self) -> SharedColumn<'_> {
        match self.as_slice() {
            ColumnSlice::Bytes(values) => SharedColumn::Bytes(raw::atomic_u8(values)),
            ColumnSlice::Halves(values) => SharedColumn::Halves(raw::atomic_u16(values)),
            ColumnSlice::Words(values) => SharedColumn::Words(raw::atomic_u32(values)),
        }
    }
}

impl SharedColumn<'_> {
    /// Keeps the larger of `value` and what is there.
    #[inline]
    pub fn raise(&self, index: usize, value: u32) {
        match self {
            Self::Bytes(values) => _ = values[index].fetch_max(value as u8, Relaxed),
            Self::Halves(values) => _ = values[index].fetch_max(value as u16, Relaxed),
            Self::Words(values) => _ = values[index].fetch_max(value, Relaxed),
        }
    }
}

impl ColumnSlice<'_> {
    pub fn take_front(&mut self, count: usize) -> Self {
        match self {
            Self::Bytes(values) => Self::Bytes(take_front(values, count)),
            Self::Halves(values) => Self::Halves(take_front(values, count)),
            Self::Words(values) => Self::Words(take_front(values, count)),
        }
    }

    /// Overwrites the slice from its start.
    #[inline]
    pub fn fill(&mut self, from: impl Iterator<Item = u32>) {
        match self {
            Self::Bytes(values) => values.iter_mut().zip(from).for_each(|(slot, value)| *slot = value as u8),
            Self::Halves(values) => values.iter_mut().zip(from).for_each(|(slot, value)| *slot = value as u16),
            Self::Words(values) => values.iter_mut().zip(from).for_each(|(slot, value)| *slot = value),
        }
    }
}

//! A stack with a value for each index, in which a value that was expected takes one bit.

use crate::graph::{Bits, raw};

pub struct Surprises {
    is_stored: Bits,
    /// Only the first `length` have been touched, so only they take memory.
    values: Vec<u32>,
    length: usize,
}

impl Surprises {
    pub fn new(indexes: usize) -> Self {
        Self { is_stored: Bits::new(indexes), values: raw::zeroed(indexes + 1), length: 0 }
    }

    /// Like `pop`, it has no branch: a surprise cannot be predicted.
    #[inline]
    pub fn push(&mut self, index: u32, value: u32, expected: u32) {
        self.is_stored.insert_if(index, value != expected);
        self.values[self.length] = value;
        self.length += usize::from(value != expected);
    }

    /// Takes the indexes in the reverse of the order in which they were pushed.
    #[inline]
    pub fn pop(&mut self, index: u32, expected: u32) -> u32 {
        let is_stored = self.is_stored.contains(index);
        self.length -= usize::from(is_stored);
        std::hint::select_unpredictable(is_stored, self.values[self.length], expected)
    }
}

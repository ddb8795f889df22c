//! A stack of values that are mostly predictable.

use crate::graph::{BitSet, raw};

/// A stack with a value for each index, in which a value that is the expected one takes only a bit.
pub struct SparseStack {
    is_stored: BitSet,
    /// The unexpected values. Only the first `length` have been touched, so only they take memory.
    values: Vec<u32>,
    length: usize,
}

impl SparseStack {
    /// An empty stack for the indexes below `indexes`.
    pub fn new(indexes: usize) -> Self {
        Self { is_stored: BitSet::new(indexes), values: raw::zeroed(indexes + 1), length: 0 }
    }

    /// Pushes the `value` for `index`. Like `pop`, it has no branch, because the processor could not predict one.
    #[inline]
    pub fn push(&mut self, index: u32, value: u32, expected: u32) {
        self.is_stored.insert_if(index, value != expected);
        self.values[self.length] = value;
        self.length += usize::from(value != expected);
    }

    /// Pops the value for `index`. The indexes must come in the reverse of the order of their pushes, with the same
    /// `expected`.
    #[inline]
    pub fn pop(&mut self, index: u32, expected: u32) -> u32 {
        let is_stored = self.is_stored.contains(index);
        self.length -= usize::from(is_stored);
        std::hint::select_unpredictable(is_stored, self.values[self.length], expected)
    }
}

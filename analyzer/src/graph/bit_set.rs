//! Sets of indexes, one bit each.

use rayon::prelude::*;

/// A set of indexes with a bit for each. It stays in the cache when an array by node would not.
#[derive(Clone)]
pub struct BitSet(Vec<u64>);

impl BitSet {
    /// An empty set with room for the indexes below `length`.
    pub fn new(length: usize) -> Self {
        Self(vec![0; length.div_ceil(64)])
    }

    /// The set of the indexes below `length` that `wanted` accepts, computed in parallel.
    pub fn from_fn(length: usize, wanted: impl Fn(u32) -> bool + Sync) -> Self {
        let word = |word: usize| {
            (word * 64..length.min(word * 64 + 64))
                .fold(0, |bits, index| bits | u64::from(wanted(index as u32)) << (index % 64))
        };
        Self((0..length.div_ceil(64)).into_par_iter().with_min_len(1024).map(word).collect())
    }

    /// Whether `index` is in the set.
    #[inline]
    pub fn contains(&self, index: u32) -> bool {
        self.0[index as usize / 64] >> (index % 64) & 1 != 0
    }

    /// Takes `index` out of the set.
    #[inline]
    pub fn remove(&mut self, index: u32) {
        self.0[index as usize / 64] &= !(1 << (index % 64));
    }

    /// Adds `index` to the set if `wanted` is true, without a branch.
    #[inline]
    pub fn insert_if(&mut self, index: u32, wanted: bool) {
        self.0[index as usize / 64] |= u64::from(wanted) << (index % 64);
    }

    /// Adds `index` to the set, and returns whether it is new.
    #[inline]
    pub fn insert(&mut self, index: u32) -> bool {
        let (word, bit) = (&mut self.0[index as usize / 64], 1 << (index % 64));
        let new = *word & bit == 0;
        *word |= bit;
        new
    }
}

/// Numbers the members of a [`BitSet`] from 0, in a sixteenth of the space of a table of their numbers.
pub struct RankIndex(Vec<(u64, u32)>);

impl RankIndex {
    /// Indexes the members of a set.
    pub fn new(BitSet(words): BitSet) -> Self {
        let with_earlier =
            |earlier: &mut u32, word: u64| Some((word, std::mem::replace(earlier, *earlier + word.count_ones())));
        Self(words.into_iter().scan(0, with_earlier).collect())
    }

    /// The number of members that are less than `index`.
    #[inline]
    pub fn of(&self, index: u32) -> u32 {
        let (word, earlier) = self.0[index as usize / 64];
        earlier + (word & !(u64::MAX << (index % 64))).count_ones()
    }
}

use rayon::prelude::*;

/// A set of nodes, small enough to stay in the cache when arrays by node do not.
#[derive(Clone)]
pub struct Bits(Vec<u64>);

impl Bits {
    pub fn new(length: usize) -> Self {
        Self(vec![0; length.div_ceil(64)])
    }

    /// Asks about every index, in parallel.
    pub fn from_fn(length: usize, wanted: impl Fn(u32) -> bool + Sync) -> Self {
        let word = |word: usize| {
            (word * 64..length.min(word * 64 + 64))
                .fold(0, |bits, index| bits | u64::from(wanted(index as u32)) << (index % 64))
        };
        Self((0..length.div_ceil(64)).into_par_iter().with_min_len(1024).map(word).collect())
    }

    #[inline]
    pub fn contains(&self, index: u32) -> bool {
        self.0[index as usize / 64] >> (index % 64) & 1 != 0
    }

    #[inline]
    pub fn remove(&mut self, index: u32) {
        self.0[index as usize / 64] &= !(1 << (index % 64));
    }

    /// Returns whether `index` is new.
    #[inline]
    pub fn insert(&mut self, index: u32) -> bool {
        let (word, bit) = (&mut self.0[index as usize / 64], 1 << (index % 64));
        let new = *word & bit == 0;
        *word |= bit;
        new
    }
}

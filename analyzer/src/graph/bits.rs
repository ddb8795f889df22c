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

    #[inline]
    pub fn insert_if(&mut self, index: u32, wanted: bool) {
        self.0[index as usize / 64] |= u64::from(wanted) << (index % 64);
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

/// Numbers the members of a set from 0, in a sixteenth of the space of a table of their numbers.
pub struct Ranks(Vec<(u64, u32)>);

impl Ranks {
    pub fn new(Bits(words): Bits) -> Self {
        let with_earlier =
            |earlier: &mut u32, word: u64| Some((word, std::mem::replace(earlier, *earlier + word.count_ones())));
        Self(words.into_iter().scan(0, with_earlier).collect())
    }

    /// How many members are below `index`.
    #[inline]
    pub fn of(&self, index: u32) -> u32 {
        let (word, earlier) = self.0[index as usize / 64];
        earlier + (word & !(u64::MAX << (index % 64))).count_ones()
    }
}

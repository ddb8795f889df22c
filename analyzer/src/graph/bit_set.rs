//! Sets of indexes, one bit each.

use super::raw;
use heapstats_inspect::cpu::zero_bytes;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
        Self::from_words(length, |word| {
            (word * 64..length.min(word * 64 + 64)).rfold(0, |bits, index| bits << 1 | u64::from(wanted(index as u32)))
        })
    }

    /// The set of the indexes of the `bytes` that `wanted` accepts, which should have no branch.
    pub fn from_bytes(bytes: &[u8], wanted: impl Fn(u8) -> bool + Sync) -> Self {
        Self::from_words(bytes.len(), |word| {
            let mut others = [1; 64];
            others.iter_mut().zip(&bytes[word * 64..]).for_each(|(other, &byte)| *other = u8::from(!wanted(byte)));
            others.as_chunks().0.iter().rfold(0, |bits, part| bits << 16 | u64::from(zero_bytes(part)))
        })
    }

    /// The set of indexes below `length` that has each [`Self::word`] as `word` gives it, computed in parallel.
    pub fn from_words(length: usize, word: impl Fn(usize) -> u64 + Sync) -> Self {
        Self((0..length.div_ceil(64)).into_par_iter().with_min_len(1024).map(&word).collect())
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.0.iter().map(|&word| raw::count_ones(word) as usize).sum()
    }

    /// The members in `range`, in order.
    #[inline]
    pub fn within(&self, range: Range<u32>) -> impl Iterator<Item = u32> {
        let words = range.start / 64..range.end.div_ceil(64);
        let members = words.flat_map(|word| raw::bits(self.0[word as usize]).map(move |bit| word * 64 + bit));
        members.filter(move |member| range.contains(member))
    }

    /// The indexes below `length` that are not members.
    pub fn complement(&self, length: usize) -> Self {
        Self::from_words(length, |word| !self.0[word] & u64::MAX >> (word * 64 + 64).saturating_sub(length))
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

    /// The bits of the 64 indexes from `64 * word` on.
    #[inline]
    pub fn word(&self, word: usize) -> u64 {
        self.0[word]
    }

    /// The set without the members of `other`.
    pub fn without(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= !other);
        self
    }

    /// Adds the members of `other`, and appends those that are new to `list`, in ascending order.
    pub fn absorb(&mut self, other: &Self, list: &mut Vec<u32>) {
        const WORDS: usize = 4096;
        let counts = self.0.par_chunks(WORDS).zip(other.0.par_chunks(WORDS));
        let count = |(own, other): (&[u64], &[u64])| {
            own.iter().zip(other).map(|(own, other)| raw::count_ones(other & !own) as usize).sum()
        };
        let (counts, old): (Vec<usize>, _) = (counts.map(count).collect(), list.len());
        list.resize(old + counts.iter().sum::<usize>(), 0);
        let mut rest = &mut list[old..];
        let parts: Vec<_> = counts.iter().map(|&count| super::take_front(&mut rest, count)).collect();
        let tasks = self.0.par_chunks_mut(WORDS).zip(other.0.par_chunks(WORDS)).zip(parts).enumerate();
        tasks.for_each(|(task, ((own, other), part))| {
            let mut slots = part.iter_mut();
            for ((word, own), other) in (task * WORDS..).zip(own).zip(other) {
                let new = other & !std::mem::replace(own, *own | other);
                raw::bits(new).zip(&mut slots).for_each(|(bit, slot)| *slot = word as u32 * 64 + bit);
            }
        });
    }

    /// The set, in a form that several tasks can add to.
    pub fn shared(&mut self) -> SharedBitSet<'_> {
        SharedBitSet(raw::atomic_u64(&mut self.0))
    }
}

/// A [`BitSet`] that several tasks add to.
#[derive(Clone, Copy)]
pub struct SharedBitSet<'a>(&'a [AtomicU64]);

impl SharedBitSet<'_> {
    /// Whether `index` is in the set.
    #[inline]
    pub fn contains(self, index: u32) -> bool {
        self.0[index as usize / 64].load(Relaxed) >> (index % 64) & 1 != 0
    }

    /// Adds `index` to the set, and returns whether this call was the first to.
    #[inline]
    pub fn insert(self, index: u32) -> bool {
        let bit = 1 << (index % 64);
        self.0[index as usize / 64].fetch_or(bit, Relaxed) & bit == 0
    }
}

/// Numbers the members of a [`BitSet`] from 0, in a sixteenth of the space of a table of their numbers.
#[derive(Default)]
pub struct RankIndex(Vec<(u64, u32)>);

impl RankIndex {
    /// Indexes the members of a set.
    pub fn new(BitSet(words): BitSet) -> Self {
        let with_earlier =
            |earlier: &mut u32, word: u64| Some((word, std::mem::replace(earlier, *earlier + raw::count_ones(word))));
        Self(words.into_iter().scan(0, with_earlier).collect())
    }

    /// Whether `index` is a member.
    #[inline]
    pub fn contains(&self, index: u32) -> bool {
        self.0[index as usize / 64].0 >> (index % 64) & 1 != 0
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |&(word, earlier)| (earlier + word.count_ones()) as usize)
    }

    /// The first index in `range` that is a member of this set, or of an `other` one that is as long.
    #[inline]
    pub fn first_of_either(&self, other: &Self, range: Range<u32>) -> Option<u32> {
        let first = |word: u32| {
            let bits = self.0[word as usize].0 | other.0[word as usize].0;
            let bits = if word == range.start / 64 { bits & u64::MAX << (range.start % 64) } else { bits };
            (bits != 0).then(|| word * 64 + bits.trailing_zeros())
        };
        (range.start / 64..range.end.div_ceil(64)).find_map(first).filter(|&index| index < range.end)
    }

    /// The number of members that are less than `index`.
    #[inline]
    pub fn of(&self, index: u32) -> u32 {
        let (word, earlier) = self.0[index as usize / 64];
        earlier + raw::count_ones(word & !(u64::MAX << (index % 64)))
    }
}

//! The classes of sizes that untyped blocks are grouped and named by.
//!
//! A small size that is whole words is usually one struct, and so is any size that many blocks share. The rest are
//! buffers, which grow and vary, so they go by the next power of two.

use crate::words;
use rustc_hash::FxHashMap;

/// Up to this size, each number of words is a class.
const LARGEST_SMALL: u64 = 1024;
/// A size is common if so many blocks have it, and they are at least one in so many of those up to its power of two.
const LEAST_COMMON: u64 = 64;
const COMMON_SHARE: u64 = 3;

/// The name of an untyped block of exactly that `size`: `48-byte block`. A large one is rounded: `3.5 MiB block`.
pub fn block_name(size: u64) -> String {
    if size < 1 << 20 { format!("{size}-byte block") } else { format!("{} block", words::bytes(size)) }
}

/// One class of sizes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SizeClass {
    Exactly(u64),
    /// Those up to two to this power that have no class of their own.
    UpTo(u32),
}

/// The common sizes of one heap, by the power of two that each is rounded up to. A zero stands for none.
pub struct SizeClasses([[u64; COMMON_SHARE as usize]; 65]);

#[inline]
fn power(size: u64) -> u32 {
    (size.max(8) - 1).ilog2() + 1
}

#[inline]
fn is_small(size: u64) -> bool {
    (size <= LARGEST_SMALL) & size.is_multiple_of(8)
}

impl SizeClasses {
    /// The classes for a heap with a `sample` of the sizes of its untyped blocks, each of which stands for `weight` blocks.
    pub fn new(sample: impl Iterator<Item = u64>, weight: u64) -> Self {
        let (mut counts, mut totals) = (FxHashMap::<u64, u64>::default(), [0; 65]);
        for size in sample.filter(|&size| !is_small(size)) {
            *counts.entry(size).or_default() += 1;
            totals[power(size) as usize] += 1;
        }
        let mut common = [[0; COMMON_SHARE as usize]; 65];
        for (size, count) in counts.into_iter().filter(|&(_, count)| count > 1 && count * weight >= LEAST_COMMON) {
            let free = common[power(size) as usize].iter_mut().find(|slot| **slot == 0);
            free.filter(|_| count * COMMON_SHARE >= totals[power(size) as usize])
                .into_iter()
                .for_each(|slot| *slot = size);
        }
        Self(common)
    }

    /// The class of a block of that `size`.
    #[inline]
    pub fn of(&self, size: u64) -> SizeClass {
        let is_exact = is_small(size) || self.0[power(size) as usize].contains(&size);
        if is_exact { SizeClass::Exactly(size) } else { SizeClass::UpTo(power(size)) }
    }
}

impl SizeClass {
    /// A place for the class in a small cache. Those that most heaps have differ in it.
    #[inline]
    pub fn slot(self) -> u8 {
        match self {
            Self::Exactly(size) => (size / 8 + size % 8 * 29) as u8,
            Self::UpTo(power) => 160 + power as u8,
        }
    }
}

impl std::fmt::Display for SizeClass {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Exactly(size) => out.write_str(&block_name(size)),
            Self::UpTo(power) => write!(out, "block up to {}", words::bytes(1 << power).replace(".0 ", " ")),
        }
    }
}

#[test]
fn a_size_that_many_blocks_share_is_exact_among_varying_ones() {
    let classes = SizeClasses::new((1025..1100).chain([2020; 100]).chain([5000; 20]), 1);
    let names = [48, 50, 1030, 2020, 5000].map(|size| classes.of(size).to_string());
    assert_eq!(
        names,
        ["48-byte block", "block up to 64 B", "block up to 2 KiB", "2020-byte block", "block up to 8 KiB"]
    );
}

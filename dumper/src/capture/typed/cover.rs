//! Which words of each block a type has explained. The others are scanned conservatively.

use crate::process::{Address, BlockId, Blocks, Width};
use std::ops::Range;

const ALL: u64 = u64::MAX;

pub struct Cover<'a> {
    blocks: &'a Blocks,
    /// By block: a bit for each word; or, if it has more than 64, where its bits start in `long`. `ALL` is all.
    masks: Vec<u64>,
    long: Vec<u64>,
    /// Bytes in a word, as a power of two.
    shift: u32,
}

impl<'a> Cover<'a> {
    pub fn new(blocks: &'a Blocks, width: Width) -> Self {
        Self { blocks, masks: vec![0; blocks.len()], long: vec![0], shift: width.bytes().ilog2() }
    }

    /// How many words the block has, and which of them `range` touches.
    #[inline]
    fn words(&self, block: BlockId, range: Range<Address>) -> (u64, Range<u64>) {
        let whole = self.blocks.range(block);
        let words_until =
            |end: Address| end.saturating_sub(whole.start).saturating_add((1 << self.shift) - 1) >> self.shift;
        let count = words_until(whole.end).max(1);
        let first = (range.start.saturating_sub(whole.start) >> self.shift).min(count - 1);
        (count, first..words_until(range.end).clamp(first + 1, count))
    }

    #[inline]
    fn has(&self, block: BlockId, count: u64, word: u64) -> bool {
        match self.masks[block as usize] {
            mask @ (0 | ALL) => mask == ALL,
            mask if count <= 64 => mask >> word & 1 != 0,
            start => self.long[(start + word / 64) as usize] >> (word % 64) & 1 != 0,
        }
    }

    pub fn is_untouched(&self, block: BlockId) -> bool {
        self.masks[block as usize] == 0
    }

    /// Judges by both ends, so that an object is new even if its first member has been seen.
    #[inline]
    pub fn contains(&self, block: BlockId, range: Range<Address>) -> bool {
        let (count, words) = self.words(block, range);
        self.has(block, count, words.start) && self.has(block, count, words.end - 1)
    }

    /// Returns whether the range is new.
    #[inline]
    pub fn add(&mut self, block: BlockId, range: Range<Address>) -> bool {
        let (count, words) = self.words(block, range);
        if self.has(block, count, words.start) && self.has(block, count, words.end - 1) {
            return false;
        }
        let mask = &mut self.masks[block as usize];
        if words == (0..count) {
            *mask = ALL;
        } else if count <= 64 {
            words.for_each(|word| *mask |= 1 << word);
        } else {
            if *mask == 0 {
                *mask = self.long.len() as u64;
                self.long.resize(self.long.len() + count.div_ceil(64) as usize, 0);
            }
            words.for_each(|word| self.long[(*mask + word / 64) as usize] |= 1 << (word % 64));
        }
        true
    }

    pub fn add_whole(&mut self, block: BlockId) {
        self.masks[block as usize] = ALL;
    }

    #[inline]
    pub fn for_each_gap(&self, block: BlockId, mut visit: impl FnMut(Range<Address>)) {
        let whole = self.blocks.range(block);
        match self.masks[block as usize] {
            ALL => {}
            0 => visit(whole),
            _ => {
                let (count, mut word) = (self.words(block, whole.clone()).0, 0);
                while let Some(start) = (word..count).find(|&word| !self.has(block, count, word)) {
                    word = (start..count).find(|&word| self.has(block, count, word)).unwrap_or(count);
                    visit(whole.start + (start << self.shift)..whole.end.min(whole.start + (word << self.shift)));
                }
            }
        }
    }
}

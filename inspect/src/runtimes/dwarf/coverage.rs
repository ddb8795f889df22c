//! Which words of each block a type has explained. The others are scanned conservatively.

use crate::allocators::{BlockId, Blocks};
use crate::process::{Address, Ranges, Width};
use std::ops::Range;

/// The mask of a block that is explained whole.
const ALL: u64 = u64::MAX;
/// A block of more words is mostly untouched, as a rule, so a bit for each would cost more than the block does.
const MOST_BITS: u64 = 1 << 22;

/// The explained words of all blocks.
pub struct Coverage<'a> {
    blocks: &'a Blocks,
    /// For each block 0 if none of it is explained, or [`ALL`]. Otherwise it depends on the number of words. Up to 64:
    /// a bit for each. Up to [`MOST_BITS`]: where its bits start in `long`. Beyond: its position in `huge`.
    masks: Vec<u64>,
    long: Vec<u64>,
    huge: Vec<Ranges>,
    /// Bytes in a word, as a power of two.
    shift: u32,
}

/// The bits for the part of `words` that is in the `group`-th 64 words.
#[inline]
fn bits(words: &Range<u64>, group: u64) -> u64 {
    let [start, end] = [words.start, words.end].map(|word| word.clamp(64 * group, 64 * group + 64) - 64 * group);
    (ALL >> (64 - (end - start))) << start
}

impl<'a> Coverage<'a> {
    pub fn new(blocks: &'a Blocks, width: Width) -> Self {
        // Position 0 is not used, since that mask means "none".
        let (long, huge) = (vec![0], vec![Ranges::default()]);
        Self { blocks, masks: vec![0; blocks.len()], long, huge, shift: width.bytes().ilog2() }
    }

    /// How many words the block has, and which of them `range` touches. That is at least one.
    #[inline]
    fn words(&self, block: BlockId, range: Range<Address>) -> (u64, Range<u64>) {
        let whole = self.blocks.range(block);
        let words_until =
            |end: Address| end.saturating_sub(whole.start).saturating_add((1 << self.shift) - 1) >> self.shift;
        let count = words_until(whole.end).max(1);
        let first = (range.start.saturating_sub(whole.start) >> self.shift).min(count - 1);
        (count, first..words_until(range.end).clamp(first + 1, count))
    }

    /// Whether one `word` of a block of `count` is explained.
    #[inline]
    fn has(&self, block: BlockId, count: u64, word: u64) -> bool {
        match self.masks[block.index()] {
            mask @ (0 | ALL) => mask == ALL,
            mask if count <= 64 => mask >> word & 1 != 0,
            start if count <= MOST_BITS => self.long[(start + word / 64) as usize] >> (word % 64) & 1 != 0,
            position => self.huge[position as usize].contains(word),
        }
    }

    /// Makes room for one more block.
    pub fn add_block(&mut self) {
        self.masks.push(0);
    }

    /// Whether no word of `block` is explained.
    pub fn is_untouched(&self, block: BlockId) -> bool {
        self.masks[block.index()] == 0
    }

    /// Whether `range` is explained. It goes by both ends, so that an object is new even if its first member is not.
    #[inline]
    pub fn contains(&self, block: BlockId, range: Range<Address>) -> bool {
        let (count, words) = self.words(block, range);
        self.has(block, count, words.start) && self.has(block, count, words.end - 1)
    }

    /// Marks `range` of `block` as explained, and returns whether it is new.
    #[inline]
    pub fn add(&mut self, block: BlockId, range: Range<Address>) -> bool {
        let (count, words) = self.words(block, range);
        if self.has(block, count, words.start) && self.has(block, count, words.end - 1) {
            return false;
        }
        let mask = &mut self.masks[block.index()];
        if words == (0..count) {
            *mask = ALL;
        } else if count <= 64 {
            *mask |= bits(&words, 0);
        } else if count <= MOST_BITS {
            if *mask == 0 {
                *mask = self.long.len() as u64;
                self.long.resize(self.long.len() + count.div_ceil(64) as usize, 0);
            }
            for group in words.start / 64..words.end.div_ceil(64) {
                self.long[(*mask + group) as usize] |= bits(&words, group);
            }
        } else {
            if *mask == 0 {
                *mask = self.huge.len() as u64;
                self.huge.push(Ranges::default());
            }
            self.huge[*mask as usize].insert(words);
        }
        true
    }

    /// Marks all of `block` as explained.
    pub fn add_whole(&mut self, block: BlockId) {
        self.masks[block.index()] = ALL;
    }

    /// Visits each range of `block` that is not explained.
    #[inline]
    pub fn for_each_gap(&self, block: BlockId, mut visit: impl FnMut(Range<Address>)) {
        let whole = self.blocks.range(block);
        let (count, mut word) = (self.words(block, whole.clone()).0, 0);
        let address = |word: u64| whole.end.min(whole.start + (word << self.shift));
        match self.masks[block.index()] {
            ALL => {}
            0 => visit(whole.clone()),
            position if count > MOST_BITS => {
                let gaps = self.huge[position as usize].gaps_in(0..count);
                gaps.into_iter().for_each(|gap| visit(address(gap.start)..address(gap.end)));
            }
            _ => {
                while let Some(start) = (word..count).find(|&word| !self.has(block, count, word)) {
                    word = (start..count).find(|&word| self.has(block, count, word)).unwrap_or(count);
                    visit(address(start)..address(word));
                }
            }
        }
    }
}

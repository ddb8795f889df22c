//! Which words of each block a type has explained. The others are scanned conservatively.

use crate::allocators::{BlockId, Blocks};
use crate::process::{Address, Ranges, Width};
use std::ops::Range;

/// A block of more words is mostly untouched, as a rule, so a bit for each would cost more than the block does.
const MOST_BITS: u64 = 1 << 22;

/// How much of a block is explained.
#[derive(Clone, Copy, PartialEq)]
enum Explained {
    Nothing,
    Partly,
    Whole,
}

/// The explained words of all blocks.
pub struct Coverage<'a> {
    blocks: &'a Blocks,
    explained: Vec<Explained>,
    /// Which words of a block are explained, if only some are. Few blocks need it, so most of its pages stay blank.
    ///
    /// Its meaning depends on the number of words. Up to 64: a bit for each. Up to [`MOST_BITS`]: where its bits start
    /// in `long`. Beyond: its position in `huge`.
    masks: Vec<u64>,
    long: Vec<u64>,
    huge: Vec<Ranges>,
    /// Bytes in a word, as a power of two.
    shift: u32,
}

/// The blocks of which any word is explained.
pub struct Scanned(Vec<Explained>);

impl Scanned {
    #[inline]
    pub fn has(&self, block: BlockId) -> bool {
        self.0[block.index()] != Explained::Nothing
    }
}

/// The bits for the part of `words` that is in the `group`-th 64 words.
#[inline]
fn bits(words: &Range<u64>, group: u64) -> u64 {
    let [start, end] = [words.start, words.end].map(|word| word.clamp(64 * group, 64 * group + 64) - 64 * group);
    (u64::MAX >> (64 - (end - start))) << start
}

impl<'a> Coverage<'a> {
    pub fn new(blocks: &'a Blocks, width: Width) -> Self {
        let (explained, masks) = (vec![Explained::Nothing; blocks.len()], vec![0; blocks.len()]);
        Self { blocks, explained, masks, long: Vec::new(), huge: Vec::new(), shift: width.bytes().ilog2() }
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

    /// Whether one `word` of a partly explained block of `count` is explained.
    #[inline]
    fn has(&self, block: BlockId, count: u64, word: u64) -> bool {
        match self.masks[block.index()] {
            mask if count <= 64 => mask >> word & 1 != 0,
            start if count <= MOST_BITS => self.long[(start + word / 64) as usize] >> (word % 64) & 1 != 0,
            position => self.huge[position as usize].contains(word),
        }
    }

    /// Makes room for one more block.
    pub fn add_block(&mut self) {
        self.explained.push(Explained::Nothing);
        self.masks.push(0);
    }

    /// Whether no word of `block` is explained.
    #[inline]
    pub fn is_untouched(&self, block: BlockId) -> bool {
        self.explained[block.index()] == Explained::Nothing
    }

    /// Whether all of `block` is known to be explained.
    #[inline]
    pub fn is_whole(&self, block: BlockId) -> bool {
        self.explained[block.index()] == Explained::Whole
    }

    /// Starts loading how much of `block` is explained into the cache.
    #[inline]
    pub fn prefetch(&self, block: BlockId) {
        crate::cpu::prefetch(&self.explained, block.index());
    }

    /// Keeps only which blocks have been scanned.
    pub fn into_scanned(self) -> Scanned {
        Scanned(self.explained)
    }

    /// Whether `range` is explained. It goes by both ends, so that an object is new even if its first member is not.
    #[inline(always)]
    pub fn contains(&self, block: BlockId, range: Range<Address>) -> bool {
        match self.explained[block.index()] {
            Explained::Nothing => false,
            Explained::Whole => true,
            Explained::Partly => {
                let (count, words) = self.words(block, range);
                self.has(block, count, words.start) && self.has(block, count, words.end - 1)
            }
        }
    }

    /// Marks `range` of `block` as explained, and returns whether it is new.
    #[inline]
    pub fn add(&mut self, block: BlockId, range: Range<Address>) -> bool {
        if self.contains(block, range.clone()) {
            return false;
        }
        match self.words(block, range) {
            (count, words) if words == (0..count) => self.add_whole(block),
            (count, words) => self.add_words(block, count, words),
        }
        true
    }

    /// Like [`Self::add`], for the range of all of `block`.
    #[inline]
    pub fn add_all(&mut self, block: BlockId) -> bool {
        let is_new = self.is_untouched(block) || !self.contains(block, self.blocks.range(block));
        if is_new {
            self.add_whole(block);
        }
        is_new
    }

    /// Marks some `words` of a block of `count` as explained.
    fn add_words(&mut self, block: BlockId, count: u64, words: Range<u64>) {
        let is_first = self.is_untouched(block);
        self.explained[block.index()] = Explained::Partly;
        let mask = &mut self.masks[block.index()];
        if count <= 64 {
            *mask |= bits(&words, 0);
        } else if count <= MOST_BITS {
            if is_first {
                *mask = self.long.len() as u64;
                self.long.resize(self.long.len() + count.div_ceil(64) as usize, 0);
            }
            for group in words.start / 64..words.end.div_ceil(64) {
                self.long[(*mask + group) as usize] |= bits(&words, group);
            }
        } else {
            if is_first {
                *mask = self.huge.len() as u64;
                self.huge.push(Ranges::default());
            }
            self.huge[*mask as usize].insert(words);
        }
    }

    /// Marks all of `block` as explained.
    #[inline]
    pub fn add_whole(&mut self, block: BlockId) {
        self.explained[block.index()] = Explained::Whole;
    }

    /// Visits each range of `block` that is not explained.
    #[inline]
    pub fn for_each_gap(&self, block: BlockId, mut visit: impl FnMut(Range<Address>)) {
        match self.explained[block.index()] {
            Explained::Nothing => visit(self.blocks.range(block)),
            Explained::Partly => self.for_each_gap_between_words(block, visit),
            Explained::Whole => {}
        }
    }

    fn for_each_gap_between_words(&self, block: BlockId, mut visit: impl FnMut(Range<Address>)) {
        let whole = self.blocks.range(block);
        let (count, mut word) = (self.words(block, whole.clone()).0, 0);
        let address = |word: u64| whole.end.min(whole.start + (word << self.shift));
        if count > MOST_BITS {
            let gaps = self.huge[self.masks[block.index()] as usize].gaps_in(0..count);
            return gaps.into_iter().for_each(|gap| visit(address(gap.start)..address(gap.end)));
        }
        while let Some(start) = (word..count).find(|&word| !self.has(block, count, word)) {
            word = (start..count).find(|&word| self.has(block, count, word)).unwrap_or(count);
            visit(address(start)..address(word));
        }
    }
}

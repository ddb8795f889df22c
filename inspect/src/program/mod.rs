//! A process together with its heap: which parts of its memory are `stacks`, and what its other `regions` are for.
//!
//! `areas` gives each resident page one use, for which it asks `thread_stacks` and `coroutines`.

mod areas;
pub mod coroutines;
mod regions;
mod stacks;
mod thread_stacks;

pub use areas::{Area, Areas, Content, HEADER_REACH, Pool};
pub use regions::{Regions, Use};
pub use stacks::Stack;
pub use thread_stacks::ThreadState;

use crate::allocators::{BlockId, Blocks, Heap};
use crate::hints::Hints;
use crate::process::{Address, Memory, Modules, Process, Width};
use std::ops::Range;

/// The bits of a word that are an address. A tag may be in the others.
const ADDRESS_BITS: u32 = 48;
/// A pointer that holds a block by a link in it, or past its header, is seldom further from its start than this.
const DEEPEST_LINK: u64 = 256;

/// The most bytes that a program's own allocator puts before each object.
pub const LONGEST_HEADER: u64 = 32;

/// All that is known of a program before its objects have types. Runtimes read it, and cannot change it.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub process: &'a Process,
    pub heap: &'a Heap,
    pub stacks: &'a [Stack],
    pub regions: &'a Regions,
    pub hints: &'a Hints,
    /// Whether the image is to have the values of its objects.
    pub keeps_values: bool,
    /// Shortcuts into `process` and `heap`. The blocks may have been carved since, and then are not the heap's own.
    pub memory: &'a Memory,
    pub modules: &'a Modules,
    pub blocks: &'a Blocks,
}

impl<'a> Program<'a> {
    pub fn new(
        process: &'a Process,
        heap: &'a Heap,
        stacks: &'a [Stack],
        regions: &'a Regions,
        hints: &'a Hints,
    ) -> Self {
        Self {
            process,
            heap,
            stacks,
            regions,
            hints,
            keeps_values: false,
            memory: &process.memory,
            modules: &process.modules,
            blocks: &heap.blocks,
        }
    }

    /// Whether `word` may point into a block, with or without a tag. It is quick, and few other words pass.
    #[inline(always)]
    pub fn may_lead_to_block(&self, word: u64) -> bool {
        self.blocks.may_have(word % (1 << ADDRESS_BITS)) || self.blocks.may_have(word)
    }

    /// Whether an untyped `word` in a block is taken to refer to a block, or may hold a mapping.
    #[inline(always)]
    pub fn may_be_reference(&self, word: u64) -> bool {
        self.may_lead_to_block(word) && self.guessed(word).is_some() || self.regions.areas.may_hold_mapping(word)
    }

    /// The block that an untyped word in another block is taken to refer to.
    ///
    /// Of 32 bits, most text and many numbers are an address in the heap, so there only the start of a block counts.
    #[inline(always)]
    pub fn guessed(&self, word: u64) -> Option<BlockId> {
        let found = self.blocks.find_untyped(word).or_else(|| Some(self.behind_high_tag(word)?.0));
        found.filter(|&block| self.memory.width == Width::Wide || self.blocks.range(block).start == word)
    }

    /// Whether an untyped `word` that points into `block` may well be a plain number, and so is only a stray reference.
    ///
    /// A program without PIE has its heap below 4 GiB, and some of its many numbers fall inside a large block by chance.
    #[inline(always)]
    pub fn may_be_number(&self, word: u64, block: BlockId) -> bool {
        word >> 32 == 0 && word.saturating_sub(self.blocks.range(block).start) > DEEPEST_LINK
    }

    /// Whether a `word` on a stack is only the upper half of an old pointer, over which a small `int` has been stored.
    ///
    /// Such words are common, and all land in the one `block` that lies across a multiple of 4 GiB.
    pub fn is_half_a_pointer(&self, word: u64, block: BlockId) -> bool {
        word >> 32 != 0 && (word as u32) < 1 << 10 && self.blocks.range(block).start >> 32 != word >> 32
    }

    /// Whether the first `length` bytes of `block` are the header of the program's own allocator, which has its size.
    #[inline]
    pub fn has_header(&self, block: BlockId, length: u64) -> bool {
        let header = (length <= LONGEST_HEADER).then(|| self.memory.bytes(self.blocks.range(block).start, length));
        let numbers = header.flatten().unwrap_or_default().as_chunks().0.iter().map(|&it| u32::from_le_bytes(it));
        // The low bits may be flags, and the size may or may not count the header.
        let mut sizes = numbers.map(|number| u64::from(number & !3)).filter(|&size| size >= length.max(16));
        sizes.any(|size| self.blocks.fits(block, size) || self.blocks.fits(block, size + length))
    }

    /// The block that a pointer leads to, and the address in it, which is the `word` without a tag in its high bits.
    #[inline]
    pub fn untagged(&self, word: u64) -> Option<(BlockId, Address)> {
        self.blocks.find(word).map(|block| (block, word)).or_else(|| self.behind_high_tag(word))
    }

    /// Below 4 GiB, or inside a block, too many numbers would pass for a tagged pointer.
    #[inline]
    fn behind_high_tag(&self, word: u64) -> Option<(BlockId, Address)> {
        let address = Some(word % (1 << ADDRESS_BITS)).filter(|&address| address != word && address >> 32 != 0)?;
        let block = self.blocks.find(address)?;
        (address - self.blocks.range(block).start < 8).then_some((block, address))
    }

    /// Visits the block that each aligned word of `range`, which is in a block, is taken to refer to.
    #[inline]
    pub fn guess_in_block(&self, range: Range<Address>, mut visit: impl FnMut(BlockId)) {
        self.memory.for_each_word(range, |_, word| self.guessed(word).into_iter().for_each(&mut visit));
    }

    /// Like [`Self::guess_in_block`], and also gives `beyond` each word that may hold a mapping.
    #[inline]
    pub fn guess_with_mappings(
        &self,
        range: Range<Address>,
        mut visit: impl FnMut(BlockId),
        mut beyond: impl FnMut(Address),
    ) {
        self.memory.for_each_word(
            range,
            #[inline(always)]
            |_, word| match self.may_lead_to_block(word).then(|| self.guessed(word)) {
                Some(Some(block)) => visit(block),
                _ if word != 0 && self.regions.areas.may_hold_mapping(word) => beyond(word),
                _ => {}
            },
        );
    }

    /// Whether `word` points into a block, or into a mapping that may be an object.
    #[inline]
    pub fn leads_to_object(&self, word: u64) -> bool {
        let is_block = self.blocks.find_untyped(word).is_some() || self.behind_high_tag(word).is_some();
        is_block || self.regions.areas.unowned_at(word).is_some()
    }

    /// The blocks that a word at any offset of `range` points into, each with that word.
    #[inline]
    pub fn guess_unaligned(&self, range: Range<Address>) -> impl Iterator<Item = (u64, BlockId)> {
        let words = self.memory.bytes(range.start, range.end - range.start).unwrap_or_default().windows(8);
        let words = words.filter_map(|bytes| Width::Wide.read(bytes));
        words.filter_map(|word| Some((word, self.blocks.find(word)?)))
    }

    /// Visits each aligned word of `range` that points into a block: its address, its value, and the block.
    #[inline]
    pub fn guess(&self, range: Range<Address>, mut visit: impl FnMut(Address, u64, BlockId)) {
        self.memory.for_each_word(range, |address, word| {
            if let Some(block) = self.blocks.find_untyped(word).or_else(|| Some(self.behind_high_tag(word)?.0)) {
                visit(address, word, block);
            }
        });
    }
}

//! A process together with its heap: which parts of its memory are `stacks`, and what its other `regions` are for.

mod regions;
mod stacks;

pub use regions::{Regions, Use};
pub use stacks::Stack;

use crate::allocators::{BlockId, Blocks, Heap};
use crate::process::{Address, Memory, Modules, Process, Width};
use std::ops::Range;

/// All that is known of a program before its objects have types. Runtimes read it, and cannot change it.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub process: &'a Process,
    pub heap: &'a Heap,
    pub stacks: &'a [Stack],
    pub regions: &'a Regions,
    /// Shortcuts into `process` and `heap`.
    pub memory: &'a Memory,
    pub modules: &'a Modules,
    pub blocks: &'a Blocks,
}

impl<'a> Program<'a> {
    pub fn new(process: &'a Process, heap: &'a Heap, stacks: &'a [Stack], regions: &'a Regions) -> Self {
        Self {
            process,
            heap,
            stacks,
            regions,
            memory: &process.memory,
            modules: &process.modules,
            blocks: &heap.blocks,
        }
    }

    /// The block that an untyped word in another block is taken to refer to.
    ///
    /// Of 32 bits, most text and many numbers are an address in the heap, so there only the start of a block counts.
    #[inline]
    pub fn guessed(&self, word: u64) -> Option<BlockId> {
        self.blocks
            .find(word)
            .filter(|&block| self.memory.width == Width::Wide || self.blocks.range(block).start == word)
    }

    /// Visits the block that each aligned word of `range`, which is in a block, is taken to refer to.
    #[inline]
    pub fn guess_in_block(&self, range: Range<Address>, mut visit: impl FnMut(BlockId)) {
        self.memory.for_each_word(range, |_, word| self.guessed(word).into_iter().for_each(&mut visit));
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
            if let Some(block) = self.blocks.find(word) {
                visit(address, word, block);
            }
        });
    }
}

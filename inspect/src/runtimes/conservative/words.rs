//! Finds the references in the blocks that no runtime has given edges.
//!
//! It gathers the words that may be addresses and starts to load their part of the index, and looks them up later, so
//! that it seldom waits for memory.

use crate::allocators::BlockId;
use crate::cpu;
use crate::process::{Address, READ_AHEAD, Width};
use crate::program::Program;
use crate::runtimes::Descriptions;
use heapstats_format::{Edge, LabelId};
use std::ops::Range;

/// A packed struct may have a pointer at any offset. That is so rare, and most bytes are in buffers, that only blocks
/// up to this size are searched for one.
const LARGEST_PACKED: u64 = 256;
/// A larger block is a buffer, whose pointers into a module are left from an earlier use of its memory.
const LARGEST_STRUCT: u64 = 16 << 10;
/// So many words are looked up together.
const BATCH: usize = 256;

/// A word that may be an address. One that `is_unaligned` counts only if a block starts there.
struct Word {
    value: u64,
    block: BlockId,
    is_unaligned: bool,
}

/// The labels of the edges that the scan finds. The `stray` one is for a word that may be a plain number.
#[derive(Clone, Copy)]
pub struct Labels {
    pub guessed: LabelId,
    pub stray: LabelId,
}

/// The scan of one run of blocks.
struct Scan<'a> {
    program: &'a Program<'a>,
    labels: Labels,
    words: Vec<Word>,
    /// The positions of the highest byte that is not zero in the heap's first address, and in its last.
    highest_bytes: [u32; 2],
}

/// Gives each block of `run` that has no edges one for each word that points into a block.
pub fn describe(program: &Program, labels: Labels, run: &mut Descriptions) {
    let bounds = program.blocks.bounds();
    let highest_bytes = [bounds.start, bounds.end].map(|address| address.max(1).ilog2() / 8);
    let mut scan = Scan { program, labels, words: Vec::with_capacity(2 * BATCH), highest_bytes };
    for block in run.run().ids() {
        if !run[block].has_edges {
            scan.block(block, run);
        }
    }
    scan.look_up(run);
}

/// Records where a `word` of `block` leads that is in no block: to a mapping, or to a module.
#[inline(always)]
fn beyond_blocks(program: &Program, block: BlockId, word: u64, run: &mut Descriptions) {
    if program.regions.areas.may_hold_mapping(word) {
        run.into_mappings.push((block, word));
    } else if word >> 32 != 0
        && let Some(module) = program.modules.id_at(word)
        && !run[block].has_type()
        && run[block].size <= LARGEST_STRUCT
    {
        run.into_modules.push((block, module));
    }
}

impl Scan<'_> {
    #[inline(always)]
    fn block(&mut self, block: BlockId, run: &mut Descriptions) {
        let (range, program) = (run[block].range.clone(), self.program);
        let bytes = program.memory.bytes_from(range.start);
        cpu::prefetch(bytes, READ_AHEAD);
        cpu::prefetch(bytes, READ_AHEAD + 64);
        program.memory.for_each_word(
            range.clone(),
            #[inline(always)]
            |_, value| {
                if program.may_lead_to_block(value) {
                    program.blocks.prefetch_address(value);
                    self.words.push(Word { value, block, is_unaligned: false });
                    if self.words.len() >= BATCH {
                        self.look_up(run);
                    }
                } else {
                    beyond_blocks(program, block, value, run);
                }
            },
        );
        if range.end - range.start <= LARGEST_PACKED && program.memory.width == Width::Wide {
            self.gather_unaligned(block, range, bytes);
        }
    }

    /// Gathers the words in `range` that are not aligned, from the `bytes` at its start. Their zeros rule out nearly all.
    #[inline(always)]
    fn gather_unaligned(&mut self, block: BlockId, range: Range<Address>, bytes: &[u8]) {
        let size = (range.end - range.start) as usize;
        let unaligned = !(0x0101_0101_0101_0101u64 << (range.start.wrapping_neg() % 8));
        for first in (0..size.min(bytes.len()).saturating_sub(7)).step_by(56) {
            let (rest, mut padded) = (&bytes[first..], None);
            let window: &[u8; 64] = rest.first_chunk().unwrap_or_else(|| {
                let padded = padded.insert([0; 64]);
                padded[..rest.len()].copy_from_slice(rest);
                padded
            });
            let pieces = window.as_chunks().0.iter();
            let zeros = pieces.rfold(0, |zeros, piece| zeros << 16 | u64::from(cpu::zero_bytes(piece)));
            let [lowest, highest] = self.highest_bytes;
            let has_any = match highest - lowest {
                0 => !(zeros >> highest),
                _ => (lowest..highest + 1).fold(0, |any, byte| any | !(zeros >> byte)),
            };
            let mut offsets = zeros >> 7 & zeros >> (highest + 1) & has_any & unaligned;
            offsets &= (1 << (size.min(bytes.len()) - 7 - first).min(56)) - 1;
            while offsets != 0 {
                let value = Width::Wide.read(&window[offsets.trailing_zeros() as usize..]).unwrap_or(0);
                if self.program.blocks.may_have(value) {
                    self.words.push(Word { value, block, is_unaligned: true });
                }
                offsets &= offsets - 1;
            }
        }
    }

    /// Turns the words that have been gathered into edges.
    #[inline(never)]
    fn look_up(&mut self, run: &mut Descriptions) {
        let (blocks, Labels { guessed, stray }) = (self.program.blocks, self.labels);
        for Word { value, block, is_unaligned } in self.words.drain(..) {
            match if is_unaligned { blocks.starting_at(value) } else { self.program.guessed(value) } {
                Some(target) => {
                    let label = if self.program.may_be_number(value, target) { stray } else { guessed };
                    run.add_edges(block, |all| all.push(Edge { target: target.into(), label }))
                }
                None if !is_unaligned => beyond_blocks(self.program, block, value, run),
                None => {}
            }
        }
    }
}

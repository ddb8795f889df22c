//! The types that no declaration gives: those behind a `void *`, and the member in use of a union.
//!
//! The blocks at one field of one type are mostly alike, so they are judged together. The walk collects them in
//! `groups`. Each candidate's `layout` gets a `score` on a sample, and a `verdict` is given only if one stands out.
//! Blocks that no struct fits may still be `bytes`. All that follows from a verdict is marked as inferred.

mod bytes;
mod groups;
mod layout;
mod members;
mod score;
mod verdict;

pub use groups::{Origin, Reference, Undecided};

use super::plan::Ty;
use super::tracers;
use super::walk::{Fit, Walk};
use crate::allocators::BlockId;
use crate::debuginfo::Usage;
use groups::{Groups, Kind};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::BTreeMap;

/// How many blocks of a group are looked at closely.
const SAMPLE: usize = 32;
/// How many values may be scored for verdicts, so that a large program's dump still ends.
const MOST_TRIALS: u64 = 20_000_000;
/// How often the groups that got no verdict are tried again, with what has been learnt since.
const RETRIES: usize = 3;

/// Judges what blocks and unions are, and remembers what it has worked out.
#[derive(Default)]
pub struct Judge<'a> {
    layouts: layout::Layouts<'a>,
    candidates: verdict::Candidates,
    usage: OnceCell<Option<Usage<'a>>>,
    /// The types that have been found behind each field.
    found: FxHashMap<Origin, Vec<Ty>>,
    /// The verdicts that were reached on a whole sample, and need not be reached again.
    settled: FxHashMap<Kind, Ty>,
    /// How many blocks of each size each field has led to.
    sizes: FxHashMap<Origin, BTreeMap<u64, usize>>,
    chosen_members: members::Chosen,
    trials: u64,
}

/// At most [`SAMPLE`] of `all`, evenly spread.
fn sample<T: Copy>(all: &[T]) -> Vec<T> {
    let count = all.len().min(SAMPLE);
    (0..count).map(|index| all[index * all.len() / count]).collect()
}

/// Whether `part` is at least nine tenths of `whole`.
fn is_nearly_all(part: usize, whole: usize) -> bool {
    part * 10 >= whole * 9
}

impl<'a> Judge<'a> {
    /// Decides all that the walk has left undecided, and all that this leads to in turn.
    pub fn decide(&mut self, walk: &mut Walk<'a>) {
        let mut left = Groups::default();
        for _ in 0..=RETRIES {
            let verdicts = self.found.values().map(Vec::len).sum::<usize>();
            let mut groups = std::mem::take(&mut left);
            loop {
                self.choose_members(walk);
                for (kind, blocks) in std::mem::take(&mut walk.undecided.groups) {
                    *self.sizes.entry(kind.origin).or_default().entry(kind.size).or_default() += blocks.len();
                    groups.entry(kind).or_default().extend(blocks);
                }
                if groups.is_empty() {
                    break;
                }
                // What is learnt from the large groups helps with the small ones.
                groups.sort_by(|_, one, _, other| other.len().cmp(&one.len()));
                for (kind, blocks) in groups.drain(..) {
                    let unnamed = self.decide_group(walk, kind, blocks);
                    if !unnamed.is_empty() {
                        left.entry(kind).or_default().extend(unnamed);
                    }
                }
            }
            if verdicts == self.found.values().map(Vec::len).sum() {
                break;
            }
        }
        if self.trials > MOST_TRIALS {
            log::info!("typing stops at the remaining untyped pointers: {MOST_TRIALS} values have been scored");
        }
    }

    /// Groups the blocks that nothing typed leads to by their size, and decides those too.
    pub fn decide_the_rest(&mut self, walk: &mut Walk<'a>) {
        for block in walk.program.blocks.ids() {
            walk.note_unreached(block);
        }
        walk.undecided.groups.retain(|_, blocks| blocks.len() >= SAMPLE);
        self.decide(walk);
    }

    /// Names the `blocks` of one `kind`, if they have a verdict. Returns those that are still without a name.
    fn decide_group(&mut self, walk: &mut Walk<'a>, kind: Kind, mut blocks: Vec<BlockId>) -> Vec<BlockId> {
        blocks.retain(|&block| walk.is_undecided(block));
        blocks.sort_unstable();
        blocks.dedup();
        if blocks.is_empty() || bytes::name_if_text(walk, kind, &mut blocks) {
            return blocks;
        }
        let is_judged = self.name_by_verdict(walk, kind, &mut blocks, true);
        if !is_judged && blocks.len() >= SAMPLE && self.trials <= MOST_TRIALS {
            // Several types may share a field and a size, and differ in where their pointers are.
            let mut shaped: Vec<_> = blocks.iter().map(|&block| (groups::shape(walk, block), block)).collect();
            shaped.sort_unstable();
            for same in
                shaped.chunk_by(|a, b| a.0 == b.0).filter(|same| (SAMPLE / 4..blocks.len()).contains(&same.len()))
            {
                self.name_by_verdict(walk, kind, &mut same.iter().map(|&(_, block)| block).collect(), false);
            }
            blocks.retain(|&block| walk.is_undecided(block));
        }
        let has_other_sizes = self.sizes.get(&kind.origin).is_some_and(|sizes| sizes.len() > 1);
        bytes::name_if_buffers(walk, kind, &mut blocks, has_other_sizes);
        blocks
    }

    /// Names those of `blocks` that fit their verdict, and takes them out of the list. Returns whether there was one.
    ///
    /// Weak evidence counts only if the blocks are a whole group, and were not picked for looking alike.
    fn name_by_verdict(&mut self, walk: &mut Walk<'a>, kind: Kind, blocks: &mut Vec<BlockId>, is_whole: bool) -> bool {
        let settled = self.settled.get(&kind).copied().filter(|_| is_whole && blocks.len() < SAMPLE);
        let Some(ty) = settled.or_else(|| self.verdict(walk, kind, blocks, is_whole)) else { return false };
        let known = self.found.entry(kind.origin).or_default();
        known.extend((!known.contains(&ty)).then_some(ty));
        if is_whole && blocks.len() >= SAMPLE {
            self.settled.insert(kind, ty);
        }
        let layout = self.layouts.of(walk, ty);
        blocks.retain(|&block| {
            let fits = walk.is_undecided(block) && self.is_plausible(walk, &layout, block, kind.start());
            if fits {
                walk.inferring(|walk| tracers::scan_as(walk, block, kind.start(), ty, Fit::Start));
            }
            !fits
        });
        walk.run();
        true
    }
}

//! The types that no declaration gives: those behind a `void *`, and the member in use of a union.
//!
//! The blocks at one field of one type are mostly alike, so they are judged together. The walk collects them in
//! `groups`. The `layout` of each of the `candidates` gets a `score` on a sample. To that come its `priors`, for which the
//! blocks' `makers` are asked too, and a `verdict` is given only if one struct stands out.
//! Blocks that no struct fits may still be `bytes`, and a struct may lie `inside` a larger block. All that follows from a
//! verdict is marked as inferred.

mod bytes;
mod candidates;
mod groups;
mod inside;
mod layout;
mod makers;
mod members;
mod priors;
mod score;
mod verdict;

pub use groups::{Origin, Reference, Undecided};
pub use layout::Layouts;
pub use score::{FITTING_POINTER, KNOWN_TARGET, Score};
pub use verdict::Proposal;

use super::plan::Ty;
use super::tracers;
use super::walk::{Fit, Walk};
use crate::allocators::BlockId;
use crate::debuginfo::Usage;
use groups::{Groups, Kind};
use priors::Group;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::BTreeMap;

/// How many blocks of a group are looked at closely.
const SAMPLE: usize = 32;
/// How many blocks of a group are sorted by shape, to find the types among them.
const SHAPE_SAMPLE: usize = 512;
/// How many values may be scored for verdicts, so that a large program's dump still ends.
const MOST_TRIALS: u64 = 20_000_000;
/// How often the groups that got no verdict are tried again, with what has been learnt since.
const RETRIES: usize = 3;

/// Judges what blocks and unions are, and remembers what it has worked out.
#[derive(Default)]
pub struct Judge<'a> {
    candidates: candidates::Candidates<'a>,
    usage: OnceCell<Option<Usage<'a>>>,
    /// The types that have been found behind each field.
    found: FxHashMap<Origin, Vec<Ty>>,
    /// The verdicts that were reached on a whole sample, and need not be reached again.
    settled: FxHashMap<Kind, Ty>,
    /// How many blocks of each size each field has led to.
    sizes: FxHashMap<Origin, BTreeMap<u64, usize>>,
    pointing: Option<inside::Pointing<'a>>,
    makers: Option<makers::Makers<'a>>,
    chosen_members: members::Chosen,
    trials: u64,
}

/// At most `most` of `all`, from all over it. The steps waver, so that they do not keep time with a pattern in `all`.
fn spread<T: Copy>(all: &[T], most: usize) -> impl Iterator<Item = T> {
    let count = all.len().min(most);
    (0..count).map(move |index| all[index * all.len() / count + index * index / 2 % (all.len() / count)])
}

/// At most [`SAMPLE`] of `all`, from all over it.
fn sample<T: Copy>(all: &[T]) -> Vec<T> {
    spread(all, SAMPLE).collect()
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
                self.decide_insides(walk);
                self.choose_members(walk);
                for (kind, blocks) in std::mem::take(&mut walk.inference.undecided.groups) {
                    *self.sizes.entry(kind.origin).or_default().entry(kind.size).or_default() += blocks.len();
                    groups.entry(kind).or_default().extend(blocks);
                }
                if groups.is_empty() && walk.inference.undecided.insides.is_empty() {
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
        for block in walk.open_blocks() {
            walk.note_unreached(block);
        }
        walk.inference.undecided.groups.retain(|_, blocks| blocks.len() >= SAMPLE);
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
        let settled = self.settled.get(&kind).copied().filter(|_| blocks.len() < SAMPLE);
        match settled.map_or_else(|| self.verdict(walk, Group { kind, blocks: &blocks, whole: None }), Ok) {
            Ok(ty) => {
                self.settled.extend((blocks.len() >= SAMPLE).then_some((kind, ty)));
                self.name_each(walk, kind, &mut blocks, |_, _| Some(ty));
            }
            Err(fitting) if blocks.len() >= SAMPLE && self.trials <= MOST_TRIALS => {
                self.decide_by_shape(walk, kind, &mut blocks, &fitting)
            }
            Err(_) => {}
        }
        let has_other_sizes = self.sizes.get(&kind.origin).is_some_and(|sizes| sizes.len() > 1);
        bytes::name_if_buffers(walk, kind, &mut blocks, has_other_sizes);
        blocks
    }

    /// Judges the `blocks` of each common shape apart: several types may share a field and a size, and differ in where
    /// their pointers are. Takes those that it names out of the list. The types that are `fitting` fit all of them.
    fn decide_by_shape(&mut self, walk: &mut Walk<'a>, kind: Kind, blocks: &mut Vec<BlockId>, fitting: &[Ty]) {
        let mut shaped = Vec::from_iter(spread(blocks, SHAPE_SAMPLE).map(|block| (groups::shape(walk, block), block)));
        shaped.sort_unstable();
        let mut verdicts = FxHashMap::default();
        for same in shaped.chunk_by(|a, b| a.0 == b.0).filter(|same| (SAMPLE / 4..shaped.len()).contains(&same.len())) {
            let alike = Vec::from_iter(same.iter().map(|&(_, block)| block));
            let group = Group { kind, blocks: &alike, whole: Some(fitting) };
            verdicts.extend(self.verdict(walk, group).map(|ty| (same[0].0, ty)));
        }
        if !verdicts.is_empty() {
            self.name_each(walk, kind, blocks, |walk, block| verdicts.get(&groups::shape(walk, block)).copied());
        }
    }

    /// Names each of `blocks` that fits the type that `verdict` gives it, and takes it out of the list.
    fn name_each(
        &mut self,
        walk: &mut Walk<'a>,
        kind: Kind,
        blocks: &mut Vec<BlockId>,
        verdict: impl Fn(&Walk, BlockId) -> Option<Ty>,
    ) {
        let mut layouts = FxHashMap::default();
        blocks.retain(|&block| {
            let Some(ty) = verdict(walk, block) else { return true };
            let layout = layouts.entry(ty).or_insert_with(|| {
                let known = self.found.entry(kind.origin).or_default();
                known.extend((!known.contains(&ty)).then_some(ty));
                walk.layout(ty)
            });
            let fits = walk.is_undecided(block) && walk.is_plausible(layout, block, kind.start());
            if fits {
                walk.inferring(|walk| tracers::scan_as(walk, block, kind.start(), ty, Fit::Start));
            }
            !fits
        });
        walk.run();
    }
}

//! Finds Rust's `Box<dyn T>` and `Arc<dyn T>` in memory that has no type.
//!
//! Such a pointer is an address and a vtable, side by side, and the debug info says which type each vtable is for. This
//! reaches the state of an async `main`, whose variables the compiler often does not describe.

use super::likeness::Proposal;
use super::tracers::{self, Look};
use super::walk::{Fit, Walk};
use crate::allocators::BlockId;
use crate::debuginfo::Language;
use crate::process::Address;
use std::ops::Range;

/// How many bytes of an untyped stretch of a block are searched. A longer one is mostly data, or more of the same.
const LONGEST_GAP: u64 = 64 << 10;

/// Infers the types of the blocks that only untyped trait objects lead to.
pub fn type_their_blocks(walk: &mut Walk) {
    if !walk.plans.info.speaks(Language::Rust) {
        return;
    }
    for pointers in find_pointers(walk).chunk_by(|first, second| first.0 == second.0) {
        let block = pointers[0].0;
        if !walk.lacks_own_type(block) {
            continue;
        }
        // A stale pointer may lead to a block that has been used again, so each vtable only proposes its type.
        let mut proposals = Vec::from_iter(pointers.iter().filter_map(|&(_, vtable)| value_in(walk, block, vtable)));
        proposals.dedup();
        if let Some(Proposal { ty, start, .. }) = walk.verdict(proposals, block, Look::NEAR) {
            walk.inferring(|walk| tracers::scan_as(walk, block, start, ty, Fit::Likely));
            walk.run();
        }
    }
}

/// Each block without a type whose start an untyped word has, with the next word, if that may be a vtable. In order.
fn find_pointers(walk: &mut Walk) -> Vec<(BlockId, Address)> {
    let (program, open, mut found) = (walk.program, walk.open_blocks(), Vec::new());
    let mut search = |range: Range<Address>| {
        let mut previous = 0;
        program.memory.for_each_word(range, |_, word| {
            let address = std::mem::replace(&mut previous, word);
            if program.blocks.may_have(address)
                && program.modules.id_at(word).is_some()
                && let Some(block) = program.blocks.find(address)
                && program.blocks.range(block).start == address
                && walk.lacks_own_type(block)
            {
                found.push((block, word));
            }
        });
    };
    program.stacks.iter().for_each(|stack| search(stack.live.clone()));
    for block in open.into_iter().filter(|&block| !walk.rank(block).is(Fit::Bytes)) {
        walk.coverage.for_each_gap(block, |gap| search(gap.start..gap.end.min(gap.start + LONGEST_GAP)));
    }
    found.sort_unstable();
    found.dedup();
    found
}

/// The type of `vtable`, if a value of it fills `block`: behind the counts of an `Arc`, or else alone.
fn value_in(walk: &mut Walk, block: BlockId, vtable: Address) -> Option<Proposal> {
    let (ty, blocks) = (walk.concrete_type(vtable)?, walk.program.blocks);
    let (plan, alignment) = (walk.plans.plan(ty), walk.plans.alignment(ty).max(walk.word_size()));
    let after_counts = walk.has_counts(block).then(|| (2 * walk.word_size()).next_multiple_of(alignment));
    let start = after_counts.into_iter().chain([0]).find(|start| blocks.fits(block, start + plan.size))?;
    // A closure that owns nothing was lent from a stack, as a `&mut dyn FnMut`, and has left its vtable beside any word.
    let is_closure = walk.plans.info.resolve(walk.plans.die(ty)).is_some_and(|it| it.name.starts_with("{closure"));
    let value = walk.program.memory.bytes(blocks.range(block).start + start, plan.size)?;
    let is_lent = is_closure && walk.fitting(plan.steps, value, Look { only_owners: true, ..Look::NEAR })? == 0;
    (!is_lent).then_some(Proposal { start, ..Proposal::new(ty, 0.0) })
}

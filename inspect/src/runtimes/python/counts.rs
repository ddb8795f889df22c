//! Compares each object's reference count with the references that have been found.
//!
//! If Python's own references explain the count, no native word holds the object, whatever it looks like. If not even
//! the native words explain it, some code has hidden a reference, or has taken one and lost it.

use super::census::{Census, TAG_BITS};
use super::references::{Counted, Reference, References, UNCOUNTED};
use crate::allocators::{BlockId, BlockRun};
use crate::process::Address;
use crate::program::Program;

/// What explains an object's reference count.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Balance {
    /// The references that certainly count.
    Certain,
    /// Those and the likely ones.
    Likely,
    /// Native code has a part in it, or there is no count to explain.
    Open,
    /// Nothing does.
    Surplus,
}

impl Balance {
    /// Whether a reference that is `counted` so holds an object with this balance.
    #[inline]
    pub fn admits(self, counted: Counted) -> bool {
        match counted {
            Counted::Yes | Counted::No => true,
            Counted::Likely => self > Self::Certain,
            Counted::Possibly => self > Self::Likely,
        }
    }
}

/// The balance of each block, and how many of its references were not found.
///
/// `missing` starts with the objects' counts. The `lookalikes`, which are in order, have only looked like objects, and
/// `from_roots` are the references that no object has.
pub fn balance(
    (program, census): (Program, &Census),
    (references, mut missing): (&References, Vec<u32>),
    lookalikes: &[BlockId],
    from_roots: &[Reference],
) -> (Vec<Balance>, Vec<u32>) {
    lookalikes.iter().for_each(|block| missing[block.index()] = UNCOUNTED);
    let at_first = |&count: &u32| if count == UNCOUNTED { Balance::Open } else { Balance::Surplus };
    let mut balances = Vec::from_iter(missing.iter().map(at_first));
    let mut explain = |target: BlockId, balance| {
        let missing = &mut missing[target.index()];
        if *missing == 1 {
            balances[target.index()] = balance;
        }
        *missing = missing.saturating_sub(1);
    };
    let mut uncertain = [Vec::new(), Vec::new()];
    let counted = Vec::from_iter(references.steps.iter().map(|step| step.counted));
    for some in references.all_but(lookalikes).chain([from_roots]) {
        for reference in some {
            match counted[reference.step.index()] {
                Counted::Yes => explain(reference.target, Balance::Certain),
                Counted::Likely => uncertain[0].push(reference.target),
                Counted::Possibly => uncertain[1].push(reference.target),
                Counted::No => {}
            }
        }
    }
    for (targets, balance) in uncertain.into_iter().zip([Balance::Likely, Balance::Open]) {
        targets.into_iter().for_each(|target| explain(target, balance));
    }
    for_each_native_reference(program, census, |target| explain(target, Balance::Open));
    (balances, missing)
}

/// The memory outside blocks in which native code may keep a reference: variables, stacks and other mappings.
pub fn native_areas(program: Program) -> impl Iterator<Item = std::ops::Range<Address>> {
    let variables = program.modules.iter().flat_map(|module| module.writable.iter().cloned());
    variables.chain(program.regions.outside_heap(program.process, program.heap).into_iter().map(|(range, _)| range))
}

/// Visits the object of each word outside Python's own blocks that is the address of one, with any tag in its low bits.
fn for_each_native_reference(program: Program, census: &Census, mut visit: impl FnMut(BlockId)) {
    let scan = |range: std::ops::Range<Address>, found: &mut Vec<BlockId>| {
        program.memory.for_each_word(range, |_, word| {
            if program.blocks.may_have(word) {
                found.extend(census.object_at(word & !TAG_BITS).map(|object| object.block));
            }
        });
    };
    let scan_run = |run: &BlockRun| {
        let mut found = Vec::new();
        run.ids().filter(|&block| !census.has(block)).for_each(|block| scan(program.blocks.range(block), &mut found));
        found
    };
    program.process.workers.for_each(&program.blocks.runs(), scan_run, |found| found.into_iter().for_each(&mut visit));
    let mut found: Vec<BlockId> = Vec::new();
    for range in native_areas(program).flat_map(|range| program.memory.written(range)) {
        scan(range, &mut found);
    }
    let registers = program.stacks.iter().flat_map(|stack| stack.registers.general.iter().flatten());
    found.extend(registers.filter_map(|&word| Some(census.object_at(word)?.block)));
    found.into_iter().for_each(visit);
}

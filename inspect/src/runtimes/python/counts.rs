//! Compares each object's reference count with the references that have been found.
//!
//! If Python's own references explain the count, no native word holds the object, whatever it looks like. If not even
//! the native words explain it, some code has hidden a reference, or has taken one and lost it.

use super::census::{Census, Object, TAG_BITS};
use super::classes::Kind;
use super::reader::Reader;
use super::references::{Counted, Reference, References};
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
/// `from_roots` are the references that no object has, and `is_ours` tells Python's blocks.
pub fn balance(
    (program, reader, census): (Program, Reader, &Census),
    references: &References,
    from_roots: impl Iterator<Item = Reference> + Clone,
    is_ours: impl Fn(BlockId) -> bool + Sync,
) -> (Vec<Balance>, Vec<u32>) {
    let objects = || program.blocks.ids().filter_map(|block| census.object(block));
    // How many of each object's references are still to be found.
    let mut missing = vec![0u32; program.blocks.len()];
    let mut balances = vec![Balance::Open; program.blocks.len()];
    for object in objects() {
        if let Some(count) = count_of(reader, census, object) {
            (missing[object.block.index()], balances[object.block.index()]) = (count, Balance::Surplus);
        }
    }
    let mut explain = |target: BlockId, balance| {
        let missing = &mut missing[target.index()];
        if *missing == 1 {
            balances[target.index()] = balance;
        }
        *missing = missing.saturating_sub(1);
    };
    let mut uncertain = [Vec::new(), Vec::new()];
    for reference in objects().flat_map(|object| references.of(object.block)).copied().chain(from_roots) {
        match references.steps[reference.step.index()].counted {
            Counted::Yes => explain(reference.target, Balance::Certain),
            Counted::Likely => uncertain[0].push(reference.target),
            Counted::Possibly => uncertain[1].push(reference.target),
            Counted::No => {}
        }
    }
    for (targets, balance) in uncertain.into_iter().zip([Balance::Likely, Balance::Open]) {
        targets.into_iter().for_each(|target| explain(target, balance));
    }
    for_each_native_reference(program, census, is_ours, |target| explain(target, Balance::Open));
    (balances, missing)
}

/// The reference count of `object`, if references alone make it up.
///
/// The interpreter also counts its caches' references to classes and to interned strings, and hides some of those.
#[inline]
fn count_of(reader: Reader, census: &Census, object: Object) -> Option<u32> {
    match census.class(object.class).kind {
        Kind::Class => None,
        Kind::Str if reader.has_state(object.address, reader.layout.str_interned_mask) => None,
        _ => reader.reference_count(object.address)?.try_into().ok(),
    }
}

/// The memory outside blocks in which native code may keep a reference: variables, stacks and other mappings.
pub fn native_areas(program: Program) -> impl Iterator<Item = std::ops::Range<Address>> {
    let variables = program.modules.iter().flat_map(|module| module.writable.iter().cloned());
    variables.chain(program.regions.outside_heap(program.process, program.heap).into_iter().map(|(range, _)| range))
}

/// Visits the object of each word outside Python's own blocks that is the address of one, with any tag in its low bits.
fn for_each_native_reference(
    program: Program,
    census: &Census,
    is_ours: impl Fn(BlockId) -> bool + Sync,
    mut visit: impl FnMut(BlockId),
) {
    let scan = |range: std::ops::Range<Address>, found: &mut Vec<BlockId>| {
        program.memory.for_each_word(range, |_, word| {
            if program.blocks.may_have(word) {
                found.extend(census.object_at(word & !TAG_BITS).map(|object| object.block));
            }
        });
    };
    let scan_run = |run: &BlockRun| {
        let mut found = Vec::new();
        run.ids().filter(|&block| !is_ours(block)).for_each(|block| scan(program.blocks.range(block), &mut found));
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

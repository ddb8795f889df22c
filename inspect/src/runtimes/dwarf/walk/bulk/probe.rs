//! Reads values by their routines, and looks up the blocks that they lead to. It changes nothing, so any thread can.
//!
//! Each of its three loops starts the loads that the next one needs.

use super::Values;
use super::routine::{Kind, Operation, Routine, Target};
use crate::allocators::BlockId;
use crate::cpu;
use crate::process::{Address, Width};
use crate::program::Program;
use crate::runtimes::dwarf::walk::variant;

/// How many values ahead their bytes are loaded into the cache.
const AHEAD: usize = 12;

/// What one operation has found in one value.
pub struct Found<'a> {
    pub operation: &'a Operation<'a>,
    /// The value, and the block that it is in.
    pub value: &'a [u8],
    pub source: BlockId,
    /// Where the operation's bytes lead or seem to, and the block that is likely to be there.
    pub address: Address,
    pub target: BlockId,
    /// The length and the capacity of a vector.
    pub fill: [u32; 2],
    pub outcome: Outcome,
}

/// What is to be done about what has been [`Found`].
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Nothing,
    /// It is the usual case of a pointer or a vector.
    Usual,
    /// Its step must be taken.
    Step,
}

/// Replaces what has been `found` by what there is in `all` these values.
pub fn all<'a>(program: &Program<'a>, all: &[Values<'a>], found: &mut Vec<Found<'a>>) {
    found.clear();
    found.reserve(4 * all.len());
    for (position, values) in all.iter().enumerate() {
        if let Some(ahead) = all.get(position + AHEAD) {
            cpu::prefetch(ahead.bytes, 0);
            cpu::prefetch(ahead.bytes, ahead.bytes.len().min(128).saturating_sub(1));
        }
        read_each(program, values.routine, values.bytes, values.source, found);
    }
    for found in found.iter_mut() {
        found.target = program.blocks.near(found.address).unwrap_or(found.source);
        program.blocks.prefetch(found.target);
    }
    for found in found.iter_mut() {
        let Kind::Usual(target) = &found.operation.kind else { continue };
        if is_usual(program, target, found) {
            found.outcome = Outcome::Usual;
        } else if is_idle(program, target, found) {
            found.outcome = Outcome::Nothing;
        }
    }
}

#[inline(always)]
fn read_each<'a>(
    program: &Program,
    routine: Routine<'a>,
    values: &'a [u8],
    source: BlockId,
    found: &mut Vec<Found<'a>>,
) {
    let body = routine.body();
    if body.stride == 0 || body.stride == values.len() {
        return read(program, body.operations, values, source, found);
    }
    values.chunks_exact(body.stride).for_each(|value| read(program, body.operations, value, source, found));
}

/// Adds to `found` each of the `operations` that may have work to do in `value`.
fn read<'a>(
    program: &Program,
    operations: &'a [Operation<'a>],
    value: &'a [u8],
    source: BlockId,
    found: &mut Vec<Found<'a>>,
) {
    let width = program.memory.width;
    for operation in operations {
        let (bytes, mut fill) = (operation.bytes_in(value), [0; 2]);
        let address = match operation.kind {
            Kind::Words if has_word(width, bytes, |word| program.may_be_reference(word)) => 0,
            Kind::Words => continue,
            Kind::Usual(Target::Value { offset, mask, .. } | Target::Bytes { offset, mask, .. }) => {
                match width.read(bytes.get(offset as usize..).unwrap_or_default()) {
                    Some(0) => continue,
                    word => word.unwrap_or(0) & mask,
                }
            }
            Kind::Usual(Target::Storage(ref vector)) => match vector.bounds(width, bytes) {
                Some((start, [capacity, length, 0])) if length <= capacity && capacity <= u32::MAX.into() => {
                    fill = [length as u32, capacity as u32];
                    start
                }
                _ => 0,
            },
            Kind::Choose { tag, ref variants } => match variant(variants, tag, bytes) {
                Some(routine) => {
                    read(program, routine.body().operations, bytes, source, found);
                    continue;
                }
                None => 0,
            },
            Kind::Repeat(routine) => {
                read_each(program, routine, bytes, source, found);
                continue;
            }
            Kind::Other { ignores_zeros: true } if bytes.iter().all(|&byte| byte == 0) => continue,
            Kind::Other { .. } => {
                let mut words = bytes.chunks(width.bytes() as usize).take(8).filter_map(|word| width.read(word));
                words.rfind(|&word| program.blocks.may_have(word)).unwrap_or(0)
            }
        };
        program.blocks.prefetch_address(address);
        if let Kind::Usual(Target::Value { header: 1.., .. }) = operation.kind {
            program.memory.prefetch(address);
        }
        found.push(Found { operation, value, source, address, target: source, fill, outcome: Outcome::Step });
    }
}

#[inline(always)]
fn has_word(width: Width, bytes: &[u8], is_wanted: impl Fn(u64) -> bool) -> bool {
    let mut has_any = false;
    width.for_each_word(
        bytes,
        #[inline(always)]
        |word| has_any = has_any || is_wanted(word),
    );
    has_any
}

/// Whether what has been `found` leads to the usual `target`.
#[inline(always)]
fn is_usual(&Program { blocks, memory, .. }: &Program, target: &Target, found: &Found) -> bool {
    let (block, range) = (found.target, blocks.range(found.target));
    let is_start = range.start == found.address && !(blocks.are_carved() && blocks.is_rest(block));
    let bytes = memory.bytes(range.start, range.end - range.start).unwrap_or_default();
    is_start
        && !bytes.is_empty()
        && match *target {
            Target::Value { header, size, .. } => {
                blocks.fits(block, size) && (header == 0 || memory.width.read(bytes) != Some(0))
            }
            Target::Bytes { longest, .. } => (2..=longest).contains(&(bytes.len() as u64)),
            Target::Storage(ref vector) => blocks.fits(block, vector.stride().saturating_mul(found.fill[1].into())),
        }
}

/// Whether what has been `found` is a vector without storage: an empty one, or a string that has its text in place.
#[inline]
fn is_idle(program: &Program, target: &Target, found: &Found) -> bool {
    let Target::Storage(vector) = target else { return false };
    let (width, bytes) = (program.memory.width, found.operation.bytes_in(found.value));
    let may_lead_somewhere = |word| program.may_lead_to_block(word) || program.regions.areas.may_hold_mapping(word);
    // A string that has been shortened keeps its storage.
    let has_storage =
        || vector.bounds(width, bytes).is_some_and(|(start, _)| program.blocks.starting_at(start).is_some());
    vector.is_short(width, bytes) && !has_storage() || !has_word(width, bytes, may_lead_somewhere)
}

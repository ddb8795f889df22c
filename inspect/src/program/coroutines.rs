//! Recognises the stack of a coroutine or a fiber, whichever library made it, by the call frames at its top.

use crate::process::{Address, Call, Process, Ranges};
use std::ops::{Range, RangeInclusive};

/// The type of an object that is such a stack.
pub const TYPE_NAME: &str = "coroutine stack";
/// The sizes that such a stack may have.
pub const SIZES: RangeInclusive<u64> = 16 << 10..=1 << 30;
/// The outermost frame is within so many bytes of the top, below what the library keeps there.
const OUTERMOST_FRAME: u64 = 2 << 10;
/// So many bytes from the top are searched for more frames.
const SEARCHED: u64 = 256 << 10;
/// So many bytes at the bottom have no frame in them, unless the stack is about to overflow.
const HEADROOM: u64 = 1 << 10;
/// A mapping may have so many bytes above its stack that were never written, such as a page kept for a guard.
const SLACK: u64 = 64 << 10;
/// A coroutine that points at none of its own variables may still point at so many of a thread's.
const MOST_FOREIGN: u32 = 8;

/// Whether `range` has call frames from its top down, and none at its bottom.
///
/// Saved backtraces have return addresses too, but they fill their memory from the bottom. So has the padding of values
/// that were moved off a thread's stack, but its other words point into that stack, and not into the range itself.
pub fn is_stack(process: &Process, range: &Range<Address>) -> bool {
    let size = range.end - range.start;
    let has = |part: Range<Address>, wanted: &dyn Fn(u64) -> bool| {
        let mut is_found = false;
        process.memory.for_each_word(part, |_, word| is_found = is_found || wanted(word));
        is_found
    };
    // Below 4 GiB, as in an executable that is not position-independent, numbers and short texts look like code.
    let is_code = |word: u64| {
        word >> 32 != 0
            && process.modules.at(word).is_some()
            && process.mapping_at(word).is_some_and(|at| at.executable)
    };
    // A function may start right behind a call that never returns, but then at a round address.
    let is_return_address = |word: u64| !word.is_multiple_of(16) && is_code(word) && follows_call(process, word);
    let top = |bytes: u64| range.end - bytes.min(size)..range.end;
    let is_debris = || {
        let stack_pointers = process.threads.iter().filter_map(|thread| Some(thread.registers?.stack_pointer));
        let around = |pointer: Address| pointer.saturating_sub(SEARCHED)..pointer.saturating_add(SEARCHED);
        let (stacks, mut own, mut foreign) = (Ranges::from_iter(stack_pointers.map(around)), 0, 0);
        process.memory.for_each_word(top(SEARCHED), |_, word| match range.contains(&word) {
            true => own += 1,
            false => foreign += u32::from(stacks.contains(word) && process.modules.at(word).is_none()),
        });
        foreign > 2 * own + MOST_FOREIGN
    };
    SIZES.contains(&size)
        && has(top(OUTERMOST_FRAME), &is_code)
        && has(top(SEARCHED), &is_return_address)
        && !has(range.start..range.start + HEADROOM, &is_return_address)
        && !is_debris()
}

/// Whether the mapping at `range` is a stack. Unlike a block it starts as zeros, which its bottom still is.
pub fn is_mapped_stack(process: &Process, range: &Range<Address>) -> bool {
    let last_written = process.memory.written(range.end.saturating_sub(SLACK).max(range.start)..range.end).last();
    let top = last_written.map_or(range.end, |written| written.end);
    let bottom = process.memory.bytes(range.start, HEADROOM);
    bottom.is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0)) && is_stack(process, &(range.start..top))
}

/// Whether the instruction before the code at `address` is a call.
fn follows_call(process: &Process, address: Address) -> bool {
    let code = process.memory.bytes_from(address.wrapping_sub(8)).first_chunk();
    match code.and_then(|code| (process.abi().call_ending_at)(code, address)) {
        Some(Call::Direct(target)) => process.modules.at(target).is_some(),
        Some(Call::Indirect) => true,
        None => false,
    }
}

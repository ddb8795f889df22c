//! Unwinds the calling thread's stack from `.eh_frame`, so the program needs no frame pointers.
//!
//! It takes no lock and does not allocate. `modules` finds the tables, and `stack` reads the frames, so that tables that
//! are wrong end the stack and not the program. What the tables say of each call is cached.
//!
//! It may be called on a coroutine's stack that is all but full. So it moves to a `spare` one, unless it is on the
//! thread's own and finds all in the cache.

mod modules;
mod spare;
mod stack;

use super::BEACON;
use crate::arch::{self, FrameRegisters};
use crate::sys;
use heapstats_inspect::Address;
use heapstats_inspect::backtrace::Step;
use heapstats_inspect::tracker_layout::samples::{ADDRESS_BITS, STEP_CACHE_SIZE};
use modules::{Module, RecentModules};
use stack::Stack;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const CACHED_STEPS: usize = STEP_CACHE_SIZE as usize / 16;

/// The steps out of recent frames. An entry is the step's word, and that word XOR the frame. So an entry that two threads
/// have each written half of matches no frame.
pub type StepCache = [[AtomicU64; 2]; CACHED_STEPS];

/// The cache of steps. With `create` it is mapped if need be.
pub fn step_cache(create: bool) -> Option<&'static StepCache> {
    // SAFETY: it is zeroed when it is mapped, and never unmapped once it is published.
    sys::existing_or_new(&BEACON.step_cache, create, |_| {}).map(|cache| unsafe { &*cache })
}

/// Fills `frames` with the callers of the running function that has `registers`, and returns how many they are.
///
/// `readable_stack` is a word of the calling thread's, in which it remembers what it has learnt about its stack.
pub fn unwind(registers: &FrameRegisters, readable_stack: &AtomicU64, frames: &[AtomicU64]) -> usize {
    let Some(cache) = step_cache(true) else { return 0 };
    let walk = |reads_tables| walk(registers, readable_stack, frames, cache, reads_tables).ok();
    let mut depth = arch::is_in_thread_stack(registers.stack_pointer).then(|| walk(false)).flatten();
    if depth.is_none() {
        spare::run(&mut || depth = walk(true));
    }
    depth.unwrap_or(0)
}

/// The cache lacks a step.
struct Uncached;

/// Does the work of [`unwind`]. Unless it `reads_tables`, it gives up at the first step that is not cached.
#[inline(never)]
fn walk(
    registers: &FrameRegisters,
    readable_stack: &AtomicU64,
    frames: &[AtomicU64],
    cache: &StepCache,
    reads_tables: bool,
) -> Result<usize, Uncached> {
    let FrameRegisters { pc, mut stack_pointer, mut frame_pointer } = *registers;
    let (mut stack, mut modules) = (Stack::new(stack_pointer, readable_stack), RecentModules::default());
    let step_at = |module: Option<&Module>, pc| module.map_or(Ok(None), |it| cached_step(cache, it, pc, reads_tables));
    let mut next_step = step_at(modules.find(pc), pc)?;
    let mut depth = 0;
    while let (Some(step), Some(frame)) = (next_step, frames.get(depth)) {
        let base = if step.uses_frame_pointer { frame_pointer } else { stack_pointer };
        let top = base.wrapping_add(step.top.into());
        let Some(words) = stack.words(stack_pointer..top) else { break };
        // The high bits may hold a signature.
        let Some(pc) = words.below_top(step.return_address).map(|word| word % (1 << ADDRESS_BITS)) else { break };
        if pc == 0 {
            break;
        }
        (stack_pointer, frame_pointer) = (top, words.below_top(step.frame_pointer).unwrap_or(frame_pointer));
        let module = modules.find(pc);
        frame.store(module.map_or(pc, |module| module.frame(pc)), Relaxed);
        depth += 1;
        next_step = step_at(module, pc)?;
    }
    Ok(depth)
}

/// The step out of the function of `module` that a call will return to at `pc`.
#[inline]
fn cached_step(cache: &StepCache, module: &Module, pc: Address, reads_tables: bool) -> Result<Option<Step>, Uncached> {
    let frame = module.frame(pc);
    let [check, word] = &cache[(frame.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHED_STEPS.ilog2())) as usize];
    let mut step = word.load(Relaxed);
    if check.load(Relaxed) != step ^ frame {
        if !reads_tables {
            return Err(Uncached);
        }
        // The call may be its function's last instruction.
        step = module.find_step(arch::NATIVE, pc - 1).map_or(0, Step::to_word);
        word.store(step, Relaxed);
        check.store(step ^ frame, Relaxed);
    }
    Ok(Step::from_word(step))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

    /// Our frames and libgcc's, below `depth` calls with frames of several kinds.
    #[inline(never)]
    fn both_backtraces(depth: u32) -> [Vec<u64>; 2] {
        if depth > 0 {
            #[repr(align(256))]
            struct Aligned(#[allow(dead_code, reason = "it only takes room")] [u8; 9000]);
            #[inline(never)]
            fn realigned(depth: u32) -> [Vec<u64>; 2] {
                let room = Aligned([0; 9000]);
                black_box((black_box(&room), both_backtraces(depth))).1
            }
            return black_box(if depth.is_multiple_of(2) { realigned(depth - 1) } else { both_backtraces(depth - 1) });
        }
        let (frames, mut theirs) = ([const { AtomicU64::new(0) }; 100], [0u64; 100]);
        let count = unwind(&arch::frame_registers(), &AtomicU64::new(0), &frames);
        // SAFETY: there is room for so many addresses.
        let their_count = unsafe { libc::backtrace(theirs.as_mut_ptr().cast(), 100) } as usize;
        let ours = frames[..count].iter().map(|frame| frame.load(Relaxed) % (1 << ADDRESS_BITS));
        [ours.collect(), theirs[1..their_count].iter().copied().filter(|&pc| pc != 0).collect()]
    }

    #[test]
    fn the_frames_are_those_that_libgcc_finds() {
        for depth in [0, 7, 7, 20] {
            let [ours, theirs] = both_backtraces(depth);
            assert!(ours.len() > depth as usize + 3);
            assert_eq!(ours, theirs);
        }
    }
}

//! Stacks for the unwinder, when the one that `malloc` was called on may have no room.

use crate::sys;
use crate::tracker::gate;
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering::*};

/// Several times what reading the tables takes.
const SIZE: usize = 32 << 10;
/// The outermost frames save the program's registers in so many bytes. A dump must not find its pointers there.
const WIPED: usize = 2 << 10;

#[repr(C, align(16))]
struct Spare {
    stack: UnsafeCell<[u8; SIZE]>,
    is_taken: AtomicBool,
}

// SAFETY: only the thread that has set `is_taken` touches the stack.
unsafe impl Sync for Spare {}

/// A thread that finds all these taken maps one, which is slower.
static SPARES: [Spare; 4] =
    [const { Spare { stack: UnsafeCell::new([0; SIZE]), is_taken: AtomicBool::new(false) } }; _];

/// Runs `work` on another stack.
#[inline]
pub fn run(work: &mut dyn FnMut()) {
    // A snapshot would not find the thread's stack meanwhile.
    let _inside = gate::enter();
    let Some(spare) = SPARES.iter().find(|spare| !spare.is_taken.swap(true, Acquire)) else {
        return sys::on_own_stack(work);
    };
    // SAFETY: the stack is this thread's alone until it is given back.
    unsafe {
        let top = spare.stack.get().add(1).cast::<u8>();
        sys::on_stack(top, work);
        top.sub(WIPED).write_bytes(0, WIPED);
    }
    spare.is_taken.store(false, Release);
}

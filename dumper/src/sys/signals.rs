//! Signal masks, and the stack that a handler runs on.

use super::{cpu, map, syscall, unmap};
use std::ffi::{c_int, c_void};

/// The signal by which libc makes every thread follow a `setuid`. A thread that libc knows of must not block it.
pub const SETUID_SIGNAL: c_int = 33;
/// Room for a handler's work, with a wide margin.
const HANDLER_STACK: usize = 64 << 10;

/// Blocks every signal in this thread, libc's own too, until it is dropped.
pub struct SignalsBlocked(u64);

impl SignalsBlocked {
    /// Blocks the signals.
    #[allow(clippy::new_without_default, reason = "it is a guard, not a value")]
    pub fn new() -> Self {
        Self(set_signal_mask(libc::SIG_SETMASK, u64::MAX))
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        set_signal_mask(libc::SIG_SETMASK, self.0);
    }
}

/// Changes this thread's signal mask as `sigprocmask` does, and returns the old one.
pub fn set_signal_mask(how: c_int, mask: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: both masks are the 8 bytes that the call is told.
    let _ = unsafe { syscall!(SYS_rt_sigprocmask, how, &raw const mask, &raw mut old, 8) };
    old
}

/// The bit that stands for `signal` in a mask.
pub fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Runs a signal handler's `work`. If little is left of the `alternate` stack, it runs on a stack of its own.
///
/// Without memory for that stack the work is left undone, which is milder than an overflow.
#[inline(always)]
pub fn with_enough_stack(alternate: &libc::stack_t, mut work: &mut dyn FnMut()) {
    extern "C" fn run(work: *mut c_void) {
        // SAFETY: it is the `work` below, which outlives this call.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let height = (&raw const work as usize).wrapping_sub(alternate.ss_sp as usize);
    let is_on_small_stack = height < alternate.ss_size.min(HANDLER_STACK / 4);
    if !is_on_small_stack {
        return work();
    }
    // The kernel would take the alternate stack for unused, and put the next signal's frame on top of this one.
    let _blocked = SignalsBlocked::new();
    if let Ok(stack) = map(HANDLER_STACK, libc::MAP_PRIVATE) {
        // SAFETY: the stack is new, and nothing uses it after the call.
        unsafe {
            cpu::call_on_stack((&raw mut work).cast(), run, stack.add(HANDLER_STACK));
            unmap(stack, HANDLER_STACK);
        }
    }
}

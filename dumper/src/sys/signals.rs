//! Signal masks, and a stack for work that must not use the program's.

use super::{cpu, map, syscall, unmap};
use std::ffi::{c_int, c_void};

/// The signal by which libc makes every thread follow a `setuid`. A thread that libc knows of must not block it.
pub const SETUID_SIGNAL: c_int = 33;
/// Room for a handler's work or an unwinder's, with a wide margin.
const OWN_STACK: usize = 64 << 10;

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

/// Runs `work` on a stack of its own, since the present one may be a coroutine's or an alternate one, and all but full.
///
/// Without memory for that stack, the work runs on the present one.
#[inline(never)]
pub fn on_own_stack(work: &mut dyn FnMut()) {
    let Ok(stack) = map(OWN_STACK, libc::MAP_PRIVATE) else { return work() };
    // SAFETY: the stack is new, and nothing uses it after the call.
    unsafe {
        on_stack(stack.add(OWN_STACK), work);
        unmap(stack, OWN_STACK);
    }
}

/// Runs `work` on the stack that ends at `top`, with all signals blocked.
///
/// # Safety
/// The stack must be unused, large enough, and aligned to 16 bytes.
#[inline]
pub unsafe fn on_stack(top: *mut u8, mut work: &mut dyn FnMut()) {
    extern "C" fn run(work: *mut c_void) {
        // SAFETY: it is the `work` below, which outlives this call.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    // A handler must not find itself there: a collector's would scan from there to the end of the thread's stack. And
    // the kernel would take an alternate stack for unused.
    let _blocked = SignalsBlocked::new();
    // SAFETY: the caller's promise.
    unsafe { cpu::call_on_stack((&raw mut work).cast(), run, top) };
}

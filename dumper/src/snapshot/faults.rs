//! Memory that is listed as readable may still fault: a guard page, a mapping past the end of its file.
//! The worker reads zeros there. The pager serves its own faults. Any other fault ends it quietly, without running the program's crash handlers.

use crate::pager;
use crate::sys::{self, syscall};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The worker's exit status after a fault or a panic of its own.
pub const CRASHED: i32 = 4;
const SIGNALS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGTRAP, libc::SIGFPE];

static PROGRAM_MEMORY: OnceLock<Vec<Range<u64>>> = OnceLock::new();
static LAST_FAULT: AtomicU64 = AtomicU64::new(0);

/// This module's variables, which hold addresses. A dump must not scan them.
pub fn state() -> [Range<u64>; 2] {
    [sys::place_of(&PROGRAM_MEMORY), sys::place_of(&LAST_FAULT)]
}

/// Keeps this process from writing a core, which would have all of the program's secrets in it.
pub fn forbid_core_files() {
    let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the limit outlives the call.
    let _ = unsafe { syscall!(SYS_prlimit64, 0, libc::RLIMIT_CORE, &raw const none) };
}

/// Installs the worker's handler for faults, on a stack of its own.
pub fn install() {
    let stack = vec![0u8; 128 << 10].leak();
    // SAFETY: zeros are a valid `sigaction`, the stack is never freed, and the handler has the `SA_SIGINFO` form.
    unsafe {
        let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
        libc::sigaltstack(&stack, std::ptr::null_mut());
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        SIGNALS.into_iter().for_each(|signal| _ = libc::sigaction(signal, &action, std::ptr::null_mut()));
    }
    sys::set_signal_mask(libc::SIG_UNBLOCK, SIGNALS.into_iter().map(sys::signal_bit).sum());
}

/// Names the program's memory. A page that faults in one of these `ranges` reads as zeros from then on.
pub fn tolerate(ranges: Vec<Range<u64>>) {
    let _ = PROGRAM_MEMORY.set(ranges);
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. The page that is replaced could not be read, so nothing is lost.
    unsafe {
        let (address, page) = ((*info).si_addr() as u64, sys::page_size() as u64);
        if signal == libc::SIGSEGV && pager::serve_fault(address as usize) {
            return;
        }
        let in_program = PROGRAM_MEMORY.get().is_some_and(|ranges| ranges.iter().any(|range| range.contains(&address)));
        let again = LAST_FAULT.swap(address, Relaxed) == address;
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        if !SIGNALS[..2].contains(&signal)
            || !in_program
            || again
            || libc::mmap((address & !(page - 1)) as _, page as usize, libc::PROT_READ, flags, -1, 0)
                == libc::MAP_FAILED
        {
            sys::exit(CRASHED);
        }
    }
}

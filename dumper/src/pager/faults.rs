//! The handler of `SIGSEGV` for a process that has none of its own.

use crate::sys;
use std::ffi::{c_int, c_void};

/// Has the pager serve this process's faults. Any other fault then ends the process, as it would have.
///
/// Threads that were started before must not block the signal.
pub fn catch_faults() {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the `SA_SIGINFO` form.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        // Not on the alternate stack, which is too small for the cipher.
        (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let _errno = sys::KeptErrno::new();
    // SAFETY: the kernel passes a valid `info`, and the other calls take no pointers.
    unsafe {
        if (*info).si_code <= 0 || !super::serve_fault((*info).si_addr() as usize) {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

//! The seccomp filters that the program was seen to install, and what they would do with a call of ours.
//!
//! A filter belongs to a thread and those that it starts. Here each counts for every thread, which errs towards safety.

use super::{bpf, cpu};
use libc::sock_filter;
use std::ffi::c_long;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

/// The most instructions that the kernel takes in one filter.
const LONGEST: usize = 4096;

/// A copy of one filter, in a mapping of its own. Zeros are a valid one, which punishes every call.
#[repr(C)]
pub struct Filter {
    earlier: Option<&'static Filter>,
    length: usize,
    program: [sock_filter; LONGEST],
}

static LATEST: AtomicPtr<Filter> = AtomicPtr::new(std::ptr::null_mut());

impl Filter {
    /// A filter without instructions, which punishes every call.
    pub fn empty() -> Self {
        Self { earlier: None, length: 0, program: [sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; LONGEST] }
    }

    /// Makes this a copy of `program`.
    pub fn copy(&mut self, program: &[sock_filter]) {
        self.length = program.len().min(LONGEST);
        self.program[..self.length].copy_from_slice(&program[..self.length]);
    }

    /// Makes this the equal of seccomp's strict mode, which allows four calls.
    pub fn make_strict(&mut self) {
        let instruction = |code: u32, k, jt| sock_filter { code: code as u16, jt, jf: 0, k };
        let allow = |call: c_long, distance| instruction(libc::BPF_JMP | libc::BPF_JEQ, call as u32, distance);
        self.copy(&[
            instruction(libc::BPF_LD | libc::BPF_ABS, 0, 0),
            allow(libc::SYS_read, 4),
            allow(libc::SYS_write, 3),
            allow(libc::SYS_exit, 2),
            allow(libc::SYS_rt_sigreturn, 1),
            instruction(libc::BPF_RET, libc::SECCOMP_RET_KILL_THREAD, 0),
            instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ]);
    }

    /// Whether this filter answers a call by killing, or with `SIGSYS`. Merely making it fail is no punishment.
    pub fn punishes(&self, number: c_long, arguments: &[usize]) -> bool {
        use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_LOG, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF};
        let result = bpf::run(&self.program[..self.length], &input(number, arguments));
        !matches!(
            result.map(|result| result & libc::SECCOMP_RET_ACTION_FULL),
            Some(SECCOMP_RET_ALLOW | SECCOMP_RET_LOG | SECCOMP_RET_ERRNO | SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF)
        )
    }

    /// Adds this filter to the known ones, once the kernel has accepted it.
    pub fn remember(&'static mut self) {
        let this = std::ptr::from_mut(self);
        let _ = LATEST.fetch_update(SeqCst, SeqCst, |latest| {
            // SAFETY: nobody else sees this filter before the update succeeds, and known filters are never unmapped.
            unsafe { (*this).earlier = latest.as_ref() };
            Some(this)
        });
    }
}

/// What a filter is shown of a call. Our calls come from no one place, so the program counter is left at 0.
pub(super) fn input(number: c_long, arguments: &[usize]) -> bpf::Input {
    let mut input = [0; 16];
    (input[0], input[1]) = (number as u32, cpu::AUDIT_ARCH);
    for (halves, &argument) in input[4..].chunks_mut(2).zip(arguments) {
        (halves[0], halves[1]) = (argument as u32, (argument >> 32) as u32);
    }
    input
}

/// The filters that the program was seen to install, the latest first.
pub fn known_filters() -> impl Iterator<Item = &'static Filter> {
    // SAFETY: a known filter is never changed or unmapped.
    std::iter::successors(unsafe { LATEST.load(SeqCst).as_ref() }, |filter| filter.earlier)
}

/// Whether any known filter would answer a call by killing, or with `SIGSYS`.
pub fn punishes(number: c_long, arguments: &[usize]) -> bool {
    known_filters().any(|filter| filter.punishes(number, arguments))
}

//! One thread under ptrace. Allocates nothing. If the tracer dies, the kernel lets the thread go on.

use super::{Registers, arch};
use crate::snapshot::sys;
use std::io;

const NT_ARM_TLS: i32 = 0x401;

#[derive(Clone, Copy)]
pub struct Tracee(pub i32);

pub enum Stop {
    NotYet,
    Gone,
    /// `signal` was on its way to the thread and must be handed back, unless it is 0.
    Stopped {
        signal: i32,
    },
}

impl Tracee {
    fn request(self, request: impl Into<i64>, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the only pointers that come here are to an `iovec` that describes a live buffer.
        sys::check(unsafe { libc::syscall(libc::SYS_ptrace, request.into(), self.0, address, data) }).map(drop)
    }

    /// Asks the thread to stop, without a signal.
    pub fn interrupt(self) -> io::Result<()> {
        self.request(libc::PTRACE_SEIZE, 0, 0)?;
        self.request(libc::PTRACE_INTERRUPT, 0, 0)
    }

    pub fn poll(self) -> Stop {
        match sys::wait_for(self.0, libc::WNOHANG) {
            Ok(None) => Stop::NotYet,
            Ok(Some(status)) if libc::WIFSTOPPED(status) => {
                Stop::Stopped { signal: if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 } }
            }
            _ => Stop::Gone,
        }
    }

    fn register_set(self, request: impl Into<i64>, set: i32, words: &mut [u64]) -> io::Result<()> {
        let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
        self.request(request, set as usize, &raw mut buffer as usize)
    }

    /// Also sees to it that a system call which the stop has interrupted goes on afterwards.
    pub fn take_registers(self) -> Option<Registers> {
        let (mut saved, mut vectors, mut tls): (arch::KernelRegisters, arch::KernelVectors, _) = ([0; _], [0; _], [0]);
        self.register_set(libc::PTRACE_GETREGSET, libc::NT_PRSTATUS, &mut saved).ok()?;
        let _ = self.register_set(libc::PTRACE_GETREGSET, libc::NT_PRFPREG, &mut vectors);
        if cfg!(target_arch = "aarch64") {
            self.register_set(libc::PTRACE_GETREGSET, NT_ARM_TLS, &mut tls).ok()?;
        }
        let registers = arch::from_kernel(&saved, &vectors, tls[0]);
        if arch::restart_interrupted_call(&mut saved) {
            let _ = self.register_set(libc::PTRACE_SETREGSET, libc::NT_PRSTATUS, &mut saved);
        }
        Some(registers)
    }

    pub fn release(self, signal: i32) {
        let _ = self.request(libc::PTRACE_DETACH, 0, signal as usize);
    }
}

//! Stops a thread with ptrace, which sends it no signal. If the tracer dies, the kernel lets the thread go on.

use super::threads::{Slot, State};
use crate::arch;
use crate::sys::{self, syscall};
use heapstats_inspect::Registers;
use std::io;

const NT_ARM_TLS: i32 = 0x401;

/// Asks the thread to stop.
pub fn ask(slot: &Slot) -> io::Result<()> {
    request(slot, libc::PTRACE_SEIZE, 0)?;
    request(slot, libc::PTRACE_INTERRUPT, 0)
}

/// Updates the slot of a thread that was asked, if it has stopped or ended by now.
pub fn collect(slot: &Slot) {
    match sys::stop_of(slot.tid, true) {
        Ok(None) => {}
        Ok(Some(status)) if libc::WIFSTOPPED(status) => {
            let is_for_a_signal = status >> 16 == 0;
            slot.signal.set(if is_for_a_signal { libc::WSTOPSIG(status) } else { 0 });
            slot.set_stopped(take_registers(slot.tid));
        }
        _ => slot.set_state(State::Gone),
    }
}

/// Lets the thread go on, with the signal that was on its way to it.
pub fn release(slot: &Slot) {
    // One that stopped late still needs its system call put right. Its registers are not those of the snapshot.
    if slot.state() == State::Asked {
        collect(slot);
        slot.registers.set(None);
    }
    if slot.state() == State::Stopped {
        let _ = request(slot, libc::PTRACE_DETACH, slot.signal.get());
    }
}

fn request(slot: &Slot, request: libc::c_uint, number: i32) -> io::Result<()> {
    // SAFETY: the requests that come here take no pointer.
    unsafe { syscall!(SYS_ptrace, request, slot.tid, 0, number) }.map(drop)
}

/// Reads or writes, as `request` says, one `set` of the registers of the stopped thread `tid`.
pub fn exchange_registers(tid: i32, request: libc::c_uint, set: i32, words: &mut [u64]) -> io::Result<()> {
    let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
    // SAFETY: the `iovec` describes `words`, and both outlive the call.
    unsafe { syscall!(SYS_ptrace, request, tid, set, &raw mut buffer) }.map(drop)
}

/// Reads a stopped thread's registers, and sees to it that a system call which the stop has interrupted goes on.
pub fn take_registers(tid: i32) -> Option<Registers> {
    let (mut saved, mut vectors, mut tls): (arch::KernelRegisters, arch::KernelVectors, _) = ([0; _], [0; _], [0]);
    exchange_registers(tid, libc::PTRACE_GETREGSET, libc::NT_PRSTATUS, &mut saved).ok()?;
    let _ = exchange_registers(tid, libc::PTRACE_GETREGSET, libc::NT_PRFPREG, &mut vectors);
    if cfg!(target_arch = "aarch64") {
        exchange_registers(tid, libc::PTRACE_GETREGSET, NT_ARM_TLS, &mut tls).ok()?;
    }
    let registers = Registers::from_kernel(arch::NATIVE, &saved, &vectors, tls[0]);
    if arch::restart_interrupted_call(&mut saved) {
        let _ = exchange_registers(tid, libc::PTRACE_SETREGSET, libc::NT_PRSTATUS, &mut saved);
    }
    registers
}

//! Has a thread that ptrace has stopped make a system call.

use super::{Call, FORK, cpu, padding};
use crate::arch::KernelRegisters;
use crate::stop;
use crate::sys::{self, Deadline, syscall};
use heapstats_inspect::Address;
use std::ffi::c_uint;
use std::io;
use std::time::Duration;

const PTRACE_GETSIGMASK: c_uint = 0x420a;
const PTRACE_SETSIGMASK: c_uint = 0x420b;
const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
const PTRACE_GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
const PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG: c_uint = 0x4211;
/// The `si_code` of a `SIGSYS` by which Syscall User Dispatch hands a call to the program.
const SYS_USER_DISPATCH: u32 = 2;
/// How the stops at the start and the end of a call are reported.
const AT_CALL: i32 = libc::SIGTRAP | 0x80;
/// A fork of a terabyte takes less.
const PATIENCE: Duration = Duration::from_secs(60);

/// A stopped thread that this one traces.
#[derive(Clone, Copy)]
pub struct Tracee(pub i32);

/// The outcome of a call that has succeeded.
pub struct Returned {
    pub value: u64,
    /// The process that it has started, which this thread traces too.
    pub child: Option<i32>,
}

impl Tracee {
    /// Makes a `request` whose `data` is a number.
    fn ask(&self, request: c_uint, address: u64, data: u64) -> io::Result<()> {
        // SAFETY: the requests that come here take no pointer into this process.
        unsafe { syscall!(SYS_ptrace, request, self.0, address, data) }.map(drop)
    }

    /// Makes a `request` that reads or writes `words`.
    fn exchange<const N: usize>(&self, request: c_uint, address: u64, mut words: [u64; N]) -> io::Result<[u64; N]> {
        // SAFETY: each caller gives as many words as its request takes.
        unsafe { syscall!(SYS_ptrace, request, self.0, address, words.as_mut_ptr()) }.map(|_| words)
    }

    /// The word at `address` of the thread's memory.
    pub fn word(&self, address: Address) -> io::Result<u64> {
        Ok(self.exchange(libc::PTRACE_PEEKTEXT, address, [0])?[0])
    }

    fn write(&self, address: Address, words: &[u64]) -> io::Result<()> {
        (address..)
            .step_by(8)
            .zip(words)
            .try_for_each(|(address, &word)| self.ask(libc::PTRACE_POKETEXT, address, word))
    }

    /// The thread's general registers.
    pub fn registers(&self) -> io::Result<KernelRegisters> {
        let mut registers = [0; _];
        stop::exchange_registers(self.0, libc::PTRACE_GETREGSET, libc::NT_PRSTATUS, &mut registers).map(|()| registers)
    }

    fn set_registers(&self, mut registers: KernelRegisters) -> io::Result<()> {
        stop::exchange_registers(self.0, libc::PTRACE_SETREGSET, libc::NT_PRSTATUS, &mut registers)
    }

    /// The program of the thread's seccomp filter at `index`.
    pub fn seccomp_filter(&self, index: usize) -> io::Result<Vec<libc::sock_filter>> {
        let mut program = vec![libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
        // SAFETY: no filter is longer than that.
        let length = unsafe { syscall!(SYS_ptrace, PTRACE_SECCOMP_GET_FILTER, self.0, index, program.as_mut_ptr()) }?;
        program.truncate(length);
        Ok(program)
    }

    /// Whether the thread has turned Syscall User Dispatch on. Linux has that from 5.11 on, and tells from 6.4 on.
    pub fn dispatches_calls(&self) -> Option<bool> {
        self.exchange(PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG, 32, [0; 4]).ok().map(|[mode, ..]| mode != 0)
    }

    /// Waits for the first stop of a new child, and has the kernel kill it when this thread ends.
    pub fn adopt(&self) -> io::Result<()> {
        self.next_stop()?;
        self.ask(libc::PTRACE_SETOPTIONS, 0, (libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACESYSGOOD) as u64)
    }

    /// Has the thread make the `call` for one of the `paddings`, and puts all back as it was. Also returns that padding.
    ///
    /// It fails with `Unsupported` if the kernel would hand the call to the program.
    pub fn call_and_return(
        &self,
        call: impl Fn(Address) -> Call,
        paddings: &[Address],
    ) -> io::Result<(Returned, Address)> {
        let (mut saved, mask) = (self.registers()?, self.exchange(PTRACE_GETSIGMASK, 8, [0])?);
        saved[cpu::PC] = self.outside_restartable_sequence(saved[cpu::PC]);
        let assemble = |&at: &Address| Some((at, cpu::assemble(at, &saved, call(at).number == FORK.number)?));
        let (at, code) =
            paddings.iter().find_map(assemble).ok_or(io::Error::other("no module has room after its code"))?;
        let words = padding::contents(mask[0], &code);
        let original =
            (at..).step_by(8).take(words.len()).map(|address| self.word(address)).collect::<io::Result<Vec<_>>>()?;
        self.ask(libc::PTRACE_SETOPTIONS, 0, (libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACESYSGOOD) as u64)?;
        self.write(at, &words)?;

        // From each of these steps on, a thread that lost its tracer would find its way back through the padding.
        self.set_registers(cpu::for_call(saved, padding::entry(at), call(at)))?;
        // If a dispatched call found its signal blocked, the kernel would take the program's handler away.
        let unblocked = if self.dispatches_calls() == Some(false) { 0 } else { sys::signal_bit(libc::SIGSYS) };
        self.exchange(PTRACE_SETSIGMASK, 8, [!unblocked])?;
        let returned = self.run_call()?;
        // Only from a stop like the first does the kernel restart the call that the thread was in.
        self.ask(libc::PTRACE_INTERRUPT, 0, 0)?;
        while self.resume(libc::PTRACE_CONT)? >> 16 != libc::PTRACE_EVENT_STOP {}
        self.exchange(PTRACE_SETSIGMASK, 8, mask)?;
        self.set_registers(saved)?;
        self.write(at, &original)?;
        Ok((returned?, at))
    }

    /// Has a thread that will never go on make `call` with the instruction at `entry`.
    pub fn call(&self, entry: Address, call: Call) -> io::Result<Returned> {
        self.set_registers(cpu::for_call(self.registers()?, entry, call))?;
        self.run_call()?
    }

    /// Runs the thread to the end of its next call. The outer result is that of tracing, and the inner that of the call.
    fn run_call(&self) -> io::Result<io::Result<Returned>> {
        let (mut stops, mut child) = (0, None);
        while stops < 2 {
            let status = self.resume(libc::PTRACE_SYSCALL)?;
            if status >> 8 == libc::SIGSYS {
                // The kernel forgets a signal that has been waited for.
                sys::wait_for(self.0, libc::WNOHANG)?;
                return Ok(Err(io::Error::new(io::ErrorKind::Unsupported, "it uses Syscall User Dispatch")));
            }
            stops += i32::from(libc::WSTOPSIG(status) == AT_CALL);
            if status >> 16 == libc::PTRACE_EVENT_CLONE {
                child = Some(self.exchange(libc::PTRACE_GETEVENTMSG, 0, [0])?[0] as i32);
            }
        }
        Ok(match self.registers()?[cpu::RESULT] as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            value => Ok(Returned { value: value as u64, child }),
        })
    }

    /// Lets the thread run until its next stop, and returns that. A `SIGSTOP`, which no mask holds back, is passed on.
    fn resume(&self, request: c_uint) -> io::Result<i32> {
        self.ask(request, 0, 0)?;
        loop {
            match self.next_stop()? {
                status if status >> 8 == libc::SIGSTOP => self.ask(request, 0, libc::SIGSTOP as u64)?,
                // One that was sent to the program is queued again, now that it is blocked.
                status if status >> 8 == libc::SIGSYS && self.signal_code()? != SYS_USER_DISPATCH => {
                    self.exchange(PTRACE_SETSIGMASK, 8, [u64::MAX])?;
                    self.ask(request, 0, libc::SIGSYS as u64)?;
                }
                status => return Ok(status),
            }
        }
    }

    /// The `si_code` of the signal that the thread has stopped for.
    fn signal_code(&self) -> io::Result<u32> {
        self.exchange(libc::PTRACE_GETSIGINFO, 0, [0; 16]).map(|info| info[1] as u32)
    }

    fn next_stop(&self) -> io::Result<i32> {
        // A blocking wait would never end if the program is killed while its other threads are traced.
        let mut status = Ok(None);
        Deadline::after(PATIENCE).poll(|| {
            status = sys::stop_of(self.0, true);
            !matches!(status, Ok(None)) || stop::has_ended(self.0, self.0)
        });
        status?.filter(|&status| libc::WIFSTOPPED(status)).ok_or(io::Error::other("it has ended, or does not answer"))
    }

    /// Where a thread that was stopped at `pc` goes on. The kernel aborts a restartable sequence only if it finds the
    /// thread inside, which it will not.
    fn outside_restartable_sequence(&self, pc: Address) -> Address {
        let abort = || {
            let [area, ..] = self.exchange(PTRACE_GET_RSEQ_CONFIGURATION, 24, [0; 3]).ok()?;
            let sequence = self.word(area + 8).ok()?;
            let [start, length, abort] = [8, 16, 24].map(|offset| self.word(sequence.wrapping_add(offset)).ok());
            abort.filter(|_| start.zip(length).is_some_and(|(start, length)| pc.wrapping_sub(start) < length))
        };
        abort().unwrap_or(pc)
    }
}

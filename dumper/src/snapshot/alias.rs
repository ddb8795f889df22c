//! The signal that stands for the dump signal in all that the program does with it.
//!
//! Under `heapstats run` every thread blocks the dump signal, so that only the `listener` gets it. Where the program
//! blocks, unblocks or awaits that signal, the preload library does so with an unused one, the alias. A signal that is
//! meant for the program, such as a hang-up, is sent again as the alias. So the kernel still keeps the program's masks,
//! hands them down to threads, and chooses who gets the signal and when.

use super::listener;
use crate::sys::{self, signal_bit, syscall};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};

/// The `si_code` of a signal that was sent again as the alias. Its own code is then in `si_errno`.
const FORWARDED: c_int = -0x4853;

/// The dump signal, if it has an alias in this process. Otherwise 0.
static SIGNAL: AtomicI32 = AtomicI32::new(0);
/// Whether the program has had the alias itself in a set, as `sigfillset` puts it there.
static WAS_NAMED: AtomicBool = AtomicBool::new(false);
/// How many aliases are on their way to single threads, in place of the dump signal.
static SENT_TO_THREADS: AtomicU32 = AtomicU32::new(0);

/// The dump signal and its alias. The sets that its methods take are the kernel's: one bit for each signal.
#[derive(Clone, Copy)]
pub struct Alias {
    /// The number of the dump signal.
    pub signal: c_int,
    /// The number of its alias.
    pub number: c_int,
}

impl Alias {
    /// The alias of the dump signal `signal`. Linux never raises `SIGSTKFLT`.
    pub fn of(signal: c_int) -> Self {
        Self { signal, number: if signal == libc::SIGSTKFLT { libc::SIGRTMAX() } else { libc::SIGSTKFLT } }
    }

    /// The alias that this process uses, if the preload library has started.
    pub fn installed() -> Option<Self> {
        Some(SIGNAL.load(SeqCst)).filter(|&signal| signal != 0).map(Self::of)
    }

    pub(super) fn install(self) {
        SIGNAL.store(self.signal, SeqCst);
    }

    fn both(self) -> u64 {
        signal_bit(self.signal) | signal_bit(self.number)
    }

    /// The program's `set`, with the alias in place of the dump signal.
    pub fn renamed(self, set: u64) -> u64 {
        if set & signal_bit(self.number) != 0 {
            WAS_NAMED.store(true, SeqCst);
        }
        set & !self.both() | if set & signal_bit(self.signal) == 0 { 0 } else { signal_bit(self.number) }
    }

    /// The mask that a thread must really have, if the program asks for `mask`.
    pub fn real_mask(self, mask: u64) -> u64 {
        self.renamed(mask) | if listener::is_on_duty() { signal_bit(self.signal) } else { 0 }
    }

    /// What the program is told of a real mask, or of the set of signals that are pending.
    pub fn as_program_sees(self, set: u64) -> u64 {
        let shown = if WAS_NAMED.load(SeqCst) { self.both() } else { signal_bit(self.signal) };
        set & !self.both() | if set & signal_bit(self.number) == 0 { 0 } else { shown }
    }

    /// Sends the signal that came with `info` again, as the alias. One that was for this thread alone stays so.
    pub(super) fn forward(self, info: &libc::siginfo_t) {
        let mut info = *info;
        (info.si_signo, info.si_errno, info.si_code) = (self.number, info.si_code, FORWARDED);
        // SAFETY: `info` outlives the calls.
        let _ = unsafe {
            match info.si_errno {
                libc::SI_TKILL => syscall!(SYS_rt_tgsigqueueinfo, sys::pid(), sys::tid(), self.number, &raw const info),
                _ => syscall!(SYS_rt_sigqueueinfo, sys::pid(), self.number, &raw const info),
            }
        };
    }

    /// Calls `send` with the alias, for it to send that to one thread of this process. `send` returns 0 if it has.
    pub fn send_to_thread(self, send: impl FnOnce(c_int) -> c_int) -> c_int {
        SENT_TO_THREADS.fetch_add(1, SeqCst);
        let status = send(self.number);
        SENT_TO_THREADS.fetch_sub(u32::from(status != 0), SeqCst);
        status
    }

    /// Turns an alias that has come with `info` back into the dump signal, if it stands for that.
    pub fn restore(self, info: &mut libc::siginfo_t) {
        self.restore_fields([&mut info.si_signo, &mut info.si_errno, &mut info.si_code]);
    }

    /// Like [`restore`](Self::restore), for the first three fields, with which a record of a `signalfd` starts too.
    pub fn restore_fields(self, [number, errno, code]: [&mut c_int; 3]) {
        let was_sent = || SENT_TO_THREADS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok();
        if *number == self.number && *code == FORWARDED {
            (*number, *errno, *code) = (self.signal, 0, *errno);
        } else if *number == self.number && was_sent() {
            *number = self.signal;
        }
    }
}

//! The table of a process's threads, and how far each is from being stopped.

use super::OWN_THREAD;
use super::harm::Harm;
use super::sleep::Sleep;
use crate::sys::{self, RawFile};
use heapstats_inspect::Registers;
use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// How far a thread is from being stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// It may be running.
    Free,
    /// It sleeps in a system call, and is left alone.
    Asleep,
    /// It has been asked to stop.
    Asked,
    /// It has stopped, and given its registers.
    Stopped,
    /// It has ended, or runs none of the program's code.
    Gone,
}

/// One thread. Its cells belong to whoever holds the threads.
pub struct Slot {
    /// The thread's id.
    pub tid: i32,
    state: AtomicU8,
    pub(super) registers: Cell<Option<Registers>>,
    /// The answer of a thread that was asked by a signal: where that has interrupted it, and its thread pointer.
    pub(super) context: AtomicPtr<libc::ucontext_t>,
    pub(super) thread_pointer: AtomicU64,
    /// A signal that ptrace took from the thread, and must hand back, or 0.
    pub(super) signal: Cell<i32>,
    /// The sleep in which the thread was last seen, if a stop would harm that call.
    pub(super) sleep: Cell<Option<Sleep>>,
    /// Whether the thread is known to make transfers that a stop would cut.
    pub(super) transfers: Cell<bool>,
    /// Whether the survey has caught the thread when it was not running.
    pub(super) was_seen_asleep: Cell<bool>,
}

impl Slot {
    /// The thread's present state.
    pub fn state(&self) -> State {
        [State::Free, State::Asleep, State::Asked, State::Stopped, State::Gone][usize::from(self.state.load(SeqCst))]
    }

    pub(super) fn set_state(&self, state: State) {
        self.state.store(state as u8, SeqCst);
    }

    /// Whether the thread was last seen in a wait that a stop would spoil.
    pub(super) fn waits(&self) -> bool {
        self.sleep.get().is_some_and(|sleep| sleep.harm == Harm::SpoilsWait)
    }

    /// Whether the thread has stopped with a signal on its way to it.
    pub fn has_signal(&self) -> bool {
        self.signal.get() != 0
    }

    /// Records that the thread has stopped.
    pub fn set_stopped(&self, registers: Option<Registers>) {
        self.registers.set(registers);
        self.set_state(State::Stopped);
    }

    /// What is known of the thread's registers. One that may be running has none.
    pub fn registers(&self) -> Option<Registers> {
        match self.state() {
            State::Stopped => self.registers.get(),
            State::Asleep => self.sleep.get().map(|sleep| sleep.call.registers()),
            State::Free | State::Asked | State::Gone => None,
        }
    }
}

/// A table of threads with a fixed capacity, in a mapping of its own.
pub struct Threads {
    slots: *mut Slot,
    capacity: usize,
    used: AtomicUsize,
}

impl Threads {
    /// Maps an empty table. Slots cost memory only once they are used.
    pub fn with_capacity(capacity: usize) -> io::Result<Self> {
        let slots = sys::map(capacity * size_of::<Slot>(), libc::MAP_PRIVATE)?;
        sys::advise(slots, capacity * size_of::<Slot>(), libc::MADV_NOHUGEPAGE);
        Ok(Self { slots: slots.cast(), capacity, used: AtomicUsize::new(0) })
    }

    /// The addresses that the table takes up.
    pub fn range(&self) -> Range<u64> {
        self.slots as u64..self.slots.wrapping_add(self.capacity) as u64
    }

    /// The slots that are in use.
    pub fn slots(&self) -> &[Slot] {
        // SAFETY: a slot is written before `used` covers it.
        unsafe { std::slice::from_raw_parts(self.slots, self.used.load(SeqCst)) }
    }

    /// Empties the table.
    ///
    /// # Safety
    /// No reference to a slot may be used again.
    pub unsafe fn clear(&self) {
        self.used.store(0, SeqCst);
    }

    /// Adds a thread as `Free`, if there is room.
    pub fn add(&self, tid: i32) -> Option<&Slot> {
        let index = Some(self.used.load(SeqCst)).filter(|&index| index < self.capacity)?;
        let state = AtomicU8::new(State::Free as u8);
        let (registers, context, thread_pointer, signal, sleep, transfers, was_seen_asleep) = Default::default();
        let slot = Slot { tid, state, registers, context, thread_pointer, signal, sleep, transfers, was_seen_asleep };
        // SAFETY: the index is within the mapping, and nobody reads a slot that `used` does not cover.
        unsafe { self.slots.add(index).write(slot) };
        self.used.store(index + 1, SeqCst);
        self.slots().last()
    }

    /// Adds each thread of `pid` that has no slot yet, apart from [`OWN_THREAD`] and the one with the id `except`.
    pub(super) fn add_new(&self, pid: i32, except: i32) -> io::Result<()> {
        // Threads are listed in the same order each time, so each search starts where the last one ended.
        let (known, mut next) = (self.slots(), 0);
        RawFile::open(format_args!("/proc/{pid}/task"))?.for_each_number(|tid| {
            match (next..known.len()).chain(0..next).find(|&index| known[index].tid == tid) {
                Some(index) => next = index + 1,
                None if tid == except || tid as u32 == OWN_THREAD.load(SeqCst) => {}
                None => {
                    // The first thread is always the program's, and most programs have no other.
                    let is_kernels = |_: &&Slot| tid != pid && is_kernel_worker(pid, tid);
                    self.add(tid).filter(is_kernels).inspect(|slot| slot.set_state(State::Gone));
                }
            }
        });
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // SAFETY: every reference to a slot borrows the table.
        unsafe { sys::unmap(self.slots.cast(), self.capacity * size_of::<Slot>()) };
    }
}

/// Whether a thread is one that the kernel runs for the program, as for io_uring and vhost. It has none of the program's
/// registers, a stop fails its I/O, and it never returns to the code that it seems to have come from.
fn is_kernel_worker(pid: i32, tid: i32) -> bool {
    /// The position of the flags among the fields that follow the name.
    const FLAGS: usize = 6;
    const PF_IO_WORKER: u32 = 0x10;
    const PF_USER_WORKER: u32 = 0x4000;
    let Ok(stat) = RawFile::open(format_args!("/proc/{pid}/task/{tid}/stat")) else { return false };
    let flags = stat.stat_fields(&mut [0; 128]).nth(FLAGS).and_then(|flags| flags.parse::<u32>().ok());
    flags.is_some_and(|flags| flags & (PF_IO_WORKER | PF_USER_WORKER) != 0)
}

/// Whether a thread has ended. The first thread of a process stays listed when it has.
pub fn has_ended(pid: i32, tid: i32) -> bool {
    let Ok(stat) = RawFile::open(format_args!("/proc/{pid}/task/{tid}/stat")) else { return true };
    matches!(stat.stat_fields(&mut [0; 128]).next(), None | Some("Z" | "X"))
}

//! The memory that a worker still shares with the program after the fork.

use super::outcome::Outcome;
use super::workspace::MOST_THREADS;
use crate::guard::Shortage;
use crate::sys::{self, Deadline};
use std::cell::UnsafeCell;
use std::io;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// How long a worker waits to be chosen. It is only ever reached if the helper and the program are killed.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the helper tells the worker, and the worker the supervisor. Zeros are a valid one.
pub struct Mailbox {
    /// The worker whose snapshot is good, once that is known.
    chosen: AtomicU32,
    /// For each slot of the table of threads, whether its thread woke during the fork.
    woken: [AtomicBool; MOST_THREADS],
    /// Whether the helper holds the program still until the worker ends.
    pub holds: AtomicBool,
    /// The code of the shortage that the worker has given way to, or 0.
    shortage: AtomicI32,
    outcome: UnsafeCell<Outcome>,
}

impl Mailbox {
    /// For the helper: lets `worker` go on, and tells it the slots of the threads that woke.
    pub fn choose(&self, worker: i32, woken: impl Iterator<Item = usize>) {
        woken.for_each(|index| self.woken[index].store(true, SeqCst));
        self.chosen.store(worker as u32, SeqCst);
        sys::wake_all(&self.chosen);
    }

    /// For a worker: waits for the helper's choice, and returns whether it fell on this one.
    pub fn is_chosen(&self) -> bool {
        sys::wait_while(&self.chosen, 0, Some(Deadline::after(PATIENCE)));
        self.chosen.load(SeqCst) == sys::pid() as u32
    }

    /// For the chosen worker: whether the thread in a slot woke during the fork.
    pub fn has_woken(&self, slot: usize) -> bool {
        self.woken[slot].load(SeqCst)
    }

    /// For whoever ends the chosen worker: says why.
    pub fn set_shortage(&self, shortage: Shortage) {
        self.shortage.store(shortage.code(), SeqCst);
    }

    /// The shortage that the worker has given way to, if any.
    pub fn shortage(&self) -> Option<Shortage> {
        Shortage::from_code(self.shortage.load(SeqCst))
    }

    /// Puts `new` in the place of the outcome, and returns what was there.
    ///
    /// # Safety
    /// Only for the chosen worker, or for the supervisor once that has ended.
    pub unsafe fn replace_outcome(&self, new: Outcome) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { self.outcome.get().replace(new) }
    }

    /// The addresses that the mailbox takes up.
    pub fn range(&self) -> Range<u64> {
        let start = std::ptr::from_ref(self) as u64;
        start..start + size_of::<Self>().next_multiple_of(sys::page_size()) as u64
    }
}

/// A mailbox in a shared mapping, which is unmapped when this is dropped.
pub struct MappedMailbox(*mut Mailbox);

impl MappedMailbox {
    /// Maps an empty mailbox, which forks of this process share with it.
    pub fn new() -> io::Result<Self> {
        sys::map(size_of::<Mailbox>(), libc::MAP_SHARED).map(|address| Self(address.cast()))
    }
}

impl Deref for MappedMailbox {
    type Target = Mailbox;

    fn deref(&self) -> &Mailbox {
        // SAFETY: the mapping lasts as long as this, and was zeroed.
        unsafe { &*self.0 }
    }
}

impl Drop for MappedMailbox {
    fn drop(&mut self) {
        // SAFETY: every reference to the mailbox borrows this.
        unsafe { sys::unmap(self.0.cast(), size_of::<Mailbox>()) };
    }
}

//! Keeps snapshots out of `realloc`. In the middle of one, neither the old block nor the new one is on record,
//! and all that the block holds would look leaked.

use crate::arch::thread_pointer;
use crate::sys::{self, Deadline};
use heapstats_inspect::tracker_layout::gate as layout;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;

/// How long a snapshot waits for the threads to leave `realloc`.
const PATIENCE: Duration = Duration::from_millis(500);

/// How many threads are inside `realloc`, of those whose thread pointers hash to this counter.
#[repr(align(64))]
pub struct Counter(AtomicU32);
/// All the counters. Each has a cache line of its own, so that threads do not slow each other down.
pub type Counters = [Counter; layout::COUNTERS];
const _: () = assert!(size_of::<Counter>() == layout::STRIDE);

/// The counters of this process. A dump from outside reads them too.
pub static INSIDE: Counters = [const { Counter(AtomicU32::new(0)) }; _];
/// 1 while a snapshot is being taken, and otherwise 0.
static CLOSED: AtomicU32 = AtomicU32::new(0);

/// The counter of the calling thread.
#[inline]
fn own_counter() -> &'static AtomicU32 {
    &INSIDE[(thread_pointer().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57) as usize].0
}

/// Counts its thread as inside `realloc`, until it is dropped.
pub struct InsideGuard(&'static AtomicU32);

/// Marks the calling thread as inside `realloc`. While the gate is closed it waits first, for two seconds at most.
#[inline]
pub fn enter() -> InsideGuard {
    let counter = own_counter();
    counter.fetch_add(1, SeqCst);
    if CLOSED.load(SeqCst) != 0 {
        wait_outside(counter);
    }
    InsideGuard(counter)
}

/// Takes the thread off `counter` until the gate opens, so that the snapshot need not wait for it.
#[cold]
fn wait_outside(counter: &AtomicU32) {
    let _errno = sys::KeptErrno::new();
    counter.fetch_sub(1, SeqCst);
    sys::wait_while(&CLOSED, 1, Some(Deadline::after(4 * PATIENCE)));
    counter.fetch_add(1, SeqCst);
}

impl Drop for InsideGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}

/// Whether the calling thread may have been interrupted inside `realloc`. If so it must not wait for a snapshot.
pub fn may_be_inside() -> bool {
    own_counter().load(Relaxed) != 0
}

/// Keeps further threads out of `realloc`, and waits up to [`PATIENCE`] for those inside to leave.
pub fn close() {
    CLOSED.store(1, SeqCst);
    Deadline::after(PATIENCE).poll(|| INSIDE.iter().all(|counter| counter.0.load(SeqCst) == 0));
}

/// Lets threads into `realloc` again.
pub fn open() {
    CLOSED.store(0, SeqCst);
    sys::wake_all(&CLOSED);
}

/// Empties and opens the gate in the child of the program's own fork, where the other threads are gone.
pub fn reset() {
    INSIDE.iter().filter(|counter| counter.0.load(Relaxed) != 0).for_each(|counter| counter.0.store(0, Relaxed));
    CLOSED.store(0, Relaxed);
}

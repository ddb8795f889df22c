//! Keeps a dump within the memory that it may take, by moving what does not fit into an encrypted file.
//!
//! The pager owns the large things: each `room` with a part of the program's copy, and each large array of the
//! `allocator`. While memory is plentiful they are ordinary `pages`. Once it is short, each becomes a closed `region`:
//! the first touch of a chunk is a fault, in which `frames` makes room for it and fetches it from the `store`. So memory
//! only grows where it is counted.
//!
//! The kernel gives a system call an error for closed memory, and no fault. So no large buffer may be passed to one.

mod allocator;
mod faults;
mod frames;
mod pages;
mod region;
mod room;
mod store;

pub use allocator::{Allocator, LARGE, Writer, free_array, new_array, resize_array};
pub use faults::catch_faults;
pub use region::Source;
pub use room::{Room, WINDOW, Window};
pub use store::Store;

use crate::guard::{Guard, Shortage};
use crate::sys::{self, Deadline};
use frames::Pager;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// How long a busy pager is waited for, to give its memory back.
const PATIENCE: Duration = Duration::from_millis(500);

/// How much memory this process may have.
pub struct Limits {
    /// What tells the headroom, and ends the process when it must give way.
    pub guard: Arc<Guard>,
    /// The most resident bytes, if the user has set that.
    pub most_resident: Option<u64>,
    /// Where the rest goes.
    pub store: Arc<Store>,
    /// The bytes of the program's memory.
    pub program_size: u64,
    /// Whether to go on however often the same chunks have to be fetched.
    pub is_patient: bool,
    /// Makes sure that [`serve_fault`] is called for each `SIGSEGV` from now on.
    pub catch_faults: fn(),
}

static PAGER: Mutex<Option<Pager>> = Mutex::new(None);

/// The pager's variable, which holds addresses. A dump must not scan it.
pub fn state() -> Range<u64> {
    sys::place_of(&PAGER)
}

/// Keeps to `limits` from now on. Returns the guard of those that were in force.
pub fn start(limits: Limits) -> Option<Arc<Guard>> {
    match &mut *PAGER.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(pager) => Some(pager.replace_limits(limits)),
        none => {
            *none = Some(Pager::new(limits));
            allocator::activate();
            None
        }
    }
}

/// Lifts the limits until the next [`start`], and ends their guard's watch. A dump that is whole must not give way.
pub fn stop() {
    with_pager(|pager| {
        pager.is_idle = true;
        pager.guard().end();
        Ok(())
    });
}

/// Has the pager do `work`, if it has been started. On a shortage this process gives way.
fn with_pager<T>(work: impl FnOnce(&mut Pager) -> Result<T, Shortage>) -> Option<T> {
    let mut locked = PAGER.lock().unwrap_or_else(PoisonError::into_inner);
    locked.as_mut().map(|pager| work(pager).unwrap_or_else(|shortage| give_way(pager, shortage)))
}

/// Gives back what the locked `pager` has, and waits for the end of this process.
fn give_way(pager: &Pager, shortage: Shortage) -> ! {
    pager.abandon();
    pager.guard().give_way(shortage)
}

/// For a process that is about to end, which lets a program that it holds go on: gives back the pager's memory first.
///
/// If the pager stays busy, it has met a shortage itself, and has done so.
pub fn abandon() {
    Deadline::after(PATIENCE).poll(|| {
        let Ok(locked) = PAGER.try_lock() else { return false };
        locked.as_ref().inspect(|pager| pager.abandon());
        std::mem::forget(locked);
        true
    });
}

/// Makes room for `bytes` that are about to be taken past the pager. Returns false if the pager is busy.
///
/// It does not wait, since the pager's own small allocations come here too.
pub fn make_room(bytes: usize) -> bool {
    let Ok(mut locked) = PAGER.try_lock() else { return false };
    if let Some(pager) = locked.as_mut() {
        pager.make_room(bytes as u64).unwrap_or_else(|shortage| give_way(pager, shortage));
    }
    true
}

/// The bytes that were there to be taken when the limits came into force.
pub fn budget() -> u64 {
    with_pager(|pager| Ok(pager.budget())).unwrap_or(u64::MAX)
}

/// For the handler of `SIGSEGV`: opens the chunk at `address`. Returns false if that is none of the pager's.
pub fn serve_fault(address: usize) -> bool {
    with_pager(|pager| pager.serve_fault(address)).unwrap_or(false)
}

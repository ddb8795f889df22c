//! Knows the live blocks and their exact sizes, at the cost of one store per call: no lock, no backtrace, no hash.

pub mod gate;
mod global;
pub mod shadow;

pub use global::{Tracked, Untracked, is_wrapped};
pub use shadow::{forget, record};

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

/// Changes whenever the beacon or the table does, since another version of heapstats may read them.
pub const MARK: u64 = u64::from_le_bytes(*b"\x89shadow1");

/// Leads whoever has the program's memory to the table.
#[repr(C)]
pub struct Beacon {
    mark: u64,
    pub itself: &'static Beacon,
    pub leaves: AtomicPtr<shadow::Leaf>,
    /// The address of the `malloc` that the preload library stands in front of.
    pub interposed: AtomicUsize,
    /// 1 if some block could not be recorded.
    pub incomplete: AtomicUsize,
    pub gate: &'static gate::Counters,
}

pub static BEACON: Beacon = Beacon {
    mark: MARK,
    itself: &BEACON,
    leaves: AtomicPtr::new(std::ptr::null_mut()),
    interposed: AtomicUsize::new(0),
    incomplete: AtomicUsize::new(0),
    gate: &gate::INSIDE,
};

/// Says that all of malloc is tracked, and which one it is.
pub fn set_interposed(malloc: usize) {
    BEACON.interposed.store(malloc, Relaxed);
}

/// Tracks a reallocation. `reallocate` returns the new block and its size; or null, and whether the old one is gone.
#[inline(always)]
pub fn moving(old: *mut u8, reallocate: impl FnOnce() -> Result<(*mut u8, usize), bool>) -> *mut u8 {
    let _inside = gate::enter();
    // First, because the allocator may hand the address to another thread before it returns.
    let entry = shadow::take(old);
    match reallocate() {
        Ok((new, size)) => record(new, size),
        Err(freed) => {
            if !freed {
                shadow::restore(old, entry);
            }
            std::ptr::null_mut()
        }
    }
}

//! Knows the live blocks and their exact sizes, at the cost of one store per call: no lock, no backtrace, no hash.

pub mod gate;
mod global;
pub mod shadow;

pub use global::Tracked;
pub use shadow::{forget, record};

use crate::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The address of the `malloc` that the preload library stands in front of.
static INTERPOSED: AtomicUsize = AtomicUsize::new(0);

/// Says that all of malloc is tracked, and which one it is.
pub fn set_interposed(malloc: usize) {
    INTERPOSED.store(malloc, Relaxed);
}

pub fn interposed() -> Option<u64> {
    Some(INTERPOSED.load(Relaxed) as u64).filter(|&malloc| malloc != 0)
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

pub fn check_active() -> Result<(), Error> {
    let probe = std::hint::black_box(Box::new(0u8));
    if shadow::contains(&raw const *probe) {
        return Ok(());
    }
    Err(Error("the heap is not tracked; make heapstats_dumper::Tracked the #[global_allocator]".into()))
}

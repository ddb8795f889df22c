//! Knows the live blocks and their exact sizes, at the cost of one store per call: no lock, no backtrace, no hash.

pub mod gate;
mod global;
pub mod hooks;
pub mod shadow;
pub mod threads;

pub use global::{Tracked, Untracked, is_wrapped, probe};

use crate::Event;
use heapstats_inspect::tracker_layout::{MARK, beacon, declarations};
use std::mem::offset_of;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};
use threads::Mode;

/// Leads whoever has the program's memory to the table, the counters and the declarations.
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
    pub threads: AtomicPtr<threads::Page>,
    pub declarations: AtomicPtr<DeclarationPage>,
}

/// One declaration: its kind, or 0 if the record is unused; its start; its length; the address and length of its text.
pub type DeclarationRecord = [AtomicU64; 5];

/// One link of the list in which a dump finds what the program has declared.
#[repr(C)]
pub struct DeclarationPage {
    pub records: [DeclarationRecord; declarations::RECORDS],
    pub next: AtomicPtr<DeclarationPage>,
}

const _: () = {
    assert!(offset_of!(Beacon, itself) as u64 == beacon::ITSELF && offset_of!(Beacon, leaves) as u64 == beacon::LEAVES);
    assert!(offset_of!(Beacon, interposed) as u64 == beacon::INTERPOSED);
    assert!(offset_of!(Beacon, incomplete) as u64 == beacon::INCOMPLETE);
    assert!(offset_of!(Beacon, gate) as u64 == beacon::GATE && offset_of!(Beacon, threads) as u64 == beacon::THREADS);
    assert!(offset_of!(Beacon, declarations) as u64 == beacon::DECLARATIONS);
    assert!(
        size_of::<Beacon>() as u64 == beacon::SIZE && offset_of!(DeclarationPage, next) as u64 == declarations::NEXT
    );
};

pub static BEACON: Beacon = Beacon {
    mark: MARK,
    itself: &BEACON,
    leaves: AtomicPtr::new(std::ptr::null_mut()),
    interposed: AtomicUsize::new(0),
    incomplete: AtomicUsize::new(0),
    gate: &gate::INSIDE,
    threads: AtomicPtr::new(std::ptr::null_mut()),
    declarations: AtomicPtr::new(std::ptr::null_mut()),
};

/// Says that all of malloc is tracked, and which one it is.
pub fn set_interposed(malloc: usize) {
    BEACON.interposed.store(malloc, Relaxed);
}

/// Whether any block has passed through this copy of the tracker.
pub fn is_tracking() -> bool {
    !BEACON.leaves.load(Relaxed).is_null()
}

/// The memory that this copy of the tracker takes up.
pub fn own_mappings() -> impl Iterator<Item = std::ops::Range<u64>> {
    shadow::tops().chain(shadow::leaves()).chain(threads::pages(false).map(crate::sys::place_of))
}

/// Notes a block that an allocator has just returned, unless it is null, and passes it on.
#[inline(always)]
pub fn record(block: *mut u8, size: usize) -> *mut u8 {
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(block: *mut u8, size: usize) -> *mut u8 {
        if !block.is_null() && threads::mode() != Mode::Ours {
            shadow::record(block, size);
            announce(Event::Allocated { address: block as usize, size });
        }
        block
    }
    match threads::counting() {
        Some(slot) if !hooks::is_set() && !block.is_null() => {
            slot.count_allocation(size);
            shadow::record(block, size)
        }
        _ => slowly(block, size),
    }
}

/// Forgets a block that is about to be freed, and passes it on.
#[inline(always)]
pub fn forget(block: *mut u8) -> *mut u8 {
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(block: *mut u8) -> *mut u8 {
        shadow::forget(block).inspect(|&size| announce(Event::Freed { address: block as usize, size }));
        block
    }
    match threads::counting().filter(|_| !hooks::is_set()).and_then(|slot| Some((slot, shadow::forget_quickly(block)?)))
    {
        Some((slot, size)) => slot.count_free(size),
        None => return slowly(block),
    }
    block
}

/// Counts it and tells the hook, if it is the program's own doing.
fn announce(event: Event) {
    if threads::mode() == Mode::Program {
        match (threads::own_slot(), event) {
            (Some(slot), Event::Allocated { size, .. }) => slot.count_allocation(size),
            (Some(slot), Event::Freed { size, .. }) => slot.count_free(size),
            (None, _) => {}
        }
        hooks::call(event);
    }
}

/// Tracks a reallocation, as a free and then an allocation.
/// `reallocate` returns the new block and its size; or whether the old one is gone all the same.
#[inline(always)]
pub fn moving(old: *mut u8, reallocate: impl FnOnce() -> Result<(*mut u8, usize), bool>) -> *mut u8 {
    let inside = gate::enter();
    // First, because the allocator may hand the address to another thread before it returns.
    let (old_size, moved) = (shadow::forget(old), reallocate());
    match (moved, old_size) {
        (Ok((new, size)), _) if threads::mode() != Mode::Ours => _ = shadow::record(new, size),
        (Err(false), Some(size)) => _ = shadow::record(old, size),
        _ => {}
    }
    drop(inside);
    old_size.filter(|_| moved != Err(false)).inspect(|&size| announce(Event::Freed { address: old as usize, size }));
    moved
        .inspect(|&(new, size)| announce(Event::Allocated { address: new as usize, size }))
        .map_or(std::ptr::null_mut(), |(new, _)| new)
}

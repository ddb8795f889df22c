//! Records the live blocks and their exact sizes, and the stacks of a few. It takes no lock.
//!
//! The `shadow` table has the blocks, `threads` the counters, and `hooks` the program's callback. The `sampler` picks
//! the blocks that get a `backtrace`, which `samples` keeps until they are freed. The `gate` keeps a snapshot out of the
//! middle of a `realloc`. `global` puts all that in front of Rust's allocator.

mod backtrace;
pub mod gate;
mod global;
pub mod hooks;
pub mod sampler;
mod samples;
pub mod shadow;
pub mod threads;

pub use global::{Tracked, Untracked, is_wrapped, probe};

use crate::Event;
use crate::sys::place_of;
use heapstats_inspect::tracker_layout::{MARK, beacon, declarations};
use shadow::Forgotten;
use std::mem::offset_of;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};
use threads::Mode;

/// The static from which a dump finds the shadow table, the counters and the declarations.
///
/// A dump searches the modules' data for it, so it needs no symbol. `heapstats_inspect::tracker_layout` has its layout.
#[repr(C)]
pub struct Beacon {
    /// The constant that a dump searches for.
    mark: u64,
    /// The beacon's own address, which tells it from a stray copy of the mark.
    pub itself: &'static Beacon,
    /// The first in the list of the shadow table's leaves.
    pub leaves: AtomicPtr<shadow::Leaf>,
    /// The address of the `malloc` that the preload library stands in front of.
    pub interposed: AtomicUsize,
    /// 1 if some block could not be recorded.
    pub incomplete: AtomicUsize,
    /// The counts of the threads that are inside `realloc`.
    pub gate: &'static gate::Counters,
    /// The first in the list of the pages with the threads' counters.
    pub threads: AtomicPtr<threads::Page>,
    /// The first in the list of the pages with the program's declarations.
    pub declarations: AtomicPtr<DeclarationPage>,
    /// The first in the list of the pages with the samples.
    samples: AtomicPtr<samples::Page>,
    /// The unwinder's cache, which a dump must not scan.
    step_cache: AtomicPtr<backtrace::StepCache>,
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
    assert!(offset_of!(Beacon, samples) as u64 == beacon::SAMPLES);
    assert!(offset_of!(Beacon, step_cache) as u64 == beacon::STEP_CACHE);
    assert!(
        size_of::<Beacon>() as u64 == beacon::SIZE && offset_of!(DeclarationPage, next) as u64 == declarations::NEXT
    );
};

/// The beacon of this copy of the crate. A process has several if several of its modules link the crate.
pub static BEACON: Beacon = Beacon {
    mark: MARK,
    itself: &BEACON,
    leaves: AtomicPtr::new(std::ptr::null_mut()),
    interposed: AtomicUsize::new(0),
    incomplete: AtomicUsize::new(0),
    gate: &gate::INSIDE,
    threads: AtomicPtr::new(std::ptr::null_mut()),
    declarations: AtomicPtr::new(std::ptr::null_mut()),
    samples: AtomicPtr::new(std::ptr::null_mut()),
    step_cache: AtomicPtr::new(std::ptr::null_mut()),
};

/// Records that every call of `malloc` is tracked. `malloc` is the address of the real function.
pub fn set_interposed(malloc: usize) {
    BEACON.interposed.store(malloc, Relaxed);
}

/// Whether any block has passed through this copy of the tracker.
pub fn is_tracking() -> bool {
    !BEACON.leaves.load(Relaxed).is_null()
}

/// The memory that this copy of the tracker takes up.
pub fn own_mappings() -> impl Iterator<Item = std::ops::Range<u64>> {
    let pages = threads::pages(false).map(place_of).chain(samples::pages().map(place_of));
    shadow::directories().chain(shadow::leaves()).chain(pages).chain(backtrace::step_cache(false).map(place_of))
}

/// Records a block that an allocator has just returned, unless it is null. Returns `block`.
#[inline(always)]
pub fn record(block: *mut u8, size: usize) -> *mut u8 {
    #[cold]
    #[inline(never)]
    extern "C" fn record_slow_path(block: *mut u8, size: usize) -> *mut u8 {
        if !block.is_null() && threads::mode() != Mode::Ours {
            shadow::record(block, size);
            count_allocation(block, size, None);
        }
        block
    }
    if let Some(slot) = threads::counting()
        && let Some(entry) = shadow::quick_entry(block)
        && !block.is_null()
        && size <= shadow::LARGEST_QUICK
        && slot.count_allocation_quickly(size)
    {
        entry.write(size);
        return block;
    }
    record_slow_path(block, size)
}

/// Forgets a block that is about to be freed. Returns `block`.
#[inline(always)]
pub fn forget(block: *mut u8) -> *mut u8 {
    #[cold]
    #[inline(never)]
    extern "C" fn forget_slow_path(block: *mut u8) -> *mut u8 {
        if let Some(size) = shadow::forget(block).map(|forgotten| forgotten.size) {
            count_free(block, size);
        }
        block
    }
    if let Some(slot) = threads::counting()
        && let Some(size) = shadow::quick_entry(block).and_then(shadow::Entry::clear_quickly)
    {
        slot.count_free(size);
        return block;
    }
    forget_slow_path(block)
}

/// Counts a recorded block, samples it if it is due, and tells the hook; unless heapstats or the hook has allocated it.
///
/// `old` is the block that `realloc` made it from. A sample's stack starts at the caller of the function that this one
/// is inlined into.
#[inline(always)]
fn count_allocation(block: *mut u8, size: usize, old: Option<Forgotten>) {
    if threads::mode() == Mode::Program {
        if let Some(slot) = threads::own_slot() {
            slot.count_allocation(size);
            sampler::consider(slot, block, size, old);
        }
        hooks::call(Event::Allocated { address: block as usize, size });
    }
}

/// Counts a forgotten block and tells the hook, unless heapstats or the hook has freed it.
#[inline]
fn count_free(block: *mut u8, size: usize) {
    if threads::mode() == Mode::Program {
        threads::own_slot().inspect(|slot| slot.count_free(size));
        hooks::call(Event::Freed { address: block as usize, size });
    }
}

/// Calls `reallocate`, and tracks that as a free of `old` and then an allocation. Returns the new block, or null.
///
/// `reallocate` returns the new block and its size. If it fails, it returns whether it has freed `old` all the same.
#[inline(never)]
pub fn track_realloc(old: *mut u8, reallocate: impl FnOnce() -> Result<(*mut u8, usize), bool>) -> *mut u8 {
    let inside = gate::enter();
    // First, because the allocator may hand the address to another thread before it returns.
    let (forgotten, moved) = (shadow::forget(old), reallocate());
    match (moved, &forgotten) {
        (Ok((new, size)), _) if threads::mode() != Mode::Ours => shadow::record(new, size),
        (Err(false), Some(Forgotten { size, sample })) => {
            shadow::record(old, *size);
            sample.as_ref().inspect(|sample| sampler::pass_on(sample, old, *size));
        }
        _ => {}
    }
    drop(inside);
    if let Some(forgotten) = forgotten.as_ref().filter(|_| moved != Err(false)) {
        count_free(old, forgotten.size);
    }
    let Ok((new, size)) = moved else { return std::ptr::null_mut() };
    count_allocation(new, size, forgotten);
    new
}

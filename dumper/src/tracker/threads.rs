//! Each thread's counters, in memory of our own that outlives the thread.
//!
//! A slot belongs to a thread pointer. libc hands those out again, so the next thread that has it takes the slot over,
//! and no thread needs a destructor. Totals only grow; what a thread has done is their distance from where it began.

use super::BEACON;
use crate::arch;
use crate::sys;
use heapstats_inspect::tracker_layout::threads::{self as layout, SLOTS};
use std::mem::offset_of;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

/// Three counts, in this order: the bytes allocated, the allocations, and the bytes freed.
pub type Counts = [u64; 3];

/// The counters of one thread. Only that thread writes to them, so plain loads and stores will do.
#[repr(C, align(128))]
pub struct Slot {
    /// The [`Counts`] of all the threads that have had this slot.
    pub totals: [AtomicU64; 3],
    /// The bytes allocated up to which nothing but counting is to be done: no sample is due, and no peak is wanted.
    quick_limit: AtomicU64,
    /// The thread pointer that owns the slot, or 0 if it is free.
    pub thread_pointer: AtomicU64,
    /// The totals when the present thread began.
    pub at_start: [AtomicU64; 3],
    /// The totals when the present thread last reset its counters.
    pub at_reset: [AtomicU64; 3],
    /// The most that `allocated - freed` has been, since a measurement set it.
    pub peak: AtomicU64,
    /// How many measurements are under way. Without one, `peak` is not kept up.
    measurements: AtomicU64,
    /// The bytes allocated past which the next sample is taken.
    pub next_sample: AtomicU64,
    /// The mean with which the distance to `next_sample` was drawn, or 0 if no sample is to be taken there.
    pub interval: AtomicU64,
    /// The pages of stack that the unwinder has found to be readable.
    pub readable_stack: AtomicU64,
}

/// One link of the list of slots, which starts at the beacon.
#[repr(C)]
pub struct Page {
    pub slots: [Slot; SLOTS],
    pub next: AtomicPtr<Page>,
}

const _: () = {
    assert!(size_of::<Slot>() as u64 == layout::SLOT_SIZE && offset_of!(Slot, totals) as u64 == layout::TOTALS);
    assert!(offset_of!(Slot, thread_pointer) as u64 == layout::THREAD_POINTER);
    assert!(offset_of!(Slot, at_start) as u64 == layout::AT_START);
    assert!(size_of::<Page>() as u64 == layout::PAGE_SIZE && offset_of!(Page, next) as u64 == layout::NEXT);
};

/// Reads `counts`.
pub fn load(counts: &[AtomicU64; 3]) -> Counts {
    counts.each_ref().map(|count| count.load(Relaxed))
}

/// Sets `counts` to `values`.
pub fn store(counts: &[AtomicU64; 3], values: Counts) {
    counts.iter().zip(values).for_each(|(count, value)| count.store(value, Relaxed));
}

/// Adds to a count that only this thread writes, without the cost of an atomic addition. Returns the sum.
#[inline(always)]
fn add(count: &AtomicU64, more: u64) -> u64 {
    let sum = count.load(Relaxed).wrapping_add(more);
    count.store(sum, Relaxed);
    sum
}

impl Slot {
    /// Counts an allocation of `size` bytes, unless there is more to do about it. Returns whether it has.
    #[inline(always)]
    pub fn count_allocation_quickly(&self, size: usize) -> bool {
        let allocated = self.totals[0].load(Relaxed).wrapping_add(size as u64);
        if allocated >= self.quick_limit.load(Relaxed) {
            return false;
        }
        self.totals[0].store(allocated, Relaxed);
        add(&self.totals[1], 1);
        true
    }

    /// Sets the bytes allocated past which the next sample is taken.
    #[inline]
    pub fn set_next_sample(&self, allocated: u64) {
        self.next_sample.store(allocated, Relaxed);
        self.quick_limit.store(if self.measurements.load(Relaxed) == 0 { allocated } else { 0 }, Relaxed);
    }

    /// Counts a measurement that starts, for a `change` of 1, or that ends, for one of -1.
    pub fn count_measurement(&self, change: i64) {
        self.measurements.store(self.measurements.load(Relaxed).saturating_add_signed(change), Relaxed);
        self.set_next_sample(self.next_sample.load(Relaxed));
    }

    /// Counts an allocation of `size` bytes, and raises the peak if this is a new one.
    #[inline(always)]
    pub fn count_allocation(&self, size: usize) {
        add(&self.totals[1], 1);
        let net = add(&self.totals[0], size as u64).wrapping_sub(self.totals[2].load(Relaxed)) as i64;
        if net > self.peak.load(Relaxed) as i64 {
            self.peak.store(net as u64, Relaxed);
        }
    }

    /// Counts a free of `size` bytes.
    #[inline(always)]
    pub fn count_free(&self, size: usize) {
        add(&self.totals[2], size as u64);
    }
}

/// What the calling thread is doing.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
pub enum Mode {
    /// The program's own work.
    Program,
    /// The program's hook. Its blocks are recorded, but not counted or passed to the hook.
    InHook,
    /// Our own work, whose blocks are no part of the program's heap.
    Ours,
}

/// The tracker's state for one thread. It lives in [`arch::thread_words`], and starts as zeros, which are valid.
#[repr(C)]
struct Local {
    /// The same as `slot` while the mode is [`Mode::Program`], and otherwise `None`. The fast path tests only this.
    counting: Option<&'static Slot>,
    slot: Option<&'static Slot>,
    mode: Mode,
}

#[inline(always)]
fn local() -> *mut Local {
    const { assert!(size_of::<Local>() <= arch::THREAD_WORDS * 8) };
    arch::thread_words().cast()
}

/// This thread's slot, if it has one yet and is running the program's own code.
#[inline(always)]
pub fn counting() -> Option<&'static Slot> {
    // SAFETY: the words are this thread's own, and no reference to them is ever kept.
    unsafe { (*local()).counting }
}

/// What the calling thread is doing.
#[inline]
pub fn mode() -> Mode {
    // SAFETY: as in `counting`.
    unsafe { (*local()).mode }
}

/// Runs `work` in another mode, and goes back even if it panics.
pub fn in_mode<T>(mode: Mode, work: impl FnOnce() -> T) -> T {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            set_mode(self.0);
        }
    }
    let _restore = Restore(self::mode());
    set_mode(mode);
    work()
}

fn set_mode(mode: Mode) {
    // SAFETY: as in `counting`.
    unsafe {
        local().write(Local {
            counting: (*local()).slot.filter(|_| mode == Mode::Program),
            slot: (*local()).slot,
            mode,
        })
    }
}

/// The calling thread's slot, which it claims on the first call. It is `None` only if no memory could be mapped.
#[inline]
pub fn own_slot() -> Option<&'static Slot> {
    // SAFETY: as in `counting`.
    unsafe { (*local()).slot }.or_else(claim_slot)
}

#[cold]
fn claim_slot() -> Option<&'static Slot> {
    arch::note_if_first_thread();
    let own = arch::thread_pointer();
    let is_ours = |slot: &&Slot| match slot.thread_pointer.load(Acquire) {
        0 => slot.thread_pointer.compare_exchange(0, own, AcqRel, Acquire).is_ok(),
        owner => owner == own,
    };
    let slot = pages(true).flat_map(|page| &page.slots).find(is_ours)?;
    [&slot.at_start, &slot.at_reset].into_iter().for_each(|counts| store(counts, load(&slot.totals)));
    [&slot.measurements, &slot.readable_stack].into_iter().for_each(|word| word.store(0, Relaxed));
    // SAFETY: as in `counting`.
    unsafe { (*local()).slot = Some(slot) };
    set_mode(mode());
    Some(slot)
}

/// The pages of slots. With `grow`, a new page is mapped whenever the iterator is past the last.
pub fn pages(grow: bool) -> impl Iterator<Item = &'static Page> {
    let mut link = &BEACON.threads;
    std::iter::from_fn(move || {
        // SAFETY: a page is zeroed when it is mapped, and never unmapped once it is published.
        let page = unsafe { &*sys::existing_or_new(link, grow, |_| {})? };
        link = &page.next;
        Some(page)
    })
}

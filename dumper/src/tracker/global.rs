use super::threads::{self, Mode};
use super::{forget, moving, record};
use crate::snapshot::arena::{self, Arena};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Nothing else asks for this.
const PROBE: Layout = Layout::new::<[u8; 1237]>();
static PROBED: AtomicBool = AtomicBool::new(false);

/// Whether the global allocator is one of these two, so that the dumping process can allocate from its own arena.
pub fn is_wrapped() -> bool {
    // Not counted, so that it disturbs no measurement.
    threads::in_mode(Mode::InHook, || drop(std::hint::black_box(Vec::<u8>::with_capacity(PROBE.size()))));
    PROBED.load(Relaxed) || super::is_tracking()
}

/// A global allocator that lets dumps see the blocks of the one inside it.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: heapstats_dumper::Tracked = heapstats_dumper::Tracked::new(std::alloc::System);
/// # fn main() {}
/// ```
#[derive(Debug, Default)]
pub struct Tracked<A = System>(pub A);

impl<A> Tracked<A> {
    /// Wraps `inner`, which still does all the allocating, and gets its pointers back unchanged.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

// SAFETY: every call goes unchanged to one allocator. The switch to the arena happens once, in a forked copy that
// never frees a block from before.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Tracked<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { if arena::is_active() { Arena.alloc(layout) } else { record(self.0.alloc(layout), layout.size()) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            if arena::is_active() {
                Arena.alloc_zeroed(layout)
            } else {
                record(self.0.alloc_zeroed(layout), layout.size())
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { if arena::is_active() { Arena.dealloc(block, layout) } else { self.0.dealloc(forget(block), layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if arena::is_active() {
            // SAFETY: the caller's promises are passed on.
            return unsafe { Arena.realloc(block, layout, size) };
        }
        moving(block, || {
            // SAFETY: the caller's promises are passed on.
            let new = unsafe { self.0.realloc(block, layout, size) };
            if new.is_null() { Err(false) } else { Ok((new, size)) }
        })
    }
}

/// Stands where [`Tracked`] would, and records nothing: a dump walks the allocator's own records.
///
/// Only a global allocator other than the default needs it. jemalloc and mimalloc can be walked.
#[derive(Debug, Default)]
pub struct Untracked<A>(pub A);

impl<A> Untracked<A> {
    /// Wraps `inner`, which gets every call unchanged.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

// SAFETY: as for `Tracked`.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Untracked<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout == PROBE {
            PROBED.store(true, Relaxed);
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { if arena::is_active() { Arena.alloc(layout) } else { self.0.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { if arena::is_active() { Arena.alloc_zeroed(layout) } else { self.0.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { if arena::is_active() { Arena.dealloc(block, layout) } else { self.0.dealloc(block, layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            if arena::is_active() { Arena.realloc(block, layout, size) } else { self.0.realloc(block, layout, size) }
        }
    }
}

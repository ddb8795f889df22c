//! [`Tracked`] and [`Untracked`], the wrappers for a Rust program's global allocator.

use super::threads::{self, Mode};
use super::{forget, record, track_realloc};
use crate::arena::{self, Arena};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The layout of the block by which a wrapper is detected. Its size is one that programs are unlikely to ask for.
const PROBE: Layout = Layout::new::<[u8; 1237]>();
/// Whether [`Untracked`] has seen a block of the layout [`PROBE`].
static PROBED: AtomicBool = AtomicBool::new(false);

/// Passes a block through the global allocator. It is not counted, so that it disturbs no measurement.
pub fn probe() {
    threads::in_mode(Mode::InHook, || drop(std::hint::black_box(Vec::<u8>::with_capacity(PROBE.size()))));
}

/// Whether the global allocator is [`Tracked`] or [`Untracked`]. Either lets the worker allocate from its own arena.
pub fn is_wrapped() -> bool {
    probe();
    PROBED.load(Relaxed) || super::is_tracking()
}

/// Makes a wrapper a global allocator that, in the dumping process, allocates from the arena. Each method is given as
/// what it does in the program.
macro_rules! unless_dumping {
    ($wrapper:ident($inner:ident) { $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)* }) => {
        // SAFETY: every call goes unchanged to one allocator. The switch to the arena happens once, in a forked copy
        // that never frees a block from before.
        unsafe impl<A: GlobalAlloc> GlobalAlloc for $wrapper<A> {$(
            #[inline]
            unsafe fn $name(&self, $($argument: $type),*) $(-> $result)? {
                let $inner = &self.0;
                // SAFETY: the caller's promises are passed on.
                unsafe { if arena::is_active() { Arena.$name($($argument),*) } else $body }
            }
        )*}
    };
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

unless_dumping!(Tracked(inner) {
    fn alloc(layout: Layout) -> *mut u8 { record(inner.alloc(layout), layout.size()) }
    fn alloc_zeroed(layout: Layout) -> *mut u8 { record(inner.alloc_zeroed(layout), layout.size()) }
    fn dealloc(block: *mut u8, layout: Layout) { inner.dealloc(forget(block), layout) }
    fn realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        track_realloc(block, || {
            let new = inner.realloc(block, layout, size);
            if new.is_null() { Err(false) } else { Ok((new, size)) }
        })
    }
});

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

unless_dumping!(Untracked(inner) {
    fn alloc(layout: Layout) -> *mut u8 {
        if layout == PROBE {
            PROBED.store(true, Relaxed);
        }
        inner.alloc(layout)
    }
    fn alloc_zeroed(layout: Layout) -> *mut u8 { inner.alloc_zeroed(layout) }
    fn dealloc(block: *mut u8, layout: Layout) { inner.dealloc(block, layout) }
    fn realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8 { inner.realloc(block, layout, size) }
});

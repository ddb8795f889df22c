//! Large arrays, which are the pager's, and the command's global allocator, which makes them once the pager has started.

use super::{make_room, with_pager};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// From this size on an allocation is a large array.
pub const LARGE: usize = 2 << 20;
/// No page is smaller.
const PAGE: usize = 4096;
/// A thread tells the pager of its small allocations when they add up to this.
const SMALL_SUM: usize = 256 << 10;

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

pub(super) fn activate() {
    IS_ACTIVE.store(true, Relaxed);
}

/// Maps a large array of `size` zeros, aligned to a page. If the kernel refuses, it fails as `malloc` does.
#[cold]
pub fn new_array(size: usize) -> *mut u8 {
    let array = with_pager(|pager| pager.new_array(size)).flatten();
    if array.is_none() {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = libc::ENOMEM };
    }
    array.unwrap_or(0) as *mut u8
}

/// Unmaps the large array at `address`. Returns false if there is none.
///
/// # Safety
/// Nothing may use that array again.
pub unsafe fn free_array(address: *mut u8) -> bool {
    with_pager(|pager| Ok(pager.free(address as usize))) == Some(true)
}

/// Gives the large array at `address` another `size`, and returns its new address. Fails if its bytes must be copied.
///
/// # Safety
/// Nothing may use the old address again, unless this fails.
pub unsafe fn resize_array(address: *mut u8, size: usize) -> Option<*mut u8> {
    with_pager(|pager| Ok(pager.resize_array(address as usize, size)))?.map(|start| start as *mut u8)
}

/// The system's allocator, but that a dump by pid gets its large arrays from the pager.
pub struct Allocator;

/// Whether an allocation of `size` bytes is a large array.
#[inline]
fn is_array(size: usize, layout: Layout) -> bool {
    size >= LARGE && layout.align() <= PAGE && IS_ACTIVE.load(Relaxed)
}

/// Has the pager make room for `size` more bytes of small allocations, when those add up.
#[inline]
fn count_small(size: usize) {
    thread_local!(static UNTOLD: Cell<usize> = const { Cell::new(0) });
    if IS_ACTIVE.load(Relaxed) {
        let untold = UNTOLD.get() + size;
        UNTOLD.set(if untold >= SMALL_SUM && make_room(untold.min(LARGE)) { 0 } else { untold });
    }
}

// SAFETY: an array is a mapping of its own, which is zeroed, aligned to a page, and kept until its address is freed.
// Every other address is the system's.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_array(layout.size(), layout) {
            return new_array(layout.size());
        }
        count_small(layout.size());
        // SAFETY: the caller's promises.
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_array(layout.size(), layout) {
            return new_array(layout.size());
        }
        count_small(layout.size());
        // SAFETY: the caller's promises.
        unsafe { System.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises.
        unsafe {
            if !is_array(layout.size(), layout) || !free_array(address) {
                System.dealloc(address, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises. The two blocks are distinct, and each has the bytes that are copied.
        unsafe {
            if !is_array(layout.size().max(size), layout) {
                count_small(size.saturating_sub(layout.size()));
                return System.realloc(address, layout, size);
            }
            if let Some(resized) = is_array(size, layout).then(|| resize_array(address, size)).flatten() {
                return resized;
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(address, layout.size().min(size));
                self.dealloc(address, layout);
            }
            new
        }
    }
}

/// Writes a file for a process that has a pager, which the kernel would not serve. Its cached pages count as memory too.
pub struct Writer<W>(pub W);

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(SMALL_SUM)];
        with_pager(|pager| pager.make_room(piece.len() as u64));
        // Another thread may close the bytes at any time.
        self.0.write(&Vec::from(piece))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

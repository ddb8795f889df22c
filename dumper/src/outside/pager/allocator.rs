//! The global allocator of the command. Once the pager has started, large allocations go through it.

use super::{Array, Pager, pager, reserve};
use memmap2::{Advice, MmapMut, RemapOptions};
use std::alloc::{GlobalAlloc, Layout, System};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// From this size on an allocation is large.
const LARGE: usize = 2 << 20;
/// No page is smaller.
const PAGE: usize = 4096;

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

pub(super) fn activate() {
    IS_ACTIVE.store(true, Relaxed);
}

/// The system's allocator, but that a dump by pid puts large arrays in files when memory is short.
pub struct Allocator;

#[inline]
fn is_paged(size: usize, layout: Layout) -> bool {
    size >= LARGE && layout.align() <= PAGE && IS_ACTIVE.load(Relaxed)
}

// SAFETY: an array is a mapping of its own, which is zeroed, aligned to a page, and kept until its address is freed.
// Every other address is the system's.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises.
        if is_paged(layout.size(), layout) { new_array(layout.size()) } else { unsafe { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises.
        if is_paged(layout.size(), layout) { new_array(layout.size()) } else { unsafe { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        if !is_paged(layout.size(), layout) || pager().arrays.remove(&address.addr()).is_none() {
            // SAFETY: the caller's promises.
            unsafe { System.dealloc(address, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !is_paged(layout.size().max(size), layout) {
            // SAFETY: the caller's promises.
            return unsafe { System.realloc(address, layout, size) };
        }
        if let Some(resized) = is_paged(size, layout).then(|| pager().resize(address, size)).flatten() {
            return resized;
        }
        // SAFETY: the caller's promises. The two blocks are distinct, and each has the bytes that are copied.
        unsafe {
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(address, layout.size().min(size));
                self.dealloc(address, layout);
            }
            new
        }
    }
}

#[cold]
fn new_array(size: usize) -> *mut u8 {
    let mut pager = pager();
    let in_file = (!pager.make_room(size)).then(|| pager.array_in_file(size)).flatten();
    let in_memory = || {
        let bytes = MmapMut::map_anon(size)?;
        // Most arrays are read at random, which on small pages mostly waits for the TLB.
        let _ = bytes.advise(Advice::HugePage);
        io::Result::Ok(Array { bytes, file: None })
    };
    in_file.map_or_else(in_memory, Ok).map_or(std::ptr::null_mut(), |array| pager.keep(array))
}

impl Pager {
    fn keep(&mut self, mut array: Array) -> *mut u8 {
        let address = array.bytes.as_mut_ptr();
        self.arrays.insert(address.addr(), array);
        address
    }

    /// Moves enough of the copy into files for `more` bytes of arrays. Returns false if arrays have their share already.
    fn make_room(&mut self, more: usize) -> bool {
        let share = self.limits.as_ref().map_or(u64::MAX, |limits| limits.soft.saturating_sub(3 * limits.slack()));
        let fits = self.arrays_in_memory() + more as u64 <= share;
        while fits && self.relieve(more as u64) {}
        fits
    }

    fn array_in_file(&self, size: usize) -> Option<Array> {
        let file = tempfile::tempfile_in(self.limits.as_ref()?.spill.as_ref()?).ok()?;
        reserve(&file, 0..size).ok()?;
        // SAFETY: the file has no name, so nobody else can change it.
        let bytes = unsafe { MmapMut::map_mut(&file) }.ok()?;
        Some(Array { bytes, file: Some(file) })
    }

    /// Gives the array at `address` another `size`, and returns its new address. Fails if its bytes must be copied.
    fn resize(&mut self, address: *mut u8, size: usize) -> Option<*mut u8> {
        let array = self.arrays.get(&address.addr())?;
        let has_files = self.limits.as_ref().is_some_and(|limits| limits.spill.is_some());
        match (&array.file, size.saturating_sub(array.bytes.len())) {
            (_, 0) => {}
            (Some(file), more) => reserve(file, size - more..size).ok()?,
            (None, more) => (self.make_room(more) || !has_files).then_some(())?,
        }
        let mut array = self.arrays.remove(&address.addr())?;
        // SAFETY: a file has been made as long, and the caller of `realloc` holds no reference into the array.
        let resized = unsafe { array.bytes.remap(size, RemapOptions::new().may_move(true)) };
        let address = self.keep(array);
        resized.ok().map(|()| address)
    }
}

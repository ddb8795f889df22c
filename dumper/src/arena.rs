//! The worker's allocator. It takes no lock, and leaves the heap that is being read as it was.

use crate::{pager, sys};
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

/// The largest size class, in bytes. A larger block is a mapping of its own, and a large array the pager's.
const LARGEST_CLASS: usize = 1 << 16;
/// How many bytes are mapped at a time for small blocks.
const CHUNK: usize = 1 << 20;
/// The worker's exit status when memory runs out.
pub const OUT_OF_MEMORY: i32 = 3;

static ACTIVE: AtomicBool = AtomicBool::new(false);
/// The first free block of each size class, by the logarithm of its size.
static FREE: [AtomicPtr<u8>; 17] = [const { AtomicPtr::new(null_mut()) }; _];
/// The unused part of the newest chunk is from here to [`END`].
static NEXT: AtomicUsize = AtomicUsize::new(0);
static END: AtomicUsize = AtomicUsize::new(0);

/// Whether this process is a worker, whose allocations must come from the [`Arena`].
#[inline(always)]
pub fn is_active() -> bool {
    ACTIVE.load(Relaxed)
}

/// Sends all further allocations of this process to the [`Arena`].
///
/// # Safety
/// The process must have one thread, and never again free what it has allocated so far.
pub unsafe fn activate() {
    ACTIVE.store(true, Relaxed);
}

/// The arena's variables. A dump must not scan them: their addresses may lie in a block that the fork did not copy.
pub fn state() -> [std::ops::Range<u64>; 4] {
    [sys::place_of(&FREE), sys::place_of(&NEXT), sys::place_of(&END), pager::state()]
}

/// The worker's allocator, with a free list for each power of two. Outside a worker every allocation fails.
pub struct Arena;

/// The size of the class for `layout`, unless that is too large for one.
fn class(layout: Layout) -> Option<usize> {
    let size = layout.size().max(layout.align()).max(16);
    (size <= LARGEST_CLASS).then(|| size.next_power_of_two())
}

/// Maps `length` bytes for the worker, or ends it.
fn map(length: usize) -> *mut u8 {
    if length >= pager::LARGE {
        return Some(pager::new_array(length))
            .filter(|array| !array.is_null())
            .unwrap_or_else(|| sys::exit(OUT_OF_MEMORY));
    }
    pager::make_room(length);
    let Ok(address) = sys::map(length, libc::MAP_PRIVATE) else { sys::exit(OUT_OF_MEMORY) };
    // No mapping that came through the fork has this flag, so it tells ours from the program's.
    sys::advise(address, length, libc::MADV_DONTFORK);
    sys::advise(address, length, libc::MADV_HUGEPAGE);
    address
}

// SAFETY: only the worker's one thread gets past `is_active`. A block is aligned to its class or to a page, which
// is enough for everything that the worker allocates, and is on a free list only while nobody has it.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !is_active() {
            return null_mut();
        }
        let Some(size) = class(layout) else { return map(layout.size()) };
        let free = &FREE[size.ilog2() as usize];
        let block = free.load(Relaxed);
        if !block.is_null() {
            // SAFETY: a free block starts with the next one's address.
            free.store(unsafe { block.cast::<*mut u8>().read() }, Relaxed);
            return block;
        }
        let mut start = NEXT.load(Relaxed).next_multiple_of(size.min(4096));
        if start + size > END.load(Relaxed) {
            start = map(CHUNK) as usize;
            END.store(start + CHUNK, Relaxed);
        }
        NEXT.store(start + size, Relaxed);
        start as *mut u8
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on, and the block has the layout's size.
        unsafe {
            let block = self.alloc(layout);
            if class(layout).is_some() && !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` with this layout, and the caller is done with it.
        unsafe {
            match class(layout) {
                Some(size) => block.cast::<*mut u8>().write(FREE[size.ilog2() as usize].swap(block, Relaxed)),
                None if layout.size() >= pager::LARGE => _ = pager::free_array(block),
                None => sys::unmap(block, layout.size()),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a valid new layout, and a block from `alloc` with the old one.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if let Some(resized) =
                (layout.size().min(size) >= pager::LARGE).then(|| pager::resize_array(block, size)).flatten()
            {
                return resized;
            }
            if (class(layout), class(wanted)) == (None, None) && layout.size().max(size) < pager::LARGE {
                pager::make_room(size.saturating_sub(layout.size()));
                let moved = libc::mremap(block.cast(), layout.size(), size, libc::MREMAP_MAYMOVE);
                return if moved == libc::MAP_FAILED { sys::exit(OUT_OF_MEMORY) } else { moved.cast() };
            }
            let new = self.alloc(wanted);
            new.copy_from_nonoverlapping(block, size.min(layout.size()));
            self.dealloc(block, layout);
            new
        }
    }
}

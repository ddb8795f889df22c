//! The C allocation functions. glibc's own `reallocarray` and `strdup` come back through these.

use crate::next;
use heapstats_dumper::internal::{forget, record, set_interposed, track_realloc};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Defines a pointer to the next definition of a function so hot that even a test for null would show.
/// It starts at a stand-in that looks the real one up.
macro_rules! hot {
    ($pointer:ident, $call:ident = $name:ident($($argument:ident: $type:ty),*) -> $result:ty, $nested:expr) => {
        static $pointer: AtomicPtr<()> = {
            unsafe extern "C" fn first_call($($argument: $type),*) -> $result {
                // SAFETY: this is the function's C signature, and the caller's promises are passed on.
                unsafe {
                    let Some(real) = next::unless_nested(|| next!($name: fn($($type),*) -> $result)).flatten() else { return $nested };
                    $pointer.store(real as *mut (), Relaxed);
                    real($($argument),*)
                }
            }
            AtomicPtr::new(first_call as *mut ())
        };

        #[inline(always)]
        unsafe fn $call($($argument: $type),*) -> $result {
            // SAFETY: the pointer always has this signature, and the caller's promises are passed on.
            unsafe { std::mem::transmute::<*mut (), unsafe extern "C" fn($($type),*) -> $result>($pointer.load(Relaxed))($($argument),*) }
        }
    };
}

hot!(MALLOC, real_malloc = malloc(size: usize) -> *mut u8, null_mut());
hot!(CALLOC, real_calloc = calloc(count: usize, size: usize) -> *mut u8, null_mut());
hot!(REALLOC, real_realloc = realloc(block: *mut u8, size: usize) -> *mut u8, null_mut());
type Nothing = ();
hot!(FREE, real_free = free(block: *mut u8) -> Nothing, Nothing::default());

/// Looks the hot functions up while there is still only one thread.
pub fn start() {
    // SAFETY: the blocks are fresh from the same allocator.
    unsafe {
        real_free(real_realloc(real_malloc(1), 2));
        real_free(real_calloc(1, 1));
    }
    set_interposed(real_malloc_address());
}

/// The address of the `malloc` that ours stands in front of.
pub fn real_malloc_address() -> usize {
    MALLOC.load(Relaxed) as usize
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn malloc(size: usize) -> *mut u8 {
    // SAFETY: the caller's promises are passed on.
    record(unsafe { real_malloc(size) }, size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    // SAFETY: the caller's promises are passed on.
    record(unsafe { real_calloc(count, size) }, count.wrapping_mul(size))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut u8) {
    if !block.is_null() {
        // SAFETY: the caller's promises are passed on.
        unsafe { real_free(forget(block)) }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: the caller's promises are passed on.
    let reallocate = || unsafe { real_realloc(block, size) };
    if block.is_null() {
        return record(reallocate(), size);
    }
    track_realloc(block, || Some((reallocate(), size)).filter(|(new, _)| !new.is_null()).ok_or(size == 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(block: *mut u8, count: usize, size: usize) -> *mut u8 {
    // SAFETY: the caller's promises are passed on. A size that overflows fails like any that is too large.
    unsafe { realloc(block, count.saturating_mul(size)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut u8, alignment: usize, size: usize) -> c_int {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        let real = next!(posix_memalign: fn(*mut *mut u8, usize, usize) -> c_int);
        let status = real.map_or(libc::ENOMEM, |real| real(out, alignment, size));
        if status == 0 {
            record(*out, size);
        }
        status
    }
}

macro_rules! aligned {
    ($($name:ident($($argument:ident),*) => $size:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: usize),*) -> *mut u8 {
            // SAFETY: this is the function's C signature, and the caller's promises are passed on.
            unsafe { next!($name: fn($(aligned!(@size $argument)),*) -> *mut u8).map_or(null_mut(), |real| record(real($($argument),*), $size)) }
        }
    )*};
    (@size $argument:ident) => { usize };
}

aligned! {
    aligned_alloc(alignment, size) => size;
    memalign(alignment, size) => size;
    valloc(size) => size;
    pvalloc(size) => size.checked_next_multiple_of(libc::getauxval(libc::AT_PAGESZ) as usize).unwrap_or(size);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: *mut u8, _size: usize) {
    // SAFETY: the caller's promises are passed on.
    unsafe { free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: *mut u8, _alignment: usize, _size: usize) {
    // SAFETY: the caller's promises are passed on.
    unsafe { free(block) }
}

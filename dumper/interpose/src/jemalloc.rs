//! jemalloc's own entry points, whose blocks mix with malloc's. Some libraries call them whenever they are defined,
//! so without jemalloc they still do what they promise.

use crate::malloc;
use crate::next;
use heapstats_dumper::internal::{forget, record, track_realloc};
use std::ffi::c_int;

const ALIGNMENT_BITS: c_int = 0x3f;
const ZERO: c_int = 0x40;

/// Asks once: a lookup that fails is slow.
fn is_loaded() -> bool {
    use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
    static LOADED: AtomicU8 = AtomicU8::new(2);
    if LOADED.load(Relaxed) == 2 {
        // SAFETY: the function is not called.
        LOADED.store(unsafe { next!(sdallocx: fn()) }.is_some().into(), Relaxed);
    }
    LOADED.load(Relaxed) == 1
}

macro_rules! jemalloc {
    ($($signature:tt)*) => { if is_loaded() { next!($($signature)*) } else { None } };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mallocx(size: usize, flags: c_int) -> *mut u8 {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        if let Some(real) = jemalloc!(mallocx: fn(usize, c_int) -> *mut u8) {
            return record(real(size, flags), size);
        }
        let block = malloc::memalign((1 << (flags & ALIGNMENT_BITS)).max(16), size);
        if flags & ZERO != 0 && !block.is_null() {
            block.write_bytes(0, size);
        }
        block
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rallocx(block: *mut u8, size: usize, flags: c_int) -> *mut u8 {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        match jemalloc!(rallocx: fn(*mut u8, usize, c_int) -> *mut u8) {
            Some(real) => track_realloc(block, || {
                Some((real(block, size, flags), size)).filter(|(new, _)| !new.is_null()).ok_or(false)
            }),
            None if flags == 0 => malloc::realloc(block, size),
            None => std::ptr::null_mut(),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xallocx(block: *mut u8, size: usize, extra: usize, flags: c_int) -> usize {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        let Some(real) = jemalloc!(xallocx: fn(*mut u8, usize, usize, c_int) -> usize) else {
            return libc::malloc_usable_size(block.cast());
        };
        let mut usable = 0;
        track_realloc(block, || {
            usable = real(block, size, extra, flags);
            if usable >= size { Ok((block, usable)) } else { Err(false) }
        });
        usable
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dallocx(block: *mut u8, flags: c_int) {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        jemalloc!(dallocx: fn(*mut u8, c_int)).map_or_else(|| malloc::free(block), |real| real(forget(block), flags))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sdallocx(block: *mut u8, size: usize, flags: c_int) {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        jemalloc!(sdallocx: fn(*mut u8, usize, c_int))
            .map_or_else(|| malloc::free(block), |real| real(forget(block), size, flags))
    }
}

//! Large flat arrays, and the hints that make random access to them fast.

use crate::error::Error;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// An array of zeros that take no memory until they are written.
///
/// It is on huge pages where the system has them, because a walk over a large graph otherwise spends most of its time
/// on TLB misses. If the system refuses the memory, this unwinds with an [`Error`].
pub fn zeroed<T: bytemuck::Zeroable>(length: usize) -> Vec<T> {
    // Room for the roots that follow the objects, so that adding them moves nothing.
    let mut values = bytemuck::try_zeroed_vec(length + length / 16)
        .unwrap_or_else(|()| Error::unwind_out_of_memory(length * size_of::<T>()));
    #[cfg(target_os = "linux")]
    if size_of_val(&*values) >= 2 << 20 {
        let start = values.as_ptr() as usize & !4095;
        // SAFETY: the advice changes how pages of our own allocation are backed, never their contents.
        unsafe { libc::madvise(start as _, size_of_val(&*values), libc::MADV_HUGEPAGE) };
    }
    values.truncate(length);
    values
}

/// An empty vector that can grow to `capacity` on huge pages.
pub fn with_capacity<T: bytemuck::Zeroable>(capacity: usize) -> Vec<T> {
    let mut values = zeroed(capacity);
    values.clear();
    values
}

/// Starts loading `values[index]` into the cache.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let _address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}

/// Like [`Vec::retain`], without a branch on what `keeps` says. So one item's loads need not wait for another's.
#[inline]
pub fn retain_unpredictable<T: Copy>(values: &mut Vec<T>, mut keeps: impl FnMut(T) -> bool) {
    let mut kept = 0;
    for index in 0..values.len() {
        let value = values[index];
        values[kept] = value;
        kept += usize::from(keeps(value));
    }
    values.truncate(kept);
}

/// Views `values` as atomics, so that several tasks can write to them.
pub fn atomic_u32(values: &mut [u32]) -> &[AtomicU32] {
    // SAFETY: the types have one size and alignment, and the exclusive borrow keeps plain accesses away.
    unsafe { &*(values as *mut [u32] as *const [AtomicU32]) }
}

/// Like [`atomic_u32`], for 64 bits.
pub fn atomic_u64(values: &mut [u64]) -> &[AtomicU64] {
    const { assert!(align_of::<u64>() == align_of::<AtomicU64>()) };
    // SAFETY: as in `atomic_u32`.
    unsafe { &*(values as *mut [u64] as *const [AtomicU64]) }
}

/// Like [`atomic_u32`], for 16 bits.
pub fn atomic_u16(values: &mut [u16]) -> &[AtomicU16] {
    // SAFETY: as in `atomic_u32`.
    unsafe { &*(values as *mut [u16] as *const [AtomicU16]) }
}

/// Like [`atomic_u32`], for 8 bits.
pub fn atomic_u8(values: &mut [u8]) -> &[AtomicU8] {
    // SAFETY: as in `atomic_u32`.
    unsafe { &*(values as *mut [u8] as *const [AtomicU8]) }
}

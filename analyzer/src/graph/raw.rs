//! Large flat arrays, and the hints that make random access to them fast.

use crate::error::Error;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

pub use heapstats_inspect::cpu::{count_ones, prefetch};

/// An array of zeros that take no memory until they are written.
///
/// It is on huge pages where the system has them, because a walk over a large graph otherwise spends most of its time
/// on TLB misses. If the system refuses the memory, this unwinds with an [`Error`].
pub fn zeroed<T: bytemuck::Zeroable>(length: usize) -> Vec<T> {
    // Room for the roots that follow the objects, so that adding them moves nothing.
    let mut values = bytemuck::try_zeroed_vec(length + length / 16)
        .unwrap_or_else(|()| Error::unwind_out_of_memory(length * size_of::<T>()));
    prefer_huge_pages(&mut values);
    values.truncate(length);
    values
}

// SAFETY: it has only integers.
unsafe impl bytemuck::Zeroable for super::CompactFill {}

/// Asks for huge pages for all the room that `values` has, if that is much.
fn prefer_huge_pages<T>(_values: &mut Vec<T>) {
    #[cfg(target_os = "linux")]
    if let bytes @ 0x20_0000.. = _values.capacity() * size_of::<T>() {
        let start = _values.as_ptr() as usize;
        // SAFETY: the advice changes how pages of our own allocation are backed, never their contents.
        unsafe { libc::madvise((start & !4095) as _, bytes + (start & 4095), libc::MADV_HUGEPAGE) };
    }
}

/// Appends `more` to `values`, which grow on huge pages.
#[inline]
pub fn extend<T: Copy>(values: &mut Vec<T>, more: &[T]) {
    if values.capacity() - values.len() < more.len() {
        let bytes = (values.len() + more.len()) * size_of::<T>();
        values.try_reserve(more.len()).unwrap_or_else(|_| Error::unwind_out_of_memory(bytes));
        prefer_huge_pages(values);
    }
    values.extend_from_slice(more);
}

/// Appends `value` if it is `wanted`, without a branch on that.
#[inline(always)]
pub fn push_if<T: Copy>(values: &mut Vec<T>, value: T, wanted: bool) {
    values.reserve(1);
    let length = values.len();
    // SAFETY: there is room for one more value, and it is written before it counts.
    unsafe {
        values.as_mut_ptr().add(length).write(value);
        values.set_len(length + usize::from(wanted));
    }
}

/// An empty vector that can grow to `capacity` on huge pages.
pub fn with_capacity<T: bytemuck::Zeroable>(capacity: usize) -> Vec<T> {
    let mut values = zeroed(capacity);
    values.clear();
    values
}

/// Frees all `values` but the first `length`.
pub fn truncate<T>(values: &mut Vec<T>, length: usize) {
    values.truncate(length);
    values.shrink_to_fit();
}

/// The indexes of the bits that are set in `word`, in ascending order.
#[inline]
pub fn bits(word: u64) -> impl Iterator<Item = u32> {
    let rests = std::iter::successors(Some(word), |&rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(u64::trailing_zeros)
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

//! Thread-local storage for a thread that libc does not know of, so that its `errno` is nobody else's.

use crate::arch;

/// More than libc's own record of a thread, which lies at the thread pointer.
const THREAD_RECORD: usize = 16 << 10;
/// The largest size of a page.
const PAGE: usize = 64 << 10;

/// The bytes that such a thread needs on each side of its thread pointer.
pub fn reach() -> usize {
    // SAFETY: only takes this thread's address of `errno`.
    let errno = unsafe { libc::__errno_location() } as u64;
    (errno.abs_diff(arch::thread_pointer()) as usize + THREAD_RECORD).next_multiple_of(PAGE)
}

/// Writes the few words that libc expects at a thread pointer.
///
/// # Safety
/// `thread_pointer` must have [`reach`] unused bytes on each side.
pub unsafe fn prepare(thread_pointer: *mut u8) {
    let (record, own) = (thread_pointer.cast::<*mut u8>(), arch::thread_pointer() as *const *mut u8);
    // SAFETY: the caller's promise. The x86-64 ABI wants a thread pointer to point at itself. The common words are in
    // this thread's own record.
    unsafe {
        [0, 2].into_iter().for_each(|word| record.add(word).write(thread_pointer));
        arch::COMMON_THREAD_WORDS.iter().for_each(|&word| record.add(word).write(own.add(word).read()));
    }
}

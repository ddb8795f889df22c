//! Memory of our own, and that of another process.

use super::syscall;
use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};

/// Whether the program has asked for all its future memory to be locked.
static PROGRAM_LOCKS_ALL: AtomicBool = AtomicBool::new(false);

/// Keeps our later mappings out of `mlockall`, which would fill them and count them against the program's limit.
pub fn keep_unlocked() {
    PROGRAM_LOCKS_ALL.store(true, SeqCst);
}

/// Maps zeroed memory that costs nothing until it is touched. `sharing` is `MAP_PRIVATE` or `MAP_SHARED`.
pub fn map(length: usize, sharing: c_int) -> io::Result<*mut u8> {
    if sharing == libc::MAP_PRIVATE && PROGRAM_LOCKS_ALL.load(SeqCst) {
        return map_unlocked(length);
    }
    match map_plainly(length, sharing) {
        // The limit on locked memory, after an `mlockall` that we did not see.
        Err(error) if sharing == libc::MAP_PRIVATE && error.kind() == io::ErrorKind::WouldBlock => map_unlocked(length),
        mapped => mapped,
    }
}

fn map_plainly(length: usize, sharing: c_int) -> io::Result<*mut u8> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
    // SAFETY: the kernel picks an unused address.
    unsafe { syscall!(SYS_mmap, 0, length, access, flags, -1isize, 0) }.map(|address| address as *mut u8)
}

/// No flag of `mmap` says "unlocked". But a page can be unlocked, and it stays so as it grows.
#[cold]
fn map_unlocked(length: usize) -> io::Result<*mut u8> {
    let page = map_plainly(page_size(), libc::MAP_PRIVATE)?;
    // SAFETY: the page is new, and nothing points into it.
    unsafe {
        let _ = syscall!(SYS_munlock, page, page_size());
        let grown = syscall!(SYS_mremap, page, page_size(), length, libc::MREMAP_MAYMOVE);
        grown.map(|address| address as *mut u8).inspect_err(|_| unmap(page, page_size()))
    }
}

/// Gives back memory from [`map`].
///
/// # Safety
/// Nothing may use the range again.
pub unsafe fn unmap(address: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { syscall!(SYS_munmap, address, length) };
}

/// Gives the kernel advice on a range, of a kind that keeps its contents.
pub fn advise(address: *mut u8, length: usize, advice: c_int) {
    debug_assert_ne!(advice, libc::MADV_DONTNEED);
    // SAFETY: such advice changes no byte.
    let _ = unsafe { syscall!(SYS_madvise, address, length, advice) };
}

/// The addresses that a static takes up, so that it can be left out of the roots.
pub fn place_of<T>(variable: &'static T) -> Range<u64> {
    let start = std::ptr::from_ref(variable) as u64;
    start..start + size_of::<T>() as u64
}

/// Returns what `slot` points at. With `create`, a missing one is mapped, all zeros, and then shown to `published`.
pub fn existing_or_new<T>(slot: &AtomicPtr<T>, create: bool, published: impl FnOnce(*mut T)) -> Option<*mut T> {
    let existing = slot.load(SeqCst);
    if !existing.is_null() || !create {
        return Some(existing).filter(|existing| !existing.is_null());
    }
    let new = map(size_of::<T>(), libc::MAP_PRIVATE).ok()?;
    // One huge page for each corner of the heap would cost more than the table itself.
    advise(new, size_of::<T>(), libc::MADV_NOHUGEPAGE);
    match slot.compare_exchange(std::ptr::null_mut(), new.cast(), SeqCst, SeqCst) {
        Ok(_) => published(new.cast()),
        // SAFETY: another thread won, and nobody has seen ours.
        Err(_) => unsafe { unmap(new, size_of::<T>()) },
    }
    Some(slot.load(SeqCst))
}

/// The size of a page of memory, in bytes.
pub fn page_size() -> usize {
    // SAFETY: takes no pointers.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Copies from the memory of process `pid`, up to the first page that cannot be read. Returns how many bytes that is.
pub fn read_process_once(pid: i32, address: u64, into: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as _, ..local };
    // SAFETY: the call writes only to `into`; the other address is in the other process.
    unsafe { syscall!(SYS_process_vm_readv, pid, &raw const local, 1, &raw const remote, 1) }.unwrap_or(0)
}

/// Copies from the memory of process `pid`, and skips pages that cannot be read. Returns whether any could be.
pub fn read_process(pid: i32, mut address: u64, mut into: &mut [u8]) -> bool {
    let mut any = false;
    while !into.is_empty() {
        let length = read_process_once(pid, address, into);
        any |= length > 0;
        let done = if length > 0 { length } else { page_size().min(into.len()) };
        (address, into) = (address + done as u64, &mut into[done..]);
    }
    any
}

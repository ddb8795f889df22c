//! The system calls by which the pager maps memory, and opens and closes it.

use crate::sys::{self, syscall};
use std::ffi::c_int;
use std::io;
use std::ops::Range;

/// The access to closed memory, which any thread's touch turns into a fault.
pub const CLOSED: c_int = libc::PROT_NONE;
/// The access to memory that can only be read. Neither this nor closed memory counts under strict overcommit.
pub const READ: c_int = libc::PROT_READ;
/// The access to memory that can be read and written.
pub const WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

const FLAGS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// An anonymous mapping, which is unmapped when this is dropped.
pub struct Pages(Range<usize>);

impl Pages {
    /// Maps `length` bytes of zeros with that `access`.
    pub fn new(length: usize, access: c_int) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        unsafe { map(0..length, access, 0) }.map(|start| Self(start..start + length))
    }

    /// Maps `length` bytes for writing, and has the kernel hand out all their pages in one go.
    pub fn populated(length: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        unsafe { map(0..length, WRITE, libc::MAP_POPULATE) }.map(|start| Self(start..start + length))
    }

    /// The mapping's addresses.
    pub fn range(&self) -> Range<usize> {
        self.0.clone()
    }

    /// Gives the mapping another `length`, and perhaps another address. All of it must have one access.
    pub fn resize(&mut self, length: usize) -> io::Result<()> {
        // SAFETY: the mapping is this one's.
        let start = unsafe { syscall!(SYS_mremap, self.0.start, self.0.len(), length, libc::MREMAP_MAYMOVE) }?;
        self.0 = start..start + length;
        Ok(())
    }

    /// Puts these pages in the place of those at `address` in one step, so that no thread sees them half filled.
    ///
    /// # Safety
    /// What is at `address` must be the caller's, and not be needed any more.
    pub unsafe fn move_to(self, address: usize) -> io::Result<()> {
        let (length, flags) = (self.0.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: the caller's promise.
        unsafe { syscall!(SYS_mremap, self.0.start, length, length, flags, address) }?;
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this one's.
        unsafe { sys::unmap(self.0.start as *mut u8, self.0.len()) };
    }
}

/// # Safety
/// With `MAP_FIXED` in `flags`, nothing may need the bytes of `range` any more.
unsafe fn map(range: Range<usize>, access: c_int, flags: c_int) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    let start = unsafe { syscall!(SYS_mmap, range.start, range.len(), access, FLAGS | flags, -1isize, 0) }?;
    // No mapping that came through a fork has this flag, so it tells a worker's own from the program's.
    sys::advise(start as *mut u8, range.len(), libc::MADV_DONTFORK);
    Ok(start)
}

/// Gives back the memory of `range`, which then has zeros and that `access`.
///
/// # Safety
/// The range must be in [`Pages`] of the caller's, and its bytes must be kept elsewhere or not be needed.
pub unsafe fn clear(range: Range<usize>, access: c_int) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { map(range, access, libc::MAP_FIXED) }.map(drop)
}

/// Changes the `access` to `range`.
///
/// # Safety
/// The range must be in [`Pages`] of the caller's. A touch that the access forbids must be one that the pager serves.
pub unsafe fn protect(range: Range<usize>, access: c_int) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { syscall!(SYS_mprotect, range.start, range.len(), access) }.map(drop)
}

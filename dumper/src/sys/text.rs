//! Messages and paths, put together without the heap.

use std::ffi::{CStr, OsStr};
use std::fmt::{self, Write as _};
use std::io;
use std::os::unix::ffi::OsStrExt;

/// Text in a buffer of `N` bytes. What does not fit is cut off, and a NUL always follows. Zeros are an empty one.
#[repr(C)]
pub struct Text<const N: usize> {
    length: usize,
    bytes: [u8; N],
}

impl<const N: usize> Text<N> {
    /// Formats `arguments`.
    pub fn new(arguments: fmt::Arguments) -> Self {
        let mut text = Self { length: 0, bytes: [0; N] };
        let _ = text.write_fmt(arguments);
        text
    }

    /// Joins `parts`, which need not be UTF-8.
    pub fn join(parts: &[&[u8]]) -> Self {
        let mut text = Self { length: 0, bytes: [0; N] };
        parts.iter().for_each(|part| text.push(part));
        text
    }

    /// Appends as much of `more` as fits.
    pub fn push(&mut self, more: &[u8]) {
        let length = more.len().min(N - 1 - self.length);
        self.bytes[self.length..][..length].copy_from_slice(&more[..length]);
        self.length += length;
    }

    /// The text, without its NUL.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// The text, with its NUL.
    pub fn c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.push(more.as_bytes());
        Ok(())
    }
}

/// Shows each stretch that is not UTF-8 as U+FFFD.
impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        OsStr::from_bytes(self.bytes()).display().fmt(out)
    }
}

/// An I/O error in words. The error's own `Display` calls `strerror`, which takes locks that a stopped thread may hold.
pub struct Cause<'a>(pub &'a io::Error);

impl fmt::Display for Cause<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.raw_os_error() {
            None => self.0.fmt(out),
            Some(libc::ENOSPC) => out.write_str("no space left on the device"),
            Some(libc::ENOENT) => out.write_str("no such file or directory"),
            Some(libc::EAGAIN) => out.write_str("the limit on processes is reached"),
            Some(libc::EFBIG) => out.write_str("the limit on file size is reached"),
            Some(code) => write!(out, "{} (errno {code})", self.0.kind()),
        }
    }
}

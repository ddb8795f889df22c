//! Reading files and folders, mostly those of `/proc`, into buffers on the stack.

use super::{Text, syscall};
use std::ffi::{CStr, c_int};
use std::{fmt, io};

/// An open descriptor, which is closed when dropped.
pub struct RawFile(pub(crate) c_int);

impl RawFile {
    /// Opens a file for reading, by a short path.
    pub fn open(path: fmt::Arguments) -> io::Result<Self> {
        Self::open_at(libc::AT_FDCWD, Text::<96>::new(path).c_str())
    }

    /// Opens a file for reading. A relative path starts at the descriptor `folder`.
    pub fn open_at(folder: c_int, path: &CStr) -> io::Result<Self> {
        // SAFETY: the path ends in NUL.
        let opened = unsafe { syscall!(SYS_openat, folder, path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) };
        opened.map(|descriptor| Self(descriptor as c_int))
    }

    /// Reads once, and returns the part of `buffer` that was filled: nothing at the end, or after an error.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: the call writes at most the length that it is told.
        let length = unsafe { syscall!(SYS_read, self.0, buffer.as_mut_ptr(), buffer.len()) };
        &buffer[..length.unwrap_or(0)]
    }

    /// Reads once from `offset`, and returns the part of `buffer` that was filled.
    pub fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: the call writes at most the length that it is told.
        let length = unsafe { syscall!(SYS_pread64, self.0, buffer.as_mut_ptr(), buffer.len(), offset) };
        &buffer[..length.unwrap_or(0)]
    }

    /// Calls `visit` with the first 128 bytes of each line.
    pub fn for_each_line(&self, mut visit: impl FnMut(&[u8])) {
        let (mut buffer, mut line) = ([0; 1024], Text::<129>::join(&[]));
        while let block @ [_, ..] = self.read(&mut buffer) {
            for piece in block.split_inclusive(|&byte| byte == b'\n') {
                line.push(piece.strip_suffix(b"\n").unwrap_or(piece));
                if piece.ends_with(b"\n") {
                    visit(line.bytes());
                    line = Text::join(&[]);
                }
            }
        }
    }

    /// Calls `visit` with the key and the value of each `key: value` line, such as those of `/proc/self/status`.
    pub fn for_each_field(&self, mut visit: impl FnMut(&str, &str)) {
        self.for_each_line(|line| {
            if let Some((key, value)) = str::from_utf8(line).ok().and_then(|line| line.split_once(':')) {
                visit(key, value.trim());
            }
        });
    }

    /// Reads a `stat` file of `/proc`, and returns the fields after the name, as far as `buffer` has room for them.
    pub fn stat_fields<'a>(&self, buffer: &'a mut [u8]) -> impl Iterator<Item = &'a str> + use<'a> {
        let after_name = self.read(buffer).rsplit(|&byte| byte == b')').next().unwrap_or_default();
        str::from_utf8(after_name).unwrap_or_default().split_ascii_whitespace()
    }

    /// Calls `visit` with each entry of a folder whose name is a number.
    pub fn for_each_number(&self, mut visit: impl FnMut(c_int)) {
        self.for_each_entry(|name, _| {
            name.to_str().ok().and_then(|it| it.parse().ok()).into_iter().for_each(&mut visit)
        });
    }

    /// Calls `visit` with the name and the kind, such as `DT_DIR`, of each entry of a folder.
    pub fn for_each_entry(&self, mut visit: impl FnMut(&CStr, u8)) {
        const KIND: usize = std::mem::offset_of!(libc::dirent64, d_type);
        const LENGTH: usize = std::mem::offset_of!(libc::dirent64, d_reclen);
        const NAME: usize = std::mem::offset_of!(libc::dirent64, d_name);
        let mut buffer = [0u8; 2048];
        // SAFETY: the call writes at most the length that it is told.
        while let Ok(length @ 1..) = unsafe { syscall!(SYS_getdents64, self.0, buffer.as_mut_ptr(), buffer.len()) } {
            let mut entries = &buffer[..length];
            while let Some(&[low, high]) = entries.get(LENGTH..LENGTH + 2) {
                visit(CStr::from_bytes_until_nul(&entries[NAME..]).unwrap_or_default(), entries[KIND]);
                entries = &entries[usize::from(u16::from_ne_bytes([low, high]))..];
            }
        }
    }
}

impl Drop for RawFile {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall!(SYS_close, self.0) };
    }
}

/// The `stat` of `path`, which starts at the descriptor `folder` if it is relative. An empty one means the descriptor.
pub fn file_status(folder: c_int, path: &CStr) -> io::Result<libc::stat> {
    // SAFETY: zeros are a valid `stat`, which outlives the call, and the path ends in NUL.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        syscall!(SYS_newfstatat, folder, path.as_ptr(), &raw mut status, libc::AT_EMPTY_PATH).map(|_| status)
    }
}

/// Whether the calling process may execute the file at `path`.
pub fn may_execute(path: &CStr) -> bool {
    // SAFETY: the path ends in NUL.
    unsafe { syscall!(SYS_faccessat, libc::AT_FDCWD, path.as_ptr(), libc::X_OK) }.is_ok()
}

/// Gives the calling thread an empty table of descriptors, in place of the one that it shares with the program.
///
/// Then it takes no descriptor from under the program, and keeps none of the program's files and sockets open.
pub fn leave_descriptors_behind() -> io::Result<()> {
    // SAFETY: only the new table's descriptors are closed, and nothing in this thread uses them.
    unsafe {
        // Before Linux 5.9 the table is copied first, and then emptied.
        if syscall!(SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE).is_err() {
            syscall!(SYS_unshare, libc::CLONE_FILES)?;
            close_all_descriptors();
        }
    }
    // Whatever writes to standard error by mistake must not hit the dump.
    (0..3).for_each(|_| std::mem::forget(RawFile::open(format_args!("/"))));
    Ok(())
}

/// # Safety
/// The calling thread must share its table of descriptors with no other.
unsafe fn close_all_descriptors() {
    // The listing needs a free descriptor.
    drop(RawFile(0));
    if let Ok(folder) = RawFile::open(format_args!("/proc/thread-self/fd")) {
        folder.for_each_number(|descriptor| drop((descriptor != folder.0).then(|| RawFile(descriptor))));
    }
}

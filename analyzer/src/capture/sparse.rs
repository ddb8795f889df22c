//! The holes in a sparse file. The kernel leaves one in a core for all the memory that a program has only reserved.

use std::ops::Range;
use std::path::Path;

/// The offsets at which the file at `path` has no data, if it is a plain file of `length` bytes.
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub fn holes(path: &Path, length: u64) -> Vec<Range<u64>> {
    use std::os::fd::AsRawFd;
    let is_plain = path != Path::new("-") && path.metadata().is_ok_and(|file| file.is_file() && file.len() == length);
    let Some(Ok(file)) = is_plain.then(|| std::fs::File::open(path)) else { return Vec::new() };
    let seek = |from: u64, what| {
        // SAFETY: takes no pointers.
        u64::try_from(unsafe { libc::lseek(file.as_raw_fd(), from as libc::off_t, what) }).ok()
    };
    let hole_after = |offset: u64| {
        let start = seek(offset, libc::SEEK_HOLE).filter(|start| (offset..length).contains(start))?;
        let is_last = || std::io::Error::last_os_error().raw_os_error() == Some(libc::ENXIO);
        let end = seek(start, libc::SEEK_DATA).or_else(|| is_last().then_some(length))?;
        (start < end).then_some(start..end)
    };
    std::iter::successors(hole_after(0), |hole| hole_after(hole.end)).collect()
}

/// This system is not asked, so the zeros are read.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn holes(_path: &Path, _length: u64) -> Vec<Range<u64>> {
    Vec::new()
}

//! Gives a dump its numbered name. It appears whole or not at all, and replaces nothing.
//!
//! The worker calls this, so it cannot use the `tempfile` crate, whose random names come from a thread-local.

use crate::sys::{self, Text, syscall};
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const LINK: &str = "dump.bin";

/// The name of a dump in progress, where the file system cannot keep a file without one.
fn temporary_name(pid: i32) -> Text<40> {
    Text::new(format_args!(".heapstats.{pid}.tmp"))
}

/// For the supervisor, after a worker that could not tidy up.
pub fn remove_leftover(folder: &Path, pid: i32) {
    let separator: &[u8] = if folder.as_os_str().is_empty() { b"" } else { b"/" };
    let path = Text::<2100>::join(&[folder.as_os_str().as_bytes(), separator, temporary_name(pid).bytes()]);
    // SAFETY: the path ends in NUL.
    let _ = unsafe { syscall!(SYS_unlinkat, libc::AT_FDCWD, path.c_str().as_ptr()) };
}

/// The number for the next dump of `pid` in `folder`: one more than the highest there.
pub fn next_number(folder: &Path, pid: i32) -> u32 {
    let number = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(&format!("heap.dump.{pid}."))?.parse::<u32>().ok()
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(number).max().unwrap_or(0).saturating_add(1)
}

/// Writes `heap.dump.<pid>.<n>` with the first free `n` from `sequence` on, and returns `n` and the path.
pub fn write(
    folder: &Path,
    pid: i32,
    sequence: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<(u32, PathBuf)> {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    fs::create_dir_all(folder)
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
    let temporary = folder.join(std::ffi::OsStr::from_bytes(temporary_name(pid).bytes()));
    let _ = fs::remove_file(&temporary);
    let mut options = File::options();
    options.write(true).mode(0o600);
    let nameless = options.clone().custom_flags(libc::O_TMPFILE).open(folder);
    let mut file = nameless.or_else(|_| options.create_new(true).open(&temporary))?;
    let published = fill(&mut file).and_then(|()| name(&file, &temporary, folder, pid, sequence));
    let _ = fs::remove_file(&temporary);
    let (sequence, path) = published?;
    // The link is a convenience: the dump stands without it.
    let replaceable = fs::symlink_metadata(folder.join(LINK)).ok().is_none_or(|found| found.is_symlink());
    if replaceable && std::os::unix::fs::symlink(path.file_name().unwrap_or_default(), &temporary).is_ok() {
        let _ = fs::rename(&temporary, folder.join(LINK)).or_else(|_| fs::remove_file(&temporary));
    }
    Ok((sequence, path))
}

/// Removes the dumps up to number `last`, but none from before `since`.
pub fn prune(folder: &Path, pid: i32, last: u32, since: SystemTime) {
    // Files get their times from a clock that lags.
    let since = since - Duration::from_millis(20);
    for path in (1..=last).rev().map(|sequence| folder.join(format!("heap.dump.{pid}.{sequence}"))) {
        let is_ours = fs::symlink_metadata(&path)
            .is_ok_and(|file| file.is_file() && file.modified().is_ok_and(|time| time >= since));
        if !is_ours || fs::remove_file(&path).is_err() {
            break;
        }
    }
}

/// Links `file` as the first dump of `pid` from number `first` on whose name is free. Returns the number and the path.
fn name(file: &File, temporary: &Path, folder: &Path, pid: i32, first: u32) -> io::Result<(u32, PathBuf)> {
    let descriptor = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    for sequence in first.. {
        let path = folder.join(format!("heap.dump.{pid}.{sequence}"));
        let (here, to) = (libc::AT_FDCWD, CString::new(path.as_os_str().as_bytes())?);
        // SAFETY: both paths end in NUL.
        match sys::check(unsafe { libc::linkat(here, descriptor.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) })
        {
            Ok(_) => return Ok((sequence, path)),
            Err(_) if fs::symlink_metadata(&path).is_ok() => {}
            // A file system without hard links.
            Err(error) => return fs::rename(temporary, &path).map(|()| (sequence, path)).map_err(|_| error),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

use std::{fmt, io};

/// An I/O error in words. Its own `Display` calls `strerror`, which takes locks that a stopped thread may hold.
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

//! The one line that a failed dump prints.

use super::sys::Text;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Which file standard error was at the start.
static ORIGINAL: AtomicU64 = AtomicU64::new(0);

fn identity() -> Option<u64> {
    // SAFETY: zeros are a valid `stat`, which outlives the call.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(2, &mut status) == 0).then(|| status.st_ino ^ status.st_dev.rotate_left(40))
    }
}

pub fn remember() {
    ORIGINAL.store(identity().unwrap_or(0), Relaxed);
}

pub fn report(message: &[u8]) {
    // SAFETY: takes no pointers.
    let flags = unsafe { libc::fcntl(2, libc::F_GETFL) };
    // A daemon that closed descriptor 2 may have a database or a client there now. A log is appended to.
    let is_log = flags != -1 && flags & libc::O_APPEND != 0 && flags & libc::O_ACCMODE == libc::O_WRONLY;
    if identity() == Some(ORIGINAL.load(Relaxed)) || is_log {
        let mut line = Text::<600>::new(format_args!("heapstats: no dump: "));
        line.push(&message[..message.len().min(570)]);
        line.push(b"\n");
        // SAFETY: the line outlives the call.
        unsafe { libc::syscall(libc::SYS_write, 2, line.bytes().as_ptr(), line.bytes().len()) };
    }
}

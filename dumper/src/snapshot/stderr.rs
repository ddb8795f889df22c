//! The single lines that heapstats prints from inside the program.

use crate::sys::{self, Text, syscall};
use std::fmt::Display;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Which file standard error was at the start.
static ORIGINAL: AtomicU64 = AtomicU64::new(0);

/// A number that stands for the file that is standard error now.
pub fn identity() -> std::io::Result<u64> {
    sys::file_status(2, c"").map(|status| status.st_ino ^ status.st_dev.rotate_left(40))
}

/// Notes which file standard error is now, so that nothing is later printed into another.
pub(super) fn remember() {
    ORIGINAL.store(identity().unwrap_or(0), Relaxed);
}

/// Says why there is no dump.
#[inline(never)]
pub(super) fn report_failure(failure: &dyn Display) {
    say(format_args!("no dump: {failure}"));
}

/// Prints one line, unless that could damage a file of the program's. A control character in it shows as `?`.
pub fn say(message: std::fmt::Arguments) {
    if !is_for_messages() {
        return;
    }
    let mut line = Text::<600>::new(format_args!("heapstats: "));
    for &byte in Text::<580>::new(message).bytes() {
        line.push(&[if byte.is_ascii_control() { b'?' } else { byte }]);
    }
    line.push(b"\n");
    let _blocked = sys::SignalsBlocked::new();
    // SAFETY: the line, the set and the timeout outlive the calls.
    unsafe {
        // A closed pipe, or a log at its limit of size, must not kill the program.
        let raised =
            match syscall!(SYS_write, 2, line.bytes().as_ptr(), line.bytes().len()).map_err(|error| error.kind()) {
                Err(ErrorKind::BrokenPipe) => sys::signal_bit(libc::SIGPIPE),
                Err(ErrorKind::FileTooLarge) => sys::signal_bit(libc::SIGXFSZ),
                _ => return,
            };
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let _ = syscall!(SYS_rt_sigtimedwait, &raw const raised, 0, &raw const at_once, 8);
    }
}

/// A daemon that closed descriptor 2 may have a database or a client there now. A log is appended to.
fn is_for_messages() -> bool {
    let is_log = || {
        // SAFETY: takes no pointers.
        let flags = unsafe { syscall!(SYS_fcntl, 2, libc::F_GETFL) }.unwrap_or(0) as i32;
        flags & libc::O_APPEND != 0 && flags & libc::O_ACCMODE == libc::O_WRONLY
    };
    match identity() {
        Ok(identity) => identity == ORIGINAL.load(Relaxed) || is_log(),
        // A sandbox that forbids looking.
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    }
}

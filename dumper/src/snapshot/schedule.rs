//! Dumps by the clock and by size, from a thread that exists only if they are asked for.
//!
//! It is a real thread, so that it gives up privileges together with the program. It sends no signal, which would
//! interrupt the program's calls and run its handler.

use super::{stderr, sys};
use std::ffi::c_void;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Schedule {
    pub every: Option<Duration>,
    /// Resident bytes.
    pub above: Option<u64>,
}

static SCHEDULE: OnceLock<Schedule> = OnceLock::new();

/// Only a process's first schedule counts. Allocates nothing.
pub fn start(schedule: Schedule) {
    if schedule == Schedule::default() || SCHEDULE.set(schedule).is_err() {
        return;
    }
    let (mut thread, _blocked) = (0, sys::SignalsBlocked::new());
    // SAFETY: `watch` uses no argument, and the thread is detached only if it was created.
    unsafe {
        match libc::pthread_create(&mut thread, std::ptr::null(), watch, std::ptr::null_mut()) {
            0 => _ = libc::pthread_detach(thread),
            _ => stderr::report(b"cannot start a thread, so only the signal will dump; raise `ulimit -u`"),
        }
    }
}

extern "C" fn watch(_: *mut c_void) -> *mut c_void {
    // SAFETY: the name ends in NUL.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"heapstats".as_ptr()) };
    let (Schedule { every, mut above }, mut last) = (SCHEDULE.get().copied().unwrap_or_default(), Instant::now());
    while !is_last_thread() {
        let resident = peak_resident();
        let is_over = above.is_some_and(|above| resident > above);
        // A dump that takes longer than the interval is not followed by another at once.
        if super::is_running() {
            last = last.max(Instant::now().checked_sub(every.unwrap_or_default() / 2).unwrap_or(last));
        } else if is_over || every.is_some_and(|every| last.elapsed() >= every) {
            above = if is_over { Some(resident + resident / 4) } else { above };
            last = Instant::now();
            super::request(None);
        }
        let nap =
            every.map_or(POLL, |every| every.saturating_sub(last.elapsed()).clamp(Duration::from_millis(1), POLL));
        sys::wait_while(&AtomicU32::new(0), 0, Some(sys::Deadline::after(nap)));
    }
    std::ptr::null_mut()
}

/// Neither of these opens a file, which would take a descriptor from under the program.
fn peak_resident() -> u64 {
    // SAFETY: zeros are a valid `rusage`, and it outlives the call.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss as u64 * 1024
    }
}

/// This thread must not keep the process alive. A main thread that has ended is still listed, but has no program.
fn is_last_thread() -> bool {
    let threads = std::fs::metadata("/proc/self/task").map(|folder| folder.nlink().saturating_sub(2));
    let has_no_program = || std::fs::metadata("/proc/self/exe").is_err_and(|error| error.kind() == ErrorKind::NotFound);
    threads.is_ok_and(|threads| threads == 2) && has_no_program()
}

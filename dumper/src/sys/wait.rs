//! Waiting: for a word to change, for a condition, or for time to pass.

use super::syscall;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// The time at which a wait gives up.
#[derive(Clone, Copy)]
pub struct Deadline(Instant);

impl Deadline {
    /// The deadline that is `duration` from now.
    pub fn after(duration: Duration) -> Self {
        Self(Instant::now() + duration)
    }

    /// The time until the deadline, or `None` once it has passed.
    pub fn left(self) -> Option<Duration> {
        self.0.checked_duration_since(Instant::now())
    }

    /// Calls `done` between ever longer naps, and returns whether it came true in time.
    pub fn poll(self, mut done: impl FnMut() -> bool) -> bool {
        let mut nap = Duration::from_micros(10);
        while !done() {
            let Some(left) = self.left() else { return false };
            sleep(nap.min(left));
            nap = (nap * 2).min(Duration::from_millis(1));
        }
        true
    }
}

/// Sleeps for `duration`, whatever signals arrive.
pub fn sleep(duration: Duration) {
    wait_while(&AtomicU32::new(0), 0, Some(Deadline::after(duration)));
}

/// Sleeps for as long as `word` holds `value`, or until the deadline. The word may be shared between processes.
pub fn wait_while(word: &AtomicU32, value: u32, deadline: Option<Deadline>) {
    while word.load(SeqCst) == value {
        let timeout = match deadline.map(Deadline::left) {
            Some(None) => return,
            Some(Some(left)) => {
                Some(libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() })
            }
            None => None,
        };
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the word and the timeout outlive the call.
        let _ = unsafe { syscall!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, timeout) };
    }
}

/// Wakes every thread that waits for `word`.
pub fn wake_all(word: *const AtomicU32) {
    // SAFETY: waking reads no memory, so the word may even be gone.
    let _ = unsafe { syscall!(SYS_futex, word, libc::FUTEX_WAKE, c_int::MAX) };
}

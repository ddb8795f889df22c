//! Keeps this process from being suspended while it holds another one still, which would freeze that one too.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// The signals by which a terminal suspends a job, and the one that resumes it.
const SIGNALS: [c_int; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT];
/// The signals by which a user ends a command.
const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP];
/// How long a `SIGSTOP`, which cannot be caught, may last.
const RESUME_EVERY: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// The signal that would have suspended or ended this process, or 0.
static PUT_OFF: AtomicI32 = AtomicI32::new(0);

/// A time in which this process is not suspended. A Ctrl-Z takes effect when it is dropped.
pub struct NotSuspended {
    earlier_actions: Vec<(c_int, libc::sigaction)>,
    timer: Option<libc::timer_t>,
}

impl NotSuspended {
    /// Puts off the terminal's signals, and arranges to be resumed after a `SIGSTOP`.
    ///
    /// If there is something to clean up, `puts_off_the_end` does so with Ctrl-C and its like too.
    pub fn begin(puts_off_the_end: bool) -> Self {
        extern "C" fn put_off(signal: c_int) {
            if signal != libc::SIGCONT && !ENDING.contains(&PUT_OFF.load(SeqCst)) {
                PUT_OFF.store(signal, SeqCst);
            }
        }
        // SAFETY: zeros are a valid action and a valid event, all outlive their calls, and the handler only stores.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (put_off as *const () as usize, libc::SA_RESTART);
            let mut earlier_actions = Vec::new();
            for signal in SIGNALS.into_iter().chain(ENDING.into_iter().filter(|_| puts_off_the_end)) {
                let mut earlier: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut earlier);
                if earlier.sa_sigaction != libc::SIG_IGN {
                    libc::sigaction(signal, &action, std::ptr::null_mut());
                    earlier_actions.push((signal, earlier));
                }
            }
            // The kernel's timers run on while their process is stopped.
            let (mut event, mut timer): (libc::sigevent, _) = (std::mem::zeroed(), std::ptr::null_mut());
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGCONT);
            let timer = (libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0).then_some(timer);
            let times = libc::itimerspec { it_interval: RESUME_EVERY, it_value: RESUME_EVERY };
            timer.inspect(|&timer| _ = libc::timer_settime(timer, 0, &times, std::ptr::null_mut()));
            Self { earlier_actions, timer }
        }
    }
}

/// Fails if a signal that would have ended this process has been put off.
pub fn check() -> std::io::Result<()> {
    if ENDING.contains(&PUT_OFF.load(SeqCst)) { Err(std::io::Error::other("interrupted")) } else { Ok(()) }
}

impl Drop for NotSuspended {
    fn drop(&mut self) {
        // SAFETY: the timer is ours, and the actions are those that were installed.
        unsafe {
            self.timer.inspect(|&timer| _ = libc::timer_delete(timer));
            for (signal, earlier) in &self.earlier_actions {
                libc::sigaction(*signal, earlier, std::ptr::null_mut());
            }
            if let signal @ 1.. = PUT_OFF.swap(0, SeqCst) {
                libc::raise(signal);
            }
        }
    }
}

//! Keeps this process from being suspended while it holds another one still, which would freeze that one too.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

/// The signals by which a terminal suspends a job, and the one that resumes it.
const SIGNALS: [c_int; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT];
/// The signals by which a user ends a command.
const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP];
/// How long a `SIGSTOP`, which cannot be caught, may last.
const RESUME_EVERY: Duration = Duration::from_millis(50);
/// A `SIGSTOP` discards a `SIGCONT` that is pending, and the timer that has sent that one never sends another. So there
/// are so many timers, each starting twice as late as the one before.
const TIMERS: u32 = 14;

/// The signal that would have suspended or ended this process, or 0.
static PUT_OFF: AtomicI32 = AtomicI32::new(0);

/// A time in which this process is not suspended. A Ctrl-Z takes effect when it is dropped.
pub struct NotSuspended {
    earlier_actions: Vec<(c_int, libc::sigaction)>,
    timers: Vec<libc::timer_t>,
}

impl NotSuspended {
    /// Puts off Ctrl-Z, Ctrl-C and their like, and arranges to be resumed after a `SIGSTOP`.
    pub fn begin() -> Self {
        extern "C" fn put_off(signal: c_int) {
            if signal != libc::SIGCONT && !ENDING.contains(&PUT_OFF.load(SeqCst)) {
                PUT_OFF.store(signal, SeqCst);
            }
        }
        // SAFETY: zeros are a valid action, all outlive their calls, and the handler only stores.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (put_off as *const () as usize, libc::SA_RESTART);
            let mut earlier_actions = Vec::new();
            for signal in SIGNALS.into_iter().chain(ENDING) {
                let mut earlier: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut earlier);
                if earlier.sa_sigaction != libc::SIG_IGN {
                    libc::sigaction(signal, &action, std::ptr::null_mut());
                    earlier_actions.push((signal, earlier));
                }
            }
            Self {
                earlier_actions,
                timers: (0..TIMERS).filter_map(|index| resume_from(RESUME_EVERY * (1 << index))).collect(),
            }
        }
    }
}

/// Starts a timer that resumes this process after `delay`, and from then on. The kernel's timers run while it is stopped.
fn resume_from(delay: Duration) -> Option<libc::timer_t> {
    let time = |time: Duration| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() };
    let times = libc::itimerspec { it_interval: time(RESUME_EVERY), it_value: time(delay) };
    // SAFETY: zeros are a valid event, and all outlive their calls.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, _) = (std::mem::zeroed(), std::ptr::null_mut());
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGCONT);
        let timer = (libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0).then_some(timer)?;
        libc::timer_settime(timer, 0, &times, std::ptr::null_mut());
        Some(timer)
    }
}

/// Whether a signal waits that would have suspended or ended this process.
pub fn is_put_off() -> bool {
    PUT_OFF.load(SeqCst) != 0
}

/// Fails if a signal that would have ended this process has been put off.
pub fn check() -> std::io::Result<()> {
    if ENDING.contains(&PUT_OFF.load(SeqCst)) { Err(std::io::Error::other("interrupted")) } else { Ok(()) }
}

impl Drop for NotSuspended {
    fn drop(&mut self) {
        // SAFETY: the timers are ours, and the actions are those that were installed.
        unsafe {
            self.timers.iter().for_each(|&timer| _ = libc::timer_delete(timer));
            for (signal, earlier) in &self.earlier_actions {
                libc::sigaction(*signal, earlier, std::ptr::null_mut());
            }
            if let signal @ 1.. = PUT_OFF.swap(0, SeqCst) {
                libc::raise(signal);
            }
        }
    }
}

//! Makes a parent stand in for its child: in the signals that it gets, in the files that it holds, and in how it ends.

use heapstats_dumper::internal::{Alias, handler::first_word, status, sys};
use std::ffi::{CString, c_int};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

/// All signals are blocked, so that they wait to be fetched.
pub struct Blocked {
    all: libc::sigset_t,
    /// What this process was started with: its blocked signals, and its action for SIGCHLD.
    mask_before: libc::sigset_t,
    on_child_before: libc::sighandler_t,
}

/// A signal that has come.
pub struct Received {
    pub number: c_int,
    /// Whether the kernel has sent it, as it does for a terminal or a timer.
    pub is_from_kernel: bool,
}

impl Blocked {
    /// Blocks all signals in this thread, and in those that it starts.
    pub fn all() -> Self {
        // SAFETY: zeros are a valid set, and the default action installs no code.
        unsafe {
            let (mut all, mut mask_before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut mask_before);
            // If that were ignored, the child's exit status would be lost.
            Self { all, mask_before, on_child_before: libc::signal(libc::SIGCHLD, libc::SIG_DFL) }
        }
    }

    /// Notes that the preload library has started this process, so that the alias of `dump_signal` stood for that.
    pub fn note_alias_of(&mut self, dump_signal: c_int) {
        let mask = first_word(&mut self.mask_before);
        *mask = Alias::of(dump_signal).as_program_sees(*mask);
    }

    /// Has the child start with the signals that this process did, die with it, and let its other children trace it.
    pub fn prepare_child(&self, command: &mut Command) {
        let (mask, on_child, parent) = (self.mask_before, self.on_child_before, std::process::id());
        // SAFETY: these calls are async-signal-safe, and an inherited action installs no code.
        unsafe {
            command.pre_exec(move || {
                // SIGKILL is the one signal that cannot be passed on.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(parent));
                libc::signal(libc::SIGCHLD, on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
                Ok(())
            });
        }
    }

    /// Waits for a signal, but for no longer than `timeout`, which is under a second.
    pub fn wait(&self, timeout: Option<Duration>) -> Option<Received> {
        let timeout = timeout.map(|timeout| libc::timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() });
        // SAFETY: zeros are a valid `siginfo_t`, and a null timeout is none.
        unsafe {
            let mut info = std::mem::zeroed();
            let number = libc::sigtimedwait(&self.all, &mut info, timeout.as_ref().map_or(std::ptr::null(), |it| it));
            (number > 0).then_some(Received { number, is_from_kernel: info.si_code > 0 })
        }
    }
}

impl Received {
    /// Sends the signal to the child `pid`, unless it has got its own. If it is a request to stop, this process does too.
    pub fn pass_on(&self, pid: i32) {
        let is_stop = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&self.number);
        let is_for_group =
            is_stop || [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH, libc::SIGCHLD].contains(&self.number);
        // SAFETY: takes no pointers, and the id is that of a child that has not been reaped.
        unsafe {
            if !(self.is_from_kernel && is_for_group) {
                libc::kill(pid, self.number);
            }
            if is_stop {
                libc::raise(libc::SIGSTOP);
            }
        }
    }
}

/// Sends `signal` to the child `pid` if that has a handler for it, or blocks it in order to wait for it.
pub fn send_if_used(pid: i32, signal: c_int) {
    let set = |key| status(pid, key).and_then(|digits| u64::from_str_radix(&digits, 16).ok()).unwrap_or(0);
    let is_child = status(pid, "PPid") == Some(std::process::id().to_string());
    if is_child && (set("SigCgt") | set("SigBlk")) & sys::signal_bit(signal) != 0 {
        // SAFETY: takes no pointers.
        unsafe { libc::kill(pid, signal) };
    }
}

/// Reaps the children that have ended, and returns the status of `pid` if that is among them.
///
/// The others are those of a script that has become this process, and orphans if it is a container's first. A dump is
/// the child of another thread.
pub fn reap_children(pid: i32) -> Option<ExitStatus> {
    let mut status = 0;
    loop {
        // SAFETY: `status` outlives the call.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WNOTHREAD) } {
            ..=0 => return None,
            ended if ended == pid => return Some(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}

/// Takes the given `name`, and closes all inherited files but standard error, so that they end when the child's do.
pub fn step_aside(name: &str) {
    let (name, null) = (CString::new(name).unwrap_or_default(), std::fs::File::open("/dev/null"));
    let listed = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors: Vec<c_int> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: the name ends in NUL. Rust sets close-on-exec on all that it opens, so nothing here owns the others.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
        for descriptor in descriptors.into_iter().filter(|&descriptor| libc::fcntl(descriptor, libc::F_GETFD) == 0) {
            match (descriptor, &null) {
                (0 | 1, Ok(null)) => _ = libc::dup2(null.as_raw_fd(), descriptor),
                (3.., _) => _ = libc::close(descriptor),
                _ => {}
            }
        }
    }
}

/// Ends this process with the exit code or the signal of `status`.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: zeros are an empty set, and the default action installs no code.
        unsafe {
            // A core of this process would replace the program's.
            libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
            libc::signal(signal, libc::SIG_DFL);
            let mut only = std::mem::zeroed();
            libc::sigaddset(&mut only, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

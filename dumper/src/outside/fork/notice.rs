//! Keeps the end of a copy from a program that has called `exec` since the fork.
//!
//! The kernel then sends a `SIGCHLD` after all, as soon as the copy's tracer has waited for it. So that wait is put off
//! until the program is stopped, and one of its threads is made to take the signal.

use super::tracee::Tracee;
use super::{Call, padding, permission};
use crate::procfs;
use crate::stop::{self, Hold, Method, Threads};
use crate::sys;
use heapstats_inspect::Address;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

/// How long the threads that were left asleep get to stop.
const PATIENCE: Duration = Duration::from_secs(1);

/// The memory that a process has had at some time.
pub struct Image(Option<File>);

impl Image {
    /// The memory that process `pid` has now.
    pub fn of(pid: i32) -> Self {
        Self(File::open(format!("/proc/{pid}/mem")).ok())
    }

    /// Whether the process has executed another program since. A read then finds no memory at all.
    pub fn is_replaced(&self) -> bool {
        self.0.as_ref().is_some_and(|memory| matches!(memory.read_at(&mut [0], 0), Ok(0)))
    }
}

/// Calls `reap`, which sends the stopped process `pid` a `SIGCHLD`, and has its `thread` take that back.
pub fn without_signal(
    pid: i32,
    threads: &Threads,
    thread: Tracee,
    reap: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    // A thread that was left asleep would get the signal.
    let (method, patience, expected_pause) = (Method::Ptrace, PATIENCE, Duration::ZERO);
    Hold { pid, except: 0, method, threads, patience, expected_pause, may_borrow_sockets: false }
        .stop_all_sleepers()?;
    // One that is pending is the program's own, and the kernel merges ours with it.
    let was_pending = is_pending(pid);
    reap()?;
    if was_pending || !is_pending(pid) {
        return Ok(());
    }
    permission::check_calls(pid, &thread, &[take_signal(1 << 40)])?;
    thread.call_and_return(take_signal, &padding::find(pid)?)?;
    // A child of its own may have ended in between.
    if has_ended_child(pid) {
        // SAFETY: takes no pointers.
        unsafe { libc::kill(pid, libc::SIGCHLD) };
    }
    Ok(())
}

/// The call that takes a pending `SIGCHLD`, from the padding at `at`.
fn take_signal(at: Address) -> Call {
    Call { number: libc::SYS_rt_sigtimedwait, arguments: [at + padding::CHILD_SIGNAL, 0, at + padding::NO_TIME, 8] }
}

fn has_ended_child(pid: i32) -> bool {
    let is_it = |other| stop::has_ended(other, other) && procfs::status(other, "PPid") == Some(pid.to_string());
    let mut is_found = false;
    sys::RawFile::open(format_args!("/proc"))
        .into_iter()
        .for_each(|all| all.for_each_number(|other| is_found |= is_it(other)));
    is_found
}

fn is_pending(pid: i32) -> bool {
    let pending = procfs::status(pid, "ShdPnd").and_then(|digits| u64::from_str_radix(&digits, 16).ok());
    pending.is_some_and(|set| set & sys::signal_bit(libc::SIGCHLD) != 0)
}

//! What a stop would do to a system call that a thread sleeps in. signal(7) lists the calls that a stop interrupts.

use super::sleep::{SystemCall, Task};
use super::{Hold, Method};
use crate::sys::{self, RawFile, Text, syscall};
use std::ffi::{c_int, c_long};
use std::time::Duration;

/// The harm that a stop does to a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Harm {
    /// The call starts again with its whole timeout, or fails with `EINTR`.
    SpoilsWait,
    /// The call returns with only part of its bytes.
    CutsTransfer,
}

/// Calls that only x86-64 has. Elsewhere they get numbers that no call has.
#[cfg(target_arch = "x86_64")]
const OLD_CALLS: [c_long; 4] = [libc::SYS_epoll_wait, libc::SYS_poll, libc::SYS_select, libc::SYS_pause];
#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: [c_long; 4] = [-2, -3, -4, -5];
const EPOLL_WAIT: c_long = OLD_CALLS[0];
const POLL: c_long = OLD_CALLS[1];
const SELECT: c_long = OLD_CALLS[2];
const PAUSE: c_long = OLD_CALLS[3];
const SENDFILE: c_long = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
const IO_PGETEVENTS: c_long = if cfg!(target_arch = "x86_64") { 333 } else { 292 };

/// The devices of pseudo-terminals, by major number.
const PSEUDO_TERMINALS: std::ops::RangeInclusive<u32> = 136..=143;

/// The harm that stopping `task` would do to `call`, if any.
#[allow(non_upper_case_globals, reason = "libc's names")]
pub fn of(call: &SystemCall, task: Task, hold: &Hold) -> Option<Harm> {
    use libc::*;
    let [first, second, third, fourth, ..] = call.arguments;
    let descriptor = Descriptor { task, number: first as c_int, hold };
    // A call that a stop makes fail with `EINTR` can be started again, but only by ptrace, and only on x86-64.
    let can_restart = hold.method == Method::Ptrace && cfg!(target_arch = "x86_64");
    let wait = |has_timeout: bool| (has_timeout || !can_restart).then_some(Harm::SpoilsWait);
    match call.number {
        // A timeout that is over before the snapshot is would only cause another snapshot.
        EPOLL_WAIT | SYS_epoll_pwait => {
            let timeout = u64::try_from(fourth as c_int).map(Duration::from_millis);
            wait(timeout.is_ok_and(|timeout| timeout > hold.expected_pause))
        }
        SYS_epoll_pwait2 | SYS_semtimedop => wait(fourth != 0),
        SYS_rt_sigtimedwait => wait(third != 0),
        SYS_semop => wait(false),
        SYS_io_getevents | IO_PGETEVENTS | SYS_io_uring_enter => wait(true),

        SYS_write if third <= PIPE_BUF as u64 && descriptor.kind() == S_IFIFO => None,
        SYS_write | SYS_writev | SYS_pwritev2 | SENDFILE => {
            (descriptor.kind() != S_IFREG).then_some(Harm::CutsTransfer)
        }
        SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_recvmmsg | SYS_splice | SYS_connect => Some(Harm::CutsTransfer),
        SYS_recvfrom if fourth as c_int & MSG_WAITALL != 0 => Some(Harm::CutsTransfer),
        SYS_recvmsg if third as c_int & MSG_WAITALL != 0 => Some(Harm::CutsTransfer),
        SYS_read | SYS_readv | SYS_preadv2 | SYS_recvfrom | SYS_recvmsg | SYS_accept | SYS_accept4 => {
            descriptor.harm_to_reader()
        }

        // The kernel resumes the rest with the time that is left, unless a signal's handler has run.
        _ if hold.method == Method::Ptrace => None,
        POLL | SELECT | PAUSE | SYS_ppoll | SYS_pselect6 | SYS_nanosleep | SYS_clock_nanosleep | SYS_rt_sigsuspend
        | SYS_msgrcv | SYS_msgsnd | SYS_restart_syscall => wait(true),
        SYS_futex if [FUTEX_WAIT, FUTEX_WAIT_BITSET].contains(&(second as c_int & FUTEX_CMD_MASK)) && fourth != 0 => {
            wait(true)
        }
        _ => None,
    }
}

/// The descriptor that a sleeping call has as its first argument.
struct Descriptor<'a> {
    task: Task,
    number: c_int,
    hold: &'a Hold<'a>,
}

impl Descriptor<'_> {
    fn status(&self) -> Option<libc::stat> {
        let Task { pid, tid } = self.task;
        let path = Text::<64>::new(format_args!("/proc/{pid}/task/{tid}/fd/{}", self.number));
        sys::file_status(libc::AT_FDCWD, path.c_str()).ok()
    }

    /// The type of its file, such as `S_IFIFO`, or 0.
    fn kind(&self) -> libc::mode_t {
        self.status().map_or(0, |status| status.st_mode & libc::S_IFMT)
    }

    fn harm_to_reader(&self) -> Option<Harm> {
        let status = self.status()?;
        match status.st_mode & libc::S_IFMT {
            libc::S_IFSOCK => self.harm_to_socket_reader().unwrap_or(Some(Harm::SpoilsWait)),
            // A serial line may wait for a count of bytes, or for a time.
            libc::S_IFCHR if !PSEUDO_TERMINALS.contains(&libc::major(status.st_rdev)) => Some(Harm::SpoilsWait),
            _ => None,
        }
    }

    /// Looks at the socket's options, if that is allowed. A plain blocking read goes on unharmed.
    fn harm_to_socket_reader(&self) -> Option<Option<Harm>> {
        if !self.hold.may_borrow_sockets {
            return None;
        }
        // SAFETY: the two descriptors are new and ours, and each option is no larger than its buffer.
        unsafe {
            let process = RawFile(syscall!(SYS_pidfd_open, self.task.pid).ok()? as c_int);
            let socket = RawFile(syscall!(SYS_pidfd_getfd, process.0, self.number).ok()? as c_int);
            let option = |name: c_int| {
                let (mut value, mut length) = ([0u64; 2], 16 as libc::socklen_t);
                syscall!(SYS_getsockopt, socket.0, libc::SOL_SOCKET, name, &raw mut value, &raw mut length).ok()?;
                Some(value)
            };
            Some(match (option(libc::SO_RCVLOWAT)?, option(libc::SO_RCVTIMEO)?) {
                ([least_bytes, _], _) if least_bytes > 1 => Some(Harm::CutsTransfer),
                (_, [0, 0]) => None,
                _ => Some(Harm::SpoilsWait),
            })
        }
    }
}

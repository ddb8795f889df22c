//! Rules out the programs that a fork could kill or hang.

use super::tracee::Tracee;
use super::{CLOSE_ALL, Call, FORK, REAPING_FLAGS, UNSHARE};
use crate::procfs;
use crate::sys::seccomp::Filter;
use heapstats_inspect::Mapping;
use std::io;

/// Every call that the program or its copy may be made to make.
const CALLS: [Call; 8] = [
    FORK,
    CLOSE_ALL,
    UNSHARE,
    Call::new(libc::SYS_close, [3, 0, 0]),
    Call::new(libc::SYS_prctl, [libc::PR_SET_NAME as u64, 1 << 40, 0]),
    Call::new(libc::SYS_wait4, [2, 0, REAPING_FLAGS]),
    Call { number: libc::SYS_rt_sigprocmask, arguments: [libc::SIG_SETMASK as u64, 1 << 40, 0, 8] },
    Call::new(libc::SYS_exit_group, [0; 3]),
];

fn refusal(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, reason)
}

/// Fails if a process that has these `mappings` must not fork.
pub fn check_mappings(mappings: &[Mapping]) -> io::Result<()> {
    match mappings.iter().any(|mapping| ["um", "uw", "ui"].iter().any(|flag| mapping.has_flag(flag))) {
        true => Err(refusal("it uses userfaultfd, so a fork could wait for one of its stopped threads")),
        false => Ok(()),
    }
}

/// Whether a child of `thread` of process `pid` would be in the namespaces that the thread is in.
///
/// The first child in a new pid namespace is its `init`, whose end is that of the namespace. The first in a new time
/// namespace fixes its clocks.
pub(super) fn forks_in_place(pid: i32, thread: &Tracee) -> bool {
    ["pid", "time"].into_iter().all(|kind| {
        let own = format!("/proc/{pid}/task/{}/ns/{kind}", thread.0);
        let of_children = format!("{own}_for_children");
        // The link is there, and leads nowhere, until the first child.
        std::fs::symlink_metadata(&of_children).is_err()
            || std::fs::read_link(own).ok() == std::fs::read_link(of_children).ok()
    })
}

/// Fails unless it is certain that no seccomp filter of the stopped `thread` of process `pid` punishes the calls.
pub(super) fn check_filters(pid: i32, thread: &Tracee) -> io::Result<()> {
    check_calls(pid, thread, &CALLS)
}

/// Like [`check_filters`], for these `calls` only.
pub(super) fn check_calls(pid: i32, thread: &Tracee, calls: &[Call]) -> io::Result<()> {
    if procfs::thread_status(pid, thread.0, "Seccomp").is_none_or(|mode| mode == "0") {
        return Ok(());
    }
    let mut filter = Filter::empty();
    for index in 0.. {
        match thread.seccomp_filter(index) {
            Ok(program) => filter.copy(&program),
            Err(error) if error.kind() == io::ErrorKind::NotFound && index > 0 => break,
            Err(_) => {
                return Err(refusal(
                    "a seccomp filter might kill it, and reading that takes CAP_SYS_ADMIN outside any sandbox",
                ));
            }
        }
        if calls.iter().any(|call| filter.punishes(call.number, &call.arguments.map(|word| word as usize))) {
            return Err(refusal("its seccomp filter would kill it"));
        }
    }
    Ok(())
}

//! Why a process cannot be dumped from outside, and what to do about it.

use crate::{Error, procfs, stop};
use std::io;

/// The capability's bit.
const CAP_SYS_PTRACE: u32 = 19;
/// So many bytes that were never written may be read all the same. That lengthens the pause, and the program's page tables.
const MOST_UNWRITTEN: u64 = 256 << 20;
const NO_PAGEMAP: &str = "much of its memory was never written, and only its own user may read which; give the container \
    the capability to read its files (--cap-add DAC_READ_SEARCH, or capabilities: {add: [DAC_READ_SEARCH]})";

/// Fails if `pid` is no process that could be dumped.
pub fn check(pid: i32) -> Result<(), Error> {
    let status = |key| procfs::status(pid, key);
    let problem: String = match status("Tgid") {
        _ if !stop::proc_is_ours() => stop::FOREIGN_PROC.into(),
        None => "there is no such process; leave the pid out for a list of those that can be seen".into(),
        Some(group) if group != pid.to_string() => format!("that is a thread; pass its process, {group}"),
        _ if pid as u32 == std::process::id() => "that is heapstats itself; for another container's process, start this one with --pid container:NAME or kubectl debug --target NAME".into(),
        _ if status("VmRSS").is_none() => {
            "it is a kernel thread, or its main thread has ended; pass a running program".into()
        }
        _ if is_sparse_without_pagemap(pid) => NO_PAGEMAP.into(),
        _ => return Ok(()),
    };
    Err(Error::failed(problem))
}

/// Why ptrace or /proc said no, and what to do.
pub fn explain(pid: i32, error: &io::Error) -> Error {
    let user = |pid| procfs::status(pid, "Uid");
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let own = std::process::id() as i32;
    let bits = |set| procfs::status(own, set).and_then(|bits| u64::from_str_radix(&bits, 16).ok()).unwrap_or(0);
    let [may_trace_all, root_may] = ["CapEff", "CapBnd"].map(|set| bits(set) >> CAP_SYS_PTRACE & 1 != 0);
    let remedy = match (root_may, procfs::is_in_container()) {
        (false, _) => {
            "give the container the capability (--cap-add SYS_PTRACE, kubectl debug --profile=general, or \
                       capabilities: {add: [SYS_PTRACE]})"
        }
        (true, true) => "a container has it only as root, so use sudo, --user 0 or runAsUser: 0",
        (true, false) => "use sudo",
    };
    let instead = "or start the program with `heapstats run`";
    Error::failed(match (error.kind(), procfs::status(pid, "TracerPid"), scope.trim()) {
        (_, None, _) => "the process has ended".into(),
        (io::ErrorKind::PermissionDenied, Some(tracer), _) if tracer != "0" => {
            format!(
                "ptrace is denied, because another tracer, process {tracer}, is attached; detach that debugger first"
            )
        }
        (io::ErrorKind::PermissionDenied, _, "3") => {
            format!("ptrace is turned off until a reboot (Yama's ptrace_scope is 3); take a core, {instead}")
        }
        (io::ErrorKind::PermissionDenied, ..) if !may_trace_all && user(pid) != user(own) => {
            format!(
                "ptrace is denied: the process is another user's, and we lack the capability CAP_SYS_PTRACE; {remedy}, {instead}"
            )
        }
        (io::ErrorKind::PermissionDenied, _, level @ ("1" | "2")) if !may_trace_all => format!(
            "ptrace is denied by Yama (ptrace_scope is {level}); {remedy}, `sysctl kernel.yama.ptrace_scope=0`, {instead}"
        ),
        (io::ErrorKind::PermissionDenied, ..) if !may_trace_all => format!(
            "ptrace is denied: the process is not dumpable or has more rights, and we lack the capability CAP_SYS_PTRACE; {remedy}, {instead}"
        ),
        (io::ErrorKind::PermissionDenied, ..) => format!(
            "ptrace is denied by a sandbox; lift its profile (--security-opt seccomp=unconfined or apparmor=unconfined, \
             or seccompProfile: {{type: Unconfined}}), {instead}"
        ),
        (io::ErrorKind::OutOfMemory | io::ErrorKind::WouldBlock, ..) => {
            format!("out of memory, or of threads, for a copy of it: {error}; raise the limits (ulimit -v, -d, -u)")
        }
        (io::ErrorKind::Other, ..) => error.to_string(),
        _ => format!("cannot copy its memory: {error}; try again"),
    })
}

/// The error for a fork that was refused, or has failed.
pub fn of_fork(error: io::Error) -> io::Error {
    let verdict = if error.kind() == io::ErrorKind::Unsupported { "is refused" } else { "has failed" };
    io::Error::other(format!("--fork {verdict}: {error}; dump it without --fork"))
}

/// Whether a copy of process `pid` would have to read far more than that has written, because its `pagemap` is closed to us.
fn is_sparse_without_pagemap(pid: i32) -> bool {
    let process = pid.to_string();
    let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    if !std::fs::File::open(format!("/proc/{process}/pagemap")).is_err_and(is_denied) {
        return false;
    }
    let mappings = procfs::mappings(&process).unwrap_or_default();
    let copied = mappings.iter().filter(|mapping| !mapping.is_file() && super::copy::is_needed(mapping));
    let (size, written) = copied.fold((0, 0), |sums, it| (sums.0 + it.end - it.start, sums.1 + it.resident));
    size > written + written.max(MOST_UNWRITTEN)
}

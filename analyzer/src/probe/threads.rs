//! The threads of a process, and the processors that they run on.

use heapstats_dumper::internal::sys::{self, Deadline};
use heapstats_dumper::internal::{status, thread_status};
use std::time::Duration;

/// One thread, and what the scheduler has counted for it.
#[derive(Clone, Copy)]
pub struct Thread {
    pub tid: i32,
    /// The nanoseconds that it has run for.
    pub running: u64,
}

/// The threads of process `pid`, those that have run for longest first.
pub fn all(pid: i32) -> Vec<Thread> {
    let thread = |entry: std::fs::DirEntry| {
        let figures = std::fs::read_to_string(entry.path().join("schedstat")).unwrap_or_default();
        let running = figures.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0);
        Some(Thread { tid: entry.file_name().to_str()?.parse().ok()?, running })
    };
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut threads = Vec::from_iter(entries.filter_map(thread));
    threads.sort_by_key(|thread| std::cmp::Reverse(thread.running));
    threads
}

/// The processors that are online. A thread may be bound to one that its process's first thread is not.
pub fn processors(pid: i32) -> Vec<usize> {
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").ok();
    let list = online.or_else(|| status(pid, "Cpus_allowed_list")).unwrap_or_default();
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// The time that all threads of process `pid` have spent in the kernel, and their number of minor page faults.
pub fn in_kernel(pid: i32) -> (Duration, u64) {
    let figures = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let figures = String::from_utf8_lossy(&figures);
    // The fields are counted from the end of the name. The time is in hundredths of a second.
    let field = |at| figures.rsplit(')').next()?.split_ascii_whitespace().nth(at)?.parse::<u64>().ok();
    (Duration::from_millis(10 * field(12).unwrap_or(0)), field(7).unwrap_or(0))
}

/// Does `work` on a thread of its own, and returns once the kernel has let go of all that this has traced.
pub fn run_apart<T: Send>(work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || (work(), sys::tid()))?;
        let (result, tid) = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        // A join returns while the thread is still ending.
        Deadline::after(Duration::from_secs(1)).poll(|| thread_status(sys::pid(), tid, "Pid").is_none());
        Ok(result)
    })
}

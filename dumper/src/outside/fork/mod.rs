//! Has a stopped program fork, so that the frozen copy can be read while the program runs on.
//!
//! One of its threads is made to call `clone`, through a few instructions in the `padding` after a module's code.
//! Those would also put the thread back as it was, so the program goes on even if this process is killed meanwhile.
//! `permission` rules out the programs that the call could harm, `tracee` drives a thread, and each processor has a file
//! for its instructions. `notice` takes back the one signal that the kernel may send all the same.
//!
//! The copy is a child that sends no signal, and that a plain `wait` does not see. It never runs the program's code.
//! It is not left to `init`: a supervisor that is process 1, such as PostgreSQL's, takes an unknown child for a crash.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod cpu;
mod notice;
mod padding;
pub mod permission;
mod tracee;

use crate::procfs;
use crate::stop::{State, Threads};
use crate::sys::{self, Deadline, HugePages};
use heapstats_inspect::{Address, Mapping};
use std::cell::Cell;
use std::ffi::c_long;
use std::io;
use std::thread::JoinHandle;
use std::time::Duration;
use tracee::Tracee;

/// The copy shares the table of descriptors at first, so that it never keeps one open that the program has closed.
const CLONE_FLAGS: u64 = libc::CLONE_FILES as u64;
const REAPING_FLAGS: u64 = (libc::__WCLONE | libc::WNOHANG) as u32 as u64;
/// What `ps` calls the copy. It is at the start of the padding.
const NAME: &[u8; 16] = b"heapstats-copy\0\0";
/// How long a killed copy gets to give its memory back.
const LONGEST_EXIT: Duration = Duration::from_secs(60);

/// A system call.
#[derive(Clone, Copy)]
struct Call {
    number: c_long,
    arguments: [u64; 4],
}

impl Call {
    const fn new(number: c_long, [first, second, third]: [u64; 3]) -> Self {
        Self { number, arguments: [first, second, third, 0] }
    }
}

const FORK: Call = Call::new(libc::SYS_clone, [CLONE_FLAGS, 0, 0]);
const CLOSE_ALL: Call = Call::new(libc::SYS_close_range, [0, u32::MAX as u64, libc::CLOSE_RANGE_UNSHARE as u64]);
const UNSHARE: Call = Call::new(libc::SYS_unshare, [libc::CLONE_FILES as u64, 0, 0]);

/// A frozen copy of a program. It is killed when the thread that made it ends.
pub struct Fork {
    /// Its id here.
    pub pid: i32,
    /// Its id in the program's namespace.
    inner_pid: u64,
    /// The program's id, and the memory that it had at the fork.
    parent: i32,
    image: notice::Image,
    /// The thread that finds the copy's huge pages, so that neither the pause nor a kill has to wait for that.
    huge_pages: Cell<Option<JoinHandle<Option<HugePages>>>>,
    padding: Address,
    is_killed: bool,
}

impl Fork {
    /// Has one of the stopped `threads` of process `pid` fork. There is no fork if none can without harm.
    pub fn take(pid: i32, threads: &Threads) -> io::Result<Option<Self>> {
        let without_fork = |reason: &str| {
            log::warn!("it is read without a fork, since {reason}");
            Ok(None)
        };
        let thread = match choose_thread(threads, |thread| permission::forks_in_place(pid, thread))? {
            Ok(thread) => thread,
            // Then a copy is no pause either.
            Err(_) if threads.slots().iter().all(|slot| slot.state() != State::Stopped) => return Ok(None),
            Err(reason) => return without_fork(reason),
        };
        permission::check_filters(pid, &thread)?;
        let (returned, padding) = match thread.call_and_return(|_| FORK, &padding::find(pid)?) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return without_fork(&error.to_string()),
            called => called?,
        };
        let copy = returned.child.ok_or_else(|| io::Error::other("its fork was not reported"))?;
        let (image, huge_pages) = (notice::Image::of(pid), Cell::default());
        Ok(Some(Self {
            pid: copy,
            inner_pid: returned.value,
            parent: pid,
            image,
            huge_pages,
            padding,
            is_killed: false,
        }))
    }

    /// Makes the copy the first thing to be killed, and has it give up the program's descriptors.
    pub fn isolate(&self) -> io::Result<()> {
        let copy = Tracee(self.pid);
        copy.adopt()?;
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", self.pid), "1000");
        let call = |call| copy.call(padding::entry(self.padding), call);
        // Linux has `close_range` from 5.9 on.
        if call(CLOSE_ALL).is_err() {
            call(UNSHARE)?;
            for entry in std::fs::read_dir(format!("/proc/{}/fd", self.pid))?.flatten() {
                let descriptor = entry.file_name().to_str().and_then(|name| name.parse().ok());
                descriptor.inspect(|&descriptor| _ = call(Call::new(libc::SYS_close, [descriptor, 0, 0])));
            }
        }
        let _ = call(Call::new(libc::SYS_prctl, [libc::PR_SET_NAME as u64, self.padding, 0]));
        let pid = self.pid;
        self.huge_pages.set(std::thread::Builder::new().spawn(move || HugePages::of(pid)).ok());
        Ok(())
    }

    /// Whether the copy is still there. The kernel kills it first when memory runs out.
    pub fn is_alive(&self) -> bool {
        procfs::status(self.pid, "VmRSS").is_some()
    }

    /// Kills the copy, and waits until only its entry in the table of processes is left.
    ///
    /// The program then gets back the huge pages that it has split meanwhile.
    pub fn kill(&mut self) {
        if std::mem::replace(&mut self.is_killed, true) {
            return;
        }
        // SAFETY: takes no pointers. The id is still the copy's, because this thread has not waited for its end.
        unsafe { libc::kill(self.pid, libc::SIGKILL) };
        let is_over = |status: Option<i32>| status.is_some_and(|status| !libc::WIFSTOPPED(status));
        Deadline::after(LONGEST_EXIT).poll(|| sys::stop_of(self.pid, false).map_or(true, is_over));
        let huge_pages = self.huge_pages.take().and_then(|search| search.join().ok()?);
        huge_pages.filter(|_| !self.image.is_replaced()).inspect(|pages| pages.restore(self.parent));
    }

    /// Has one of the stopped `threads` of process `pid` reap the killed copy. Returns false if none was stopped.
    pub fn reap(&self, pid: i32, threads: &Threads) -> io::Result<bool> {
        let Ok(thread) = choose_thread(threads, |_| true)? else { return Ok(false) };
        permission::check_filters(pid, &thread)?;
        let reap = || {
            // The copy's tracer must wait for it first.
            let _ = sys::wait_for(self.pid, libc::WNOHANG);
            let call = Call::new(libc::SYS_wait4, [self.inner_pid, 0, REAPING_FLAGS]);
            match thread.call_and_return(|_| call, &padding::find(pid)?) {
                // The program ignores its children, or has reaped this one itself.
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => Ok(()),
                called => called.map(drop),
            }
        };
        if self.image.is_replaced() { notice::without_signal(pid, threads, thread, reap) } else { reap() }
            .map(|()| true)
    }
}

/// The stopped thread that is safest to borrow, or why there is none. One in a system call is best.
///
/// Only a thread whose children `stay_in_namespace` will do.
fn choose_thread(
    threads: &Threads,
    stay_in_namespace: impl Fn(&Tracee) -> bool,
) -> io::Result<Result<Tracee, &'static str>> {
    let stopped = threads.slots().iter().filter(|slot| slot.state() == State::Stopped && !slot.has_signal());
    let mut best = Err("its threads were all taking signals just then");
    for thread in stopped.map(|slot| Tracee(slot.tid)) {
        let is_in_call = cpu::is_in_call(&thread, &thread.registers()?);
        let verdict = match () {
            () if !is_in_call && best.is_ok() => continue,
            () if !is_in_call && !cpu::CALLS_KEEP_VECTORS => Err("none of its threads is in a system call"),
            () if thread.dispatches_calls() == Some(true) => Err("it uses Syscall User Dispatch"),
            () if !stay_in_namespace(&thread) => Err("its children go into another namespace"),
            () if is_in_call => return Ok(Ok(thread)),
            () => Ok(thread),
        };
        best = best.or(verdict);
    }
    Ok(best)
}

/// Whether a fork does not get the bytes of `mapping`.
pub fn is_left_out(mapping: &Mapping) -> bool {
    mapping.has_flag("dc") || mapping.has_flag("wf")
}

/// Turns the `mappings` of a fork into those of the program, which were `earlier` just before it.
///
/// A fork has no entries for the pages of files, and it halves each page's share.
pub fn restore_sizes(mappings: &mut [Mapping], earlier: &[Mapping]) {
    for mapping in mappings {
        let first = earlier.partition_point(|old| old.end <= mapping.start);
        let overlapping = earlier[first..].iter().take_while(|old| old.start < mapping.end && old.path == mapping.path);
        let (mut of_files, mut of_others) = (0, 0);
        for old in overlapping.filter(|old| old.start >= mapping.start || old.end <= mapping.end) {
            of_files += old.rss.saturating_sub(old.resident - old.swap);
            of_others += old.rss.saturating_sub(old.pss);
        }
        mapping.rss = (mapping.resident - mapping.swap + of_files).min(mapping.end - mapping.start);
        mapping.pss = mapping.rss.saturating_sub(of_others);
    }
}

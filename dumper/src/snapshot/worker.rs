//! The forked copy of the program, which captures its own memory.

use super::folders::Folders;
use super::mailbox::Mailbox;
use super::outcome::Outcome;
use super::workspace::Workspace;
use super::{divert, faults, publish};
use crate::arena;
use crate::capture::{self, Subject};
use crate::process::{Locator, Mapping, Memory, Stopped, Thread, procfs};
use crate::stop::State;
use crate::sys::{self, Cause, syscall};
use crate::tracker::shadow;
use crate::walkers::tracked::Table;
use heapstats_format::{Info, figure, units};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::{Instant, SystemTime};

/// The worker's exit status if a later snapshot is likely to be better.
pub const UNSETTLED: i32 = 5;

/// All that a worker is told before it is forked.
pub struct Job<'a> {
    pub workspace: &'static Workspace,
    pub folders: &'a Folders,
    pub pid: i32,
    /// The least number for the file's name.
    pub sequence: u32,
    /// Whether to read debug info.
    pub typed: bool,
    pub started: Instant,
    /// Whether to go on with a heap that is in the middle of a change.
    pub insists: bool,
    pub mailbox: &'a Mailbox,
}

/// Ends a worker whose snapshot is not wanted, and reaps it.
pub fn dismiss(worker: i32) {
    // SAFETY: takes no pointers, and the id is that of a child that has not been reaped.
    let _ = unsafe { syscall!(SYS_kill, worker, libc::SIGKILL) };
    let _ = sys::wait_for(worker, 0);
}

/// The whole life of a worker, from the fork on. The program has been waiting since `paused`.
pub fn run(job: &Job, paused: Instant) -> ! {
    if !job.mailbox.is_chosen() {
        sys::exit(0);
    }
    let pause = paused.elapsed();
    // SAFETY: a fork has one thread, and this one drops nothing of the program's. The calls take no pointers that
    // do not outlive them.
    unsafe {
        arena::activate();
        divert::activate();
        let _ = syscall!(SYS_prctl, libc::PR_SET_NAME, c"heapstats".as_ptr());
        // A real-time program must not hand its priority to seconds of our work.
        let _ = syscall!(SYS_sched_setscheduler, 0, libc::SCHED_OTHER, std::ptr::from_ref(&0));
    }
    faults::install();
    // If memory runs out, the kernel should take this process and spare the program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut info = procfs::info(job.pid);
    info.figures.push((figure::PAUSE_MICROSECONDS.into(), pause.as_micros() as u64));
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| dump(job, info)));
    let Ok(outcome) = outcome else { sys::exit(faults::CRASHED) };
    // SAFETY: this is the chosen worker.
    unsafe { job.mailbox.replace_outcome(outcome) };
    sys::exit(0)
}

fn dump(job: &Job, info: Info) -> Outcome {
    let subject = match subject(job, info) {
        Ok(subject) => subject,
        Err(error) => {
            return Outcome::failure(format_args!("cannot read /proc/self/smaps: {}; mount /proc", Cause(&error)));
        }
    };
    if !subject.heap.faults.is_empty() && !job.insists {
        sys::exit(UNSETTLED);
    }
    let folder = job.folders.dumps.path();
    match publish::write(folder, job.pid, job.sequence, |file| {
        capture::write_image(&subject, job.typed, file).map(drop)
    }) {
        Ok((sequence, path)) => {
            job.folders
                .keep
                .inspect(|&(keep, since)| publish::prune(folder, job.pid, sequence.saturating_sub(keep.get()), since));
            let mut outcome = Outcome { succeeded: true, sequence, ..Outcome::failure(format_args!("")) };
            outcome.text.push(path.as_os_str().as_bytes());
            outcome
        }
        Err(error) => Outcome::failure(format_args!(
            "cannot write to {}: {}; mend that, or choose another folder with --dir or HEAPSTATS_DIR",
            folder.display(),
            Cause(&error)
        )),
    }
}

fn subject(job: &Job, mut info: Info) -> io::Result<Subject<'static>> {
    let mut mappings = procfs::mappings("self")?;
    let own = job.workspace.ranges().into_iter().chain([job.mailbox.range()]);
    mappings.retain(|mapping| !mapping.has_flag("dc"));
    let readable: Vec<_> = mappings.iter().filter(|mapping| mapping.is_plain_memory()).map(Mapping::range).collect();
    faults::tolerate(readable.clone());
    // SAFETY: the ranges stay mapped, and what faults reads as zeros. The few bytes that this process still writes,
    // in its workspace and its own statics, are left out of the scan.
    let memory = unsafe { Memory::of_this_process(&readable) };
    info.time_ms = units::milliseconds(SystemTime::now() - job.started.elapsed());
    info.notes.extend(
        (!job.typed).then(|| {
            "Reading the debug info failed, so objects have no types. Please report this to heapstats.".into()
        }),
    );
    let ours = shadow::tops().chain(own).chain(arena::state()).chain(faults::state()).collect();
    let files = Locator::of_process("self", job.folders.debug.path());
    let tracker = Table::own(&memory);
    Ok(Subject::new(Stopped { info, memory, mappings, threads: threads(job), ours, files }, tracker, &[]))
}

fn threads(job: &Job) -> Vec<Thread> {
    let slots = job.workspace.threads.slots().iter().enumerate().filter(|(_, slot)| slot.state() != State::Gone);
    let threads = slots.map(|(index, slot)| Thread {
        tid: slot.tid,
        name: procfs::thread_name(job.pid, slot.tid),
        registers: slot.registers().filter(|_| !job.mailbox.has_woken(index)),
    });
    threads.collect()
}

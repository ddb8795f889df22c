//! The forked copy of the program, which captures its own memory.

use super::folders::Folders;
use super::mailbox::Mailbox;
use super::outcome::{Failure, Outcome};
use super::workspace::Workspace;
use super::{faults, malloc_redirect, own_memory, publish, supervisor};
use crate::guard::{self, Attempt, Guard};
use crate::pager::{self, Limits, Store};
use crate::stop::State;
use crate::sys::{self, Cause, RawFile, syscall};
use crate::tracker::{BEACON, shadow};
use crate::{arena, procfs};
use heapstats_format::facts::Note;
use heapstats_format::{Info, figure};
use heapstats_inspect::{Address, FileLocator, HintError, Hints, Inspection, Thread};
use heapstats_notation::units;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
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
    pub attempt: Attempt,
    /// Whether an earlier worker has crashed.
    pub has_crashed: bool,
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
///
/// `program_memory` is the program's `mem` file, for the mappings that a fork does not get.
pub fn run(job: &Job, paused: Instant, program_memory: Option<RawFile>, guard: Guard) -> ! {
    if !job.mailbox.is_chosen() {
        sys::exit(0);
    }
    let pause = paused.elapsed();
    // SAFETY: a fork has one thread, and this one drops nothing of the program's. The calls take no pointers that
    // do not outlive them.
    unsafe {
        arena::activate();
        malloc_redirect::activate();
        let _ = syscall!(SYS_prctl, libc::PR_SET_NAME, c"heapstats".as_ptr());
        // A real-time program must not hand its priority to seconds of our work.
        let _ = syscall!(SYS_sched_setscheduler, 0, libc::SCHED_OTHER, std::ptr::from_ref(&0));
    }
    let guard = Arc::new(guard);
    if let Err(error) = start_watching(job, &guard) {
        finish(job, Outcome::failure(format_args!("{}", Failure::CannotStart(error))));
    }
    faults::install();
    start_pager(job, guard);
    // The program's logger may want a lock that some thread held at the fork.
    log::set_max_level(log::LevelFilter::Off);
    // SAFETY: the descriptor is open, and its only other owner is forgotten.
    let program_memory = program_memory.map(|file| unsafe { File::from_raw_fd(std::mem::ManuallyDrop::new(file).0) });
    // If the guard is too late, the kernel should take this process and spare the program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut info = procfs::info(job.pid);
    // Otherwise the pause ends only after the image is written.
    if !job.mailbox.holds.load(SeqCst) {
        info.figures.push((figure::PAUSE_MICROSECONDS.into(), pause.as_micros() as u64));
    }
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| dump(job, info, program_memory)));
    finish(job, outcome.unwrap_or_else(|_| sys::exit(faults::CRASHED)))
}

/// Tells the supervisor the `outcome`, and ends the chosen worker.
fn finish(job: &Job, outcome: Outcome) -> ! {
    // SAFETY: this is the chosen worker.
    unsafe { job.mailbox.replace_outcome(outcome) };
    sys::exit(0)
}

/// Starts the thread that ends this process when the `guard` says so. Like the supervisor, libc does not know of it.
fn start_watching(job: &Job, guard: &Guard) -> io::Result<()> {
    extern "C" fn watch(arguments: *mut c_void) -> c_int {
        // SAFETY: they are the `arguments` below, which are never freed, and `run` never returns.
        let (job, guard) = unsafe { *arguments.cast::<(&Job, &Guard)>() };
        guard.watch().inspect(|&shortage| job.mailbox.set_shortage(shortage));
        sys::exit(0)
    }
    static ID: AtomicU32 = AtomicU32::new(0);
    let (stack, arguments) = (vec![0u128; 4096].leak().as_mut_ptr_range().end, Box::into_raw(Box::new((job, guard))));
    let storage = crate::arch::thread_pointer();
    // SAFETY: the stack is the thread's alone. It blocks all signals, and uses neither the arena nor the storage.
    sys::check(unsafe { libc::clone(watch, stack.cast(), supervisor::FLAGS, arguments.cast(), &ID, storage, &ID) })
        .map(drop)
}

/// Keeps this process's arrays within what the `guard` allows.
fn start_pager(job: &Job, guard: Arc<Guard>) {
    let program_size = guard::resident().anonymous;
    let store = Arc::new(Store::new(&[job.folders.dumps.path(), "/var/tmp".as_ref(), "/tmp".as_ref()], program_size));
    let is_patient = !job.attempt.is_typed;
    // `faults` has the handler.
    pager::start(Limits { guard, most_resident: None, store, program_size, is_patient, catch_faults: || {} });
}

fn dump(job: &Job, info: Info, program_memory: Option<File>) -> Outcome {
    let inspection = match inspect(job, info, program_memory) {
        Ok(inspection) => inspection,
        Err(error) => {
            return Outcome::failure(format_args!("cannot read /proc/self/smaps: {}; mount /proc", Cause(&error)));
        }
    };
    if !inspection.faults().is_empty() && !job.insists {
        sys::exit(UNSETTLED);
    }
    let folder = job.folders.dumps.path();
    match publish::write(folder, job.pid, job.sequence, |file| inspection.trace().write(pager::Writer(file)).map(drop))
    {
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

/// Finds the heap in this process's copy of the program.
fn inspect(job: &Job, info: Info, program_memory: Option<File>) -> io::Result<Inspection> {
    let mut snapshot = own_memory::snapshot(job.pid, program_memory)?;
    snapshot.info = Info { time_ms: units::milliseconds(SystemTime::now() - job.started.elapsed()), ..info };
    snapshot.threads = threads(job);
    (snapshot.reads_debug_info, snapshot.memory_limit) = (job.attempt.is_typed, pager::budget());
    let why_untyped = if job.has_crashed { Note::TypingFailed } else { Note::NoMemoryForTypes };
    snapshot.notes.extend((!job.attempt.is_typed).then_some(why_untyped));
    let own = job.workspace.ranges().chain([job.mailbox.range()]);
    snapshot.ours = shadow::directories().chain(own).chain(arena::state()).chain(faults::state()).collect();
    snapshot.preferred_beacon = Some(&raw const BEACON as Address);
    let mut files = FileLocator::default();
    let debug_folders = std::env::split_paths(job.folders.debug.path());
    files.debug_folders = debug_folders.filter(|folder| folder.components().next().is_some()).collect();
    snapshot.files = procfs::locate_files("self", files);
    let hints = read_hints(job.folders.hints.path(), &mut snapshot.notes);
    Ok(Inspection::new(snapshot).with_hints(hints).with_values(job.folders.keeps_values))
}

/// The hints at `path`. The file may have been changed for the worse since the start, and that must not cost the dump.
fn read_hints(path: &Path, notes: &mut Vec<Note>) -> Hints {
    let hints = if path.as_os_str().is_empty() { Ok(Hints::default()) } else { Hints::read(path) };
    hints.unwrap_or_else(|error| {
        let (line, cause) = match &error {
            HintError::Syntax { line, expected } => (*line, format!("expected {expected}")),
            HintError::Unreadable(error) => (1, Cause(error).to_string()),
            _ => (1, error.to_string()),
        };
        notes.push(Note::HintUnused {
            file: path.display().to_string(),
            line,
            reason: format!("{cause}, so no hint of the file is used"),
        });
        Hints::default()
    })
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

//! The thread that sees a dump through. It exists only while there is one, and libc never learns of it,
//! so a single-threaded program keeps its lock-free malloc.

use super::cause::Cause;
use super::sys::{self, Deadline, Text};
use super::worker::{self, Job};
use super::workspace::Handle;
use super::{arena, faults, stderr, stop_by_ptrace, stop_by_signal};
use crate::process::arch;
use crate::settings::Folders;
use crate::tracker::gate;
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long threads get to stop. One that is stuck in the kernel never does.
const PATIENCE: Duration = Duration::from_millis(500);

/// Snapshots to take of a heap that is in the middle of a change.
const TRIES: u32 = 4;

/// The supervisor's thread id. The kernel clears it when the thread is off its stack.
static ALIVE: AtomicU32 = AtomicU32::new(0);
/// The number in the name of the last dump.
static SEQUENCE: AtomicU32 = AtomicU32::new(0);

/// In the child of the program's own fork.
pub fn reset() {
    [&ALIVE, &SEQUENCE].into_iter().for_each(|word| word.store(0, SeqCst));
    stop_by_signal::release();
}

/// The thread that asked for the dump, while it waits.
pub struct Caller<'a> {
    tid: i32,
    thread_pointer: u64,
    context: Option<&'a libc::ucontext_t>,
    /// Set if it waits for the file, not just for the snapshot.
    wants: Option<(&'a Folders, *mut Outcome)>,
    waiting: AtomicU32,
}

impl<'a> Caller<'a> {
    pub fn new(context: Option<&'a libc::ucontext_t>, wants: Option<(&'a Folders, *mut Outcome)>) -> Self {
        Self { tid: sys::tid(), thread_pointer: arch::thread_pointer(), context, wants, waiting: AtomicU32::new(1) }
    }

    pub fn wait(&self) {
        sys::wait_while(&self.waiting, 1, None);
    }

    /// # Safety
    /// `caller` must still be waiting. It is gone afterwards.
    unsafe fn wake(caller: *const Self) {
        // SAFETY: the caller's promise.
        let waiting = unsafe { &raw const (*caller).waiting };
        // SAFETY: as above; this is the last access.
        unsafe { (*waiting).store(0, SeqCst) };
        sys::wake_all(waiting);
    }
}

/// How a dump ended. Zeros are a valid one: a failure without words.
pub struct Outcome {
    pub succeeded: bool,
    pub sequence: u32,
    /// The file's path, or what went wrong.
    pub text: Text<2560>,
}

impl Outcome {
    pub fn failure(message: std::fmt::Arguments) -> Self {
        Self { succeeded: false, sequence: 0, text: Text::new(message) }
    }
}

pub fn cannot_start(error: &io::Error) -> Text<200> {
    Text::new(format_args!(
        "cannot start a copy of the process: {}; free some memory or raise the limits",
        Cause(error)
    ))
}

/// For whoever has just set `RUNNING`. A `caller` must then wait.
pub fn start(caller: Option<&Caller>) -> io::Result<()> {
    use libc::{CLONE_CHILD_CLEARTID, CLONE_FILES, CLONE_FS, CLONE_PARENT_SETTID, CLONE_SETTLS, CLONE_SIGHAND};
    let workspace = Handle::get()?;
    while let previous @ 1.. = ALIVE.load(SeqCst) {
        sys::wait_while(&ALIVE, previous, None);
    }
    let thread = libc::CLONE_VM | libc::CLONE_THREAD | libc::CLONE_SYSVSEM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND;
    let flags = thread | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    let caller = caller.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut().cast();
    // The new thread inherits the mask, and must never run a handler of the program.
    let _blocked = sys::SignalsBlocked::new();
    let stack = workspace.supervisor_stack_top().cast();
    // SAFETY: the stack and the thread-local storage are ours, and the previous supervisor has left them.
    sys::check(unsafe { libc::clone(supervise, stack, flags, caller, &ALIVE, workspace.thread_pointer(), &ALIVE) })
        .map(drop)
}

extern "C" fn supervise(caller: *mut c_void) -> c_int {
    let mut caller: *const Caller = caller.cast();
    loop {
        // SAFETY: a caller waits until it is woken, and `caller` is null from then on.
        let wants = unsafe { caller.as_ref() }.and_then(|caller| caller.wants);
        let folders = wants.map(|(folders, _)| folders).or(super::folders()).unwrap_or(&Folders::EMPTY);
        let (mut typed, mut tries) = (true, 1);
        let outcome = loop {
            match dump(&mut caller, folders, typed, tries >= TRIES) {
                Ok(outcome) => break outcome,
                Err(Retry::Later) => tries += 1,
                // Broken debug info may cost the types, but not the dump.
                Err(Retry::Untyped) if typed => typed = false,
                Err(Retry::Untyped) => {
                    break Outcome::failure(format_args!(
                        "the dumping process crashed; please report this to heapstats"
                    ));
                }
            }
        };
        SEQUENCE.fetch_max(outcome.sequence, SeqCst);
        match wants {
            // SAFETY: such a caller waits until now, and does not touch its outcome meanwhile.
            Some((_, wanted)) => unsafe { wanted.write(outcome) },
            None if outcome.succeeded => {}
            None => stderr::report(outcome.text.bytes()),
        }
        if !caller.is_null() {
            // SAFETY: it has not been woken yet.
            unsafe { Caller::wake(std::mem::take(&mut caller)) };
        }
        if !super::take_pending() {
            return 0;
        }
    }
}

enum Retry {
    Later,
    Untyped,
}

/// Wakes a caller that only waits for the snapshot.
fn dump(caller: &mut *const Caller, folders: &Folders, typed: bool, insists: bool) -> Result<Outcome, Retry> {
    let failed = |error: io::Error| {
        let mut outcome = Outcome::failure(format_args!(""));
        outcome.text.push(cannot_start(&error).bytes());
        Ok(outcome)
    };
    let (workspace, shared) =
        match Handle::get().and_then(|workspace| Ok((workspace, sys::map(size_of::<Outcome>(), libc::MAP_SHARED)?))) {
            Ok(mapped) => mapped,
            Err(error) => return failed(error),
        };
    let (pid, sequence, started) = (sys::pid(), SEQUENCE.load(SeqCst) + 1, Instant::now());
    gate::close();
    let job = Job { workspace, folders, pid, sequence, typed, started, insists, outcome: shared.cast() };
    // SAFETY: as in `supervise`.
    let waiting = unsafe { caller.as_ref() };
    let forked = snapshot(&job, waiting);
    gate::open();
    if waiting.is_some_and(|caller| caller.wants.is_none()) {
        // SAFETY: it has not been woken yet.
        unsafe { Caller::wake(std::mem::take(caller)) };
    }
    let status = forked.and_then(|worker| sys::wait_for(worker, 0));
    // SAFETY: the page holds zeros or the worker's outcome, and the worker is gone.
    let outcome = unsafe {
        let outcome = job.outcome.read();
        sys::unmap(shared, size_of::<Outcome>());
        outcome
    };
    if !outcome.succeeded {
        super::publish::remove_leftover(folders.dumps.path(), pid);
    }
    let message = match status.map(Option::unwrap_or_default) {
        Err(error) => return failed(error),
        _ if !outcome.text.bytes().is_empty() => return Ok(outcome),
        Ok(status) if libc::WIFSIGNALED(status) => {
            "the dumping process was killed, perhaps for lack of memory; free some and try again"
        }
        Ok(status) if libc::WEXITSTATUS(status) == faults::CRASHED => return Err(Retry::Untyped),
        Ok(status) if libc::WEXITSTATUS(status) == worker::UNSETTLED => return Err(Retry::Later),
        Ok(status) if libc::WEXITSTATUS(status) == arena::OUT_OF_MEMORY && typed => return Err(Retry::Untyped),
        Ok(_) => "too little memory for the dumping process; free some or raise `ulimit -v`",
    };
    Ok(Outcome::failure(format_args!("{message}")))
}

struct Helper<'a> {
    job: &'a Job<'a>,
    supervisor: i32,
    by_ptrace: bool,
    /// The worker. Missing if the threads could not be stopped.
    forked: Option<io::Result<i32>>,
}

/// Stops the threads, forks and lets them go. Returns the worker.
fn snapshot(job: &Job, caller: Option<&Caller>) -> io::Result<i32> {
    let attempt = |by_ptrace: bool| {
        job.workspace.clear();
        if let Some((caller, context)) = caller.and_then(|caller| Some((caller, caller.context?))) {
            job.workspace.add(caller.tid, Some(arch::from_context(context, caller.thread_pointer)));
        }
        let mut helper = Helper { job, supervisor: sys::tid(), by_ptrace, forked: None };
        // No exit signal. This thread sleeps until the helper ends, so they can share thread-local storage.
        let (stack, flags) = (job.workspace.helper_stack_top().cast(), libc::CLONE_VM | libc::CLONE_VFORK);
        // SAFETY: the stack is ours, and `helper` outlives the process that gets it.
        let started = sys::check(unsafe { libc::clone(help, stack, flags, (&raw mut helper).cast()) });
        match started.and_then(|id| sys::wait_for(id, 0)) {
            Ok(_) => helper.forked,
            Err(error) => Some(Err(error)),
        }
    };
    if stop_by_ptrace::is_safe() {
        let _permission = stop_by_ptrace::Permission::grant();
        if let Some(forked) = attempt(true) {
            return forked;
        }
    }
    stop_by_signal::install();
    let forked = attempt(false);
    stop_by_signal::release();
    forked.unwrap_or(Err(io::ErrorKind::Interrupted.into()))
}

extern "C" fn help(helper: *mut c_void) -> c_int {
    // SAFETY: the supervisor sleeps until this process ends.
    let helper = unsafe { &mut *helper.cast::<Helper>() };
    let (job, deadline) = (helper.job, Deadline::after(PATIENCE));
    sys::close_all_descriptors();
    faults::forbid_core_files();
    let stop = if helper.by_ptrace { stop_by_ptrace::stop } else { stop_by_signal::stop };
    // Without /proc no thread can be found; the worker says so.
    if stop(job.workspace, job.pid, helper.supervisor, deadline).is_ok() || !helper.by_ptrace {
        // SAFETY: a plain fork, as a sibling so that the supervisor can reap it. No fork handler runs, which is why
        // the worker keeps away from libc's locks.
        match sys::check(unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT, 0usize, 0usize, 0usize, 0usize) })
        {
            Ok(0) => worker::run(job),
            forked => helper.forked = Some(forked.map(|worker| worker as i32)),
        }
    }
    if helper.by_ptrace {
        stop_by_ptrace::release(job.workspace);
    }
    0
}

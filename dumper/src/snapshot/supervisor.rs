//! The thread that sees a dump through. It exists only while there is one, and libc never learns of it,
//! so a single-threaded program keeps its lock-free malloc.

use super::folders::Folders;
use super::mailbox::MappedMailbox;
use super::outcome::{Failure, Outcome};
use super::worker::{self, Job};
use super::workspace::Workspace;
use super::{faults, handler, hangup, helper, publish, stderr};
use crate::arch;
use crate::arena;
use crate::guard::Attempt;
use crate::stop::by_signal;
use crate::sys;
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Instant;

/// The flags of the `clone` that starts the supervisor. They are those of `pthread_create`, which sandboxes expect.
pub const FLAGS: c_int = {
    use libc::*;
    let shared = CLONE_VM | CLONE_THREAD | CLONE_SYSVSEM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND;
    shared | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID
};

/// Snapshots to take of a heap that is in the middle of a change.
const TRIES: u32 = 4;

/// The supervisor's thread id. The kernel clears it when the thread is off its stack.
static ALIVE: AtomicU32 = AtomicU32::new(0);
/// The number in the name of the last dump.
static SEQUENCE: AtomicU32 = AtomicU32::new(0);

/// Forgets the parent's dumps, in the child of the program's own fork.
pub fn reset() {
    [&ALIVE, &SEQUENCE].into_iter().for_each(|word| word.store(0, SeqCst));
    by_signal::release();
}

/// The thread that asked for the dump, while it waits.
pub struct Caller<'a> {
    pub tid: i32,
    pub thread_pointer: u64,
    /// Where a signal interrupted it, if one did.
    pub context: Option<&'a libc::ucontext_t>,
    /// Set if it waits for the file, not just for the snapshot.
    wants: Option<(&'a Folders, *mut Outcome)>,
    waiting: AtomicU32,
}

impl<'a> Caller<'a> {
    /// Describes the calling thread. `wants` has its folders and the place for the outcome, if it waits for the file.
    pub fn new(context: Option<&'a libc::ucontext_t>, wants: Option<(&'a Folders, *mut Outcome)>) -> Self {
        Self { tid: sys::tid(), thread_pointer: arch::thread_pointer(), context, wants, waiting: AtomicU32::new(1) }
    }

    /// Sleeps until the supervisor is done with this caller.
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

/// Starts the supervisor. Only for whoever has just set `RUNNING`. A `caller` must then wait.
pub fn start(caller: Option<&Caller>) -> io::Result<()> {
    let workspace = Workspace::get()?;
    while let previous @ 1.. = ALIVE.load(SeqCst) {
        sys::wait_while(&ALIVE, previous, None);
    }
    let caller = caller.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut().cast();
    // The new thread inherits the mask, and must never run a handler of the program.
    let _blocked = sys::SignalsBlocked::new();
    let stack = workspace.supervisor_stack_top().cast();
    // SAFETY: the stack and the thread-local storage are ours, and the previous supervisor has left them.
    sys::check(unsafe { libc::clone(supervise, stack, FLAGS, caller, &ALIVE, workspace.thread_pointer(), &ALIVE) })
        .map(drop)
}

extern "C" fn supervise(caller: *mut c_void) -> c_int {
    let mut caller: *const Caller = caller.cast();
    loop {
        // SAFETY: a caller waits until it is woken, and `caller` is null from then on.
        let wants = unsafe { caller.as_ref() }.and_then(|caller| caller.wants);
        let folders = wants.map(|(folders, _)| folders).or(Folders::installed()).unwrap_or(&Folders::EMPTY);
        let outcome = dump_with_retries(&mut caller, folders);
        let outcome = outcome.unwrap_or_else(|failure| Outcome::failure(format_args!("{failure}")));
        SEQUENCE.fetch_max(outcome.sequence, SeqCst);
        match wants {
            // SAFETY: such a caller waits until now, and does not touch its outcome meanwhile.
            Some((_, wanted)) => unsafe { wanted.write(outcome) },
            None if outcome.succeeded => {}
            None => stderr::report_failure(&outcome.text),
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

fn dump_with_retries(caller: &mut *const Caller, folders: &Folders) -> Result<Outcome, Failure> {
    let (mut attempt, mut has_crashed, mut tries) = (Attempt::FIRST, false, 1);
    loop {
        match dump(caller, folders, &mut attempt, has_crashed, tries >= TRIES) {
            Ok(Some(outcome)) => return Ok(outcome),
            Ok(None) => tries += 1,
            Err(Failure::GaveWay(shortage)) => attempt = attempt.after(shortage).ok_or(Failure::GaveWay(shortage))?,
            // Broken or huge debug info may cost the types, but not the dump.
            Err(failure @ (Failure::Crashed | Failure::OutOfMemory)) if attempt.is_typed => {
                (attempt.is_typed, has_crashed) = (false, matches!(failure, Failure::Crashed));
            }
            Err(failure) => return Err(failure),
        }
    }
}

/// Takes one snapshot, and waits for its worker. There is no outcome if the heap was in the middle of a change.
///
/// Wakes a caller that only waits for the snapshot. The `attempt` holds the program if memory was too short not to.
fn dump(
    caller: &mut *const Caller,
    folders: &Folders,
    attempt: &mut Attempt,
    has_crashed: bool,
    insists: bool,
) -> Result<Option<Outcome>, Failure> {
    let workspace = Workspace::get().map_err(Failure::CannotStart)?;
    let mailbox = &*MappedMailbox::new().map_err(Failure::CannotStart)?;
    let (pid, sequence, started) = (sys::pid(), SEQUENCE.load(SeqCst) + 1, Instant::now());
    let job = Job { workspace, folders, pid, sequence, attempt: *attempt, has_crashed, started, insists, mailbox };
    // SAFETY: as in `supervise`.
    let waiting = unsafe { caller.as_ref() };
    let forked = helper::snapshot(&job, waiting);
    if waiting.is_some_and(|caller| caller.wants.is_none()) {
        // SAFETY: it has not been woken yet.
        unsafe { Caller::wake(std::mem::take(caller)) };
    }
    let worker = forked?;
    attempt.holds = mailbox.holds.load(SeqCst);
    let _huge_pages = super::huge_pages::Kept::note(worker, workspace);
    if hangup::is_confirmed(workspace.helper_stack_top()) {
        worker::dismiss(worker);
        handler::die_of(libc::SIGHUP);
    }
    let status = sys::wait_for(worker, 0).map_err(Failure::CannotStart)?.unwrap_or_default();
    // SAFETY: the worker has ended.
    let outcome = unsafe { mailbox.replace_outcome(Outcome::failure(format_args!(""))) };
    if !outcome.succeeded {
        publish::remove_leftover(folders.dumps.path(), pid);
    }
    if !outcome.text.bytes().is_empty() {
        return Ok(Some(outcome));
    }
    if let Some(shortage) = mailbox.shortage() {
        return Err(Failure::GaveWay(shortage));
    }
    match libc::WEXITSTATUS(status) {
        _ if libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGSYS => Err(Failure::KilledBySandbox),
        _ if libc::WIFSIGNALED(status) => Err(Failure::Killed),
        worker::UNSETTLED => Ok(None),
        arena::OUT_OF_MEMORY => Err(Failure::OutOfMemory),
        faults::CRASHED => Err(Failure::Crashed),
        _ => Err(Failure::Killed),
    }
}

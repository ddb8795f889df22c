//! Taking a dump from inside the program. Nothing here takes a lock or calls the program's allocator.
//!
//! 1. The signal, the `schedule` or `dump()` asks for one. Unless the program's `sandbox` would punish it, that starts
//!    the `supervisor`: a bare thread that libc does not know of.
//! 2. The supervisor starts a `helper` process in the same memory, which holds the other threads still, forks, and lets
//!    them go. The program runs on from here.
//! 3. The fork is the `worker`. It captures its copy of the heap, and `publish`es the file.
//! 4. The supervisor reaps it, reports a failure, and ends, unless more signals have come.
//!
//! Helper and worker send no signal when they end, and a plain `wait` does not see them.
//!
//! The `handler` decides whether a signal asks for a dump, or is the program's own, as a `hangup` is. Under
//! `heapstats run` the `listener` takes the signal, and the program gets its own under an `alias`.

pub mod alias;
mod faults;
pub mod folders;
pub mod handler;
mod hangup;
mod helper;
mod huge_pages;
pub mod listener;
mod mailbox;
pub mod malloc_redirect;
mod outcome;
mod own_memory;
pub mod publish;
pub mod sandbox;
pub mod schedule;
pub mod stderr;
mod supervisor;
mod thread_storage;
mod worker;
pub mod workspace;

use crate::Error;
use crate::sys::{self, Deadline};
use crate::tracker::gate;
use folders::Folders;
use outcome::{Failure, Outcome};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use supervisor::Caller;

const RUNNING: u32 = 1;
/// Another dump is wanted after this one.
const PENDING: u32 = 2;

static STATE: AtomicU32 = AtomicU32::new(0);
/// The process that all this state is about.
static OWNER: AtomicI32 = AtomicI32::new(0);
/// The process that the owner is a fork of, or 0.
static FORKED_FROM: AtomicI32 = AtomicI32::new(0);

/// Notes what a dump will need to know of the program's start. Call it before the first, outside a signal handler.
fn prepare() {
    extern "C" fn start_afresh() {
        FORKED_FROM.store(OWNER.swap(sys::pid(), SeqCst), SeqCst);
        STATE.store(0, SeqCst);
        gate::reset();
        supervisor::reset();
        schedule::reset();
        listener::start_afresh();
    }
    static PREPARED: AtomicBool = AtomicBool::new(false);
    if !PREPARED.swap(true, SeqCst) {
        OWNER.store(sys::pid(), SeqCst);
        stderr::remember();
        hangup::remember_terminal();
        sandbox::accept_present_filters();
        // SAFETY: the handler takes no lock and does not allocate.
        unsafe { libc::pthread_atfork(None, None, Some(start_afresh)) };
    }
}

/// Whether this crate's statics are about the calling process. They are not in a child that was made without libc's
/// `fork`, which may even share them with its parent.
pub fn is_owner() -> bool {
    OWNER.load(SeqCst) == sys::pid()
}

/// Whether `pid` is this process, or the one that it is a fork of.
fn is_same_program(pid: i32) -> bool {
    pid != 0 && [sys::pid(), FORKED_FROM.load(SeqCst)].contains(&pid)
}

fn is_running() -> bool {
    STATE.load(SeqCst) != 0
}

/// Starts a dump and returns once its snapshot is taken; or, during a dump, asks for one more.
/// `context` is where a signal interrupted this thread.
fn request(context: Option<&libc::ucontext_t>) {
    let _errno = sys::KeptErrno::new();
    // A thread that gives its registers is not stopped, so no other handler may run in it.
    let _blocked = context.map(|_| sys::SignalsBlocked::new());
    if let Err(refusal) = sandbox::check() {
        return stderr::report_failure(&Failure::Sandbox(refusal));
    }
    let update = |state| Some(if state == 0 { RUNNING } else { RUNNING | PENDING });
    if STATE.fetch_update(SeqCst, SeqCst, update) != Ok(0) {
        return;
    }
    let caller = Caller::new(context, None);
    let caller = (!gate::may_be_inside()).then_some(&caller);
    match (supervisor::start(caller), caller) {
        (Ok(()), Some(caller)) => caller.wait(),
        (Ok(()), None) => {}
        (Err(error), _) => {
            stderr::report_failure(&Failure::CannotStart(error));
            STATE.store(0, SeqCst);
        }
    }
}

/// Takes a dump, and returns its path once the file is whole.
pub fn dump_and_wait(folders: &Folders) -> Result<PathBuf, Error> {
    let outcome = outcome_of_dump(folders);
    match outcome.succeeded {
        true => Ok(std::ffi::OsStr::from_bytes(outcome.text.bytes()).into()),
        false => Err(Error::failed(String::from_utf8_lossy(outcome.text.bytes()))),
    }
}

/// Like [`dump_and_wait`] for the preload library, which may not allocate. The dump goes into `folder`.
pub fn dump_into(folder: &[u8]) -> Outcome {
    match folders::FixedPath::new(folder) {
        Some(dumps) => outcome_of_dump(&Folders { dumps, keep: None, ..Folders::from_environment() }),
        None => Outcome::failure(format_args!("the folder's name is too long")),
    }
}

fn outcome_of_dump(folders: &Folders) -> Outcome {
    prepare();
    if let Err(refusal) = sandbox::check() {
        return Outcome::failure(format_args!("{}", Failure::Sandbox(refusal)));
    }
    while let Err(state) = STATE.compare_exchange(0, RUNNING, SeqCst, SeqCst) {
        sys::wait_while(&STATE, state, Some(Deadline::after(Duration::from_millis(100))));
    }
    let mut outcome = Outcome::failure(format_args!(""));
    let caller = Caller::new(None, Some((folders, &raw mut outcome)));
    if let Err(error) = supervisor::start(Some(&caller)) {
        STATE.store(0, SeqCst);
        return Outcome::failure(format_args!("{}", Failure::CannotStart(error)));
    }
    caller.wait();
    outcome
}

/// For the supervisor: whether another dump is wanted. If not, the next request starts a new supervisor.
fn take_pending() -> bool {
    let update = |state| Some(if state & PENDING != 0 { RUNNING } else { 0 });
    let pending = STATE.fetch_update(SeqCst, SeqCst, update).is_ok_and(|state| state & PENDING != 0);
    sys::wake_all(&STATE);
    pending
}

//! Taking a dump from inside the program. Nothing here takes a lock or calls the program's allocator.
//!
//! 1. A signal `handler`, or `dump()`, starts the `supervisor`: a bare thread that libc does not know of.
//! 2. It starts a helper process in the same memory, which stops the other threads (`stop_by_ptrace`, or failing that
//!    `stop_by_signal`), forks, and lets them go. The program runs on from here.
//! 3. The fork is the `worker`. It captures its copy of the heap, allocating from an `arena`, and `publish`es the file.
//! 4. The supervisor reaps it, reports a failure, and ends, unless more signals have come.
//!
//! Helper and worker send no signal when they end, and a plain `wait` does not see them.

pub mod arena;
mod cause;
pub mod divert;
mod faults;
pub mod handler;
pub mod publish;
pub mod schedule;
mod stderr;
mod stop_by_ptrace;
mod stop_by_signal;
mod supervisor;
pub mod sys;
mod worker;
pub mod workspace;

use crate::Error;
use crate::settings::Folders;
use crate::tracker::gate;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::SeqCst};
use supervisor::{Caller, Outcome};

const RUNNING: u32 = 1;
/// Another dump is wanted after this one.
const PENDING: u32 = 2;

static STATE: AtomicU32 = AtomicU32::new(0);
/// The process that all this state is about.
static OWNER: AtomicU32 = AtomicU32::new(0);
static FOLDERS: AtomicPtr<Folders> = AtomicPtr::new(null_mut());

pub fn set_folders(folders: &'static Folders) {
    FOLDERS.store(std::ptr::from_ref(folders).cast_mut(), SeqCst);
}

pub fn folders() -> Option<&'static Folders> {
    // SAFETY: only ever set from a `&'static`.
    unsafe { FOLDERS.load(SeqCst).as_ref() }
}

/// Call before the first dump, outside a signal handler.
fn prepare() {
    extern "C" fn start_afresh() {
        OWNER.store(sys::pid() as u32, SeqCst);
        STATE.store(0, SeqCst);
        gate::reset();
        supervisor::reset();
    }
    static PREPARED: AtomicBool = AtomicBool::new(false);
    if !PREPARED.swap(true, SeqCst) {
        OWNER.store(sys::pid() as u32, SeqCst);
        stderr::remember();
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(start_afresh)) };
    }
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
            stderr::report(supervisor::cannot_start(&error).bytes());
            STATE.store(0, SeqCst);
        }
    }
}

pub fn dump_and_wait(folders: &Folders) -> Result<PathBuf, Error> {
    prepare();
    while let Err(state) = STATE.compare_exchange(0, RUNNING, SeqCst, SeqCst) {
        sys::wait_while(&STATE, state, Some(sys::Deadline::after(std::time::Duration::from_millis(100))));
    }
    let mut outcome = Outcome::failure(format_args!(""));
    let caller = Caller::new(None, Some((folders, &raw mut outcome)));
    if let Err(error) = supervisor::start(Some(&caller)) {
        STATE.store(0, SeqCst);
        return Err(Error::failed(String::from_utf8_lossy(supervisor::cannot_start(&error).bytes())));
    }
    caller.wait();
    match outcome.succeeded {
        true => Ok(std::ffi::OsStr::from_bytes(outcome.text.bytes()).into()),
        false => Err(Error::failed(String::from_utf8_lossy(outcome.text.bytes()))),
    }
}

/// For the supervisor: whether another dump is wanted. If not, the next request starts a new supervisor.
fn take_pending() -> bool {
    let update = |state| Some(if state & PENDING != 0 { RUNNING } else { 0 });
    let pending = STATE.fetch_update(SeqCst, SeqCst, update).is_ok_and(|state| state & PENDING != 0);
    sys::wake_all(&STATE);
    pending
}

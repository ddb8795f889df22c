//! Tells a `SIGHUP` that asks for a dump from one that means that the terminal has closed.
//!
//! The kernel marks its own. But an interactive shell passes the hang-up on to its jobs with a plain `kill`, and that
//! differs from a typed `kill -HUP` in one way: the session's terminal is gone, or goes a moment later.

use super::handler;
use crate::sys::{self, Deadline, RawFile, syscall};
use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

/// How long a shell may take from passing the hang-up on to giving up the terminal.
const SHELL_EXIT: Duration = Duration::from_millis(100);
/// How much longer it may take if it is not idle, as on a machine that hardly lets it run.
const BUSY_SHELL_EXIT: Duration = Duration::from_secs(2);

/// The session that the program started in, if that had a terminal. Otherwise 0.
static SESSION: AtomicI32 = AtomicI32::new(0);
static FIRST_PARENT: AtomicI32 = AtomicI32::new(0);
/// The shell that has asked for the running dump, and may yet turn out to hang up. Otherwise 0.
static SUSPECT: AtomicI32 = AtomicI32::new(0);

/// What `/proc` says of a process's place among the jobs.
#[derive(Clone, Copy)]
struct Job {
    is_busy: bool,
    parent: c_int,
    session: c_int,
    has_terminal: bool,
}

fn job(process: std::fmt::Arguments) -> Option<Job> {
    let (stat, mut buffer) = (RawFile::open(format_args!("/proc/{process}/stat")).ok()?, [0; 128]);
    let mut fields = stat.stat_fields(&mut buffer);
    let is_busy = ["R", "D"].contains(&fields.next()?);
    let mut fields = fields.map(|field| field.parse::<c_int>().ok());
    let [parent, _group, session, terminal] = [fields.next()??, fields.next()??, fields.next()??, fields.next()??];
    Some(Job { is_busy, parent, session, has_terminal: terminal != 0 })
}

/// Notes the terminal that the program starts with.
pub fn remember_terminal() {
    if let Some(job) = job(format_args!("self")).filter(|job| job.has_terminal) {
        SESSION.store(job.session, SeqCst);
        FIRST_PARENT.store(job.parent, SeqCst);
    }
}

/// Whether `sender` may be the shell that runs this program as a job. A script shares the program's process group.
pub fn is_from_shell(sender: c_int) -> bool {
    // SAFETY: these calls take no pointers.
    let session_of = |pid: c_int| unsafe { syscall!(SYS_getsid, pid) }.ok();
    // SAFETY: as above.
    let group_of = |pid: c_int| unsafe { syscall!(SYS_getpgid, pid) }.ok();
    let session = SESSION.load(SeqCst);
    if session == 0 || sender == 0 || session_of(0) != Some(session as usize) {
        return false;
    }
    match session_of(sender) {
        Some(theirs) => theirs == session as usize && group_of(sender) != group_of(0),
        None => [session, FIRST_PARENT.load(SeqCst)].contains(&sender),
    }
}

/// Whether the session has lost its terminal. A program may also give it up alone, which is no hang-up.
pub fn terminal_is_gone() -> bool {
    let leader_has_it = || job(format_args!("{}", SESSION.load(SeqCst))).is_some_and(|leader| leader.has_terminal);
    job(format_args!("self")).is_some_and(|own| !own.has_terminal) && !leader_has_it()
}

/// Names the `shell` whose signal, which asks for the next dump, may yet turn out to be a hang-up.
pub fn set_suspect(shell: Option<c_int>) {
    SUSPECT.store(shell.unwrap_or(0), SeqCst);
}

/// Waits for as long as `shell` may take to give up the terminal, and returns whether it has.
pub fn terminal_goes(shell: c_int) -> bool {
    let is_idle = || job(format_args!("{shell}")).is_none_or(|job| !job.is_busy);
    Deadline::after(SHELL_EXIT).poll(terminal_is_gone)
        || Deadline::after(BUSY_SHELL_EXIT).poll(is_idle) && terminal_is_gone()
}

/// For the supervisor, once the program runs again: whether a suspected signal was a hang-up that ends the program.
///
/// A program that has a use for a hang-up is sent one instead. `spare_stack` is the top of a stack that nothing uses
/// meanwhile.
pub fn is_confirmed(spare_stack: *mut u8) -> bool {
    let shell = SUSPECT.swap(0, SeqCst);
    // SAFETY: the stack is unused, and the supervisor blocks all signals.
    let has_gone = || unsafe { sys::with_own_descriptors(spare_stack, || terminal_goes(shell)) } == Some(true);
    shell != 0 && has_gone() && !handler::hand_over_hangup()
}

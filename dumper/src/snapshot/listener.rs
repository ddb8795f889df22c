//! The thread that takes the dump signal under `heapstats run`, so that no thread of the program is interrupted by it.
//!
//! libc never learns of it, so a single-threaded program keeps its lock-free malloc. It follows that libc does not have
//! it give up privileges either. So it is `Absent` while the program confines itself, and the next one inherits that.
//!
//! Where a sandbox or a limit allows no such thread, the program's own threads take the signal in the `handler`.

use super::{handler, sandbox, supervisor, thread_storage};
use crate::stop::{self, OWN_THREAD as THREAD};
use crate::sys::{self, RawFile, seccomp, syscall};
use std::ffi::{c_int, c_long, c_void};
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

const STACK: usize = 128 << 10;
/// How often the thread looks whether it is all that is left of the process.
const LOOK_EVERY: libc::timespec = libc::timespec { tv_sec: 1, tv_nsec: 0 };
/// The calls that the thread makes, apart from those of a dump.
const CALLS: [c_long; 3] = [libc::SYS_rt_sigtimedwait, libc::SYS_rt_sigqueueinfo, libc::SYS_tgkill];

/// The thread's stack, and above that its thread-local storage.
static MEMORY: OnceLock<Range<u64>> = OnceLock::new();
/// Whether the thread runs, or will again once it is no longer [`Absent`].
static IS_ON_DUTY: AtomicBool = AtomicBool::new(false);
static IS_LEAVING: AtomicBool = AtomicBool::new(false);
/// How many of the program's threads want it absent.
static ABSENCES: AtomicU32 = AtomicU32::new(0);
/// 1 while a thread starts it or ends it.
static LOCK: AtomicU32 = AtomicU32::new(0);

/// Starts the thread for the first time. The preload library's constructor does that.
pub(crate) fn start() {
    let length = STACK + 2 * thread_storage::reach();
    if let Ok(address) = sys::map(length, libc::MAP_PRIVATE) {
        sys::advise(address, length, libc::MADV_NOHUGEPAGE);
        MEMORY.get_or_init(|| address as u64..address as u64 + length as u64);
    }
    start_thread();
    handler::set_blocked(is_on_duty());
}

/// Gives the child of the program's own fork a listener, if its parent has had one.
pub(super) fn start_afresh() {
    if MEMORY.get().is_some() {
        [&THREAD, &ABSENCES, &LOCK].into_iter().for_each(|word| word.store(0, SeqCst));
        start_thread();
        handler::set_blocked(is_on_duty());
    }
}

/// Has the handler take the signal, in a child that was made without libc's `fork`.
pub fn do_without_listener() {
    IS_ON_DUTY.store(false, SeqCst);
    handler::set_blocked(false);
}

/// Whether the program's threads are to block the dump signal, because the listener takes it.
pub(super) fn is_on_duty() -> bool {
    IS_ON_DUTY.load(SeqCst)
}

/// The addresses that the listener takes up, if there has been one.
pub fn memory() -> Option<Range<u64>> {
    MEMORY.get().cloned()
}

fn start_thread() {
    let is_allowed = || sandbox::check().is_ok() && !CALLS.iter().any(|&call| seccomp::punishes(call, &[]));
    let has_started = MEMORY.get().is_some_and(|memory| is_allowed() && spawn(memory));
    IS_ON_DUTY.store(has_started, SeqCst);
}

fn spawn(memory: &Range<u64>) -> bool {
    // The new thread inherits the mask, and must never run a handler of the program.
    let (_blocked, _errno) = (sys::SignalsBlocked::new(), sys::KeptErrno::new());
    let stack_top = memory.start + STACK as u64;
    let thread_pointer = stack_top.midpoint(memory.end) as *mut u8;
    IS_LEAVING.store(false, SeqCst);
    // SAFETY: the stack and the thread-local storage are ours, and the previous listener has left them.
    unsafe {
        thread_storage::prepare(thread_pointer);
        let nothing = std::ptr::null_mut();
        libc::clone(listen, stack_top as _, supervisor::FLAGS, nothing, &THREAD, thread_pointer, &THREAD) > 0
    }
}

fn end_thread() {
    let (thread @ 1.., Some(signal)) = (THREAD.load(SeqCst), handler::signal()) else { return };
    IS_LEAVING.store(true, SeqCst);
    // SAFETY: takes no pointers. If it fails, the thread sees the flag when it next looks around.
    let _ = unsafe { syscall!(SYS_tgkill, sys::pid(), thread, signal) };
    // The kernel clears the word when the thread is off its stack.
    sys::wait_while(&THREAD, thread, None);
}

/// A time in which there is no listener. A dump signal waits until this is dropped.
pub struct Absent(());

impl Absent {
    /// Ends the listener's thread, if this process has one.
    pub fn begin() -> Option<Self> {
        (is_on_duty() && super::is_owner()).then(|| {
            with_lock(|| {
                ABSENCES.fetch_add(1, SeqCst);
                end_thread();
            });
            Self(())
        })
    }
}

impl Drop for Absent {
    fn drop(&mut self) {
        with_lock(|| {
            if ABSENCES.fetch_sub(1, SeqCst) == 1 {
                start_thread();
            }
        });
        handler::set_blocked(is_on_duty());
    }
}

fn with_lock(work: impl FnOnce()) {
    // A handler might want the lock too.
    let _blocked = sys::SignalsBlocked::new();
    while LOCK.swap(1, SeqCst) != 0 {
        sys::wait_while(&LOCK, 1, None);
    }
    work();
    LOCK.store(0, SeqCst);
    sys::wake_all(&LOCK);
}

extern "C" fn listen(_: *mut c_void) -> c_int {
    // SAFETY: the name ends in NUL.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_SET_NAME, c"heapstats-wait".as_ptr()) };
    while !IS_LEAVING.load(SeqCst) {
        match next_signal() {
            // That is how `end_thread` wakes this one.
            Some(info) if info.si_code == libc::SI_TKILL && IS_LEAVING.load(SeqCst) => {}
            Some(info) => handler::answer_for_listener(&info),
            None if has_only_threads(1) => return end_like_the_program(),
            None => {}
        }
    }
    0
}

/// Waits for the dump signal, but for no longer than [`LOOK_EVERY`].
fn next_signal() -> Option<libc::siginfo_t> {
    let (set, timeout) = (sys::signal_bit(handler::signal()?), LOOK_EVERY);
    // SAFETY: zeros are a valid `siginfo_t`, and all three outlive the call, which ignores a fifth argument.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let taken = syscall!(SYS_rt_sigtimedwait, &raw const set, &raw mut info, &raw const timeout, 8, stop::OWN_WAIT);
        taken.ok().map(|_| info)
    }
}

/// Whether the calling thread and the listener are all that is left of the process. They must not keep it alive.
pub(super) fn is_only_company() -> bool {
    has_only_threads(1 + u64::from(THREAD.load(SeqCst) != 0))
}

/// Whether the main thread has ended, and there are `count` others. It is still listed then, but has no program.
fn has_only_threads(count: u64) -> bool {
    let status = |path| sys::file_status(libc::AT_FDCWD, path);
    // A folder has two links more than it has subfolders.
    status(c"/proc/self/task").is_ok_and(|folder| folder.st_nlink as u128 == u128::from(count + 3))
        && status(c"/proc/self/exe").is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// For a program whose last thread has ended past libc, or by a seccomp filter. Returns the main thread's exit code,
/// unless a signal has ended that.
fn end_like_the_program() -> c_int {
    /// The position of `exit_code` among the fields that follow the name.
    const EXIT_CODE: usize = 49;
    let mut buffer = [0; 1024];
    let stat = RawFile::open(format_args!("/proc/self/task/{}/stat", sys::pid()));
    let status = stat.ok().and_then(|stat| stat.stat_fields(&mut buffer).nth(EXIT_CODE)?.parse().ok()).unwrap_or(0);
    if libc::WIFSIGNALED(status) {
        handler::die_of(libc::WTERMSIG(status));
    }
    libc::WEXITSTATUS(status)
}

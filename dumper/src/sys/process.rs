//! Processes and threads.

use super::{KeptErrno, check, seccomp, syscall};
use std::ffi::{c_int, c_void};
use std::io;

/// This process's id.
pub fn pid() -> c_int {
    // SAFETY: takes no arguments.
    unsafe { syscall!(SYS_getpid) }.unwrap_or(0) as c_int
}

/// This thread's id.
pub fn tid() -> c_int {
    // SAFETY: takes no arguments.
    unsafe { syscall!(SYS_gettid) }.unwrap_or(0) as c_int
}

/// Ends this process without running any of its code.
pub fn exit(status: c_int) -> ! {
    // SAFETY: takes no pointers.
    unsafe { libc::_exit(status) }
}

/// Waits for a child or a tracee, and returns its status. With `WNOHANG` in `flags` there may be none yet.
pub fn wait_for(id: c_int, flags: c_int) -> io::Result<Option<c_int>> {
    let mut status: c_int = 0;
    loop {
        // SAFETY: `status` outlives the call, and no usage is asked for.
        match unsafe { syscall!(SYS_wait4, id, &raw mut status, flags | libc::__WALL) } {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(|found| (found != 0).then_some(status)),
        }
    }
}

/// The status of a tracee that has stopped or ended, as [`wait_for`] gives it, or `None` if it has done neither.
///
/// A stop stays on record. The kernel forgets the signal of one that was waited for, and would not deliver it if this
/// process died now. A tracee that has ended is reaped if `reaps` says so.
pub fn stop_of(id: c_int, reaps: bool) -> io::Result<Option<c_int>> {
    const FLAGS: c_int = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: zeros are a valid `siginfo_t`, which outlives the call and then has the fields of a child's signal.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        match (syscall!(SYS_waitid, libc::P_PID, id, &raw mut info, FLAGS), info.si_code) {
            (Ok(_), 0) => Ok(None),
            (Ok(_), libc::CLD_TRAPPED) => Ok(Some(libc::W_STOPCODE(info.si_status()))),
            (Ok(_), _) if !reaps => Ok(Some(libc::W_EXITCODE(0, libc::SIGKILL))),
            // It has ended, or a sandbox allows only the older call.
            _ => wait_for(id, libc::WNOHANG),
        }
    }
}

/// What [`run_and_wait`] runs its work in. Each shares the caller's memory and descriptors, and is unknown to libc.
#[derive(Clone, Copy)]
pub enum Child {
    /// A thread of this process.
    Thread,
    /// A process that sends no signal when it ends, and that a plain `wait` does not see.
    Process,
}

impl Child {
    /// The flags of the `clone` that makes it.
    pub const fn flags(self) -> c_int {
        let shared = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK;
        match self {
            Self::Thread => shared | libc::CLONE_THREAD | libc::CLONE_SIGHAND,
            Self::Process => shared,
        }
    }
}

/// Runs `work` in a new thread or process. The caller sleeps until that has ended, so both use one thread's storage.
///
/// # Safety
/// The stack that ends at `stack_top` must be unused and large enough, and the caller must block all signals.
pub unsafe fn run_and_wait(child: Child, stack_top: *mut u8, mut work: &mut dyn FnMut()) -> io::Result<()> {
    extern "C" fn run(work: *mut c_void) -> c_int {
        // SAFETY: it is the `work` below, whose owner sleeps meanwhile.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    if seccomp::punishes(libc::SYS_clone, &[child.flags() as usize]) {
        return Err(io::Error::from_raw_os_error(libc::EPERM));
    }
    let _errno = KeptErrno::new();
    // SAFETY: the caller's promises.
    let id = check(unsafe { libc::clone(run, stack_top.cast(), child.flags(), (&raw mut work).cast()) })?;
    match child {
        Child::Thread => Ok(()),
        Child::Process => wait_for(id, 0).map(drop),
    }
}

/// Runs `work` on a thread with descriptors of its own, so that it can open files unseen by the program.
///
/// # Safety
/// As for [`run_and_wait`].
pub unsafe fn with_own_descriptors<T>(stack_top: *mut u8, mut work: impl FnMut() -> T) -> Option<T> {
    let mut result = None;
    let mut run = || result = super::leave_descriptors_behind().ok().map(|()| work());
    // SAFETY: the caller's promises.
    unsafe { run_and_wait(Child::Thread, stack_top, &mut run) }.ok()?;
    result
}

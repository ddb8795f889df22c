//! Stops a thread where ptrace is not allowed, with the signal that libc keeps for `setuid`:
//! a program can neither block it nor wait for it.

use super::threads::{Slot, State, Threads};
use crate::arch;
use crate::sys::{self, SETUID_SIGNAL as SIGNAL, syscall};
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::SeqCst};

const SA_RESTORER: u64 = 0x0400_0000;

/// The table of the threads, while they must stay stopped.
static HELD: AtomicPtr<Threads> = AtomicPtr::new(std::ptr::null_mut());
/// Counts releases.
static ROUND: AtomicU32 = AtomicU32::new(0);
static LIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// `struct sigaction` as the kernel has it. libc refuses to touch this signal.
#[repr(C)]
#[derive(Default)]
struct KernelAction {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// Makes this process's threads answer in `threads`, until the next [`release`].
///
/// The handler stays installed, because a signal may still be on its way.
pub fn install(threads: &'static Threads) -> io::Result<()> {
    let mut action = KernelAction::default();
    // SAFETY: the struct has the kernel's layout, and the handler passes on whatever is not ours.
    unsafe {
        syscall!(SYS_rt_sigaction, SIGNAL, 0, &raw mut action, 8)?;
        if action.handler != on_signal as *const () as usize {
            LIBC_HANDLER.store(action.handler, SeqCst);
            action.handler = on_signal as *const () as usize;
            action.flags |= (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as u64;
            if action.flags & SA_RESTORER == 0 {
                action.restorer = arch::return_from_signal as *const () as usize;
                action.flags |= SA_RESTORER;
            }
            action.mask = u64::MAX;
            syscall!(SYS_rt_sigaction, SIGNAL, &raw const action, 0, 8)?;
        }
    }
    HELD.store(std::ptr::from_ref(threads).cast_mut(), SeqCst);
    Ok(())
}

/// Asks a thread of process `pid` to stop.
pub(super) fn ask(pid: i32, slot: &Slot) -> io::Result<()> {
    // SAFETY: zeros are a valid `siginfo_t`, which outlives the call.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (info.si_signo, info.si_code) = (SIGNAL, libc::SI_QUEUE);
        syscall!(SYS_rt_tgsigqueueinfo, pid, slot.tid, SIGNAL, &raw const info).map(drop)
    }
}

/// Updates the slot of a thread that was asked, if it has answered by now.
pub(super) fn collect(slot: &Slot) {
    // SAFETY: the context is on the stack of a thread that waits for `release`.
    if let Some(context) = unsafe { slot.context.load(SeqCst).as_ref() } {
        slot.set_stopped(Some(arch::from_context(context, slot.thread_pointer.load(SeqCst))));
    }
}

/// Lets every stopped thread go on.
pub fn release() {
    HELD.store(std::ptr::null_mut(), SeqCst);
    ROUND.fetch_add(1, SeqCst);
    sys::wake_all(&ROUND);
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: the kernel passes valid pointers, and libc's handler has this signature.
    unsafe {
        if (*info).si_code == libc::SI_QUEUE {
            answer_and_wait(context.cast());
        } else if let handler @ 2.. = LIBC_HANDLER.load(SeqCst) {
            std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
        }
    }
}

/// Leaves the reading of `context` to [`collect`], since this thread's stack may be all but full.
fn answer_and_wait(context: *mut libc::ucontext_t) {
    // First, because the next dump may begin before this thread wakes up.
    let round = ROUND.load(SeqCst);
    // SAFETY: only ever set from a `&'static`.
    let Some(threads) = (unsafe { HELD.load(SeqCst).as_ref() }) else { return };
    let tid = sys::tid();
    if let Some(slot) = threads.slots().iter().find(|slot| slot.tid == tid && slot.state() == State::Asked) {
        slot.thread_pointer.store(arch::thread_pointer(), SeqCst);
        slot.context.store(context, SeqCst);
        sys::wait_while(&ROUND, round, None);
    }
}

//! Stops threads where ptrace is not allowed, with the signal that libc keeps for `setuid`:
//! a program can neither block it nor wait for it.

use super::sys::{self, Deadline};
use super::workspace::{self, ASKED, GONE, Handle, STOPPED};
use crate::process::arch;
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

const SIGNAL: c_int = 33;
const SA_RESTORER: u64 = 0x0400_0000;

/// 1 while threads must stay stopped.
static HOLDING: AtomicU32 = AtomicU32::new(0);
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

/// For the supervisor. It stays installed, because a signal may still be on its way.
pub fn install() {
    let mut action = KernelAction::default();
    // SAFETY: the struct has the kernel's layout, and the handler passes on whatever is not ours.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, SIGNAL, 0usize, &mut action, 8);
        if action.handler != on_signal as *const () as usize {
            LIBC_HANDLER.store(action.handler, SeqCst);
            action.handler = on_signal as *const () as usize;
            action.flags |= (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as u64;
            if action.flags & SA_RESTORER == 0 {
                (action.restorer, action.flags) =
                    (arch::return_from_signal as *const () as usize, action.flags | SA_RESTORER);
            }
            action.mask = u64::MAX;
            libc::syscall(libc::SYS_rt_sigaction, SIGNAL, &action, 0usize, 8);
        }
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid pointers. libc's handler has this signature. A slot that is `ASKED` is its
    // thread's to fill, and the workspace is never unmapped.
    unsafe {
        if (*info).si_code != libc::SI_QUEUE {
            if let handler @ 2.. = LIBC_HANDLER.load(SeqCst) {
                std::mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(handler)(
                    signal, info, context,
                );
            }
            return;
        }
        let _errno = sys::KeptErrno::new();
        let slot =
            Handle::existing().filter(|_| HOLDING.load(SeqCst) == 1).and_then(|workspace| workspace.find(sys::tid()));
        if let Some(slot) = slot.filter(|&slot| (*slot).state.load(SeqCst) == ASKED) {
            (*slot).thread.registers = Some(arch::from_context(&*context.cast(), arch::thread_pointer()));
            (*slot).state.store(STOPPED, SeqCst);
            // The slot is reused by the next dump, which may begin before this thread wakes up.
            let round = ROUND.load(SeqCst);
            if HOLDING.load(SeqCst) == 1 {
                sys::wait_while(&ROUND, round, None);
            }
        }
    }
}

/// Counts releases.
static ROUND: AtomicU32 = AtomicU32::new(0);

pub fn stop(workspace: Handle, pid: i32, supervisor: i32, deadline: Deadline) -> io::Result<()> {
    HOLDING.store(1, SeqCst);
    while let added @ 1.. = workspace.add_new_threads(pid, supervisor)? {
        let new = workspace.slots().skip(workspace.slots().count() - added);
        // SAFETY: the id does not change, and the state is atomic.
        let new = new.map(|slot| unsafe { ((*slot).thread.tid, &(*slot).state) });
        for (tid, _) in new.clone() {
            // SAFETY: zeros are a valid `siginfo_t`, which outlives the call.
            unsafe {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                (info.si_signo, info.si_code) = (SIGNAL, libc::SI_QUEUE);
                libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, SIGNAL, &info);
            }
        }
        let answered = |(tid, state): (i32, &AtomicU32)| {
            state.load(SeqCst) != ASKED || workspace::has_ended(pid, tid) && state.swap(GONE, SeqCst) == ASKED
        };
        if !deadline.poll(|| new.clone().all(answered)) || deadline.left().is_none() {
            break;
        }
    }
    Ok(())
}

pub fn release() {
    HOLDING.store(0, SeqCst);
    ROUND.fetch_add(1, SeqCst);
    sys::wake_all(&ROUND);
}

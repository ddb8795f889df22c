//! Stops threads from a helper process. It works whatever signals they block, and they notice nothing.

use super::sys::{self, Deadline, RawFile};
use super::workspace::{self, ASKED, GONE, Handle, STOPPED};
use crate::process::tracee::{Stop, Tracee};
use std::io;
use std::sync::atomic::Ordering::SeqCst;

/// Fails if ptrace is not allowed. A thread that does not stop in time stays without registers.
pub fn stop(workspace: Handle, pid: i32, supervisor: i32, deadline: Deadline) -> io::Result<()> {
    // A thread that was still running may have started another.
    while let added @ 1.. = workspace.add_new_threads(pid, supervisor)? {
        let new = workspace.slots().skip(workspace.slots().count() - added);
        // SAFETY: with ptrace, only the helper touches the slots.
        let new = new.map(|slot| unsafe { &mut *slot });
        for slot in new.clone() {
            match Tracee(slot.thread.tid).interrupt() {
                Ok(()) => {}
                Err(_) if workspace::has_ended(pid, slot.thread.tid) => slot.state.store(GONE, SeqCst),
                Err(error) => return Err(error),
            }
        }
        let all_answered = || {
            for slot in new.clone().filter(|slot| slot.state.load(SeqCst) == ASKED) {
                match Tracee(slot.thread.tid).poll() {
                    Stop::NotYet if !workspace::has_ended(pid, slot.thread.tid) => return false,
                    Stop::NotYet | Stop::Gone => slot.state.store(GONE, SeqCst),
                    Stop::Stopped { signal } => {
                        (slot.signal, slot.thread.registers) = (signal, Tracee(slot.thread.tid).take_registers());
                        slot.state.store(STOPPED, SeqCst);
                    }
                }
            }
            true
        };
        if !deadline.poll(all_answered) || deadline.left().is_none() {
            break;
        }
    }
    Ok(())
}

pub fn release(workspace: Handle) {
    // SAFETY: as in `stop`.
    for slot in workspace.slots().map(|slot| unsafe { &*slot }) {
        // One that stopped after all still needs its system call put right.
        let tracee = Tracee(slot.thread.tid);
        match (slot.state.load(SeqCst) == ASKED).then(|| tracee.poll()) {
            Some(Stop::Stopped { signal }) => {
                tracee.take_registers();
                tracee.release(signal);
            }
            _ => tracee.release(slot.signal),
        }
    }
}

/// Before Linux 5.16, a seccomp filter that kills the helper for calling ptrace would kill all that share its memory.
pub fn is_safe() -> bool {
    // SAFETY: zeros are a valid `utsname`, and neither call keeps a pointer.
    let (filtered, system) = unsafe {
        let mut system: libc::utsname = std::mem::zeroed();
        libc::uname(&mut system);
        (libc::prctl(libc::PR_GET_SECCOMP) > 0, system.release.map(|byte| byte as u8))
    };
    let number =
        |digits: &[u8]| digits.iter().fold(0u32, |number, digit| number.saturating_mul(10) + u32::from(digit - b'0'));
    !filtered || system.split(|byte| !byte.is_ascii_digit()).map(number).take(2).ge([5, 16])
}

/// Lets the helper trace the program until dropped, where Yama would allow only an ancestor to.
pub struct Permission(bool);

impl Permission {
    pub fn grant() -> Self {
        let scope = RawFile::open(format_args!("/proc/sys/kernel/yama/ptrace_scope"));
        let needed = scope.is_ok_and(|file| file.read(&mut [0]) == b"1");
        if needed {
            set_tracer(sys::pid());
        }
        Self(needed)
    }
}

impl Drop for Permission {
    fn drop(&mut self) {
        if self.0 {
            set_tracer(0);
        }
    }
}

fn set_tracer(ancestor: i32) {
    // SAFETY: takes no pointers.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, ancestor as libc::c_ulong, 0usize, 0usize, 0usize) };
}

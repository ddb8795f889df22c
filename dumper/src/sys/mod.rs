//! System calls for code that may run while the program holds any lock. Nothing here locks or allocates.
//!
//! Calls go straight to the kernel, past any interposed function, and leave `errno` alone. A call that one of the
//! program's known [`seccomp`] filters would punish is not made, and fails instead.
//!
//! This is the bottom of the crate: it uses no other folder.

mod bpf;
mod call;
pub mod cpu;
mod file;
mod huge_pages;
mod memory;
mod process;
pub mod seccomp;
mod signals;
mod text;
mod wait;

pub(crate) use call::syscall;
pub use call::{KeptErrno, call_if_harmless, check};
pub use file::{RawFile, file_status, leave_descriptors_behind, may_execute};
pub use huge_pages::HugePages;
pub use memory::{
    advise, existing_or_new, keep_unlocked, map, page_size, place_of, read_process, read_process_once, unmap,
};
pub use process::{Child, exit, pid, run_and_wait, stop_of, tid, wait_for, with_own_descriptors};
pub use signals::{SETUID_SIGNAL, SignalsBlocked, on_own_stack, on_stack, set_signal_mask, signal_bit};
pub use text::{Cause, Text};
pub use wait::{Deadline, sleep, wait_while, wake_all};

//! Holds a process's threads still for a snapshot, so that they notice as little as the kernel allows.
//!
//! A stop interrupts a system call. Most calls then go on as if nothing had happened, but some start their timeout
//! again, and some return with part of their work done (`harm`). A thread that sleeps in such a call is left alone,
//! and watched (`sleep`). If it wakes during the snapshot, the snapshot is taken again (`hold`).
//!
//! Nothing here allocates or locks, since it also runs inside the program.

mod by_ptrace;
pub mod by_signal;
mod harm;
mod hold;
mod sleep;
mod threads;

pub use by_ptrace::{exchange_registers, take_registers};
pub use hold::{GLANCE, Held, Hold, MOST_SNAPSHOTS, Method};
pub use threads::{State, Threads, has_ended};

use crate::sys::RawFile;
use std::sync::atomic::AtomicU32;

/// The id of this process's thread that waits for the dump signal, or 0. It is never stopped.
pub static OWN_THREAD: AtomicU32 = AtomicU32::new(0);
/// The unused fifth argument of that thread's wait, by which another process knows it.
pub const OWN_WAIT: u64 = u64::from_le_bytes(*b"heapstat");

/// What to tell a user for whom [`proc_is_ours`] fails.
pub const FOREIGN_PROC: &str =
    "/proc is missing, or is that of another pid namespace; mount this one's, as `unshare --mount-proc` does";

/// Whether `/proc` is there, and gives processes the numbers that system calls know them by.
pub fn proc_is_ours() -> bool {
    let Ok(status) = RawFile::open(format_args!("/proc/self/status")) else { return false };
    let mut namespaces = 1;
    // This process has a number in the namespace of `/proc`, and in each below that one, down to its own.
    status.for_each_field(|key, numbers| {
        if key == "NSpid" {
            namespaces = numbers.split_ascii_whitespace().count();
        }
    });
    namespaces == 1
}

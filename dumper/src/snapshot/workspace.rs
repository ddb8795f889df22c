//! The stacks and the table of threads that a dump needs inside the program. Mapped at the first dump, and kept.

use super::{listener, thread_storage};
use crate::stop::Threads;
use crate::sys::{self, syscall};
use std::cell::UnsafeCell;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

/// Threads past this many are not stopped.
pub const MOST_THREADS: usize = 16_384;
const GUARD: usize = 64 << 10;
/// The worker goes on with the helper's stack, and reads debug info on it.
const HELPER_STACK: usize = 4 << 20;
const SUPERVISOR_STACK: usize = 128 << 10;

/// The start of our mapping. Thread-local storage for the supervisor follows.
#[repr(C, align(4096))]
pub struct Workspace {
    /// A guard, the helper's stack and the supervisor's.
    stacks: UnsafeCell<[u8; GUARD + HELPER_STACK + SUPERVISOR_STACK]>,
    pub threads: Threads,
    /// The bytes of thread-local storage on each side of the thread pointer.
    tls_reach: usize,
}

static WORKSPACE: AtomicPtr<Workspace> = AtomicPtr::new(std::ptr::null_mut());

impl Workspace {
    /// The workspace, if there has been a dump.
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: a workspace is never unmapped once it is published.
        unsafe { WORKSPACE.load(SeqCst).as_ref() }
    }

    /// The workspace, mapped if need be. Only for whoever has just set `RUNNING`.
    pub(super) fn get() -> io::Result<&'static Self> {
        if let Some(existing) = Self::existing() {
            return Ok(existing);
        }
        let tls_reach = thread_storage::reach();
        let (threads, length) = (Threads::with_capacity(MOST_THREADS)?, size_of::<Self>() + 2 * tls_reach);
        let address = sys::map(length, libc::MAP_PRIVATE)?;
        sys::advise(address, length, libc::MADV_NOHUGEPAGE);
        let new = address.cast::<Self>();
        // SAFETY: the mapping is new, and large enough.
        unsafe {
            let _ = syscall!(SYS_mprotect, address, GUARD, libc::PROT_NONE);
            (&raw mut (*new).threads).write(threads);
            (*new).tls_reach = tls_reach;
            thread_storage::prepare((*new).thread_pointer());
            WORKSPACE.store(new, SeqCst);
            Ok(&*new)
        }
    }

    fn start(&self) -> usize {
        self.stacks.get() as usize
    }

    /// The supervisor's thread pointer.
    pub(super) fn thread_pointer(&self) -> *mut u8 {
        (self.start() + size_of::<Self>() + self.tls_reach) as *mut u8
    }

    /// The end of the helper's stack, from which it grows down.
    pub(super) fn helper_stack_top(&self) -> *mut u8 {
        (self.start() + GUARD + HELPER_STACK) as *mut u8
    }

    /// The end of the supervisor's stack, from which it grows down.
    pub(super) fn supervisor_stack_top(&self) -> *mut u8 {
        self.helper_stack_top().wrapping_add(SUPERVISOR_STACK)
    }

    /// The addresses that the workspace and the listener take up.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let own = self.start() as u64..self.thread_pointer() as u64 + self.tls_reach as u64;
        [own, self.threads.range()].into_iter().chain(listener::memory())
    }
}

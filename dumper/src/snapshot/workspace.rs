//! The stacks and tables that a dump needs inside the program. Mapped at the first dump, and kept.

use super::sys;
use crate::process::{Registers, Thread, arch};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::SeqCst};

const MOST_THREADS: usize = 16_384;
const GUARD: usize = 64 << 10;
/// The worker goes on with the helper's stack, and reads debug info on it.
const HELPER_STACK: usize = 4 << 20;
const SUPERVISOR_STACK: usize = 128 << 10;
/// More than libc's own record of a thread, which lies at the thread pointer.
const THREAD_RECORD: usize = 16 << 10;

/// A thread that is being stopped. Zeros are a valid one.
pub struct Slot {
    pub thread: Thread,
    /// One of the constants below.
    pub state: AtomicU32,
    /// A signal that ptrace took from the thread, and must hand back.
    pub signal: i32,
}

pub const ASKED: u32 = 0;
pub const STOPPED: u32 = 1;
pub const GONE: u32 = 2;

#[repr(C, align(4096))]
pub struct Workspace {
    guard: [u8; GUARD],
    helper_stack: [u8; HELPER_STACK],
    supervisor_stack: [u8; SUPERVISOR_STACK],
    slots: [Slot; MOST_THREADS],
    used: AtomicUsize,
    /// Thread-local storage for our bare thread follows, so that its `errno` is nobody else's.
    tls_reach: usize,
}

static WORKSPACE: AtomicPtr<Workspace> = AtomicPtr::new(std::ptr::null_mut());

/// Access is by raw pointer: several threads and processes use its parts, in turns that the supervisor orders.
#[derive(Clone, Copy)]
pub struct Handle(*mut Workspace);

impl Handle {
    pub fn existing() -> Option<Self> {
        Some(Self(WORKSPACE.load(SeqCst))).filter(|handle| !handle.0.is_null())
    }

    /// For whoever has just set `RUNNING`.
    pub fn get() -> io::Result<Self> {
        if let Some(existing) = Self::existing() {
            return Ok(existing);
        }
        // SAFETY: only takes this thread's address of `errno`.
        let errno = unsafe { libc::__errno_location() } as u64;
        let tls_reach = (errno.abs_diff(arch::thread_pointer()) as usize + THREAD_RECORD).next_multiple_of(GUARD);
        let length = size_of::<Workspace>() + 2 * tls_reach;
        let address = sys::map(length, libc::MAP_PRIVATE)?;
        sys::advise(address, length, libc::MADV_NOHUGEPAGE);
        let handle = Self(address.cast());
        // SAFETY: the mapping is new, and large enough. The x86-64 ABI wants a thread pointer to point at itself.
        unsafe {
            libc::mprotect(address.cast(), GUARD, libc::PROT_NONE);
            (*handle.0).tls_reach = tls_reach;
            let record = handle.thread_pointer().cast::<*mut u8>();
            [0, 2].into_iter().for_each(|word| record.add(word).write(record.cast()));
        }
        WORKSPACE.store(handle.0, SeqCst);
        Ok(handle)
    }

    pub fn thread_pointer(self) -> *mut u8 {
        // SAFETY: `tls_reach` never changes, and twice that much follows the struct.
        unsafe { self.0.add(1).cast::<u8>().add((*self.0).tls_reach) }
    }

    pub fn range(self) -> Range<u64> {
        self.0 as u64..2 * self.thread_pointer() as u64 - self.0.wrapping_add(1) as u64
    }

    pub fn helper_stack_top(self) -> *mut u8 {
        self.0.cast::<u8>().wrapping_add(GUARD + HELPER_STACK)
    }

    pub fn supervisor_stack_top(self) -> *mut u8 {
        self.helper_stack_top().wrapping_add(SUPERVISOR_STACK)
    }

    fn used(&self) -> &AtomicUsize {
        // SAFETY: the workspace is never unmapped.
        unsafe { &(*self.0).used }
    }

    pub fn clear(self) {
        self.used().store(0, SeqCst);
    }

    /// Only whoever is stopping the threads may write to a slot, or the slot's own thread while it is `ASKED`.
    pub fn slots(self) -> impl Iterator<Item = *mut Slot> + Clone {
        // SAFETY: the indexes are within the array.
        (0..self.used().load(SeqCst)).map(move |index| unsafe { &raw mut (*self.0).slots[index] })
    }

    pub fn find(self, tid: i32) -> Option<*mut Slot> {
        // SAFETY: a slot's id is written before `used` covers it.
        self.slots().find(|&slot| unsafe { (*slot).thread.tid } == tid)
    }

    /// Returns whether there was room.
    pub fn add(self, tid: i32, registers: Option<Registers>) -> bool {
        let index = self.used().load(SeqCst);
        if index < MOST_THREADS {
            let state = AtomicU32::new(if registers.is_some() { STOPPED } else { ASKED });
            let slot = Slot { thread: Thread { tid, name: [0; 16], registers }, state, signal: 0 };
            // SAFETY: nobody reads a slot that `used` does not cover.
            unsafe { (&raw mut (*self.0).slots[index]).write(slot) };
            self.used().store(index + 1, SeqCst);
        }
        index < MOST_THREADS
    }

    /// Adds each thread of `pid` that has no slot yet, but for `except`, and returns how many there were.
    pub fn add_new_threads(self, pid: i32, except: i32) -> io::Result<usize> {
        let mut added = 0;
        sys::RawFile::open(format_args!("/proc/{pid}/task"))?.for_each_number(|tid| {
            added += usize::from(tid != except && self.find(tid).is_none() && self.add(tid, None));
        });
        Ok(added)
    }
}

/// Whether a thread has ended. The first thread of a process stays listed when it has.
pub fn has_ended(pid: i32, tid: i32) -> bool {
    let Ok(file) = sys::RawFile::open(format_args!("/proc/{pid}/task/{tid}/stat")) else { return true };
    let mut buffer = [0; 128];
    let after_name = file.read(&mut buffer).rsplit(|&byte| byte == b')').next().unwrap_or_default();
    matches!(after_name, [] | [_, b'Z' | b'X', ..])
}

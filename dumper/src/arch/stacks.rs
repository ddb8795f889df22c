//! Tells the stack that a thread was started on from any other, such as a coroutine's, which may be tiny.

use heapstats_inspect::Address;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The smallest size of a page.
const PAGE: u64 = 4096;
/// The kernel maps nothing else this close below the top of the first thread's stack.
const FIRST_STACK: u64 = 64 << 20;
/// Another thread's stack ends at its thread pointer, and is hardly ever smaller than this.
const OTHER_STACK: u64 = 64 << 10;

/// The first thread's pointer, once it is known. Any mapping may lie just below that one.
static FIRST_POINTER: AtomicU64 = AtomicU64::new(0);

/// The top of the first thread's stack, if `address` is in that.
#[inline]
pub fn top_of_first_stack(address: Address) -> Option<Address> {
    // SAFETY: takes no pointers. The kernel puts these bytes above the first frame.
    let top = unsafe { libc::getauxval(libc::AT_RANDOM) } / PAGE * PAGE + PAGE;
    (top.wrapping_sub(address) < FIRST_STACK).then_some(top)
}

/// Notes the calling thread's pointer, if this is the first thread and on its own stack.
pub fn note_if_first_thread() {
    if top_of_first_stack(super::frame_registers().stack_pointer).is_some() {
        FIRST_POINTER.store(super::thread_pointer(), Relaxed);
    }
}

/// Whether `address` is known to be in the stack that the calling thread was started on.
#[inline]
pub fn is_in_thread_stack(address: Address) -> bool {
    let pointer = super::thread_pointer();
    let is_other_thread = ![0, pointer].contains(&FIRST_POINTER.load(Relaxed));
    is_other_thread && pointer.wrapping_sub(address) < OTHER_STACK || top_of_first_stack(address).is_some()
}

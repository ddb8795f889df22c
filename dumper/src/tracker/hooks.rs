//! A callback on each allocation and free.

use super::shadow;
use super::threads::{self, Mode};
use crate::Event;
use crate::sys::KeptErrno;
use std::sync::atomic::{AtomicPtr, Ordering::*};

type Hook = Box<dyn Fn(Event) + Send + Sync>;

/// The installed hook, or null.
static HOOK: AtomicPtr<Hook> = AtomicPtr::new(std::ptr::null_mut());

/// Calls `hook` for each block that passes through [`Tracked`](crate::Tracked), on the thread that allocates or frees it.
///
/// The hook may allocate: that calls no hook and is not counted. If it panics the process aborts, since an allocator
/// must not unwind. It replaces any earlier hook, and is never dropped, because a thread may still be inside it.
pub fn set_hook(hook: impl Fn(Event) + Send + Sync + 'static) {
    HOOK.store(threads::in_mode(Mode::Ours, || Box::into_raw(Box::new(Box::new(hook) as Hook))), SeqCst);
    shadow::allow_quick_entries(false);
}

/// Removes the hook. A call that has begun on another thread still ends.
pub fn clear_hook() {
    HOOK.store(std::ptr::null_mut(), SeqCst);
    shadow::allow_quick_entries(true);
    // Another thread may have set one meanwhile.
    if !HOOK.load(SeqCst).is_null() {
        shadow::allow_quick_entries(false);
    }
}

/// Passes `event` to the hook, if there is one. `errno` stays as it was.
#[inline(always)]
pub fn call(event: Event) {
    /// Being `extern "C"`, it cannot unwind.
    #[cold]
    extern "C" fn run(hook: &Hook, event: &Event) {
        let _errno = KeptErrno::new();
        threads::in_mode(Mode::InHook, || hook(*event));
    }
    // SAFETY: a hook is never freed.
    unsafe { HOOK.load(Acquire).as_ref() }.inspect(|hook| run(hook, &event));
}

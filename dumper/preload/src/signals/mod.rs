//! Keeps the dump signal from the program, which still sees its own handlers and masks.
//!
//! A thread of ours takes the signal, and all others block it. The program's `actions` for it are only noted. Its `masks`
//! and `waits` get the signal's alias in its place. `sending` has a signal that it sends itself arrive as it would have.

mod actions;
pub mod masks;
pub mod sending;
mod waits;

use heapstats_dumper::internal::handler::first_word;
use libc::sigset_t;

/// Prepares the wrappers of the signal functions, and installs the dump signal. The library's constructor calls it.
pub fn start() {
    actions::look_up();
    masks::look_up();
    sending::look_up();
    waits::look_up();
    heapstats_dumper::internal::install_from_environment(actions::real_sigaction);
}

/// Declares the functions of libc that a module wraps, as `real::name()`, and `look_up`.
macro_rules! wrapped {
    ($($name:ident: fn($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "libc's names")]
        mod real {
            use super::*;
            $(
                pub fn $name() -> Option<unsafe extern "C" fn($($argument),*) -> $result> {
                    // SAFETY: this is the function's C signature.
                    unsafe { heapstats_interpose::next!($name: fn($($argument),*) -> $result) }
                }
            )*
        }

        /// Finds the real functions now, since the child of a `fork` or a signal handler must not call `dlsym`.
        pub fn look_up() {
            $(real::$name();)*
        }
    };
}
pub(crate) use wrapped;

/// Calls `call` with a copy of `set` that `change` has been applied to. A null set stays null.
///
/// # Safety
/// `set` must be null, or start with a word that can be read. That word is all that the kernel uses.
unsafe fn with_changed<T>(
    set: *const sigset_t,
    change: impl FnOnce(u64) -> u64,
    call: impl FnOnce(*const sigset_t) -> T,
) -> T {
    if set.is_null() {
        return call(set);
    }
    // SAFETY: zeros are an empty set, and the rest is the caller's promise.
    let (mut copy, word) = unsafe { (std::mem::zeroed(), set.cast::<u64>().read_unaligned()) };
    *first_word(&mut copy) = change(word);
    call(&copy)
}

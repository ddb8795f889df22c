//! The library that `heapstats run` preloads. It tracks the `malloc` family, keeps the dump signal from the
//! program whatever that does with it, and keeps out of the way of programs that confine themselves.
//!
//! Every exported function has the contract of the one that it stands before.
#![cfg(target_os = "linux")]

mod exec;
mod forking;
mod locking;
mod operators;
mod own_library;
mod sandboxing;
mod sanitizers;
mod signals;
mod system_calls;

use heapstats_dumper::internal::{IDLE, PASSIVE, dump_into, preloadable, sys};
use heapstats_interpose::malloc;
use std::ffi::{CStr, c_char, c_int};

/// Only the worker allocates.
#[global_allocator]
static ALLOCATOR: heapstats_dumper::internal::Arena = heapstats_dumper::internal::Arena;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        let _errno = sys::KeptErrno::new();
        if is_called(IDLE) {
            return;
        }
        if !is_called(PASSIVE) {
            malloc::start();
        }
        sanitizers::start();
        system_calls::start();
        sandboxing::start();
        exec::start();
        forking::look_up();
        signals::start();
        heapstats_interpose::next::note_start_is_over();
    }
    start
};

/// Whether the name of this library's file has that `word` in it.
fn is_called(word: &str) -> bool {
    let name = preloadable::base_name(own_library::path().to_bytes());
    name.windows(word.len()).any(|part| part == word.as_bytes())
}

/// Writes a dump into `folder`, for the Python package. Returns whether it has, and gives `tell` its path or else the cause.
///
/// # Safety
/// `folder` must end in NUL.
#[unsafe(no_mangle)]
unsafe extern "C" fn heapstats_dump_into(folder: *const c_char, tell: extern "C" fn(*const u8, usize)) -> bool {
    // SAFETY: the caller promises the NUL.
    let outcome = dump_into(unsafe { CStr::from_ptr(folder) }.to_bytes());
    tell(outcome.text.bytes().as_ptr(), outcome.text.bytes().len());
    outcome.succeeded
}

/// Sets `errno`, and returns what a function of libc does when it fails.
fn fail(error: c_int) -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = error };
    -1
}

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

use heapstats_dumper::internal::{PASSIVE, preloadable, sys};
use heapstats_interpose::malloc;
use std::ffi::c_int;

/// Only the worker allocates.
#[global_allocator]
static ALLOCATOR: heapstats_dumper::internal::Arena = heapstats_dumper::internal::Arena;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        let _errno = sys::KeptErrno::new();
        if !is_passive() {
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

fn is_passive() -> bool {
    let name = preloadable::base_name(own_library::path().to_bytes());
    name.windows(PASSIVE.len()).any(|part| part == PASSIVE.as_bytes())
}

/// Sets `errno`, and returns what a function of libc does when it fails.
fn fail(error: c_int) -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = error };
    -1
}

//! The ways to make a process that run no fork handler. Such a child has no thread that takes the dump signal, so it must
//! not block it: a hang-up would never arrive.

use crate::signals::wrapped;
use heapstats_dumper::internal::do_without_listener;
use std::ffi::{c_int, c_long, c_void};

type Start = unsafe extern "C" fn(*mut c_void) -> c_int;

wrapped! {
    _Fork: fn() -> c_int;
    clone: fn(Option<Start>, *mut c_void, c_int, *mut c_void, usize, usize, usize) -> c_int;
}

/// Takes the `result` of a `clone` with these `flags`, in the parent or in the child, and returns it.
pub fn after_clone(flags: u64, result: c_long) -> c_long {
    if result == 0 && flags & libc::CLONE_VM as u64 == 0 {
        do_without_listener();
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Fork() -> c_int {
    // SAFETY: the caller's promises are passed on.
    real::_Fork().map_or_else(|| crate::fail(libc::ENOSYS), |real| after_clone(0, unsafe { real() }.into()) as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clone(
    start: Option<Start>,
    stack: *mut c_void,
    flags: c_int,
    argument: *mut c_void,
    a: usize,
    b: usize,
    c: usize,
) -> c_int {
    unsafe extern "C" fn start_child(given: *mut c_void) -> c_int {
        do_without_listener();
        // SAFETY: it is the child's copy of the pair below.
        unsafe {
            let (start, argument) = given.cast::<(Start, *mut c_void)>().read();
            start(argument)
        }
    }
    let Some(real) = real::clone() else { return crate::fail(libc::ENOSYS) };
    // SAFETY: the caller's promises are passed on.
    unsafe {
        match start.filter(|_| flags & libc::CLONE_VM == 0).map(|start| (start, argument)) {
            Some(mut given) => real(Some(start_child), stack, flags, (&raw mut given).cast(), a, b, c),
            None => real(start, stack, flags, argument, a, b, c),
        }
    }
}

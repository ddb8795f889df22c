//! The functions that take a signal without a handler. They wait for the dump signal's alias, and report it as the former.

use super::masks::{Arguments, with_set};
use super::wrapped;
use heapstats_dumper::internal::{Alias, handler, sys};
use libc::{siginfo_t, sigset_t, timespec};
use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// The latest `signalfd` that takes the alias.
static SIGNAL_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

wrapped! {
    sigtimedwait: fn(*const sigset_t, *mut siginfo_t, *const timespec) -> c_int;
    signalfd: fn(c_int, *const sigset_t, c_int) -> c_int;
    read: fn(c_int, *mut c_void, usize) -> isize;
    __read_chk: fn(c_int, *mut c_void, usize, usize) -> isize;
}

/// The set to wait for in place of the program's `set`.
fn awaited(alias: Alias, set: u64) -> u64 {
    if set & sys::signal_bit(alias.signal) != 0 {
        handler::note_awaited();
    }
    alias.renamed(set)
}

/// Makes a call that has the arguments and the result of `sigtimedwait` through `real`.
///
/// # Safety
/// The `arguments` must be valid ones.
pub unsafe fn wait_through(mut arguments: Arguments, real: impl FnOnce(Arguments) -> c_long) -> c_long {
    // SAFETY: zeros are a valid `siginfo_t`, and the rest is the caller's promise.
    unsafe {
        let mut own = std::mem::zeroed();
        let info = Some(arguments[1] as *mut siginfo_t).filter(|given| !given.is_null()).unwrap_or(&raw mut own);
        arguments[1] = info as usize;
        match (with_set(arguments, 0, awaited, real), Alias::installed()) {
            (1.., Some(alias)) => {
                alias.restore(&mut *info);
                (*info).si_signo.into()
            }
            (result, _) => result,
        }
    }
}

/// Makes a call that has the arguments and the result of `signalfd` through `real`.
///
/// # Safety
/// The `arguments` must be valid ones.
pub unsafe fn open_through(arguments: Arguments, real: impl FnOnce(Arguments) -> c_long) -> c_long {
    let mut takes_alias = false;
    let change = |alias: Alias, set| {
        takes_alias = set & sys::signal_bit(alias.signal) != 0;
        awaited(alias, set)
    };
    // SAFETY: the caller's promise.
    let descriptor = unsafe { with_set(arguments, 1, change, real) };
    if descriptor >= 0 && takes_alias {
        SIGNAL_DESCRIPTOR.store(descriptor as c_int, SeqCst);
    }
    descriptor
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigtimedwait(set: *const sigset_t, info: *mut siginfo_t, timeout: *const timespec) -> c_int {
    let Some(real) = real::sigtimedwait() else { return crate::fail(libc::ENOSYS) };
    let arguments = [set as usize, info as usize, 0, 0, 0, 0];
    // SAFETY: the caller's promises are passed on.
    unsafe { wait_through(arguments, |[set, info, ..]| real(set as _, info as _, timeout).into()) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigwaitinfo(set: *const sigset_t, info: *mut siginfo_t) -> c_int {
    // SAFETY: the caller's promises are passed on.
    unsafe { sigtimedwait(set, info, std::ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int {
    loop {
        // SAFETY: the caller's promises are passed on.
        match sys::check(unsafe { sigwaitinfo(set, std::ptr::null_mut()) }).map_err(|error| error.raw_os_error()) {
            Err(Some(libc::EINTR)) => {}
            Err(error) => return error.unwrap_or(libc::EINVAL),
            Ok(taken) => {
                // SAFETY: as above.
                unsafe { signal.write(taken) };
                return 0;
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn signalfd(descriptor: c_int, set: *const sigset_t, flags: c_int) -> c_int {
    let Some(real) = real::signalfd() else { return crate::fail(libc::ENOSYS) };
    // SAFETY: the caller's promises are passed on.
    unsafe { open_through([set as usize; 6], |[_, set, ..]| real(descriptor, set as _, flags).into()) as c_int }
}

/// Mends the records among the bytes that a `read` of `descriptor` has `got` into `buffer`. Returns `got`.
///
/// # Safety
/// `buffer` must have as many bytes.
unsafe fn restore_records(descriptor: c_int, buffer: *mut c_void, got: isize) -> isize {
    const RECORD: usize = size_of::<libc::signalfd_siginfo>();
    let has_records = descriptor == SIGNAL_DESCRIPTOR.load(SeqCst) && got > 0 && (got as usize).is_multiple_of(RECORD);
    if let Some(alias) = has_records.then(Alias::installed).flatten() {
        for at in (0..got as usize).step_by(RECORD) {
            // SAFETY: the caller's promise.
            unsafe {
                let record = buffer.byte_add(at).cast::<[c_int; 3]>();
                let mut fields = record.read_unaligned();
                alias.restore_fields(fields.each_mut());
                record.write_unaligned(fields);
            }
        }
    }
    got
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(descriptor: c_int, buffer: *mut c_void, length: usize) -> isize {
    // SAFETY: the caller's promises are passed on.
    real::read().map_or(-1, |real| unsafe { restore_records(descriptor, buffer, real(descriptor, buffer, length)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __read_chk(descriptor: c_int, buffer: *mut c_void, length: usize, room: usize) -> isize {
    let Some(real) = real::__read_chk() else { return -1 };
    // SAFETY: the caller's promises are passed on.
    unsafe { restore_records(descriptor, buffer, real(descriptor, buffer, length, room)) }
}

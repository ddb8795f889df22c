//! The functions that send a signal. One that a program sends itself has arrived when they return, as a handler that
//! raises its signal again in order to die of it expects. And one for a single thread would wait there for ever.

use super::wrapped;
use heapstats_dumper::internal::{Alias, handler, sys};
use std::ffi::c_int;

wrapped! {
    raise: fn(c_int) -> c_int;
    kill: fn(c_int, c_int) -> c_int;
    killpg: fn(c_int, c_int) -> c_int;
    sigqueue: fn(c_int, c_int, usize) -> c_int;
    pthread_kill: fn(libc::pthread_t, c_int) -> c_int;
    tgkill: fn(c_int, c_int, c_int) -> c_int;
}

/// Calls `send`. If `signal` is the dump signal, this thread takes it meanwhile, in our handler.
fn with_open_mask(signal: c_int, send: impl FnOnce() -> c_int) -> c_int {
    if handler::signal() != Some(signal) {
        return send();
    }
    let mask = sys::set_signal_mask(libc::SIG_UNBLOCK, sys::signal_bit(signal));
    let status = send();
    sys::set_signal_mask(libc::SIG_BLOCK, mask & sys::signal_bit(signal));
    status
}

macro_rules! to_process {
    ($($name:ident($($argument:ident: $type:ty),*) sends $signal:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the caller's promises are passed on.
            real::$name().map_or(-1, |real| with_open_mask($signal, || unsafe { real($($argument),*) }))
        }
    )*};
}

to_process! {
    raise(signal: c_int) sends signal;
    kill(pid: c_int, signal: c_int) sends signal;
    killpg(group: c_int, signal: c_int) sends signal;
    sigqueue(pid: c_int, signal: c_int, value: usize) sends signal;
}

/// Has `send` send `signal` to one thread of process `pid`. `is_caller` says whether that is the calling thread.
pub fn to_thread(
    pid: impl FnOnce() -> c_int,
    is_caller: impl FnOnce() -> bool,
    signal: c_int,
    send: impl FnOnce(c_int) -> c_int,
) -> c_int {
    match Alias::installed().filter(|alias| alias.signal == signal && pid() == sys::pid()) {
        None => send(signal),
        Some(_) if is_caller() => with_open_mask(signal, || send(signal)),
        Some(alias) if handler::program_has_a_use() => alias.send_to_thread(send),
        // SAFETY: takes no pointers.
        Some(_) => unsafe { kill(sys::pid(), signal) },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_kill(thread: libc::pthread_t, signal: c_int) -> c_int {
    let Some(real) = real::pthread_kill() else { return libc::ENOSYS };
    // SAFETY: the caller's promises are passed on.
    unsafe { to_thread(sys::pid, || thread == libc::pthread_self(), signal, |signal| real(thread, signal)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tgkill(pid: c_int, tid: c_int, signal: c_int) -> c_int {
    // SAFETY: takes no pointers.
    real::tgkill()
        .map_or(-1, |real| to_thread(|| pid, || tid == sys::tid(), signal, |signal| unsafe { real(pid, tid, signal) }))
}

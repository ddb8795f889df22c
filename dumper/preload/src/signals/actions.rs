//! The functions that install a handler. One for the dump signal or its alias is noted, and ours stays in front.

use super::{masks, wrapped};
use heapstats_dumper::internal::handler::{self, first_word};
use heapstats_dumper::internal::{Alias, is_owner, sys};
use std::ffi::c_int;

/// What `sigset` takes in place of a handler, to block the signal.
const SIG_HOLD: usize = 2;

wrapped! {
    sigaction: fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    sigaltstack: fn(*const libc::stack_t, *mut libc::stack_t) -> c_int;
    signal: fn(c_int, usize) -> usize;
    sysv_signal: fn(c_int, usize) -> usize;
    sigset: fn(c_int, usize) -> usize;
}

/// libc's `sigaction`.
pub unsafe extern "C" fn real_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller's promises are passed on.
    real::sigaction().map_or(-1, |real| unsafe { real(signal, new, old) })
}

/// A child of `vfork` shares our memory but not our handlers: what it sets before `exec` is its own affair.
fn is_ours(signal: c_int) -> bool {
    Alias::installed().is_some_and(|alias| [alias.signal, alias.number].contains(&signal)) && is_owner()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: each pointer is null or valid, as for the real function.
    unsafe {
        let Some(alias) = Alias::installed() else { return real_sigaction(signal, new, old) };
        let mut new = new.as_ref().copied();
        if is_ours(signal) {
            let previous = handler::program_action(signal);
            new.inspect(|new| handler::set_program_action(signal, new));
            if !old.is_null() {
                old.write(previous);
            }
            return 0;
        }
        // Another signal's handler may hold the dump signal back while it runs.
        if let Some(mask) = new.as_mut().map(|new| first_word(&mut new.sa_mask)) {
            *mask = alias.renamed(*mask);
        }
        let status = real_sigaction(signal, new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), old);
        if let Some(mask) = old.as_mut().filter(|_| status == 0).map(|old| first_word(&mut old.sa_mask)) {
            *mask = alias.as_program_sees(*mask);
        }
        status
    }
}

/// Notes `function` as the handler for one of our signals, and returns the one before.
fn replace_handler(signal: c_int, function: usize, flags: c_int) -> usize {
    let previous = handler::program_action(signal).sa_sigaction;
    handler::set_program_action(signal, &handler::action_of(function, flags, 0));
    previous
}

macro_rules! simple_forms {
    ($($name:ident = $real:ident: $flags:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, function: usize) -> usize {
            if is_ours(signal) && function != libc::SIG_ERR {
                return replace_handler(signal, function, $flags);
            }
            // SAFETY: the caller's promises are passed on.
            real::$real().map_or(libc::SIG_ERR, |real| unsafe { real(signal, function) })
        }
    )*};
}

simple_forms! {
    signal = signal: libc::SA_RESTART;
    bsd_signal = signal: libc::SA_RESTART;
    sysv_signal = sysv_signal: libc::SA_RESETHAND | libc::SA_NODEFER;
    __sysv_signal = sysv_signal: libc::SA_RESETHAND | libc::SA_NODEFER;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigset(signal: c_int, function: usize) -> usize {
    if !is_ours(signal) || function == libc::SIG_ERR {
        // SAFETY: the caller's promises are passed on.
        return real::sigset().map_or(libc::SIG_ERR, |real| unsafe { real(signal, function) });
    }
    let (how, previous) = match function {
        SIG_HOLD => (libc::SIG_BLOCK, handler::program_action(signal).sa_sigaction),
        _ => (libc::SIG_UNBLOCK, replace_handler(signal, function, 0)),
    };
    if masks::change(how, sys::signal_bit(signal)) & sys::signal_bit(signal) == 0 { previous } else { SIG_HOLD }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigignore(signal: c_int) -> c_int {
    // SAFETY: the action outlives the call, and installs no code.
    unsafe { sigaction(signal, &handler::action_of(libc::SIG_IGN, 0, 0), std::ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) -> c_int {
    // SAFETY: the caller's promises are passed on.
    unsafe {
        new.as_ref().inspect(|new| handler::note_alternate_stack(new));
        real::sigaltstack().map_or(-1, |real| real(new, old))
    }
}

//! Keeps the dump signal arriving, while the program sees its own handlers and masks.
//!
//! - A handler or `SIG_IGN` is noted, and ours stays in front.
//! - A program that blocks the signal and has no use for it gets its way in every thread but the main one.
//! - One that takes it by `sigwait` or from a `signalfd` is dumped as it does.

use heapstats_dumper::internal::handler::{self, first_word};
use heapstats_interpose::next;
use libc::{pthread_t, siginfo_t, sigset_t, timespec};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};

static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);
/// The main thread believes that it blocks the signal, and does not.
static PRETENDING: AtomicBool = AtomicBool::new(false);
/// The program waits for the signal.
static AWAITED: AtomicBool = AtomicBool::new(false);
static SIGNAL_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

/// Prepares the wrappers of the signal functions, and installs the dump signal. The library's constructor calls it.
pub fn start() {
    extern "C" fn become_main_thread() {
        if MAIN_THREAD.swap(this_thread(), SeqCst) != this_thread() {
            PRETENDING.store(false, SeqCst);
        }
    }
    become_main_thread();
    // SAFETY: the fork handler only stores to atomics. Looking the functions up now keeps `dlsym` out of signal
    // handlers; these calls change nothing.
    unsafe {
        libc::pthread_atfork(None, None, Some(become_main_thread));
        pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), std::ptr::null_mut());
        sigaltstack(std::ptr::null(), std::ptr::null_mut());
        read(-1, std::ptr::null_mut(), 0);
    }
    heapstats_dumper::internal::install_from_environment(real_sigaction, pass_on_if_blocked);
    // `heapstats run` blocks it, so that one sent before this point does not end the program.
    handler::set_blocked(false);
}

fn this_thread() -> pthread_t {
    // SAFETY: takes no arguments.
    unsafe { libc::pthread_self() }
}

fn on_main_thread() -> bool {
    MAIN_THREAD.load(SeqCst) == this_thread()
}

fn bit() -> u64 {
    handler::signal().map_or(0, |signal| 1 << (signal - 1))
}

fn program_wants_it() -> bool {
    handler::program_handles() || AWAITED.load(SeqCst)
}

fn stop_pretending() {
    if program_wants_it() && on_main_thread() && PRETENDING.swap(false, SeqCst) {
        handler::set_blocked(true);
    }
}

/// Another thread has shown that the program wants the signal, which the main thread should not have got.
fn pass_on_if_blocked(context: &mut libc::ucontext_t) -> bool {
    let misdelivered = program_wants_it() && on_main_thread() && PRETENDING.swap(false, SeqCst);
    if let Some(signal) = handler::signal().filter(|_| misdelivered) {
        *first_word(&mut context.uc_sigmask) |= bit();
        handler::set_blocked(true);
        // SAFETY: takes no pointers.
        unsafe { libc::kill(libc::getpid(), signal) };
    }
    misdelivered
}

unsafe extern "C" fn real_sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        next!(sigaction: fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int)
            .map_or(-1, |real| real(signal, new, old))
    }
}

/// A child of `vfork` shares our memory but not our handlers: what it sets before `exec` is its own affair.
fn is_ours(signal: c_int) -> bool {
    handler::signal() == Some(signal) && heapstats_dumper::internal::is_owner()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: each pointer is null or valid, as for the real function.
    unsafe {
        if !is_ours(signal) {
            return real_sigaction(signal, new, old);
        }
        let previous = handler::program_action();
        if let Some(new) = new.as_ref() {
            handler::set_program_action(new);
            stop_pretending();
        }
        if !old.is_null() {
            old.write(previous);
        }
    }
    0
}

macro_rules! simple_forms {
    ($($name:ident: $flags:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, function: usize) -> usize {
            let mut action = handler::action_of(function, $flags, 0);
            // SAFETY: this is the function's C signature, and the caller's promises are passed on.
            unsafe {
                if !is_ours(signal) || function == libc::SIG_ERR {
                    return next!($name: fn(c_int, usize) -> usize).map_or(libc::SIG_ERR, |real| real(signal, function));
                }
                sigaction(signal, &{ action }, &mut action);
            }
            action.sa_sigaction
        }
    )*};
}

simple_forms! {
    signal: libc::SA_RESTART;
    bsd_signal: libc::SA_RESTART;
    sysv_signal: libc::SA_RESETHAND | libc::SA_NODEFER;
    __sysv_signal: libc::SA_RESETHAND | libc::SA_NODEFER;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: this is the function's C signature, and each pointer is null or valid, as for the real function.
    unsafe {
        let Some(real) = next!(pthread_sigmask: fn(c_int, *const sigset_t, *mut sigset_t) -> c_int) else {
            return libc::ENOSYS;
        };
        stop_pretending();
        if program_wants_it() || !on_main_thread() {
            return real(how, new, old);
        }
        let (mut wanted, was_pretending) = (new.as_ref().copied(), PRETENDING.load(SeqCst));
        let named = wanted.as_mut().map(|set| *first_word(set) & bit() != 0);
        if let Some(set) = wanted.as_mut().filter(|_| how != libc::SIG_UNBLOCK) {
            *first_word(set) &= !bit();
        }
        let status = real(how, wanted.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), old);
        if let Some(named) = named.filter(|&named| status == 0 && (named || how == libc::SIG_SETMASK)) {
            PRETENDING.store(named && how != libc::SIG_UNBLOCK, SeqCst);
        }
        if let Some(old) = old.as_mut().filter(|_| status == 0 && was_pretending) {
            *first_word(old) |= bit();
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the caller's promises are passed on, and `errno` is this thread's own.
    unsafe {
        match pthread_sigmask(how, new, old) {
            0 => return 0,
            error => *libc::__errno_location() = error,
        }
    }
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) -> c_int {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        new.as_ref().inspect(|new| handler::note_alternate_stack(new));
        next!(sigaltstack: fn(*const libc::stack_t, *mut libc::stack_t) -> c_int).map_or(-1, |real| real(new, old))
    }
}

/// A new thread inherits the mask that its creator believes in.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(thread: *mut pthread_t, attributes: usize, start: usize, argument: usize) -> c_int {
    let pretending = on_main_thread() && PRETENDING.load(SeqCst);
    pretending.then(|| handler::set_blocked(true));
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    let status = unsafe {
        next!(pthread_create: fn(*mut pthread_t, usize, usize, usize) -> c_int)
            .map_or(libc::EAGAIN, |real| real(thread, attributes, start, argument))
    };
    pretending.then(|| handler::set_blocked(false));
    status
}

/// Returns whether the set holds the dump signal.
fn note_awaited(set: Option<&sigset_t>) -> bool {
    let awaited = set.is_some_and(|&set| *first_word(&mut { set }) & bit() != 0);
    AWAITED.fetch_or(awaited, SeqCst);
    stop_pretending();
    awaited
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigtimedwait(set: *const sigset_t, info: *mut siginfo_t, timeout: *const timespec) -> c_int {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    let signal = unsafe {
        note_awaited(set.as_ref());
        next!(sigtimedwait: fn(*const sigset_t, *mut siginfo_t, *const timespec) -> c_int)
            .map_or(-1, |real| real(set, info, timeout))
    };
    if handler::signal() == Some(signal) {
        handler::dump_now();
    }
    signal
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigwaitinfo(set: *const sigset_t, info: *mut siginfo_t) -> c_int {
    // SAFETY: the caller's promises are passed on.
    unsafe { sigtimedwait(set, info, std::ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        note_awaited(set.as_ref());
        let status =
            next!(sigwait: fn(*const sigset_t, *mut c_int) -> c_int).map_or(libc::ENOSYS, |real| real(set, signal));
        if status == 0 && handler::signal() == Some(*signal) {
            handler::dump_now();
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn signalfd(descriptor: c_int, set: *const sigset_t, flags: c_int) -> c_int {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        let result =
            next!(signalfd: fn(c_int, *const sigset_t, c_int) -> c_int).map_or(-1, |real| real(descriptor, set, flags));
        if result >= 0 && note_awaited(set.as_ref()) {
            SIGNAL_DESCRIPTOR.store(result, SeqCst);
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(descriptor: c_int, buffer: *mut c_void, length: usize) -> isize {
    const RECORD: usize = size_of::<libc::signalfd_siginfo>();
    // SAFETY: this is the function's C signature, the caller's promises are passed on, and only the bytes that
    // were read are looked at.
    unsafe {
        let got =
            next!(read: fn(c_int, *mut c_void, usize) -> isize).map_or(-1, |real| real(descriptor, buffer, length));
        if descriptor == SIGNAL_DESCRIPTOR.load(SeqCst) && got > 0 && (got as usize).is_multiple_of(RECORD) {
            let mut signals =
                (0..got as usize).step_by(RECORD).map(|at| buffer.byte_add(at).cast::<c_int>().read_unaligned());
            if signals.any(|signal| handler::signal() == Some(signal)) {
                handler::dump_now();
            }
        }
        got
    }
}

//! The functions that set a thread's mask, for good or for the time of a wait. None unblocks the dump signal itself.

use super::{waits, with_changed, wrapped};
use crate::fail;
use heapstats_dumper::internal::handler::first_word;
use heapstats_dumper::internal::{Alias, sys};
use libc::sigset_t;
use std::ffi::{c_int, c_long};

/// The arguments of a system call, or of a function that takes no more than these words.
pub type Arguments = [usize; 6];
/// The size of a set, as the kernel must be told it.
const SET_SIZE: usize = 8;

/// Wraps the functions whose argument at `$position` is a whole mask, and declares the `$other` ones.
macro_rules! with_mask {
    ($($name:ident at $position:literal;)* .. $($other:tt)*) => {
        wrapped! {
            $($name: fn(usize, usize, usize, usize, usize, usize) -> c_int;)*
            $($other)*
        }
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_int {
                let Some(real) = real::$name() else { return fail(libc::ENOSYS) };
                // SAFETY: the caller's promises are passed on. A function ignores the words that it does not declare.
                unsafe { with_real_mask([a, b, c, d, e, f], $position, |[a, b, c, d, e, f]| real(a, b, c, d, e, f)) }
            }
        )*
    };
}

with_mask! {
    sigsuspend at 0;
    pthread_attr_setsigmask_np at 1;
    ppoll at 3;
    __ppoll_chk at 3;
    epoll_pwait at 4;
    epoll_pwait2 at 4;
    pselect at 5;
    ..
    pthread_sigmask: fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;
    sigpending: fn(*mut sigset_t) -> c_int;
}

/// Calls `call` with the `arguments`, of which the one at `position` is changed by `change`.
///
/// # Safety
/// That argument must be null, or point at a set.
pub unsafe fn with_set<T>(
    mut arguments: Arguments,
    position: usize,
    change: impl FnOnce(Alias, u64) -> u64,
    call: impl FnOnce(Arguments) -> T,
) -> T {
    let Some(alias) = Alias::installed() else { return call(arguments) };
    let given = arguments[position] as *const sigset_t;
    let call = |changed| {
        arguments[position] = changed as usize;
        call(arguments)
    };
    // SAFETY: the caller's promise.
    unsafe { with_changed(given, |set| change(alias, set), call) }
}

/// # Safety
/// As for [`with_set`].
unsafe fn with_real_mask<T>(arguments: Arguments, position: usize, call: impl FnOnce(Arguments) -> T) -> T {
    // SAFETY: the caller's promise.
    unsafe { with_set(arguments, position, Alias::real_mask, call) }
}

/// Makes a call that has the arguments of `sigprocmask`, and returns 0 if it succeeds, through `real`.
///
/// # Safety
/// The `arguments` must be valid ones.
unsafe fn change_through(arguments: Arguments, real: impl FnOnce(Arguments) -> c_long) -> c_long {
    let change = if arguments[0] as c_int == libc::SIG_UNBLOCK { Alias::renamed } else { Alias::real_mask };
    // SAFETY: the caller's promise.
    unsafe { reveal(with_set(arguments, 1, change, real), arguments[2] as *mut u64) }
}

/// Turns a `set` that the kernel has written, if `status` is 0, into the one that the program expects. Returns `status`.
///
/// # Safety
/// `set` must be null, or point at a set.
unsafe fn reveal(status: c_long, set: *mut u64) -> c_long {
    if let Some(alias) = Alias::installed().filter(|_| status == 0 && !set.is_null()) {
        // SAFETY: the caller's promise.
        unsafe { set.write_unaligned(alias.as_program_sees(set.read_unaligned())) };
    }
    status
}

/// Makes the system call `number` through `real`. If it takes a set of signals, it is treated like its function of libc.
///
/// # Safety
/// The `arguments` must be valid ones.
pub unsafe fn system_call(number: c_long, arguments: Arguments, real: &dyn Fn(Arguments) -> c_long) -> c_long {
    // Unwinders try whether an address can be read with an operation that does not exist.
    let is_operation = |how| [libc::SIG_BLOCK, libc::SIG_UNBLOCK, libc::SIG_SETMASK].contains(&(how as c_int));
    // SAFETY: the caller's promise.
    unsafe {
        match (number, arguments) {
            (libc::SYS_rt_sigprocmask, [how, _, _, SET_SIZE, ..]) if is_operation(how) => {
                change_through(arguments, real)
            }
            (libc::SYS_rt_sigpending, [set, SET_SIZE, ..]) => reveal(real(arguments), set as *mut u64),
            (libc::SYS_rt_sigsuspend, [_, SET_SIZE, ..]) => with_real_mask(arguments, 0, real),
            (libc::SYS_ppoll, [.., SET_SIZE, _]) => with_real_mask(arguments, 3, real),
            (libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2, [.., SET_SIZE]) => with_real_mask(arguments, 4, real),
            (libc::SYS_pselect6, [a, b, c, d, e, pair]) if pair != 0 => match (pair as *const [usize; 2]).read() {
                [set, SET_SIZE] => {
                    with_real_mask([set; 6], 0, |[set, ..]| real([a, b, c, d, e, [set, SET_SIZE].as_ptr() as usize]))
                }
                _ => real(arguments),
            },
            (libc::SYS_rt_sigtimedwait, [_, _, _, SET_SIZE, ..]) => waits::wait_through(arguments, real),
            (libc::SYS_signalfd4, [_, _, SET_SIZE, ..]) => waits::open_through(arguments, real),
            _ => real(arguments),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    let Some(real) = real::pthread_sigmask() else { return libc::ENOSYS };
    let arguments = [how as usize, new as usize, old as usize, 0, 0, 0];
    // SAFETY: the caller's promises are passed on.
    unsafe { change_through(arguments, |[_, new, ..]| real(how, new as _, old).into()) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the caller's promises are passed on.
    match unsafe { pthread_sigmask(how, new, old) } {
        0 => 0,
        error => fail(error),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigpending(set: *mut sigset_t) -> c_int {
    // SAFETY: the caller's promises are passed on.
    real::sigpending().map_or(-1, |real| unsafe { reveal(real(set).into(), set.cast()) as c_int })
}

/// Changes this thread's mask as the program's `sigprocmask` would, and returns the old one.
pub fn change(how: c_int, set: u64) -> u64 {
    // SAFETY: zeros are an empty set, and both outlive the call.
    unsafe {
        let [mut new, mut old] = std::mem::zeroed();
        *first_word(&mut new) = set;
        pthread_sigmask(how, &new, &mut old);
        *first_word(&mut old)
    }
}

#[unsafe(no_mangle)]
extern "C" fn sigblock(set: c_int) -> c_int {
    change(libc::SIG_BLOCK, u64::from(set as u32)) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn sigsetmask(set: c_int) -> c_int {
    change(libc::SIG_SETMASK, u64::from(set as u32)) as c_int
}

fn change_one(how: c_int, signal: c_int) -> c_int {
    if !(1..=libc::SIGRTMAX()).contains(&signal) {
        return fail(libc::EINVAL);
    }
    change(how, sys::signal_bit(signal));
    0
}

#[unsafe(no_mangle)]
extern "C" fn sighold(signal: c_int) -> c_int {
    change_one(libc::SIG_BLOCK, signal)
}

#[unsafe(no_mangle)]
extern "C" fn sigrelse(signal: c_int) -> c_int {
    change_one(libc::SIG_UNBLOCK, signal)
}

/// A time in which this thread really has the mask that the program believes in, for another program to inherit.
pub struct Unveiled(u64);

impl Unveiled {
    /// Sets that mask. The real one is back when this is dropped.
    pub fn begin() -> Option<Self> {
        let alias = Alias::installed()?;
        let real = sys::set_signal_mask(libc::SIG_BLOCK, 0);
        sys::set_signal_mask(libc::SIG_SETMASK, alias.as_program_sees(real));
        Some(Self(real))
    }
}

impl Drop for Unveiled {
    fn drop(&mut self) {
        sys::set_signal_mask(libc::SIG_SETMASK, self.0);
    }
}

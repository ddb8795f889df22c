//! libc's `syscall`, by which a program can make any of the calls whose own functions this library wraps.

use crate::signals::{masks, sending};
use crate::{forking, sandboxing};
use heapstats_dumper::internal::sys;
use heapstats_interpose::next::Next;
use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The next `syscall`, or 0. Allocators call it as they start, when `dlsym` would call them back.
static SYSCALL: AtomicUsize = AtomicUsize::new(0);

/// Looks up the real function. The library's constructor calls it.
pub fn start() {
    SYSCALL.store(Next::new("syscall\0").address(), Relaxed);
}

/// # Safety
/// The `arguments` must be what the call expects.
unsafe fn real(number: c_long, arguments: masks::Arguments) -> c_long {
    type Syscall = unsafe extern "C" fn(c_long, usize, usize, usize, usize, usize, usize) -> c_long;
    let [a, b, c, d, e, f] = arguments;
    // SAFETY: that is the function's C signature, with as many arguments as any call has. The rest is the caller's promise.
    unsafe {
        match std::mem::transmute::<usize, Option<Syscall>>(SYSCALL.load(Relaxed)) {
            Some(real) => real(number, a, b, c, d, e, f),
            None => match sys::cpu::system_call(number, arguments) {
                error @ -4095..0 => crate::fail(-error as c_int).into(),
                value => value as c_long,
            },
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
    let arguments = [a, b, c, d, e, f];
    // SAFETY: the caller's promises are passed on.
    unsafe {
        match number {
            libc::SYS_futex => real(number, arguments),
            libc::SYS_execve => libc::execve(a as _, b as _, c as _).into(),
            libc::SYS_clone => forking::after_clone(a as u64, real(number, arguments)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_fork => forking::after_clone(0, real(number, arguments)),
            // Its arguments start with the flags, and can be read if it has succeeded.
            libc::SYS_clone3 => match real(number, arguments) {
                0 => forking::after_clone((a as *const u64).read(), 0),
                result => result,
            },
            libc::SYS_tgkill => {
                let send = |signal| real(number, [a, b, signal as usize, d, e, f]) as c_int;
                sending::to_thread(|| a as c_int, || b as c_int == sys::tid(), c as c_int, send).into()
            }
            _ if sandboxing::may_confine(number) => sandboxing::confine(number, [a, b, c], &|| real(number, arguments)),
            _ => masks::system_call(number, arguments, &|arguments| real(number, arguments)),
        }
    }
}

//! The one way into the kernel.

use super::{cpu, seccomp};
use std::ffi::{c_int, c_long};
use std::io;

/// Makes a system call: `syscall!(SYS_close, descriptor)`. Each argument is cast to a word.
///
/// It expands to an unsafe call, whose promises are those of the system call.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)*) => {
        $crate::sys::call_if_harmless(libc::$name, &[$($argument as usize),*])
    };
}
pub(crate) use syscall;

/// Makes a system call, unless a known seccomp filter would punish it. Then it fails with `EPERM`.
///
/// # Safety
/// The arguments must be what the call expects, and its effect must be one that Rust allows.
pub unsafe fn call_if_harmless(number: c_long, arguments: &[usize]) -> io::Result<usize> {
    if seccomp::punishes(number, arguments) {
        return Err(io::Error::from_raw_os_error(libc::EPERM));
    }
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    match unsafe { cpu::system_call(number, arguments) } {
        error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as c_int)),
        value => Ok(value as usize),
    }
}

/// Turns the result of a libc function, which is -1 with `errno` on failure, into a `Result`.
pub fn check<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Remembers `errno`, and puts it back when dropped.
pub struct KeptErrno(c_int);

impl KeptErrno {
    /// Remembers the calling thread's `errno`.
    #[allow(clippy::new_without_default, reason = "it is a guard, not a value")]
    pub fn new() -> Self {
        Self(io::Error::last_os_error().raw_os_error().unwrap_or(0))
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = self.0 }
    }
}

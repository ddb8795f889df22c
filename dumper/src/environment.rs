//! Environment variables, read without allocating, for the start of the program.

use std::ffi::CStr;

/// The value of a variable. It must be used before any thread changes the environment.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: `getenv` returns null or a C string.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value).to_bytes()) }
}

/// Whether libc has been given the environment yet.
pub fn is_known() -> bool {
    unsafe extern "C" {
        static mut environ: *const *const std::ffi::c_char;
    }
    // SAFETY: only the pointer is read.
    !unsafe { environ }.is_null()
}

/// The parsed value of a variable that `heapstats run` has checked. A bad one counts as missing.
pub fn parsed<T, E>(name: &CStr, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
    parse(str::from_utf8(variable(name)?).ok()?).ok()
}

/// Reads the value of a variable that turns something on or off.
pub fn parse_switch(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err("write 1 or 0"),
    }
}

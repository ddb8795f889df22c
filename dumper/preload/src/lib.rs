//! The library that `heapstats run` preloads. It tracks the `malloc` family, and keeps the dump signal working
//! whatever the program does with it. Every exported function has the contract of the one that it stands before.
#![cfg(target_os = "linux")]

mod operators;
mod signals;

use heapstats_interpose::{malloc, next};

/// Only the worker allocates.
#[global_allocator]
static ALLOCATOR: heapstats_dumper::internal::Arena = heapstats_dumper::internal::Arena;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        if !is_passive() {
            malloc::start();
        }
        signals::start();
    }
    start
};

fn is_passive() -> bool {
    let path = next::module_of(is_passive as *const () as usize).dli_fname;
    // SAFETY: the loader keeps the name for as long as this library is loaded.
    let path = unsafe { path.as_ref().map_or(c"", |path| std::ffi::CStr::from_ptr(path)) }.to_bytes();
    let (name, mark) = (path.rsplit(|&byte| byte == b'/').next().unwrap_or(path), heapstats_dumper::internal::PASSIVE);
    name.windows(mark.len()).any(|part| part == mark.as_bytes())
}

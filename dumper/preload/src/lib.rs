//! The library that `heapstats run` preloads. It tracks the `malloc` family, and keeps the dump signal working
//! whatever the program does with it. Every exported function has the contract of the one that it stands before.
#![cfg(target_os = "linux")]

mod jemalloc;
mod malloc;
mod next;
mod operators;
mod signals;

/// Only the worker allocates.
#[global_allocator]
static ALLOCATOR: heapstats_dumper::internal::Arena = heapstats_dumper::internal::Arena;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        malloc::start();
        signals::start();
    }
    start
};

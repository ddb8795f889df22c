//! The crate on a system where it cannot work. `examples/tour.rs` uses all of it, on every system.

use crate::{Counters, Error, ErrorKind, Event, Usage};
use std::alloc::{GlobalAlloc, Layout, System};
use std::path::{Path, PathBuf};
use std::time::Duration;

fn refusal<T>() -> Result<T, Error> {
    let message = "heapstats dumps only on Linux with glibc, on x86-64 or aarch64; run the program there to dump it";
    Err(Error::new(ErrorKind::Unsupported, message))
}

macro_rules! refuse {
    ($(fn $name:ident($($arguments:tt)*) -> $result:ty;)*) => {$(
        pub fn $name($($arguments)*) -> Result<$result, Error> {
            refusal()
        }
    )*};
}

refuse! {
    fn add_root(_: usize, _: usize, _: &str) -> ();
    fn declare_block(_: usize, _: usize, _: &str) -> ();
    fn forget_blocks(_: usize, _: usize) -> usize;
    fn name_type(_: usize, _: &str) -> ();
    fn remove_root(_: usize) -> ();
    fn move_code(_: usize, _: usize) -> ();
    fn publish_code_to_perf(_: impl AsRef<Path>) -> ();
    fn register_code(_: usize, _: usize, _: &str, _: &[(usize, &str, u32)]) -> ();
    fn unload_code(_: usize) -> ();
}

#[derive(Debug)]
pub struct GraphWriter(());

impl GraphWriter {
    refuse! {
        fn create(_: impl AsRef<Path>, _: &str) -> Self;
        fn object(&mut self, _: u64, _: u64, _: &str) -> &mut Self;
        fn root(&mut self, _: &str) -> &mut Self;
        fn edge(&mut self, _: u64, _: &str) -> &mut Self;
        fn weak_edge(&mut self, _: u64, _: &str) -> &mut Self;
        fn finish(self) -> ();
    }
}

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config(());

macro_rules! ignore {
    ($($setting:ident: $value:ty),*) => {$(
        pub fn $setting(self, _: $value) -> Self {
            self
        }
    )*};
}

impl Config {
    pub fn new() -> Self {
        Self(())
    }

    ignore!(signal: Signal, dir: impl Into<PathBuf>, debug_dir: impl Into<PathBuf>, every: Duration, above: u64, keep: u32);
    ignore!(sample: u64, pass_signal: bool);

    refuse! {
        fn install(self) -> ();
        fn dump(self) -> PathBuf;
    }
}

/// With the numbers that Linux has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(i32);

impl Signal {
    pub const HUP: Self = Self(1);
    pub const USR1: Self = Self(10);
    pub const USR2: Self = Self(12);

    pub fn number(self) -> i32 {
        self.0
    }
}

impl std::str::FromStr for Signal {
    type Err = Error;

    fn from_str(_: &str) -> Result<Self, Error> {
        refusal()
    }
}

impl std::fmt::Display for Signal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl Counters {
    pub fn of_thread() -> Self {
        Self::default()
    }

    pub fn of_process() -> Self {
        Self::default()
    }

    pub fn reset_thread() {}

    pub fn reset_process() {}
}

pub fn is_counting() -> bool {
    false
}

pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    (work(), Usage::default())
}

pub async fn measure_future<F: Future>(future: F) -> (F::Output, Usage) {
    (future.await, Usage::default())
}

pub fn set_hook(_: impl Fn(Event) + Send + Sync + 'static) {}

pub fn clear_hook() {}

#[derive(Debug, Default)]
pub struct Tracked<A = System>(pub A);

#[derive(Debug, Default)]
pub struct Untracked<A>(pub A);

macro_rules! pass_on {
    ($($wrapper:ident),*) => {$(
        impl<A> $wrapper<A> {
            pub const fn new(inner: A) -> Self {
                Self(inner)
            }
        }

        // SAFETY: every call goes unchanged to one allocator.
        unsafe impl<A: GlobalAlloc> GlobalAlloc for $wrapper<A> {
            pass_on!(fn alloc(layout: Layout) -> *mut u8);
            pass_on!(fn alloc_zeroed(layout: Layout) -> *mut u8);
            pass_on!(fn dealloc(block: *mut u8, layout: Layout) -> ());
            pass_on!(fn realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8);
        }
    )*};
    (fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        #[inline]
        unsafe fn $name(&self, $($argument: $type),*) -> $result {
            // SAFETY: the caller's promises are passed on.
            unsafe { self.0.$name($($argument),*) }
        }
    };
}

pass_on!(Tracked, Untracked);

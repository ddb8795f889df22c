//! Dumps this program's heap for the `heapstats` command, on a signal or from code.
//!
//! ```
//! #[global_allocator]
//! static ALLOCATOR: heapstats_dumper::Tracked = heapstats_dumper::Tracked::new(std::alloc::System);
//!
//! fn main() -> Result<(), heapstats_dumper::Error> {
//! #   let folder = tempfile::tempdir().unwrap();
//! #   std::env::set_current_dir(&folder).unwrap();
//!     heapstats_dumper::install()?; // now `kill -HUP <pid>` writes heap.dump.<pid>.<n>
//!     let path = heapstats_dumper::dump()?; // and so does this
//! #   assert!(path.is_file());
//!     Ok(())
//! }
//! ```
//!
//! A dump stops the program only for a `fork`. The copy finds the objects and writes the file.
//! Without [`Tracked`] nothing is recorded until then, and sizes are malloc's rounded ones.
//! Unmodified programs need none of this: start them with `heapstats run`.
//!
//! It works on Linux with glibc, on x86-64 and aarch64. Elsewhere it compiles to a stub: the allocators pass every call
//! on, counters read zero, and all that can fail does, with [`ErrorKind::Unsupported`].

mod counts;
mod error;

pub use counts::{Counters, Event, Usage};
pub use error::{Error, ErrorKind};

cfg_if::cfg_if! {
    if #[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64", any(target_arch = "x86_64", target_arch = "aarch64")))] {
        mod api;
        mod arch;
        mod arena;
        mod config;
        mod environment;
        mod guard;
        #[doc(hidden)]
        pub mod internal;
        mod outside;
        mod pager;
        mod preloadable;
        mod procfs;
        mod signal;
        mod snapshot;
        mod stop;
        mod sys;
        mod tracker;

        pub use api::arenas::{add_root, declare_block, forget_blocks, name_type, remove_root};
        pub use api::code::{move_code, publish_code_to_perf, register_code, unload_code};
        pub use api::counters::{is_counting, measure, measure_future};
        pub use api::graph::GraphWriter;
        pub use config::Config;
        pub use signal::Signal;
        pub use tracker::hooks::{clear_hook, set_hook};
        pub use tracker::{Tracked, Untracked};
    } else {
        #[allow(missing_docs)]
        mod unsupported;
        pub use unsupported::*;
    }
}

/// Makes a signal write a dump: SIGHUP, unless `HEAPSTATS_SIGNAL` names another.
///
/// A handler that the program has already installed runs only for a real hang-up, and for a signal that the program
/// sends itself. [`Config::pass_signal`] has it run after each snapshot.
pub fn install() -> Result<(), Error> {
    Config::new().install()
}

/// Writes a dump now, and returns its path once it is whole. Only the calling thread waits.
pub fn dump() -> Result<std::path::PathBuf, Error> {
    Config::new().dump()
}

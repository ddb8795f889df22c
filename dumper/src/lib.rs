//! Dumps this program's heap for the `heapstats` command, on a signal or from code.
//!
//! ```no_run
//! #[global_allocator]
//! static ALLOCATOR: heapstats_dumper::Tracked = heapstats_dumper::Tracked::new(std::alloc::System);
//!
//! fn main() -> Result<(), heapstats_dumper::Error> {
//!     heapstats_dumper::install()?; // now `kill -HUP <pid>` writes heap.dump.<pid>.<n>
//!     println!("{}", heapstats_dumper::dump()?.display()); // and so does this
//!     Ok(())
//! }
//! ```
//!
//! A dump stops the program only for a `fork`. The copy finds the objects and writes the file.
//! Without [`Tracked`] nothing is recorded until then, and sizes are malloc's rounded ones.
//! Unmodified programs need none of this: start them with `heapstats run`.

mod capture;
mod debuginfo;
mod error;
mod outside;
mod process;
mod runtime;
mod settings;
mod snapshot;
mod tracker;
mod walkers;

pub use error::{Error, ErrorKind};
pub use runtime::arenas::{add_root, declare_block, forget_blocks, name_type, remove_root};
pub use runtime::code::{move_code, publish_code_to_perf, register_code, unload_code};
pub use runtime::counters::{Counters, Usage, is_counting, measure, measure_future};
pub use runtime::graph::GraphWriter;
pub use settings::{Config, Signal};
pub use tracker::hooks::{Event, clear_hook, set_hook};
pub use tracker::{Tracked, Untracked};

/// For the other crates of this workspace, which are released together. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::outside::{Captured, Files, attach, core_file, wasm, wasm_dump};
    pub use crate::runtime::code::{code_at, replace_code};
    pub use crate::runtime::counters::Measurement;
    pub use crate::snapshot::arena::Arena;
    pub use crate::snapshot::{handler, publish};
    pub use crate::tracker::threads::{Mode, in_mode};
    pub use crate::tracker::{forget, is_tracking, moving, record, set_interposed};

    /// In the name of a preload library that stands in front of no allocator.
    pub const PASSIVE: &str = "passive-";
}

/// Makes a signal write a dump: SIGHUP, unless `HEAPSTATS_SIGNAL` names another.
///
/// A handler that the program has already installed still runs, after the snapshot.
pub fn install() -> Result<(), Error> {
    Config::new().install()
}

/// Writes a dump now, and returns its path once it is whole. Only the calling thread waits.
pub fn dump() -> Result<std::path::PathBuf, Error> {
    Config::new().dump()
}

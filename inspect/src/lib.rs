//! Turns a stopped program's memory into a heapstats image.
//!
//! ```no_run
//! use heapstats_inspect::{FileLocator, Inspection, core_file};
//! use std::fs::{self, File};
//!
//! let snapshot = core_file::read(fs::read("core.4211")?.into(), &[], FileLocator::default())?;
//! let inspection = Inspection::new(snapshot);
//! inspection.check()?;
//! let facts = inspection.trace().write(File::create("server.heap")?)?;
//! println!("{} notes", facts.notes.len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Snapshot`] is the program's memory, mappings and threads. An [`Inspection`] asks each of the `allocators` for its
//! blocks, and then each of the `runtimes` for their types, edges and roots, which go into one [`GraphBuilder`].
//!
//! The crate does not know how the program was stopped, and gives no advice: what it misses is a typed note. It runs on
//! any system, and frees all that it maps or allocates. It also runs in a forked copy of the profiled program, so it
//! starts only the threads that it is given, takes no lock of the program's and has no thread-local; that rules out the
//! standard `HashMap`'s random seed. Its decisions go to [`log`] at the `info` and `debug` levels.
//!
//! This crate is for the other heapstats crates, which are released together. It is not a stable interface.
#![deny(unsafe_code)]

mod allocators;
pub mod cpu;
mod debuginfo;
mod error;
mod facts;
mod golang;
mod graph;
mod hints;
mod inspection;
mod process;
mod program;
mod running;
mod runtimes;
mod sites;
mod sources;
mod values;

pub use allocators::declared::{Declaration, DeclarationKind};
pub use allocators::tracker::layout as tracker_layout;
pub use bytes::Bytes;
pub use error::Error;
pub use graph::{Aim, GraphBuilder, ImageWriter, RootId};
pub use hints::{HintError, Hints};
pub use inspection::{Inspection, TracedHeap};
pub use process::backtrace;
pub use process::debug_files::{Artifact, DownloadError, Downloader, fault_of_download};
pub use process::{
    Address, Architecture, FileLocator, Mapping, Memory, PageRun, PageState, Ranges, Registers, Snapshot, Thread,
    Workers,
};
pub use process::{CallStack, Observations, Touch};
pub use running::StackReader;
pub use runtimes::Audit;
pub use sites::resolve_sites;
pub use sources::{core_file, module_files, wasm, wasm_dump};

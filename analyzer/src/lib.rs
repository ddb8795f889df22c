//! Says what is holding a program's memory, from a dump of its heap.
//!
//! This is the library behind the `heapstats` command. It reads heapstats' own images, V8 snapshots, and dumps from
//! Java, Ruby and Emscripten. To take a dump, use the command or the `heapstats-dumper` crate.
//!
//! ```
//! use heapstats_analyzer::Heap;
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/golden"))?;
//! let heap = Heap::open("version-1.heap")?;
//! for holder in heap.holders().take(10) {
//!     println!("{:>12}  {}", holder.retained_bytes(), holder.name());
//! }
//! for finding in heap.findings() {
//!     println!("{finding}");
//! }
//!
//! // Who refers to the object that retains most?
//! let largest = heap.objects().max_by_key(|object| object.retained_bytes()).unwrap();
//! assert_eq!(largest.path(), "app::CACHE → .Owning");
//! for reference in largest.retainers().filter(|reference| reference.holds()) {
//!     println!("{:?} holds it in {:?}", reference.source(), reference.name());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | use |
//! |---|---|
//! | walk objects, their fields and values, references, roots, types and the dominator tree | [`Heap`] |
//! | keep only the totals, findings and paths of a dump | [`Summary`] |
//! | ask in SQL | [`Database`] |
//! | see what grew | [`Diff`], [`Timeline`] |
//! | find the leak in a running process, on Linux | `Watch` |
//! | add up the processes of one service | [`Service`] |
//! | hold a program to limits, as in a test | [`Budgets`] |
//! | write what the command writes | [`Report`], [`Heap::export`], [`Explorer`] |
//!
//! The library prints nothing and changes no setting of the process. It says what it is doing through the `log` crate.
//! Names come from the dump and may have any characters in them. What this library displays or writes is safe for a
//! terminal.

// Data flows through these modules from top to bottom, and each imports only those above it.
mod error;
mod input;
mod known_leaks;
mod name_key;
mod words;

mod advice;
mod sentence;

mod evidence;
mod notes;

mod refusals;

mod graph;

mod load;

mod analysis;

mod summary;

mod compare;
mod heap;

mod report;
mod sql;

mod explorer;
mod export;

#[cfg(captures)]
mod probe;
#[cfg(captures)]
mod subprocess;

#[cfg(captures)]
mod watch;

// The command. It reaches the modules from `graph` on only through the names that this file exports.
mod arguments;
mod capture;
mod cli;
mod debuginfod;
#[cfg(captures)]
mod launch;
mod output;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

pub use analysis::certainty::Certainty;
pub use analysis::finding_kind::FindingKind;
pub use analysis::types::TypeId;
pub use cli::main;
pub use compare::budgets::{Budgets, Verdict};
pub use compare::diff::{Change, Diff};
pub use compare::growth::Growth;
pub use compare::timeline::{Timeline, Trend};
pub use error::{Error, ErrorKind, Result};
pub use evidence::{Basis, Evidence, TraceStep};
pub use explorer::{Explorer, Server};
pub use export::ExportFormat;
pub use heap::{
    Dominator, Dump, Field, Heap, Holder, Object, ObjectId, OpenOptions, Reference, Retainer, RetentionPaths, Root,
    RootId, Type,
};
pub use heapstats_format::values::Value;
pub use heapstats_format::{Facts, Info, Strength, facts};
pub use notes::Note;
pub use report::{Picture, Report};
pub use sql::{Cancellation, Database, QueryFormat};
pub use summary::sites::{Frame, GrowsAt, Site};
pub use summary::{Filter, Finding, Service, Summary};
#[cfg(captures)]
pub use watch::{Above, Answer, Course, Status, Watch};

//! heapstats says what is holding a program's memory.
//!
//! This crate is the `heapstats` command. Data flows through its modules in one direction:
//! `load` → `graph` → `analysis` → `summary` → `compare` → `report`, `export` and `explorer`, driven by `cli`.

mod analysis;
#[cfg(captures)]
mod capture;
mod cli;
mod compare;
mod explorer;
mod export;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod graph;
mod input;
#[cfg(captures)]
mod launch;
mod load;
mod notes;
mod output;
mod progress;
mod report;
mod summary;
mod words;

pub use cli::main;

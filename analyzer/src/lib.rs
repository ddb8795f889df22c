//! heapstats says what is holding a program's memory.
//!
//! This crate is the `heapstats` command. Data flows through its modules in one direction:
//! `load` → `graph` → `analysis` → `summary` → `report` and `export`, driven by `cli`.

mod analysis;
mod cli;
mod export;
mod graph;
#[cfg(target_os = "linux")]
mod launch;
mod load;
mod output;
mod progress;
mod report;
mod summary;
mod timeline;
mod words;

pub use cli::main;

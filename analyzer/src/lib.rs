//! heapstats says what is holding a program's memory.
//!
//! This crate is the `heapstats` command. Data flows through its modules in one direction:
//! `load` → `graph` → `analysis` → `summary` → `compare` → `report`, `export` and `explorer`, driven by `cli`.

mod analysis;
mod cli;
mod compare;
mod explorer;
mod export;
mod graph;
#[cfg(target_os = "linux")]
mod launch;
mod load;
mod output;
mod progress;
mod report;
mod summary;
mod words;

pub use cli::main;

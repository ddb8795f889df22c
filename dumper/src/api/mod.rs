//! The functions that a program calls while it runs: to read its `counters`, to name its generated `code` and the insides
//! of its `arenas`, and to write the `graph` of a heap that it collects itself.
//!
//! The `registry` keeps what has been declared where a dump finds it, and `perf` passes code on to that profiler.

pub mod arenas;
pub mod code;
pub mod counters;
pub mod graph;
mod perf;
pub mod registry;

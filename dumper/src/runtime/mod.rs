//! What a program can ask and tell while it runs: its `counters`, its generated `code`, the insides of its `arenas`,
//! and the `graph` of a heap that it collects itself.

pub mod arenas;
pub mod code;
pub mod counters;
pub mod graph;
mod perf;
pub mod registry;

//! The arguments of `run` and `dump`. `cli` parses them on every system, and `launch` and `capture` act on them on Linux.

pub mod dump;
pub mod run;

//! The small text formats, and the names of libraries, that both the dumper and the analyzer know.
//!
//! This crate is for the other heapstats crates, which are released together. It is not a stable interface.
#![forbid(unsafe_code)]

pub mod libraries;
pub mod perf_map;
pub mod units;

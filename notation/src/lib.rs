//! The small text formats that both the dumper and the analyzer read or write.
//!
//! This crate is for the other heapstats crates, which are released together. It is not a stable interface.
#![forbid(unsafe_code)]

pub mod perf_map;
pub mod units;

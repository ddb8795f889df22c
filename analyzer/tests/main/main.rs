//! The `heapstats` command, used as people use it.

mod capture;
mod outputs;
mod real_programs;
mod support;
mod traps;
mod typed;

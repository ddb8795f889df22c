//! The `heapstats` command, used as people use it.

mod capture;
mod explorer;
mod exports;
mod java;
mod leaks;
mod outputs;
mod real_programs;
mod runtimes;
mod support;
mod traps;
mod typed;
mod v8;
mod walkers;

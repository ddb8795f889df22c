//! The `heapstats` command, used as people use it.

mod aarch64;
mod api;
mod capture;
mod confinement;
mod conformance;
mod emscripten;
mod explorer;
mod exports;
mod faults;
mod files;
mod java;
mod job_control;
mod leaks;
mod manual;
mod notes;
mod ocaml;
mod outputs;
mod real_programs;
mod runtimes;
mod stress;
mod structure;
mod support;
mod traps;
mod typed;
mod v8;
mod walkers;

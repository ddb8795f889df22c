//! Takes a snapshot of a running program from outside: `attach` stops it while `copy` reads its private memory, and then
//! `shared` reads the rest.

pub mod attach;
mod copy;
mod job_control;
mod shared;

//! Takes a snapshot of a running program from outside.
//!
//! `budget` decides how much memory that may take, and `pager` keeps to it. `attach` stops the program while `copy` reads
//! its private memory, or only for a `fork`. Then `shared` reads the rest. `refusals` words what goes wrong.

pub mod attach;
mod budget;
mod copy;
mod fork;
mod job_control;
pub mod pager;
mod refusals;
mod shared;

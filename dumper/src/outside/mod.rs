//! Takes a snapshot of a running program from outside.
//!
//! `attach` is the way in. `budget` decides how much memory it may take. `capture` stops the program while `copy` reads
//! its private memory, or only for a `fork`, which `forks` reads and removes. Then `shared` and `modules` read the rest. `refusals`
//! words what goes wrong.

pub mod attach;
mod budget;
mod capture;
mod copy;
mod fork;
pub mod job_control;
pub mod modules;
pub mod refusals;
mod shared;

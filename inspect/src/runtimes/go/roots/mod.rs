//! The collector's roots: package `variables`, the `frames` of `goroutines`, and the `runtime`'s own lists.
//!
//! The collector says which of their `words` are live pointers. A variable then takes those that it explains.
//! Goroutines that run only a library's code are named after the variable of the `users` that they work for.

mod frames;
mod goroutines;
mod runtime;
mod users;
mod variables;
mod words;

use super::walk::Walk;
use crate::golang::Goroutine;

/// Adds all roots to the graph, and has `walk` follow them.
pub fn add_all(walk: &mut Walk, goroutines: &[Goroutine]) {
    // The scheduler's records must be known first, since no variable holds them.
    let scheduler = runtime::Scheduler::find(walk);
    let mut scan = goroutines::Scan::run(walk, goroutines);
    variables::add(walk, &mut scan.nearby);
    scan.finish(walk);
    runtime::add(walk, &scheduler);
}

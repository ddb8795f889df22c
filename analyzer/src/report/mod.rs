//! Summaries as text, JSON and pictures. Names from a dump stay text in every one of them.

pub mod chart;
pub mod diff;
pub mod flamegraph;
pub mod hp;
pub mod json;
mod table;
pub mod text;
pub mod why;

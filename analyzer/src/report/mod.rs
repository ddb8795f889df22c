//! Summaries as text, JSON and pictures. Names from a dump stay text in every one of them.

pub mod flamegraph;
pub mod hp;
pub mod json;
mod table;
pub mod text;

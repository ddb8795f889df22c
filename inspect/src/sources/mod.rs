//! The sources of memory that are files, and so can be read on any system: a `core_file`, and a `wasm` program's dump.
//!
//! `module_files` completes any snapshot of a native program with the code and constants that it did not carry, and
//! `core_headers` tells a damaged core.

pub mod core_file;
mod core_headers;
pub mod module_files;
pub mod wasm;
pub mod wasm_dump;

//! The `malloc` family, tracked. Each exported function has the contract of the one that it stands before.
#![cfg(target_os = "linux")]
#![allow(missing_docs, clippy::missing_safety_doc)]

mod jemalloc;
pub mod malloc;
pub mod next;

//! The explorer: one `page`, whose scripts are in `web/`. It gets `answers` about single objects from a `server`, or
//! else carries those about the largest.

mod answers;
pub mod page;
pub mod server;

pub use answers::Answers;

//! For the other crates of this workspace, which are released together. Not a stable interface.

pub use crate::outside::{Captured, Files, attach, core_file, wasm, wasm_dump};
pub use crate::runtime::code::{code_at, replace_code};
pub use crate::runtime::counters::Measurement;
pub use crate::snapshot::arena::Arena;
pub use crate::snapshot::{handler, publish};
pub use crate::tracker::threads::{Mode, in_mode};
pub use crate::tracker::{forget, is_tracking, moving, record, set_interposed};

/// In the name of a preload library that stands in front of no allocator.
pub const PASSIVE: &str = "passive-";

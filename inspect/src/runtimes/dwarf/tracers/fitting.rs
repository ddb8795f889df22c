//! Counts the pointers and containers of a value that lead to blocks of the size that they declare.

use crate::runtimes::dwarf::plan::{Action, Step};
use crate::runtimes::dwarf::walk::{Walk, variant};

/// Which pointers are counted.
#[derive(Clone, Copy)]
pub struct Look {
    /// Through how many pointers those of the targets are counted too.
    pub depth: u32,
    /// Whether only the pointers count that own their targets.
    pub only_owners: bool,
}

impl Look {
    /// Only at the value's own pointers.
    pub const NEAR: Self = Self { depth: 0, only_owners: false };
    /// Types that look alike often differ in what their pointers' targets point at.
    pub const FAR: Self = Self { depth: 2, only_owners: false };

    /// The look at what lies behind a pointer.
    pub fn further(self) -> Self {
        Self { depth: self.depth.saturating_sub(1), ..self }
    }
}

impl Walk<'_> {
    /// How many of a value's references are borne out by their targets. Nothing if any is impossible.
    pub fn fitting(&mut self, steps: &[Step], value: &[u8], look: Look) -> Option<u32> {
        steps.iter().try_fold(0, |sum, step| {
            let bytes = step.bytes_in(value)?;
            let more = match step.action {
                Action::Trace(tracer) => tracer.fitting(self, bytes, look)?,
                Action::Choose { tag, variants } => self.fitting(variant(variants, tag, bytes)?, bytes, look)?,
                Action::Repeat { stride, steps, length: None } => {
                    self.fitting(steps, bytes.get(..stride as usize)?, look)?
                }
                Action::Opaque
                | Action::Repeat { .. }
                | Action::Cases(_)
                | Action::OneOf(_)
                | Action::Perhaps { .. } => 0,
            };
            Some(sum + more)
        })
    }
}

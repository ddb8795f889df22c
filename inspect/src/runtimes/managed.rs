//! The blocks of a runtime that manages memory itself, as the runtimes after it must treat them.

use crate::allocators::BlockId;
use crate::graph::RootId;
use crate::process::ModuleId;
use heapstats_format::ObjectId;

/// What a managed runtime says of one block.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Native,
    /// The block is the runtime's, and native code may hold it too.
    Open,
    /// Only the runtime's own references hold the block. A native word that points at it is stale, or only observes.
    Sealed,
}

/// A managed runtime's part of the program. It is empty if there is no such runtime.
#[derive(Default)]
pub struct Managed {
    /// By block.
    pub standings: Vec<Standing>,
    /// The modules that implement the runtime. Their own types would only say the same in C's words.
    pub modules: Vec<ModuleId>,
    /// The first root that is not the runtime's, nor an earlier one's.
    pub first_native_root: RootId,
}

impl Managed {
    /// Whether `block` is the runtime's.
    #[inline]
    pub fn has(&self, block: BlockId) -> bool {
        self.standings.get(block.index()).is_some_and(|&standing| standing != Standing::Native)
    }

    /// Whether a native reference to `target` holds nothing.
    #[inline]
    pub fn is_sealed(&self, target: ObjectId) -> bool {
        self.standings.get(target.0 as usize) == Some(&Standing::Sealed)
    }
}

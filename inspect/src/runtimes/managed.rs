//! The blocks of a runtime that manages memory itself, as the runtimes after it must treat them.

use crate::allocators::BlockId;
use crate::graph::RootId;
use crate::process::{Address, ModuleId};
use heapstats_format::{Edge, LabelId, ObjectId};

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
    pub extensions: Vec<Extension>,
    pub native_structs: Vec<NativeStructs>,
    /// The labels of the edges from words of which the runtime does not know the meaning.
    pub vague_labels: Vec<LabelId>,
    /// What the debug info says of such edges, in order of block.
    pub typed_edges: Vec<(BlockId, Edge)>,
}

/// A class that native code has added to the runtime.
pub struct Extension {
    /// Its name without its module's. Its struct has that in its own name.
    pub name: String,
    /// The bytes of its struct, and of the runtime's header at the start of that.
    pub size: u64,
    pub header: u64,
    /// What the first member of its struct may be called.
    pub bases: &'static [&'static str],
    /// The block and the address of each instance.
    pub objects: Vec<(BlockId, Address)>,
}

/// The native blocks that the runtime's pointers take for one of C's structs.
pub struct NativeStructs {
    /// The tag of that struct.
    pub name: String,
    pub blocks: Vec<BlockId>,
}

impl Managed {
    /// Whether `block` is the runtime's.
    #[inline]
    pub fn has(&self, block: BlockId) -> bool {
        self.standings.get(block.index()).is_some_and(|&standing| standing != Standing::Native)
    }

    /// Gives the vague ones among the `edges` of the managed `block` the labels that the debug info has for them.
    #[inline]
    pub fn name_edges(&self, block: BlockId, edges: &mut [Edge]) {
        let typed = &self.typed_edges[self.typed_edges.partition_point(|&(source, _)| source < block)..];
        for (_, typed) in typed.iter().take_while(|&&(source, _)| source == block) {
            let is_same = |edge: &&mut Edge| edge.target == typed.target && self.vague_labels.contains(&edge.label);
            edges.iter_mut().filter(is_same).for_each(|edge| edge.label = typed.label);
        }
    }

    /// Whether a native reference to `target` holds nothing.
    #[inline]
    pub fn is_sealed(&self, target: ObjectId) -> bool {
        self.standings.get(target.0 as usize) == Some(&Standing::Sealed)
    }
}

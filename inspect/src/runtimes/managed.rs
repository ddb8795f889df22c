//! The blocks of the runtimes that manage memory themselves, as the other runtimes must treat them.
//!
//! A program may have several such runtimes. Each adds its part, and none can undo another's.

use crate::allocators::BlockId;
use crate::graph::RootId;
use crate::process::{Address, ModuleId};
use heapstats_format::{Edge, LabelId, ObjectId};
use std::ops::Range;

/// Whose a block is, and what may hold it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Custody {
    /// No managed runtime has the block.
    Native,
    /// The block is a runtime's, and native code may hold it too.
    Open,
    /// Only the runtime's own references hold the block. A native word that points at it is stale, or only observes.
    Sealed,
}

/// The managed runtimes' part of the program. It is empty if there is no such runtime.
#[derive(Default)]
pub struct Managed {
    /// By block.
    custody: Vec<Custody>,
    modules: Vec<ModuleId>,
    /// The roots that may hold sealed blocks.
    roots: Vec<Range<RootId>>,
    extensions: Vec<Extension>,
    native_structs: Vec<NativeStructs>,
    /// The labels of the edges from words of which a runtime does not know the meaning.
    vague_labels: Vec<LabelId>,
    /// What the debug info says of such edges, in order of block.
    typed_edges: Vec<(BlockId, Edge)>,
}

/// A class that native code has added to a runtime.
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

/// The native blocks that a runtime's pointers take for one of C's structs.
pub struct NativeStructs {
    /// The tag of that struct.
    pub name: String,
    pub blocks: Vec<BlockId>,
}

impl Managed {
    /// Adds what one runtime says of each block, in order of block.
    pub fn add_blocks(&mut self, custody: impl Iterator<Item = Custody>) {
        let earlier = std::mem::replace(&mut self.custody, custody.collect());
        self.custody.iter_mut().zip(earlier).for_each(|(one, other)| *one = other.max(*one));
    }

    /// Adds modules that implement a runtime. Their own types would only say the same in C's words.
    pub fn add_modules(&mut self, modules: impl IntoIterator<Item = ModuleId>) {
        self.modules.extend(modules);
    }

    /// Adds roots that hold whatever they refer to, sealed blocks included.
    pub fn add_roots(&mut self, roots: Range<RootId>) {
        self.roots.push(roots);
    }

    /// Adds native classes, and the `vague_labels` that their objects' edges have until the debug info names them.
    pub fn add_extensions(&mut self, extensions: Vec<Extension>, vague_labels: &[LabelId]) {
        self.extensions.extend(extensions);
        self.vague_labels.extend(vague_labels);
    }

    /// Adds native blocks whose type a runtime knows by name.
    pub fn add_native_structs(&mut self, structs: impl IntoIterator<Item = NativeStructs>) {
        self.native_structs.extend(structs);
    }

    /// Adds what the debug info says of the edges from the extensions' objects.
    pub fn add_typed_edges(&mut self, edges: Vec<(BlockId, Edge)>) {
        self.typed_edges.extend(edges);
        self.typed_edges.sort_by_key(|&(block, _)| block);
    }

    /// The modules that implement the runtimes.
    pub fn modules(&self) -> &[ModuleId] {
        &self.modules
    }

    /// The classes that native code has added to the runtimes.
    pub fn extensions(&self) -> &[Extension] {
        &self.extensions
    }

    /// The native blocks whose type a runtime knows by name.
    pub fn native_structs(&self) -> &[NativeStructs] {
        &self.native_structs
    }

    /// The blocks that are a runtime's.
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> {
        (0..self.custody.len()).map(BlockId::at).filter(|&block| self.has(block))
    }

    /// Whether `block` is a runtime's.
    #[inline]
    pub fn has(&self, block: BlockId) -> bool {
        self.custody.get(block.index()).is_some_and(|&custody| custody != Custody::Native)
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
        self.custody.get(target.0 as usize) == Some(&Custody::Sealed)
    }

    /// Whether an edge from `root` to `target` holds anything.
    pub fn may_hold(&self, root: RootId, target: ObjectId) -> bool {
        !self.is_sealed(target) || self.roots.iter().any(|roots| roots.contains(&root))
    }
}

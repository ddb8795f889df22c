//! What is known of a graph's objects and roots, apart from their references.

use super::{Column, Ids, Sizes, Values};
use heapstats_format::{Catalog, Facts, Fill, ObjectId};
use std::ops::Range;

/// The index of an object or a root in a graph. The objects come first.
///
/// It is a plain integer because the loaders and the dominator search fill and sort large arrays of it.
pub type Node = u32;

/// The objects and roots of a graph, and what the dump says about its program.
pub struct Nodes {
    /// The names of types, labels and roots. The roots in it have no edges: those are in the graph's `Edges`.
    pub catalog: Catalog,
    /// What the dump says about its program.
    pub facts: Facts,
    /// Each object's id, type and size.
    pub objects: Objects,
    /// The objects' plain fields and strings, if the dump has them.
    pub values: Values,
}

/// The columns that describe the objects, each indexed by [`Node`].
#[derive(Default)]
pub struct Objects {
    /// What the program calls each object: an address, or a runtime's own id.
    pub ids: Ids,
    /// Each object's position in the catalog's types.
    pub types: Column,
    /// Each object's own bytes.
    pub sizes: Sizes,
    /// How full the objects are that are a container's storage, sorted by node.
    pub fills: Vec<CompactFill>,
}

/// How full a container's storage is, in half the space of a [`Fill`]. Past 2³² elements only the ratio is kept.
#[derive(Clone, Copy)]
pub struct CompactFill {
    /// The object that is the storage.
    pub node: Node,
    /// The elements in use.
    pub length: u32,
    /// The elements that fit.
    pub capacity: u32,
}

impl CompactFill {
    /// Records that the object `node` is filled as `fill` says.
    #[inline]
    pub fn new(node: Node, fill: Fill) -> Self {
        let shift = 32u32.saturating_sub(fill.capacity.leading_zeros());
        Self { node, length: (fill.length >> shift) as u32, capacity: (fill.capacity >> shift) as u32 }
    }
}

impl Nodes {
    /// The number of objects and roots together.
    pub fn count(&self) -> usize {
        self.object_count() + self.catalog.roots.len()
    }

    /// The number of objects.
    #[inline]
    pub fn object_count(&self) -> usize {
        self.objects.sizes.small.len()
    }

    /// Whether `node` is an object.
    #[inline]
    pub fn is_object(&self, node: Node) -> bool {
        (node as usize) < self.object_count()
    }

    /// The nodes that are roots.
    pub fn roots(&self) -> Range<Node> {
        self.object_count() as Node..self.count() as Node
    }

    /// The position of `node` in the catalog's roots, if it is a root.
    #[inline]
    pub fn root_index(&self, node: Node) -> Option<usize> {
        (node as usize).checked_sub(self.object_count()).filter(|&index| index < self.catalog.roots.len())
    }

    /// The bytes that `node` takes on the heap. A node that is not an object takes none.
    #[inline]
    pub fn size(&self, node: Node) -> u64 {
        if self.is_object(node) { self.objects.sizes.get(node) } else { 0 }
    }

    /// Whether a garbage collector frees the object `node` once it is unreachable.
    pub fn is_collected(&self, node: Node) -> bool {
        self.facts.is_collected(ObjectId(node))
    }

    /// The bytes of a container's storage that hold no element.
    #[inline]
    pub fn spare_bytes(&self, CompactFill { node, length, capacity }: CompactFill) -> u64 {
        if length == capacity {
            return 0;
        }
        (u128::from(self.size(node)) * u128::from(capacity - length) / u128::from(capacity)) as u64
    }
}

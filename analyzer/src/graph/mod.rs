//! The one graph that every kind of dump becomes, in flat arrays. It knows neither its source nor what is asked of it.
//!
//! A [`Graph`] is its [`Nodes`] and its [`Edges`]. They are separate values, so that an analysis can free the edges,
//! which are the larger part, and go on with the nodes. The other files are the compact containers that both use.

mod bit_set;
mod column;
mod edges;
mod flood;
mod id_index;
mod ids;
mod nodes;
pub mod raw;
mod retainers;
#[cfg(test)]
pub mod samples;
mod sizes;
mod values;

pub use bit_set::{BitSet, RankIndex, SharedBitSet};
pub use column::{Column, ColumnSlice, SharedColumn};
pub use edges::{Edges, NON_HOLDING, Run};
pub use flood::{Flood, Verdict};
pub use id_index::IdIndex;
pub use ids::Ids;
pub use nodes::{CompactFill, Node, Nodes, Objects};
pub use retainers::{Retainers, reversed};
pub use sizes::{LargeSizes, Sizes};
pub use values::{Extractor, Reach, Values};

use heapstats_format::{Catalog, Facts, Label, Root, TypeId};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// A set that numbers its members in the order in which they were first inserted.
pub type Interner<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
/// A map that numbers its keys in the order in which they were first inserted.
pub type OrderedMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;

/// A heap's objects and roots, and the references among them.
pub struct Graph {
    /// The objects and roots.
    pub nodes: Nodes,
    /// The references from the objects, and then those from the roots.
    pub edges: Edges,
}

/// An object without references, for [`Graph::add_leaves`].
pub struct Leaf {
    /// What the program calls the object.
    pub id: u64,
    /// The object's own bytes.
    pub size: u64,
    /// The object's position in the catalog's types.
    pub type_id: TypeId,
}

impl Graph {
    /// Makes a graph of `objects` and their `edges`. The edges of the catalog's roots are moved behind those.
    pub fn new(mut catalog: Catalog, facts: Facts, objects: Objects, edges: Edges) -> Self {
        let roots = std::mem::take(&mut catalog.roots);
        let mut graph = Self { nodes: Nodes { catalog, facts, objects, values: Values::default() }, edges };
        graph.add_roots(roots);
        graph
    }

    /// Adds objects that refer to nothing, after the other objects.
    pub fn add_leaves(&mut self, leaves: &[Leaf]) {
        let first = self.nodes.object_count() as Node;
        let objects = &mut self.nodes.objects;
        objects.ids.append(Ids::pack(first, &Vec::from_iter(leaves.iter().map(|leaf| leaf.id))));
        objects.types.widen(self.nodes.catalog.types.len());
        for leaf in leaves {
            objects.sizes.push(leaf.size);
            objects.types.push(leaf.type_id.0);
        }
        self.edges.insert_leaves(first, leaves.len());
    }

    /// Adds roots after the other roots.
    pub fn add_roots(&mut self, mut roots: Vec<Root>) {
        self.edges.labels.widen(self.nodes.catalog.labels.len());
        self.edges.reserve_exact(roots.len(), roots.iter().map(|root| root.edges.len()).sum());
        for root in &mut roots {
            self.edges.push_node(&std::mem::take(&mut root.edges));
        }
        self.nodes.catalog.roots.append(&mut roots);
    }

    /// The name and strength of an edge.
    #[inline]
    pub fn label(&self, edge: usize) -> &Label {
        self.edges.label(&self.nodes, edge)
    }
}

/// The length of each of the [`batches`] but the last.
pub const BATCH: usize = 1 << 17;

/// Splits `0..count` into pieces that are each worth a task. The pieces do not depend on the number of threads.
pub fn batches(count: usize) -> Vec<Range<u32>> {
    (0..count).step_by(BATCH).map(|start| start as u32..(start + BATCH).min(count) as u32).collect()
}

/// Splits an array by edge into the [`batches`] of nodes: each batch, its part of the array, and its first edge.
pub fn edge_batches<'a, T>(offsets: &[u32], mut by_edge: &'a mut [T]) -> Vec<(Range<Node>, &'a mut [T], usize)> {
    let part = |nodes: Range<Node>| {
        let edges = offsets[nodes.start as usize] as usize..offsets[nodes.end as usize] as usize;
        (nodes, take_front(&mut by_edge, edges.len()), edges.start)
    };
    batches(offsets.len() - 1).into_iter().map(part).collect()
}

/// Takes the first `count` items off a slice that is being shared out among tasks.
pub fn take_front<'a, T>(slice: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    let (front, rest) = std::mem::take(slice).split_at_mut(count);
    *slice = rest;
    front
}

/// For each number below `count`, its index in `numbers`, which has none twice. One that is not there gets 0.
pub fn invert(numbers: &[u32], count: usize) -> Vec<u32> {
    let mut indexes = raw::zeroed(count);
    let slots = raw::atomic_u32(&mut indexes);
    let indexed = numbers.par_iter().enumerate().with_min_len(BATCH / 2);
    indexed.for_each(|(index, &number)| slots[number as usize].store(index as u32, Relaxed));
    indexes
}

//! What Java's objects waste: copies of arrays, empty and sparse collections, and memory outside the heap.
//!
//! The second pass makes [`Observations`] of each piece of the file, and [`Waste`] puts them together.

use super::first_pass::{Field, FirstPass};
use super::layout::Layout;
use super::records::{Class, File, Id};
use crate::graph::{BitSet, CompactFill, Graph, Node, raw};
use heapstats_format::ObjectId;
use heapstats_format::facts::{Measure, MeasureKind};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// The standard collections: each class, its fields for the length and the array, and whether that is a hash table.
const COLLECTIONS: [(&str, &str, &str, bool); 8] = [
    ("java.util.ArrayList", "size", "elementData", false),
    ("java.util.Vector", "elementCount", "elementData", false),
    ("java.util.PriorityQueue", "size", "queue", false),
    ("java.util.HashMap", "size", "table", true),
    ("java.util.LinkedHashMap", "size", "table", true),
    ("java.util.WeakHashMap", "size", "table", true),
    ("java.util.Hashtable", "count", "table", true),
    ("java.util.concurrent.ConcurrentHashMap", "baseCount", "table", true),
];
/// The hashes in one bucket of the table of contents, and the most buckets.
const BUCKET: usize = 8;
const MAX_BUCKETS: usize = 1 << 21;

/// What is looked at in the instances of a class.
#[derive(Clone, Copy)]
pub enum Probe {
    /// The length and the array of a collection. If it has `counters`, its length is spread over those.
    Collection { length: Field, array: Field, is_hashed: bool, counters: Option<Field> },
    /// The capacity of a direct buffer. Only one with a `cleaner` owns its memory, and one with a `file` maps that.
    DirectBuffer { capacity: Field, cleaner: Field, file: Field },
}

impl Probe {
    /// The probe for the class with that `id` and `name`, if it has one.
    pub fn of(file: &File, by_id: &FxHashMap<Id, &Class>, id: Id, name: &str) -> Option<Self> {
        let field = |name| Field::find(file, by_id, id, name);
        if name == "java.nio.DirectByteBuffer" {
            return Some(Self::DirectBuffer {
                capacity: field("capacity")?,
                cleaner: field("cleaner")?,
                file: field("fd")?,
            });
        }
        let &(_, length, array, is_hashed) = COLLECTIONS.iter().find(|(class, ..)| *class == name)?;
        Some(Self::Collection {
            length: field(length)?,
            array: field(array)?,
            is_hashed,
            counters: field("counterCells"),
        })
    }
}

/// A collection, and the slots of its array that it needs.
struct Collection {
    node: Node,
    array: Option<Node>,
    needed: u32,
}

/// What one piece of the file shows, in order of node.
#[derive(Default)]
pub struct Observations {
    /// Arrays of primitives, and the hash of each one's contents.
    contents: Vec<(Node, u64)>,
    collections: Vec<Collection>,
    /// Direct buffers, and the bytes that each owns.
    buffers: Vec<(Node, u64)>,
}

impl Observations {
    /// Looks at the array `node`, whose elements have the type `code`.
    #[inline]
    pub fn array(&mut self, node: Node, code: u8, data: &[u8]) {
        // Zeros are room for later, and not one value.
        if data.chunks(256).any(|chunk| chunk != &[0; 256][..chunk.len()]) {
            self.contents.push((node, FxBuildHasher.hash_one((code, data))));
        }
    }

    /// Looks at the `fields` of the instance `node`. A record that is too short shows nothing.
    pub fn instance(
        &mut self,
        node: Node,
        probe: Probe,
        fields: &[u8],
        file: &File,
        first_pass: &FirstPass,
    ) -> Option<()> {
        let read = |field: Field| field.read(file, fields);
        match probe {
            Probe::Collection { length, array, is_hashed, counters } if counters.and_then(read).unwrap_or(0) == 0 => {
                let length = u32::try_from(read(length)?).ok()?;
                // A hash table grows when it is three quarters full.
                let needed = if is_hashed { length.saturating_add(length.div_ceil(3)) } else { length };
                self.collections.push(Collection { node, array: first_pass.id_index.find(read(array)?), needed });
            }
            Probe::DirectBuffer { capacity, cleaner, file } if read(cleaner)? != 0 && read(file)? == 0 => {
                self.buffers.push((node, read(capacity)?.min(u32::MAX.into())));
            }
            _ => {}
        }
        Some(())
    }
}

/// The observations so far.
pub struct Waste {
    /// The hashes of the contents that have been seen. A full bucket forgets one, so a huge heap's copies are a lower bound.
    seen: Vec<u32>,
    copies: BitSet,
    collections: Vec<Collection>,
    buffers: Measure,
}

impl Waste {
    /// Makes room for the objects that the first pass has counted.
    pub fn new(first_pass: &FirstPass) -> Self {
        Self {
            seen: raw::zeroed(BUCKET * (first_pass.primitive_arrays / 3 + 1).min(MAX_BUCKETS)),
            copies: BitSet::new(first_pass.objects),
            collections: Vec::new(),
            buffers: Measure::new(MeasureKind::OutsideHeap, ""),
        }
    }

    /// Adds what the next piece of the file shows.
    pub fn append(&mut self, Observations { contents, collections, buffers }: Observations) {
        let buckets = (self.seen.len() / BUCKET) as u64;
        let start_of = |hash: u64| BUCKET * (((hash >> 32) * buckets) >> 32) as usize;
        for (index, &(node, hash)) in contents.iter().enumerate() {
            if let Some(&(_, ahead)) = contents.get(index + 16) {
                raw::prefetch(&self.seen, start_of(ahead));
            }
            let (bucket, mark) = (&mut self.seen[start_of(hash)..][..BUCKET], (hash as u32).max(1));
            let slot = bucket.iter().position(|&other| other == mark || other == 0).unwrap_or(index % BUCKET);
            self.copies.insert_if(node, std::mem::replace(&mut bucket[slot], mark) == mark);
        }
        self.collections.extend(collections);
        buffers.into_iter().for_each(|(node, bytes)| self.buffers.add(ObjectId(node), bytes));
    }

    /// Puts the measures, and how full the sparse collections are, into `graph`.
    pub fn record(self, graph: &mut Graph, layout: &Layout) {
        let (copies, (empty, fills)) =
            rayon::join(|| self.measure_copies(graph), || self.measure_collections(graph, layout));
        graph.nodes.objects.fills = fills;
        graph.nodes.facts.measures = vec![copies, empty, self.buffers];
    }

    /// The arrays that are copies. The `String` around one would go with it.
    fn measure_copies(&self, graph: &Graph) -> Measure {
        let (nodes, count) = (&graph.nodes, graph.nodes.object_count());
        let string = nodes.catalog.types.iter().position(|it| it.name == "java.lang.String").map(|id| id as u32);
        let (mut in_string, mut string_size) = (BitSet::new(count), 0);
        for node in (0..count as Node).filter(|&node| Some(nodes.objects.types.get(node as usize)) == string) {
            graph.edges.of(node).for_each(|edge| _ = in_string.insert(graph.edges.target(edge)));
            string_size = nodes.size(node);
        }
        let mut measure = Measure::new(MeasureKind::Copy, "");
        for node in (0..count as Node).filter(|&node| self.copies.contains(node)) {
            measure.add(ObjectId(node), nodes.size(node) + if in_string.contains(node) { string_size } else { 0 });
        }
        measure
    }

    /// The empty collections, and the fills of those that need less than half of their array.
    fn measure_collections(&self, graph: &Graph, layout: &Layout) -> (Measure, Vec<CompactFill>) {
        let (mut empty, mut fills) = (Measure::new(MeasureKind::Empty, ""), Vec::new());
        for &Collection { node, array, needed } in &self.collections {
            let array_size = array.map_or(0, |array| graph.nodes.size(array));
            let capacity = layout.slots(array_size);
            if needed == 0 {
                // All lists that have never had an element share one array, which has no slots.
                empty.add(ObjectId(node), graph.nodes.size(node) + if capacity > 1 { array_size } else { 0 });
            } else if let Some(array) = array.filter(|_| needed < capacity / 2) {
                fills.push(CompactFill { node: array, length: needed, capacity });
            }
        }
        fills.sort_unstable_by_key(|fill| (fill.node, fill.length));
        fills.dedup_by_key(|fill| fill.node);
        (empty, fills)
    }
}

//! Any heap as a V8 snapshot, so that DevTools can show it with the same retained sizes.
//!
//! Every node is a plain `object`, whose size DevTools leaves alone, and every edge that holds nothing is `weak`.
//! With values, a string is a `string` that has its text for a name.

use crate::analysis::holders::UNREACHABLE;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::{Node, Reach};
use crate::heap::Heap;
use heapstats_format::values::Value;
use serde_json::json;
use std::io::{self, Write};

const NODE_TYPES: [&str; 10] =
    ["hidden", "array", "string", "object", "code", "closure", "regexp", "number", "native", "synthetic"];
const EDGE_TYPES: [&str; 7] = ["context", "element", "property", "internal", "hidden", "shortcut", "weak"];
const NODE_FIELDS: [&str; 7] = ["type", "name", "id", "self_size", "edge_count", "trace_node_id", "detachedness"];
const EDGE_FIELDS: [&str; 3] = ["type", "name_or_index", "to_node"];
/// Positions in `NODE_TYPES`.
const STRING: u8 = 2;
const OBJECT: u8 = 3;
const SYNTHETIC: u8 = 9;
/// Positions in `EDGE_TYPES`.
const ELEMENT: u8 = 1;
const PROPERTY: u8 = 2;
const WEAK: u8 = 6;
/// The strings that every snapshot starts with. The names of the types, the roots and the labels follow.
const FIXED_STRINGS: [&str; 2] = ["", UNREACHABLE];

/// A heap in the layout of a snapshot. Its nodes are a top, the graph's nodes, and one that holds what is unreachable.
struct Snapshot<'a> {
    heap: &'a Heap,
    /// The objects that the last node holds.
    unreachable: Vec<Node>,
    strings: Vec<&'a str>,
    /// Where the names of the roots and of the labels start in `strings`.
    first_root: usize,
    first_label: usize,
}

/// Writes `heap` as a snapshot, unless it is too large for one.
pub fn write(out: &mut dyn Write, heap: &Heap) -> Result<()> {
    let snapshot = Snapshot::new(heap);
    let numbers = (snapshot.node_count() * NODE_FIELDS.len()).max(snapshot.edge_count() * EDGE_FIELDS.len());
    if numbers > u32::MAX as usize {
        return Err(Error::new(ErrorKind::InvalidRequest, "the heap is too large for DevTools; use `heapstats view`"));
    }
    if heap.analysis.nodes.objects.sizes.large.values().any(|&size| size > u32::MAX.into()) {
        log::warn!("a snapshot cannot say that an object is larger than 4 GiB, so some are too small");
    }
    snapshot.write(out).map_err(Error::output)
}

/// The offset of the graph's `node` in the snapshot's array of nodes, which is how an edge names its target.
fn offset(node: Node) -> usize {
    (node as usize + 1) * NODE_FIELDS.len()
}

impl<'a> Snapshot<'a> {
    fn new(heap: &'a Heap) -> Self {
        let (tree, types, catalog) = (&heap.analysis.tree, &heap.analysis.types, &heap.analysis.nodes.catalog);
        let mut strings = Vec::from(FIXED_STRINGS);
        strings.extend(types.ids().map(|id| types.name(id)));
        let first_root = strings.len();
        strings.extend(catalog.roots.iter().map(|root| &*root.name));
        let first_label = strings.len();
        strings.extend(catalog.labels.iter().map(|label| match &*label.name {
            "" => "(pointer)",
            name => name.strip_prefix('.').unwrap_or(name),
        }));
        let unreachable = tree.children(tree.unreachable()).map(|position| tree.node(position)).collect();
        Self { heap, unreachable, strings, first_root, first_label }
    }

    fn node_count(&self) -> usize {
        self.heap.analysis.nodes.count() + 2
    }

    fn edge_count(&self) -> usize {
        self.heap.roots().len() + 1 + self.heap.edges.count() + self.unreachable.len()
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let meta = json!({
            "node_fields": NODE_FIELDS,
            "node_types": [NODE_TYPES, "string", "number", "number", "number", "number", "number"],
            "edge_fields": EDGE_FIELDS,
            "edge_types": [EDGE_TYPES, "string_or_number", "node"],
            "trace_function_info_fields": [], "trace_node_fields": [], "sample_fields": [],
            "location_fields": ["object_index", "script_id", "line", "column"],
        });
        let header = json!({"meta": meta, "node_count": self.node_count(), "edge_count": self.edge_count(), "trace_function_count": 0});
        write!(out, "{{\"snapshot\":{header},\n\"nodes\":[")?;
        let mut strings = self.strings.clone();
        self.write_nodes(out, &mut strings)?;
        write!(out, "\n],\n\"edges\":[")?;
        self.write_edges(out)?;
        writeln!(out, "],\n\"trace_function_infos\":[],\n\"trace_tree\":[],\n\"samples\":[],\n\"locations\":[],")?;
        writeln!(out, "\"strings\":{}}}", json!(strings))
    }

    /// Writes the nodes, and adds the texts of those that have one to `strings`.
    fn write_nodes(&self, out: &mut dyn Write, strings: &mut Vec<&'a str>) -> io::Result<()> {
        let (analysis, nodes) = (&self.heap.analysis, &self.heap.analysis.nodes);
        // Only V8's own ids fit into a snapshot. The nodes that are no objects get even ones above them all.
        let keeps_ids = nodes.catalog.info.source == "v8";
        let object_id = |node: Node| if keeps_ids { nodes.objects.ids.get(node) } else { 2 * u64::from(node) + 1 };
        let top_id = (0..nodes.roots().start).map(object_id).max().unwrap_or(0) / 2 * 2 + 2;
        write!(out, "{SYNTHETIC},0,{top_id},0,{},0,0", nodes.roots().len() + 1)?;
        for node in 0..nodes.count() as Node {
            let (name, id) = match nodes.root_index(node) {
                Some(root) => (self.first_root + root, top_id + 4 + 2 * root as u64),
                None => (FIXED_STRINGS.len() + analysis.type_of(node).index(), object_id(node)),
            };
            let size = nodes.size(node).min(u32::MAX.into());
            let (kind, name) = match (nodes.values.reach == Reach::Files).then(|| nodes.values.own(node)) {
                Some(Some(Value::Text { start, .. })) => {
                    strings.push(start);
                    (STRING, strings.len() - 1)
                }
                _ => (OBJECT, name),
            };
            write!(out, "\n,{kind},{name},{id},{size},{},0,0", self.heap.edges.of(node).len())?;
        }
        write!(out, "\n,{OBJECT},1,{},0,{},0,0", top_id + 2, self.unreachable.len())
    }

    fn write_edges(&self, out: &mut dyn Write) -> io::Result<()> {
        let (roots, edges) = (self.heap.analysis.nodes.roots(), &self.heap.edges);
        // The node after the last root is the one that holds what is unreachable.
        for (index, root) in (roots.start..=roots.end).enumerate() {
            writeln!(out, "{}{ELEMENT},{index},{}", if index > 0 { "," } else { "" }, offset(root))?;
        }
        for edge in 0..edges.count() {
            let kind = if edges.holds(edge) { PROPERTY } else { WEAK };
            writeln!(
                out,
                ",{kind},{},{}",
                self.first_label + edges.labels.get(edge) as usize,
                offset(edges.target(edge))
            )?;
        }
        self.unreachable
            .iter()
            .enumerate()
            .try_for_each(|(index, &node)| writeln!(out, ",{ELEMENT},{index},{}", offset(node)))
    }
}

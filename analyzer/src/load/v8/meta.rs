//! The snapshot's own description of its layout, which differs between versions.

use anyhow::{Context, Result, ensure};
use heapstats_format::{MAX_EDGES, MAX_OBJECTS};
use serde_json::Value;

/// The most numbers that a node or an edge may have.
pub const MAX_FIELDS: usize = 32;

/// V8's types of node, as far as they are treated differently.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeKind {
    Hidden,
    Array,
    Object,
    Native,
    Synthetic,
    Code,
    Closure,
    /// A hidden class, or a part of one.
    Shape,
    String,
    /// A string that is a range of another.
    Slice,
    /// A string that is two others.
    Concatenation,
    Number,
    Other,
}

/// V8's types of edge.
#[derive(Clone, Copy, PartialEq)]
pub enum EdgeKind {
    Context,
    Element,
    Property,
    Internal,
    Hidden,
    Shortcut,
    Weak,
    /// From a `WeakMap`'s table to a value, which only the key holds. It is `Internal` in the file.
    Pair,
    /// A property whose name is the program's data. It is `Property` in the file.
    Entry,
}

/// The layout of a snapshot's arrays.
pub struct Meta {
    /// The number of nodes, and of the numbers that each has.
    pub nodes: [usize; 2],
    /// The number of edges, and of the numbers that each has.
    pub edges: [usize; 2],
    /// The positions, among a node's numbers, of its type, name, id, size and number of edges.
    pub node_fields: [usize; 5],
    /// The position of a node's state in the DOM, which older versions lack.
    pub detachedness: Option<usize>,
    /// The positions, among an edge's numbers, of its type, name and target.
    pub edge_fields: [usize; 3],
    /// The number of numbers in a location, and the positions of its node, script, line and column.
    pub location_fields: Option<(usize, [usize; 4])>,
    /// What each type of node is, and the class of such nodes unless they have their own.
    pub node_kinds: Vec<(NodeKind, String)>,
    /// What each type of edge is.
    pub edge_kinds: Vec<EdgeKind>,
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|text| text.as_str().unwrap_or_default()).collect()
}

/// The position of each of the `wanted` names among `fields`.
fn positions<const N: usize>(fields: &[&str], wanted: [&str; N]) -> Result<[usize; N]> {
    let mut found = [0; N];
    for (slot, name) in found.iter_mut().zip(wanted) {
        let position = fields.iter().position(|&field| field == name).filter(|_| fields.len() <= MAX_FIELDS);
        *slot =
            position.with_context(|| format!("the V8 snapshot has no field `{name}`; take it with Node 8 or later"))?;
    }
    Ok(found)
}

impl Meta {
    /// Reads the `header` of a snapshot, and checks its counts against the file's length.
    pub fn new(header: &Value, file_length: usize) -> Result<Self> {
        let meta = &header["meta"];
        ensure!(meta.is_object(), super::OTHER_JSON);
        let (node_names, edge_names) = (texts(&meta["node_fields"]), texts(&meta["edge_fields"]));
        let node_fields = positions(&node_names, ["type", "name", "id", "self_size", "edge_count"])?;
        let edge_fields = positions(&edge_names, ["type", "name_or_index", "to_node"])?;
        let location_names = texts(&meta["location_fields"]);
        let location = positions(&location_names, ["object_index", "script_id", "line", "column"]);
        let shape = |key: &str, fields: usize, most: u64| {
            let count = header[key].as_u64().with_context(|| format!("{}: it has no {key}", super::DAMAGED))?;
            ensure!(count <= (file_length / 2 / fields) as u64, "{}: it is too short for its {key}", super::DAMAGED);
            ensure!(count <= most / 2, "its {key} is above {}, which is the limit; take an earlier snapshot", most / 2);
            Ok([count as usize, fields])
        };
        let nodes = shape("node_count", node_names.len(), MAX_OBJECTS)?;
        ensure!(nodes[0] > 0, "{}: it has no nodes", super::DAMAGED);
        let mut node_types = texts(&meta["node_types"][node_fields[0]]);
        // Node 8 uses the next type too, and does not list it.
        node_types.extend((node_types.last() == Some(&"sliced string")).then_some("symbol"));
        Ok(Self {
            nodes,
            edges: shape("edge_count", edge_names.len(), MAX_EDGES)?,
            node_fields,
            detachedness: positions(&node_names, ["detachedness"]).ok().map(|[position]| position),
            edge_fields,
            location_fields: location.ok().map(|positions| (location_names.len(), positions)),
            node_kinds: node_types.into_iter().take(256).map(node_kind).collect(),
            edge_kinds: texts(&meta["edge_types"][edge_fields[0]]).into_iter().map(edge_kind).collect(),
        })
    }
}

fn node_kind(name: &str) -> (NodeKind, String) {
    let kind = match name {
        "hidden" => return (NodeKind::Hidden, "(system)".into()),
        "code" => return (NodeKind::Code, "(compiled code)".into()),
        "closure" => return (NodeKind::Closure, "Function".into()),
        "regexp" => return (NodeKind::Other, "RegExp".into()),
        "array" => NodeKind::Array,
        "object" => NodeKind::Object,
        "native" => NodeKind::Native,
        "synthetic" => NodeKind::Synthetic,
        "object shape" => NodeKind::Shape,
        "string" => NodeKind::String,
        "sliced string" => NodeKind::Slice,
        "concatenated string" => NodeKind::Concatenation,
        "number" => NodeKind::Number,
        _ => NodeKind::Other,
    };
    (kind, format!("({name})"))
}

fn edge_kind(name: &str) -> EdgeKind {
    match name {
        "context" => EdgeKind::Context,
        "element" => EdgeKind::Element,
        "property" => EdgeKind::Property,
        "hidden" => EdgeKind::Hidden,
        "shortcut" => EdgeKind::Shortcut,
        "weak" => EdgeKind::Weak,
        _ => EdgeKind::Internal,
    }
}

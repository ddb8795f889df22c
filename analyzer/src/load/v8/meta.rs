//! The snapshot's own description of its layout, which differs between versions.

use anyhow::{Context, Result, ensure};
use heapstats_format::{MAX_EDGES, MAX_OBJECTS};
use serde_json::Value;

pub const MOST_FIELDS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum NodeKind {
    Hidden,
    Array,
    Object,
    Native,
    Synthetic,
    Other,
}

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
}

pub struct Meta {
    /// How many records there are, and how many numbers each has.
    pub nodes: [usize; 2],
    pub edges: [usize; 2],
    /// The positions of the type, name, id, size and number of edges; and of the DOM state.
    pub node_fields: [usize; 5],
    pub detachedness: Option<usize>,
    /// The positions of the type, name and target.
    pub edge_fields: [usize; 3],
    /// Each with the class of its nodes, unless they have their own.
    pub node_kinds: Vec<(NodeKind, String)>,
    pub edge_kinds: Vec<EdgeKind>,
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|text| text.as_str().unwrap_or_default()).collect()
}

fn positions<const N: usize>(fields: &[&str], wanted: [&str; N]) -> Result<[usize; N]> {
    let mut found = [0; N];
    for (slot, name) in found.iter_mut().zip(wanted) {
        let position = fields.iter().position(|&field| field == name).filter(|_| fields.len() <= MOST_FIELDS);
        *slot = position
            .with_context(|| format!("the V8 snapshot has no field `{name}`; take it with Node 12 or later"))?;
    }
    Ok(found)
}

impl Meta {
    pub fn new(header: &Value, file_length: usize) -> Result<Self> {
        let meta = &header["meta"];
        let (node_names, edge_names) = (texts(&meta["node_fields"]), texts(&meta["edge_fields"]));
        let node_fields = positions(&node_names, ["type", "name", "id", "self_size", "edge_count"])?;
        let edge_fields = positions(&edge_names, ["type", "name_or_index", "to_node"])?;
        let shape = |key: &str, fields: usize, most: u64| {
            let count = header[key].as_u64().with_context(|| format!("{}: it has no {key}", super::DAMAGED))?;
            ensure!(count <= (file_length / 2 / fields) as u64, "{}: it is too short for its {key}", super::DAMAGED);
            ensure!(count <= most / 2, "its {key} is above {}, which is the limit; take an earlier snapshot", most / 2);
            Ok([count as usize, fields])
        };
        let nodes = shape("node_count", node_names.len(), MAX_OBJECTS)?;
        ensure!(nodes[0] > 0, "{}: it has no nodes", super::DAMAGED);
        Ok(Self {
            nodes,
            edges: shape("edge_count", edge_names.len(), MAX_EDGES)?,
            node_fields,
            detachedness: positions(&node_names, ["detachedness"]).ok().map(|[position]| position),
            edge_fields,
            node_kinds: texts(&meta["node_types"][node_fields[0]]).into_iter().take(256).map(node_kind).collect(),
            edge_kinds: texts(&meta["edge_types"][edge_fields[0]]).into_iter().map(edge_kind).collect(),
        })
    }
}

fn node_kind(name: &str) -> (NodeKind, String) {
    let kind = match name {
        "hidden" => return (NodeKind::Hidden, "(system)".into()),
        "code" => return (NodeKind::Other, "(compiled code)".into()),
        "closure" => return (NodeKind::Other, "Function".into()),
        "regexp" => return (NodeKind::Other, "RegExp".into()),
        "array" => NodeKind::Array,
        "object" => NodeKind::Object,
        "native" => NodeKind::Native,
        "synthetic" => NodeKind::Synthetic,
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

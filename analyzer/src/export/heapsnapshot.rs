//! Any heap as a V8 snapshot, so that DevTools can show it with the same retained sizes.
//!
//! Every node is a plain `object`, whose size DevTools leaves alone, and every edge that holds nothing is `weak`.

use crate::analysis::Analysis;
use crate::analysis::holders::UNREACHABLE;
use crate::graph::Node;
use crate::output;
use anyhow::{Result, ensure};
use serde_json::json;
use std::io::Write;

const NODE_TYPES: [&str; 10] =
    ["hidden", "array", "string", "object", "code", "closure", "regexp", "number", "native", "synthetic"];
const EDGE_TYPES: [&str; 7] = ["context", "element", "property", "internal", "hidden", "shortcut", "weak"];
const NODE_FIELDS: [&str; 7] = ["type", "name", "id", "self_size", "edge_count", "trace_node_id", "detachedness"];
const OBJECT: u8 = 3;
const SYNTHETIC: u8 = 9;
const ELEMENT: u8 = 1;
const PROPERTY: u8 = 2;
const WEAK: u8 = 6;

/// The nodes are the top, the graph's, and one that holds the leaks.
pub fn write(out: &mut dyn Write, analysis: &Analysis) -> Result<()> {
    let (graph, tree, catalog) = (&analysis.graph, &analysis.tree, &analysis.graph.catalog);
    let (count, leaks) =
        (graph.node_count() as Node, tree.children(tree.leaked()).map(|place| tree.node[place as usize]));
    let edge_count = graph.roots().len() + 1 + graph.edge_count() + leaks.clone().count();
    let offset = |node: Node| (node as usize + 1) * NODE_FIELDS.len();
    ensure!(offset(count).max(3 * edge_count) < 1 << 32, "the heap is too large for DevTools; use `heapstats view`");
    let names = ["", UNREACHABLE].into_iter().chain(analysis.types.rows.iter().map(|row| &*row.name));
    let mut strings: Vec<&str> = names.chain(catalog.roots.iter().map(|root| &*root.name)).collect();
    let (first_root, first_label) = (2 + analysis.types.rows.len(), strings.len());
    let edge_name = |name| if str::is_empty(name) { "(pointer)" } else { str::strip_prefix(name, '.').unwrap_or(name) };
    strings.extend(catalog.labels.iter().map(|label| edge_name(&*label.name)));

    let meta = json!({
        "node_fields": NODE_FIELDS,
        "node_types": [NODE_TYPES, "string", "number", "number", "number", "number", "number"],
        "edge_fields": ["type", "name_or_index", "to_node"],
        "edge_types": [EDGE_TYPES, "string_or_number", "node"],
        "trace_function_info_fields": [], "trace_node_fields": [], "sample_fields": [],
        "location_fields": ["object_index", "script_id", "line", "column"],
    });
    let header = json!({"meta": meta, "node_count": count + 2, "edge_count": edge_count, "trace_function_count": 0});
    // Only V8's own ids fit. The nodes that are no objects get even ones above them all.
    let keeps_ids = catalog.info.source == "v8";
    let id = |node: Node| if keeps_ids { graph.objects.ids.get(node) } else { 2 * u64::from(node) + 1 };
    let spare_id = (0..graph.roots().start).map(id).max().unwrap_or(0) / 2 * 2 + 2;
    write!(out, "{{\"snapshot\":{header},\n\"nodes\":[{SYNTHETIC},0,{spare_id},0,{},0,0", graph.roots().len() + 1)?;
    for node in 0..count {
        let (name, id) = match node.checked_sub(graph.roots().start) {
            Some(root) => (first_root + root as usize, spare_id + 4 + 2 * u64::from(root)),
            None => (2 + analysis.types.of(tree.place_of[node as usize]) as usize, id(node)),
        };
        write!(
            out,
            "\n,{OBJECT},{name},{id},{},{},0,0",
            graph.size(node).min(u32::MAX.into()),
            graph.edges(node).len()
        )?;
    }
    write!(out, "\n,{OBJECT},1,{},0,{},0,0\n],\n\"edges\":[", spare_id + 2, leaks.clone().count())?;
    for (index, root) in (graph.roots().start..=count).enumerate() {
        writeln!(out, "{}{ELEMENT},{index},{}", if index > 0 { "," } else { "" }, offset(root))?;
    }
    for edge in 0..graph.edge_count() {
        let kind = if graph.holds(edge) { PROPERTY } else { WEAK };
        writeln!(out, ",{kind},{},{}", first_label + graph.labels.get(edge) as usize, offset(graph.target(edge)))?;
    }
    leaks.enumerate().try_for_each(|(index, node)| writeln!(out, ",{ELEMENT},{index},{}", offset(node)))?;
    writeln!(out, "],\n\"trace_function_infos\":[],\n\"trace_tree\":[],\n\"samples\":[],\n\"locations\":[],")?;
    writeln!(out, "\"strings\":{}}}", json!(strings))?;
    if graph.objects.sizes.large.values().any(|&size| size > u32::MAX.into()) {
        output::advise("note: a snapshot cannot say that an object is larger than 4 GiB, so some are too small");
    }
    Ok(())
}

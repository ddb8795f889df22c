//! Names for the generated code of a program that registered none, from a perf map or a `.spatch`.

use crate::graph::{Graph, Leaf, Node};
use crate::input::Input;
use anyhow::{Context, Result, anyhow, ensure};
use heapstats_format::{CodeRegion, Edge, Label, LabelId, ObjectId, Root, Strength, Type, TypeId};
use heapstats_notation::perf_map::{self, Symbol};
use std::path::Path;

/// Reads the perf map or the `.spatch` at `path`. The regions are in order of address.
pub fn read(path: &Path) -> Result<Vec<CodeRegion>> {
    let read = || {
        let input = Input::open_text(path)?.intact()?;
        let symbols =
            perf_map::parse(&input.text()).map_err(|error| anyhow!("{error}; pass a perf map or a .spatch"))?;
        ensure!(!symbols.is_empty(), "it lists no code; pass a perf map or a .spatch");
        let region = |Symbol { name, start, size }| CodeRegion { name, start, size, lines: Vec::new() };
        Ok(symbols.into_iter().map(region).collect())
    };
    read().with_context(|| path.display().to_string())
}

/// Adds `regions`, which are in order of address, to the generated code of `graph`.
///
/// They name the stack frames in them, and become objects. What their code points at is not known any more.
pub fn apply(graph: &mut Graph, mut regions: Vec<CodeRegion>) {
    let known = &graph.nodes.catalog.code;
    regions.retain(|new| {
        let before_end = &known[..known.partition_point(|old| old.start < new.start + new.size)];
        before_end.last().is_none_or(|old| old.start + old.size <= new.start)
    });
    name_frames(&mut graph.nodes.catalog.labels, &regions);
    let uncounted = uncounted_regions(graph, &regions);
    if !uncounted.is_empty() {
        add_objects(graph, &uncounted);
    }
    graph.nodes.catalog.code.extend(regions);
    graph.nodes.catalog.code.sort_by_key(|region| region.start);
}

/// Renames the labels that the format defines for a frame without a name, if its address is in one of the `regions`.
fn name_frames(labels: &mut [Label], regions: &[CodeRegion]) {
    for label in labels {
        let digits = label.name.strip_prefix(CodeRegion::UNNAMED_FRAME);
        let address = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        if let Some(region) = address.and_then(|address| CodeRegion::at(regions, address)) {
            label.name = format!("in {}", region.name);
        }
    }
}

/// Those of the `regions` whose bytes are in no object yet.
fn uncounted_regions<'a>(Graph { nodes, .. }: &Graph, regions: &'a [CodeRegion]) -> Vec<&'a CodeRegion> {
    // A collected heap has its code among its objects, and code in a block from malloc is counted with the block.
    let mut is_counted = vec![nodes.catalog.info.is_collected(); regions.len()];
    for node in 0..nodes.object_count() as Node {
        let start = nodes.objects.ids.get(node);
        let end = start.saturating_add(nodes.size(node));
        let first = regions.partition_point(|region| region.start + region.size <= start);
        let inside = regions[first..].iter().take_while(|region| region.start < end).count();
        is_counted[first..first + inside].fill(true);
    }
    regions.iter().zip(is_counted).filter_map(|(region, is_counted)| (!is_counted).then_some(region)).collect()
}

/// Adds an object and a type for each of the `regions`, and one root that holds them all.
fn add_objects(graph: &mut Graph, regions: &[&CodeRegion]) {
    let first_object = graph.nodes.object_count() as u32;
    let catalog = &mut graph.nodes.catalog;
    let (first_type, label) = (catalog.types.len() as u32, LabelId(catalog.labels.len() as u32));
    catalog.types.extend(regions.iter().map(|region| Type::named(&region.name)));
    catalog.labels.push(Label::new("", Strength::Owning));
    let leaves = (first_type..).zip(regions).map(|(id, region)| Leaf {
        id: region.start,
        size: region.size,
        type_id: TypeId(id),
    });
    graph.add_leaves(&Vec::from_iter(leaves));
    let edges = (first_object..).take(regions.len()).map(|node| Edge { target: ObjectId(node), label }).collect();
    graph.add_roots(vec![Root { name: CodeRegion::ROOT.into(), kind: "code".into(), edges, ..Root::default() }]);
}

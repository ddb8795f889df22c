//! Names for the generated code of a program that registered none, from a perf map or a `.spatch`.

use crate::graph::{Graph, Node};
use crate::input::Input;
use anyhow::{Context, Result, anyhow, ensure};
use heapstats_format::{CodeRegion, Label, LabelId, ObjectId, Root, Strength, Type};
use heapstats_notation::perf_map::{self, Symbol};
use std::path::Path;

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

/// Lists the regions, names the frames in them, and makes them objects. What their code points at is not known any more.
pub fn apply(graph: &mut Graph, mut regions: Vec<CodeRegion>) {
    let known = &graph.catalog.code;
    regions.retain(|new| {
        known[..known.partition_point(|old| old.start < new.start + new.size)]
            .last()
            .is_none_or(|old| old.start + old.size <= new.start)
    });
    for label in &mut graph.catalog.labels {
        let address =
            label.name.strip_prefix(CodeRegion::UNNAMED_FRAME).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        if let Some(region) = address.and_then(|address| CodeRegion::at(&regions, address)) {
            label.name = format!("in {}", region.name);
        }
    }
    // Code in a block from malloc is counted already, and a collected heap has its code among its objects.
    let mut is_counted = vec![graph.catalog.info.is_collected(); regions.len()];
    for (start, size) in (0..graph.object_count() as Node).map(|node| (graph.objects.ids.get(node), graph.size(node))) {
        let first = regions.partition_point(|region| region.start + region.size <= start);
        let inside = regions[first..].iter().take_while(|region| region.start < start.saturating_add(size)).count();
        is_counted[first..first + inside].fill(true);
    }
    let new: Vec<&CodeRegion> =
        regions.iter().zip(is_counted).filter_map(|(region, is_counted)| (!is_counted).then_some(region)).collect();
    if !new.is_empty() {
        let (first, first_type, label) =
            (graph.object_count() as u32, graph.catalog.types.len() as u32, LabelId(graph.catalog.labels.len() as u32));
        graph.catalog.types.extend(new.iter().map(|region| Type::named(&region.name)));
        graph.catalog.labels.push(Label::new("", Strength::Owning));
        graph.add_leaves(&Vec::from_iter(
            (first_type..).zip(&new).map(|(type_id, region)| (region.start, region.size, type_id)),
        ));
        let edges =
            (first..).take(new.len()).map(|node| heapstats_format::Edge { target: ObjectId(node), label }).collect();
        graph.add_roots(vec![Root { name: CodeRegion::ROOT.into(), kind: "code".into(), edges, ..Root::default() }]);
    }
    graph.catalog.code.extend(regions);
    graph.catalog.code.sort_by_key(|region| region.start);
}

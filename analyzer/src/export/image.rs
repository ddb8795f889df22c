//! A graph as one of our own images.

use crate::graph::{Graph, Node, Reach};
use heapstats_format::facts::Note;
use heapstats_format::{Edge, Fill, LabelId, Object, ObjectId, TypeId, Writer};
use std::io::{self, Write};

/// Writes `graph` as an image, with its catalog and its facts. It has the values only if those may go into files.
pub fn write(out: &mut dyn Write, graph: &Graph) -> io::Result<()> {
    let edge = |edge| Edge { target: ObjectId(graph.edges.target(edge)), label: LabelId(graph.edges.labels.get(edge)) };
    let edges = |node| graph.edges.of(node).map(edge);
    let mut writer = Writer::new(out)?;
    let mut fills = graph.nodes.objects.fills.iter().peekable();
    for node in 0..graph.nodes.object_count() as Node {
        let fill = fills
            .next_if(|fill| fill.node == node)
            .map(|fill| Fill { length: fill.length.into(), capacity: fill.capacity.into() });
        let type_id = TypeId(graph.nodes.objects.types.get(node as usize));
        writer.object(
            Object { id: graph.nodes.objects.ids.get(node), size: graph.nodes.size(node), type_id, fill },
            edges(node),
        )?;
    }
    let mut catalog = graph.nodes.catalog.clone();
    catalog.roots.iter_mut().zip(graph.nodes.roots()).for_each(|(root, node)| root.edges = edges(node).collect());
    let mut facts = graph.nodes.facts.clone();
    facts.notes.retain(|note| *note != Note::HasValues);
    if graph.nodes.values.reach == Reach::Files {
        graph.nodes.values.encoded().try_for_each(|run| writer.values(run))?;
        facts.notes.push(Note::HasValues);
    }
    writer.finish_with_facts(&catalog, &facts).map(drop)
}

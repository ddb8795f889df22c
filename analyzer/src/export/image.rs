//! A graph as one of our own images.

use crate::graph::{Graph, Node};
use heapstats_format::{Edge, Fill, LabelId, Object, ObjectId, TypeId, Writer};
use std::io::{self, Write};

pub fn write(out: &mut dyn Write, graph: &Graph) -> io::Result<()> {
    let edges = |node| {
        graph
            .edges(node)
            .map(|edge| Edge { target: ObjectId(graph.target(edge)), label: LabelId(graph.labels.get(edge)) })
    };
    let (mut writer, mut fills) = (Writer::new(out)?, graph.objects.fills.iter().peekable());
    for node in 0..graph.object_count() as Node {
        let fill = fills
            .next_if(|fill| fill.node == node)
            .map(|fill| Fill { length: fill.length.into(), capacity: fill.capacity.into() });
        let type_id = TypeId(graph.objects.types.get(node as usize));
        writer
            .object(Object { id: graph.objects.ids.get(node), size: graph.size(node), type_id, fill }, edges(node))?;
    }
    let mut catalog = graph.catalog.clone();
    catalog.roots.iter_mut().zip(graph.roots()).for_each(|(root, node)| root.edges = edges(node).collect());
    writer.finish_with_facts(&catalog, &graph.facts).map(drop)
}

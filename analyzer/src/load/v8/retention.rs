//! Which edges hold, and the roots.
//!
//! What the program can reach is held only by the program: the debugger's and the engine's references to it do not count.

use super::Names;
use super::labels::{FROM_ROOT, IGNORED, UNNAMED};
use super::meta::{EdgeKind, NodeKind};
use crate::graph::{Bits, Graph, Node};
use heapstats_format::{Edge, LabelId, ObjectId, Root};

/// The node above all roots.
const TOP: Node = 0;

pub struct Page {
    /// What the program's globals hold, and what they lead to by any edge but a weak one.
    held: Bits,
    members: Bits,
}

fn kind_of(graph: &Graph, kinds: &[EdgeKind], edge: usize) -> EdgeKind {
    kinds[graph.labels.get(edge) as usize]
}

fn holds(kind: EdgeKind) -> bool {
    !matches!(kind, EdgeKind::Weak | EdgeKind::Shortcut | EdgeKind::Pair)
}

impl Page {
    pub fn find(graph: &Graph, kinds: &[EdgeKind], names: &Names) -> Self {
        let globals = graph.edges(TOP).filter(|&edge| match kind_of(graph, kinds, edge) {
            EdgeKind::Element => names.is_synthetic(graph.target(edge), "(Document DOM trees)"),
            kind => kind == EdgeKind::Shortcut,
        });
        let (mut held, mut beyond) = (Bits::new(graph.node_count()), Vec::new());
        graph.flood(&mut held, globals.map(|edge| graph.target(edge)), |edge| {
            let kind = kind_of(graph, kinds, edge);
            beyond.extend(matches!(kind, EdgeKind::Shortcut | EdgeKind::Pair).then(|| graph.target(edge)));
            holds(kind)
        });
        let mut members = held.clone();
        graph.flood(&mut members, beyond, |edge| kind_of(graph, kinds, edge) != EdgeKind::Weak);
        Self { held, members }
    }

    /// Marks the edges that do not count, and adds the roots.
    pub fn settle(self, graph: &mut Graph, kinds: &[EdgeKind], names: &Names) {
        let count = graph.node_count() as Node;
        for node in (TOP + 1..count).filter(|&node| !self.members.contains(node)) {
            for edge in graph.edges(node) {
                if self.members.contains(graph.target(edge)) && holds(kind_of(graph, kinds, edge)) {
                    graph.labels.set(edge, IGNORED);
                }
            }
        }
        let starts = take_roots(graph, kinds, names);
        let mut roots: Vec<Root> = starts.iter().map(|&node| root(names, node)).collect();
        let (mut reached, mut referred) = (self.held, Bits::new(count as usize));
        let passes = |edge| holds(kind_of(graph, kinds, edge));
        graph.flood(&mut reached, starts, passes);
        // DevTools takes what only weak edges lead to for a root. Of a cycle that is left then, each holds only itself.
        let left: Vec<Node> = (0..count).filter(|&node| !reached.contains(node)).collect();
        for &node in &left {
            let targets = graph.edges(node).filter(|&edge| passes(edge)).map(|edge| graph.target(edge));
            targets.filter(|&target| target != node).for_each(|target| _ = referred.insert(target));
        }
        let orphans = left.iter().copied().filter(|&node| !referred.contains(node));
        let edges = orphans.clone().map(|node| Edge { target: ObjectId(node), label: LabelId(UNNAMED) });
        roots.push(Root {
            name: "(only weakly held)".into(),
            kind: "engine".into(),
            edges: edges.collect(),
            ..Root::default()
        });
        graph.flood(&mut reached, orphans, passes);
        for node in left.into_iter().filter(|&node| !reached.contains(node)) {
            graph.edges(node).for_each(|edge| graph.labels.set(edge, IGNORED));
        }
        graph.add_roots(roots);
    }
}

/// The top, its children, and those of `(GC roots)`. The edges between them no longer count.
fn take_roots(graph: &mut Graph, kinds: &[EdgeKind], names: &Names) -> Vec<Node> {
    let (mut starts, mut next, mut seen) = (vec![TOP], 0, Bits::new(graph.node_count()));
    seen.insert(TOP);
    while let Some(&node) = starts.get(next) {
        next += 1;
        for edge in graph.edges(node).filter(|_| node == TOP || next < 64 && names.is_synthetic(node, "(GC roots)")) {
            let (kind, target) = (kind_of(graph, kinds, edge), graph.target(edge));
            if holds(kind) || node == TOP && kind == EdgeKind::Shortcut {
                starts.extend(seen.insert(target).then_some(target));
                graph.labels.set(edge, IGNORED);
            }
        }
    }
    starts
}

fn root(names: &Names, node: Node) -> Root {
    let (name, kind) = match names.kind(node) {
        _ if node == TOP => ("(root)".into(), "engine"),
        NodeKind::Synthetic | NodeKind::Native => (names.name(node), "engine"),
        // A window's name goes on with its address.
        NodeKind::Object => (names.name(node).split(" / ").next().unwrap_or_default().trim().into(), "global"),
        _ => ("global".into(), "global"),
    };
    Root {
        name,
        kind: kind.into(),
        edges: vec![Edge { target: ObjectId(node), label: LabelId(FROM_ROOT) }],
        ..Root::default()
    }
}

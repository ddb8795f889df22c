//! Which edges hold, and the roots.
//!
//! What the program can reach is held only by the program: the debugger's and the engine's references to it do not count.

use super::Names;
use super::labels::{IGNORED, LEFT_OUT, UNNAMED};
use super::meta::{EdgeKind, NodeKind};
use super::realms::global_name;
use super::vocabulary::Vocabulary;
use crate::graph::{BitSet, Flood, Graph, Node, Verdict};
use heapstats_format::{Edge, LabelId, ObjectId, Root};

/// The node above all roots.
const TOP: Node = 0;
/// The root of what nothing leads to, in a snapshot that is known to lack edges.
pub const HOLDER_MISSING: &str = "(holder not in the snapshot)";

/// The objects that the program can reach, which DevTools calls those of the page.
pub struct UserObjects {
    /// What the program's globals hold.
    held: BitSet,
    /// Those, and what they lead to by any edge but a weak one.
    members: BitSet,
}

fn kind_of(graph: &Graph, kinds: &[EdgeKind], edge: usize) -> EdgeKind {
    kinds[graph.edges.labels.get(edge) as usize]
}

/// Whether an edge of that `kind` keeps its target alive.
fn holds(kind: EdgeKind) -> bool {
    !matches!(kind, EdgeKind::Weak | EdgeKind::Shortcut | EdgeKind::Pair)
}

impl UserObjects {
    /// Searches from the program's globals.
    pub fn find(graph: &Graph, kinds: &[EdgeKind], names: &Names) -> Self {
        let globals = graph.edges.of(TOP).filter(|&edge| match kind_of(graph, kinds, edge) {
            EdgeKind::Element => names.is_synthetic(graph.edges.target(edge), "(Document DOM trees)"),
            kind => kind == EdgeKind::Shortcut,
        });
        let mut flood = Flood::beyond(BitSet::new(graph.nodes.count()), graph.nodes.count());
        globals.for_each(|edge| _ = flood.start_at(graph.edges.target(edge), TOP));
        let beyond = flood.run(&graph.edges, |_, edge| match kind_of(graph, kinds, edge) {
            EdgeKind::Shortcut | EdgeKind::Pair => Verdict::Defer(graph.edges.target(edge)),
            kind if holds(kind) => Verdict::Follow,
            _ => Verdict::Ignore,
        });
        let held = flood.reached;
        let mut members = held.clone();
        graph.edges.mark_reachable(&mut members, beyond, |edge| kind_of(graph, kinds, edge) != EdgeKind::Weak);
        Self { held, members }
    }

    /// Marks the edges that do not count, and adds the roots to `graph`. Those of the `realms` stand in if the
    /// snapshot has none of the program's own.
    pub fn add_roots(
        self,
        graph: &mut Graph,
        kinds: &[EdgeKind],
        names: &Names,
        vocabulary: &Vocabulary,
        realms: Vec<Root>,
    ) {
        let count = graph.nodes.count() as Node;
        for node in (TOP + 1..count).filter(|&node| !self.members.contains(node)) {
            for edge in graph.edges.of(node) {
                if self.members.contains(graph.edges.target(edge)) && holds(kind_of(graph, kinds, edge)) {
                    graph.edges.labels.set(edge, IGNORED);
                }
            }
        }
        let starts = take_roots(graph, kinds, names);
        let mut roots: Vec<Root> = starts.iter().map(|&node| root(names, vocabulary, node)).collect();
        if roots.iter().all(|root| root.kind == Root::ENGINE) {
            roots.extend(realms);
        }
        let (mut reached, mut referred) = (self.held, BitSet::new(count as usize));
        let passes = |edge| holds(kind_of(graph, kinds, edge));
        graph.edges.mark_reachable(&mut reached, starts, passes);
        // DevTools takes what only weak edges lead to for a root. Of a cycle that is left then, each holds only itself.
        let left: Vec<Node> = (0..count).filter(|&node| !reached.contains(node)).collect();
        for &node in &left {
            let targets = graph.edges.of(node).filter(|&edge| passes(edge)).map(|edge| graph.edges.target(edge));
            targets.filter(|&target| target != node).for_each(|target| _ = referred.insert(target));
        }
        let orphans = left.iter().copied().filter(|&node| !referred.contains(node));
        let edges = orphans.clone().map(|node| Edge { target: ObjectId(node), label: LabelId(UNNAMED) });
        roots.push(Root {
            name: if names.is_from_bun(graph) { HOLDER_MISSING } else { "(only weakly held)" }.into(),
            kind: Root::ENGINE.into(),
            edges: edges.collect(),
            ..Root::default()
        });
        graph.edges.mark_reachable(&mut reached, orphans, passes);
        for node in left.into_iter().filter(|&node| !reached.contains(node)) {
            graph.edges.of(node).for_each(|edge| graph.edges.labels.set(edge, IGNORED));
        }
        graph.add_roots(roots);
    }
}

/// Returns the nodes that become roots: the top, its children, and those of `(GC roots)`. The edges among them no
/// longer count.
fn take_roots(graph: &mut Graph, kinds: &[EdgeKind], names: &Names) -> Vec<Node> {
    let is_from_bun = names.is_from_bun(graph);
    let (mut starts, mut next, mut seen) = (vec![TOP], 0, BitSet::new(graph.nodes.count()));
    seen.insert(TOP);
    // V8 has its roots in groups below that node, and Bun has single objects there.
    let has_groups = |node| names.is_synthetic(node, "(GC roots)") && !is_from_bun;
    while let Some(&node) = starts.get(next) {
        next += 1;
        for edge in graph.edges.of(node).filter(|_| node == TOP || next < 64 && has_groups(node)) {
            let (kind, target) = (kind_of(graph, kinds, edge), graph.edges.target(edge));
            if holds(kind) || node == TOP && kind == EdgeKind::Shortcut {
                starts.extend(seen.insert(target).then_some(target));
                graph.edges.labels.set(edge, IGNORED);
            }
        }
    }
    starts
}

/// The root that holds `node`, and is named after it.
fn root(names: &Names, vocabulary: &Vocabulary, node: Node) -> Root {
    let (name, kind) = match names.kind(node) {
        _ if node == TOP => ("(root)".into(), Root::ENGINE),
        NodeKind::Synthetic | NodeKind::Native => (names.name(node), Root::ENGINE),
        NodeKind::Object => (global_name(names, vocabulary, node), "global"),
        _ => ("global".into(), "global"),
    };
    Root {
        name,
        kind: kind.into(),
        edges: vec![Edge { target: ObjectId(node), label: LabelId(LEFT_OUT) }],
        ..Root::default()
    }
}

//! The realms of a snapshot whose top leads only to the engine's roots, as Chrome's does.
//!
//! A realm is a window, a frame or a worker. Its native context holds its global object and its scripts' variables.

use super::Names;
use super::classes::ClassTable;
use super::columns::EdgeColumns;
use super::labels::LEFT_OUT;
use super::meta::{EdgeKind, NodeKind};
use super::vocabulary::Vocabulary;
use crate::graph::{Node, OrderedMap};
use heapstats_format::{Edge, LabelId, ObjectId, Root};
use rustc_hash::FxHashSet;

const NATIVE_CONTEXT: &str = "system / NativeContext";

/// One realm.
pub struct Realm {
    context: Node,
    /// Its global object.
    global: Node,
    /// Whether the engine holds it. Only the program can hold a frame that has been removed, and that is a leak.
    is_live: bool,
}

/// Finds the realms, from `edges` that still have their names.
pub fn find(names: &Names, classes: &ClassTable, edges: &EdgeColumns, offsets: &[u32]) -> Vec<Realm> {
    let edges_of = |node: Node| offsets[node as usize] as usize..offsets[node as usize + 1] as usize;
    let targets = |node: Node| edges_of(node).map(|edge| edges.targets[edge]);
    let handles = targets(0).take(1).flat_map(targets).filter(|&node| names.is_synthetic(node, "(Global handles)"));
    let strong = handles.take(1).flat_map(edges_of).filter(|&edge| edges.name_if(edge, EdgeKind::Weak).is_none());
    let held: FxHashSet<Node> = strong.map(|edge| edges.targets[edge]).collect();
    // An older V8 hides its native contexts, and then has no class for them.
    let is_hidden_context =
        |&node: &Node| names.kind(node) == NodeKind::Hidden && names.name(node).starts_with(NATIVE_CONTEXT);
    let mut contexts: Vec<Node> = held.iter().copied().filter(is_hidden_context).collect();
    contexts.sort_unstable();
    contexts.extend(classes.nodes_of(names, NATIVE_CONTEXT));
    let realm = |context: Node| {
        let edge = edges_of(context).find(|&edge| names.is_edge_called(edges, edge, "global_object"))?;
        Some(Realm { context, global: edges.targets[edge], is_live: held.contains(&context) })
    };
    contexts.into_iter().filter_map(realm).collect()
}

/// The class of the `global` object, without the address that a window's name goes on with.
pub fn global_name(names: &Names, vocabulary: &Vocabulary, global: Node) -> String {
    let name = names.name(global);
    name.split(' ').next().filter(|class| vocabulary.has_class(class)).unwrap_or("global").into()
}

/// A root for the live `realms` of each class of global object: `Window`.
///
/// It holds their contexts, which the engine's roots hold directly too. So no object's retained size changes.
pub fn roots(names: &Names, vocabulary: &Vocabulary, realms: &[Realm]) -> Vec<Root> {
    let mut by_name = OrderedMap::<String, Vec<Edge>>::default();
    for realm in realms.iter().filter(|realm| realm.is_live) {
        let name = global_name(names, vocabulary, realm.global);
        by_name.entry(name).or_default().push(Edge { target: ObjectId(realm.context), label: LabelId(LEFT_OUT) });
    }
    // Beside a page's realms, one with a plain global object is the browser's own.
    if let Some(edges) = by_name.shift_remove("Object").filter(|_| by_name.is_empty()) {
        by_name.insert("global".into(), edges);
    }
    by_name.into_iter().map(|(name, edges)| Root { name, kind: "global".into(), edges, ..Root::default() }).collect()
}

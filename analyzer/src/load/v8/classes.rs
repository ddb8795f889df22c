//! Each node's class: its constructor, its kind, or for a plain object the properties that many such objects share.

use super::Names;
use super::meta::{EdgeKind, NodeKind};
use super::vocabulary::Vocabulary;
use crate::graph::{Column, Graph, Interner, Node, OrderedMap, batches, raw};
use heapstats_format::Type;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use std::hash::Hasher;

/// The states of a node in the DOM.
const ATTACHED: u8 = 1;
const DETACHED: u8 = 2;
/// How the class of a DOM node starts that is in no document.
pub const DETACHED_PREFIX: &str = "Detached ";
const MAX_INTERFACE_WIDTH: usize = 120;
/// Classes that say nothing of what their objects are for.
const GENERIC: [&str; 9] =
    ["Object", "Array", "Map", "Set", "WeakMap", "Function", "Promise", "system / Context", "Module"];

/// How the names of the engine's own containers and cells start. Nothing in a program's source stands for them.
const PLUMBING: [&str; 8] = [
    "system / ",
    "InternalNode",
    "V8EventListener",
    "blink::BasicHeap",
    "blink::DisallowNewWrapper",
    "blink::EventTargetData",
    "blink::Heap",
    "blink::RegisteredEventListener",
];

/// The class of each node, as far as its kind and name decide it.
pub struct ClassTable {
    /// The classes that have a name of their own. Their ids follow those of the meta's kinds of node.
    named: Interner<String>,
    kind_count: usize,
    /// The class that each string names, or 0 if it names no object.
    of_name: Vec<u32>,
    /// The classes of plain objects, and of strings' storage outside the heap.
    plain: u32,
    external: u32,
    /// Whether each of the `named` classes is the engine's plumbing.
    is_plumbing: Vec<bool>,
}

impl ClassTable {
    /// Makes a class of each kind of node, and of each name that an object has. An object whose name is data, and so
    /// is not in the `vocabulary`, counts as a plain one.
    pub fn new(names: &Names, vocabulary: &Vocabulary) -> Self {
        let kind_count = names.meta.node_kinds.len();
        let mut named = Interner::default();
        let mut intern = |name: String| (kind_count + named.insert_full(name).0) as u32;
        let [plain, external] = ["Object", "system / ExternalStringData"].map(|name| intern(name.into()));
        let mut of_name = raw::zeroed(names.strings.len());
        for node in 0..names.kinds.len() as Node {
            let string = names.names[node as usize] as usize;
            if matches!(names.kind(node), NodeKind::Object | NodeKind::Native) && of_name[string] == 0 {
                let name = class_name(&names.name(node));
                let is_data = names.kind(node) == NodeKind::Object && !vocabulary.has_class(&name);
                of_name[string] = if is_data { plain } else { intern(name) };
            }
        }
        let is_plumbing = named.iter().map(|name| PLUMBING.iter().any(|start| name.starts_with(start))).collect();
        Self { named, kind_count, of_name, plain, external, is_plumbing }
    }

    #[inline]
    fn of(&self, names: &Names, node: Node) -> u32 {
        match names.kind(node) {
            NodeKind::Object | NodeKind::Native => self.of_name[names.names[node as usize] as usize],
            _ => names.kinds[node as usize].into(),
        }
    }

    /// Whether `node` is internal storage, whose bytes count as its owner's.
    #[inline]
    pub fn is_storage(&self, names: &Names, node: Node) -> bool {
        matches!(names.kind(node), NodeKind::Hidden | NodeKind::Array) || self.of(names, node) == self.external
    }

    /// Whether `node` is a part of whatever refers to it, so that paths leave it out.
    #[inline]
    pub fn is_part(&self, names: &Names, node: Node) -> bool {
        match names.kind(node) {
            NodeKind::Object | NodeKind::Native => self.is_plumbing[self.of(names, node) as usize - self.kind_count],
            kind => matches!(kind, NodeKind::Hidden | NodeKind::Array | NodeKind::Shape),
        }
    }

    /// The nodes of the class that is called `name`.
    pub fn nodes_of<'a>(&'a self, names: &'a Names, name: &str) -> impl Iterator<Item = Node> + 'a {
        let class = self.named.get_index_of(name).map(|index| (self.kind_count + index) as u32);
        let count = if class.is_some() { names.kinds.len() as Node } else { 0 };
        (0..count).filter(move |&node| Some(self.of(names, node)) == class)
    }

    /// Returns the graph's types, and the type of each node. Plain objects and detached DOM nodes get classes of their
    /// own here.
    pub fn assign(&self, graph: &Graph, kinds: &[EdgeKind], names: &Names) -> (Vec<Type>, Column) {
        let mut named = self.named.clone();
        let mut intern = |name: String| (self.kind_count + named.insert_full(name).0) as u32;
        let is_plain = |node| names.kind(node) == NodeKind::Object && self.of(names, node) == self.plain;
        let shapes = Shapes::find(graph, kinds, is_plain);
        let interfaces: Vec<u32> = shapes.names(graph, kinds).into_iter().map(&mut intern).collect();
        let mut detached = Vec::new();
        for node in find_detached(graph, kinds, names) {
            // Only native nodes are in the DOM, and each of those has a class with a name.
            let class = &self.named[self.of(names, node) as usize - self.kind_count];
            detached.push((node, intern(format!("{DETACHED_PREFIX}{class}"))));
        }
        let of_kinds = names.meta.node_kinds.iter().map(|(_, name)| Type { generic: true, ..Type::named(name) });
        let others = named.into_iter().map(|name| Type { generic: GENERIC.contains(&&*name), name, shape_only: false });
        let types: Vec<Type> = of_kinds.chain(others).collect();
        let mut column = Column::zeroed(names.kinds.len(), types.len());
        column.as_slice().fill((0..names.kinds.len() as Node).map(|node| self.of(names, node)));
        let plain = shapes.objects.iter().map(|&(node, shape)| (node, interfaces[shape as usize]));
        plain.chain(detached).for_each(|(node, class)| column.set(node as usize, class));
        (types, column)
    }
}

/// The class of a node that is called `name`, without what differs between two loads of a page.
///
/// That is an element's attributes (`<div class="a">`), an address (`Window / https://…`), and an id (`… / scope @7`).
pub fn class_name(name: &str) -> String {
    let tag = name.strip_prefix(DETACHED_PREFIX).unwrap_or(name);
    if let Some(space) = tag.find(' ').filter(|_| tag.starts_with('<')) {
        return format!("{}>", &name[..name.len() - tag.len() + space]);
    }
    let has_id = |part: &str| part.rsplit_once('@').is_some_and(|(_, id)| id.parse::<u64>().is_ok());
    let mut parts = name.split(" / ");
    let first = parts.next();
    let stable = parts.take_while(|part| !has_id(part) && !part.contains("://"));
    Vec::from_iter(first.into_iter().chain(stable)).join(" / ")
}

/// The DOM nodes that are detached. One of unknown state takes that of a node that refers to it, an attached one first.
fn find_detached(graph: &Graph, kinds: &[EdgeKind], names: &Names) -> Vec<Node> {
    let (mut inferred, mut found) = (FxHashSet::default(), Vec::new());
    for state in [ATTACHED, DETACHED] {
        let known = memchr::memchr_iter(state, &names.states).map(|node| node as Node);
        found = known.filter(|&node| names.kind(node) == NodeKind::Native).collect();
        let mut next = 0;
        while let Some(&node) = found.get(next) {
            let shown = graph.edges.of(node).filter(|&edge| {
                !matches!(kinds[graph.edges.labels.get(edge) as usize], EdgeKind::Hidden | EdgeKind::Weak)
            });
            let unknown =
                shown.map(|edge| graph.edges.target(edge)).filter(|&target| names.states[target as usize] == 0);
            found.extend(unknown.filter(|&target| names.kind(target) == NodeKind::Native && inferred.insert(target)));
            next += 1;
        }
    }
    found
}

/// The plain objects, grouped by their sequence of properties.
struct Shapes {
    /// Each plain object, and the index of its shape.
    objects: Vec<(Node, u32)>,
    /// Each shape's first object and its number of objects, by a hash of its properties.
    by_hash: OrderedMap<u64, (Node, usize)>,
}

/// A sequence of properties that plain objects are named by.
struct Interface {
    /// `{id, name}`.
    name: String,
    /// The labels of the properties.
    members: Vec<u32>,
    /// The number of objects that have exactly this name.
    count: usize,
}

/// The labels of the properties of `node`, in order.
fn properties<'a>(graph: &'a Graph, kinds: &'a [EdgeKind], node: Node) -> impl Iterator<Item = u32> + 'a {
    graph
        .edges
        .of(node)
        .map(|edge| graph.edges.labels.get(edge))
        .filter(|&label| kinds[label as usize] == EdgeKind::Property)
}

impl Shapes {
    fn find(graph: &Graph, kinds: &[EdgeKind], is_plain: impl Fn(Node) -> bool + Sync) -> Self {
        let hashed = |node| {
            let mut hasher = FxHasher::default();
            properties(graph, kinds, node).for_each(|label| hasher.write_u32(label));
            (node, hasher.finish())
        };
        let in_batch =
            |nodes: std::ops::Range<Node>| nodes.filter(|&node| is_plain(node)).map(hashed).collect::<Vec<_>>();
        let hashes: Vec<_> = batches(graph.nodes.object_count()).into_par_iter().map(in_batch).collect();
        let mut shapes = Self { objects: Vec::new(), by_hash: OrderedMap::default() };
        for (node, hash) in hashes.into_iter().flatten() {
            let shape = shapes.by_hash.entry(hash);
            shapes.objects.push((node, shape.index() as u32));
            shape.or_insert((node, 0)).1 += 1;
        }
        shapes
    }

    /// The class name of each shape: that of the largest interface in it. An interface is a shape that one in a
    /// thousand plain objects has.
    fn names(&self, graph: &Graph, kinds: &[EdgeKind]) -> Vec<String> {
        let mut by_name = OrderedMap::default();
        for &(node, count) in self.by_hash.values() {
            let (name, members) = interface(graph, properties(graph, kinds, node));
            by_name.entry(name.clone()).or_insert(Interface { name, members, count: 0 }).count += count;
        }
        let is_common =
            |it: &Interface| !it.members.is_empty() && it.count >= 2 && it.count * 1000 >= self.objects.len();
        let mut interfaces: Vec<Interface> = by_name.into_values().filter(is_common).collect();
        interfaces.sort_by_key(|interface| std::cmp::Reverse((interface.members.len(), interface.count)));
        // The rank of each interface, by its first property.
        let mut by_first = FxHashMap::<u32, Vec<usize>>::default();
        for (rank, interface) in interfaces.iter().enumerate() {
            by_first.entry(interface.members[0]).or_default().push(rank);
        }
        let name = |&(node, _): &(Node, usize)| {
            let own: FxHashSet<u32> = properties(graph, kinds, node).collect();
            let candidates = own.iter().filter_map(|first| by_first.get(first)).flatten();
            let best =
                candidates.filter(|&&rank| interfaces[rank].members.iter().all(|member| own.contains(member))).min();
            best.map_or("Object".into(), |&rank| interfaces[rank].name.clone())
        };
        Vec::from_iter(self.by_hash.values()).into_par_iter().map(name).collect()
    }
}

/// The name of an object with these `properties`, as `{a, b}`, and those of them that fit into the name.
fn interface(graph: &Graph, properties: impl Iterator<Item = u32>) -> (String, Vec<u32>) {
    let (mut name, mut members) = (String::from("{"), Vec::new());
    for label in properties {
        let property = &graph.nodes.catalog.labels[label as usize].name[1..];
        if property == "__proto__" {
            continue;
        } else if !members.is_empty() && name.chars().count() + property.chars().count() > MAX_INTERFACE_WIDTH {
            break;
        }
        name.extend([if members.is_empty() { "" } else { ", " }, property]);
        members.push(label);
    }
    (name + "}", members)
}

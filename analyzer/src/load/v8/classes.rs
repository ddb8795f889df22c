//! Each node's class: its constructor, its kind, or for a plain object the properties that many such objects share.

use super::Names;
use super::meta::{EdgeKind, NodeKind};
use crate::graph::{Column, Graph, Node, batches, raw};
use heapstats_format::Type;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use std::hash::Hasher;

const ATTACHED: u8 = 1;
const DETACHED: u8 = 2;
const LONGEST_INTERFACE: usize = 120;
/// Classes that say nothing of what their objects are for.
const GENERIC: [&str; 9] =
    ["Object", "Array", "Map", "Set", "WeakMap", "Function", "Promise", "system / Context", "Module"];

pub struct Table {
    types: Vec<Type>,
    by_name: FxHashMap<String, u32>,
    /// By string, for those that name an object.
    of_name: Vec<u32>,
    /// The classes of plain objects, of closures' variables, and of strings' storage outside the heap.
    plain: u32,
    context: u32,
    external: u32,
}

impl Table {
    pub fn new(names: &Names) -> Self {
        let of_name = raw::zeroed(names.strings.len());
        let mut table = Self { types: Vec::new(), by_name: <_>::default(), of_name, plain: 0, context: 0, external: 0 };
        table.types = names
            .meta
            .node_kinds
            .iter()
            .map(|(_, name)| Type { name: name.clone(), generic: true, shape_only: false })
            .collect();
        [table.plain, table.context, table.external] =
            ["Object", "system / Context", "system / ExternalStringData"].map(|name| table.intern(name.into()));
        for node in 0..names.kinds.len() as Node {
            let string = names.names[node as usize] as usize;
            if matches!(names.kind(node), NodeKind::Object | NodeKind::Native) && table.of_name[string] == 0 {
                table.of_name[string] = table.intern(without_attributes(names.name(node)));
            }
        }
        table
    }

    fn intern(&mut self, name: String) -> u32 {
        *self.by_name.entry(name).or_insert_with_key(|name| {
            self.types.push(Type { name: name.clone(), generic: GENERIC.contains(&&**name), shape_only: false });
            self.types.len() as u32 - 1
        })
    }

    #[inline]
    fn of(&self, names: &Names, node: Node) -> u32 {
        match names.kind(node) {
            NodeKind::Object | NodeKind::Native => self.of_name[names.names[node as usize] as usize],
            _ => names.kinds[node as usize].into(),
        }
    }

    /// Whether its bytes count as its owner's.
    #[inline]
    pub fn is_storage(&self, names: &Names, node: Node) -> bool {
        matches!(names.kind(node), NodeKind::Hidden | NodeKind::Array) || self.of(names, node) == self.external
    }

    /// Whether paths leave it out.
    #[inline]
    pub fn is_part(&self, names: &Names, node: Node) -> bool {
        self.is_storage(names, node) || self.of(names, node) == self.context
    }

    pub fn assign(&self, graph: &Graph, kinds: &[EdgeKind], names: &Names) -> (Vec<Type>, Column) {
        let mut table = Self { types: self.types.clone(), by_name: self.by_name.clone(), of_name: Vec::new(), ..*self };
        let is_plain = |node| names.kind(node) == NodeKind::Object && self.of(names, node) == self.plain;
        let shapes = Shapes::find(graph, kinds, is_plain);
        let interfaces: Vec<u32> = shapes.names(graph, kinds).into_iter().map(|name| table.intern(name)).collect();
        let mut detached = Vec::new();
        for node in find_detached(graph, kinds, names) {
            detached.push((node, table.intern(format!("Detached {}", self.types[self.of(names, node) as usize].name))));
        }
        let mut column = Column::zeroed(names.kinds.len(), table.types.len());
        column.as_slice().fill((0..names.kinds.len() as Node).map(|node| self.of(names, node)));
        let plain = shapes.objects.iter().map(|&(node, shape)| (node, interfaces[shape as usize]));
        plain.chain(detached).for_each(|(node, class)| column.set(node as usize, class));
        (table.types, column)
    }
}

/// `<div class="a">` as `<div>`.
fn without_attributes(name: String) -> String {
    let tag = name.strip_prefix("Detached ").unwrap_or(&name);
    match tag.find(' ').filter(|_| tag.starts_with('<')) {
        Some(space) => format!("{}>", &name[..name.len() - tag.len() + space]),
        None => name,
    }
}

/// DOM nodes of unknown state take that of a node that refers to them, an attached one first.
fn find_detached(graph: &Graph, kinds: &[EdgeKind], names: &Names) -> Vec<Node> {
    let (mut inferred, mut found) = (FxHashSet::default(), Vec::new());
    for state in [ATTACHED, DETACHED] {
        let known = memchr::memchr_iter(state, &names.states).map(|node| node as Node);
        found = known.filter(|&node| names.kind(node) == NodeKind::Native).collect();
        let mut next = 0;
        while let Some(&node) = found.get(next) {
            let shown = graph
                .edges(node)
                .filter(|&edge| !matches!(kinds[graph.labels.get(edge) as usize], EdgeKind::Hidden | EdgeKind::Weak));
            let unknown = shown.map(|edge| graph.target(edge)).filter(|&target| names.states[target as usize] == 0);
            found.extend(unknown.filter(|&target| names.kind(target) == NodeKind::Native && inferred.insert(target)));
            next += 1;
        }
    }
    found
}

/// The plain objects, grouped by their sequence of properties.
struct Shapes {
    objects: Vec<(Node, u32)>,
    /// Each shape's first object, and how many it has.
    list: Vec<(Node, usize)>,
}

fn properties<'a>(graph: &'a Graph, kinds: &'a [EdgeKind], node: Node) -> impl Iterator<Item = u32> + 'a {
    graph.edges(node).map(|edge| graph.labels.get(edge)).filter(|&label| kinds[label as usize] == EdgeKind::Property)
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
        let hashes: Vec<_> = batches(graph.object_count()).into_par_iter().map(in_batch).collect();
        let (mut shapes, mut by_hash) = (Self { objects: Vec::new(), list: Vec::new() }, FxHashMap::default());
        for (node, hash) in hashes.into_iter().flatten() {
            let shape = *by_hash.entry(hash).or_insert_with(|| {
                shapes.list.push((node, 0));
                shapes.list.len() - 1
            });
            shapes.list[shape].1 += 1;
            shapes.objects.push((node, shape as u32));
        }
        shapes
    }

    /// An interface is a shape that one in a thousand plain objects has. Each shape is called by the largest in it.
    fn names(&self, graph: &Graph, kinds: &[EdgeKind]) -> Vec<String> {
        let (mut interfaces, mut by_name) = (Vec::<(String, Vec<u32>, usize)>::new(), FxHashMap::default());
        for &(node, count) in &self.list {
            let (name, members) = interface(graph, properties(graph, kinds, node));
            let position = *by_name.entry(name).or_insert_with_key(|name| {
                interfaces.push((name.clone(), members, 0));
                interfaces.len() - 1
            });
            interfaces[position].2 += count;
        }
        interfaces
            .retain(|(_, members, count)| !members.is_empty() && *count >= 2 && count * 1000 >= self.objects.len());
        interfaces.sort_by_key(|(_, members, count)| std::cmp::Reverse((members.len(), *count)));
        let mut by_first = FxHashMap::<u32, Vec<usize>>::default();
        interfaces
            .iter()
            .enumerate()
            .for_each(|(rank, (_, members, _))| by_first.entry(members[0]).or_default().push(rank));
        let name = |&(node, _): &(Node, usize)| {
            let own: FxHashSet<u32> = properties(graph, kinds, node).collect();
            let candidates = own.iter().filter_map(|first| by_first.get(first)).flatten();
            let best = candidates.filter(|&&rank| interfaces[rank].1.iter().all(|member| own.contains(member))).min();
            best.map_or("Object".into(), |&rank| interfaces[rank].0.clone())
        };
        self.list.par_iter().map(name).collect()
    }
}

/// `{a, b}`, and the properties that fit into that name.
fn interface(graph: &Graph, properties: impl Iterator<Item = u32>) -> (String, Vec<u32>) {
    let (mut name, mut members) = (String::from("{"), Vec::new());
    for label in properties {
        let property = &graph.catalog.labels[label as usize].name[1..];
        let needs_quotes = property.contains([',', '\'', '"', '{', '}']);
        let shown = if needs_quotes { serde_json::Value::from(property).to_string() } else { property.into() };
        if property == "__proto__" {
            continue;
        } else if !members.is_empty() && name.chars().count() + shown.chars().count() > LONGEST_INTERFACE {
            break;
        }
        name.extend([if members.is_empty() { "" } else { ", " }, &shown]);
        members.push(label);
    }
    (name + "}", members)
}

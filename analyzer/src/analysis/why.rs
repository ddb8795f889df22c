//! What keeps some objects alive. Dominators say who alone would free them; this follows the references themselves.

use super::Analysis;
use super::holders::{Kind, UNREACHABLE};
use super::steps::CYCLE;
use super::tree::Place;
use crate::graph::{Bits, Node, Retainers, raw};
use rustc_hash::FxHashMap;

const MOST_DEPTH: usize = 200;

/// Objects, and the bytes that they retain. One below another counts once.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    pub bytes: u64,
    pub count: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        *self = Self { bytes: self.bytes + other.bytes, count: self.count + other.count };
    }
}

/// All the paths that have come the same way so far.
#[derive(Default)]
pub struct Hop<'a> {
    pub step: &'a str,
    /// A root or a type.
    pub name: &'a str,
    parent: usize,
    /// Heaviest first.
    pub children: Vec<usize>,
    /// Of the wanted objects here, and of those here and below.
    pub own: Weight,
    pub weight: Weight,
}

pub struct Why<'a> {
    /// The shortest paths. Hop 0 stands above the roots.
    pub hops: Vec<Hop<'a>>,
    /// Of the wanted objects that no root holds alone.
    pub shared: Weight,
    /// Each root that leads to one of those, with its shortest path as steps and types. The nearest first.
    pub sharers: Vec<Vec<(&'a str, &'a str)>>,
    /// The root or type and the step of the references that hold the wanted objects, and their number. Most first.
    pub references: Vec<(&'a str, &'a str, u64)>,
}

impl<'a> Why<'a> {
    pub fn new(analysis: &'a Analysis, is_wanted: impl Fn(Place) -> bool) -> Self {
        let (tree, mut wanted, mut counted_until) = (&analysis.tree, Bits::new(analysis.graph.node_count()), 0);
        let (mut outermost, mut shared, mut shared_nodes) = (wanted.clone(), Weight::default(), Vec::new());
        for place in (0..tree.len() as Place).filter(|&place| analysis.is_object(place) && is_wanted(place)) {
            let (node, is_outermost) = (tree.node[place as usize], place >= counted_until);
            wanted.insert(node);
            if is_outermost {
                outermost.insert(node);
                counted_until = tree.end[place as usize];
            }
            if matches!(analysis.holders.list[analysis.holders.of(place)].kind, Kind::Shared(_)) {
                shared += Weight { bytes: if is_outermost { tree.retained(place) } else { 0 }, count: 1 };
                shared_nodes.push(node);
            }
        }
        let weigh = |node: Node| Weight {
            bytes: if outermost.contains(node) { tree.retained(tree.place_of[node as usize]) } else { 0 },
            count: wanted.contains(node).into(),
        };
        let hops = merge(analysis, &shortest_paths(analysis, &wanted), weigh);
        Self { hops, shared, sharers: sharers(analysis, shared_nodes), references: references(analysis, &wanted) }
    }
}

/// A node, its predecessor's position in the list, and the edge between them.
type Visit = (Node, Option<(u32, u32)>);

/// The nodes on the way to wanted ones, breadth first. Leaks start where the dominator tree enters them.
fn shortest_paths(analysis: &Analysis, wanted: &Bits) -> Vec<Option<Visit>> {
    let (graph, tree) = (&analysis.graph, &analysis.tree);
    let (mut seen, mut visits, mut next) = (Bits::new(graph.node_count()), Vec::<Option<Visit>>::new(), 0);
    let leaks = tree.children(tree.leaked()).map(|place| tree.node[place as usize]);
    visits.extend(graph.roots().chain(leaks).filter(|&node| seen.insert(node)).map(|node| Some((node, None))));
    while let Some(&Some((node, _))) = visits.get(next) {
        let edges = graph.edges(node).filter(|&edge| graph.holds(edge) && seen.insert(graph.target(edge)));
        visits.extend(edges.map(|edge| Some((graph.target(edge), Some((next as u32, edge as u32))))));
        next += 1;
    }
    let mut needed = Bits::new(visits.len());
    for (position, visit) in visits.iter_mut().enumerate().rev() {
        *visit = visit.filter(|&(node, _)| wanted.contains(node) || needed.contains(position as u32));
        visit.and_then(|(_, from)| from).inspect(|&(before, _)| _ = needed.insert(before));
    }
    visits
}

/// A container's own parts get no hop, and recursion folds back into the hop where it began.
fn merge<'a>(analysis: &'a Analysis, visits: &[Option<Visit>], weigh: impl Fn(Node) -> Weight) -> Vec<Hop<'a>> {
    let (graph, mut hops, mut known) = (&analysis.graph, vec![Hop::default()], FxHashMap::default());
    let mut hop = |hops: &mut Vec<Hop<'a>>, parent: usize, step: &'a str, name: &'a str, is_generic: bool| {
        *known.entry((parent, step, name)).or_insert_with(|| {
            let above: Vec<_> =
                std::iter::successors(Some(parent), |&id| Some(hops[id].parent)).take_while(|&id| id != 0).collect();
            let same = above
                .iter()
                .find(|&&id| hops[id].parent != 0 && hops[id].name == name && (!is_generic || hops[id].step == step));
            same.copied().or((above.len() >= MOST_DEPTH).then_some(parent)).unwrap_or_else(|| {
                hops.push(Hop { step, name, parent, ..Hop::default() });
                hops.len() - 1
            })
        })
    };
    let mut hop_of = raw::zeroed::<u32>(visits.len());
    for (position, &(node, from)) in
        visits.iter().enumerate().filter_map(|(position, visit)| Some((position, visit.as_ref()?)))
    {
        let (place, name, weight) = (analysis.tree.place_of[node as usize], analysis.name_of(node), weigh(node));
        let id = match from.map(|(before, edge)| (hop_of[before as usize] as usize, graph.label(edge as usize))) {
            Some((above, label)) if label.internal && weight.count == 0 => above,
            Some((above, label)) => hop(&mut hops, above, &label.name, name, analysis.types.at(place).generic),
            None if analysis.is_object(place) => {
                let step = if analysis.steps.to(place) == CYCLE { &analysis.steps.names[CYCLE as usize] } else { "" };
                let above = hop(&mut hops, 0, "", UNREACHABLE, true);
                hop(&mut hops, above, step, name, true)
            }
            None => hop(&mut hops, 0, "", name, true),
        };
        hops[id].own += weight;
        hop_of[position] = id as u32;
    }
    for id in (0..hops.len()).rev() {
        let (mut children, mut weight, parent) =
            (std::mem::take(&mut hops[id].children), hops[id].own, hops[id].parent);
        children.sort_by_key(|&child| (std::cmp::Reverse(hops[child].weight), child));
        children.iter().for_each(|&child| weight += hops[child].weight);
        (hops[id].children, hops[id].weight) = (children, weight);
        hops[parent].children.extend((id > 0).then_some(id));
    }
    hops
}

/// Searches backwards from the shared objects.
fn sharers(analysis: &Analysis, mut queue: Vec<Node>) -> Vec<Vec<(&str, &str)>> {
    if queue.is_empty() {
        return Vec::new();
    }
    let (graph, retainers) = (&analysis.graph, Retainers::new(&analysis.graph));
    // By node: the edge that leads on, plus one.
    let (mut seen, mut onward, mut next) = (Bits::new(graph.node_count()), raw::zeroed::<u32>(graph.node_count()), 0);
    queue.iter().for_each(|&node| _ = seen.insert(node));
    while let Some(&node) = queue.get(next) {
        for &edge in retainers.of(node).iter().take_while(|&&edge| graph.holds(edge as usize)) {
            let source = graph.source(edge as usize);
            if seen.insert(source) {
                onward[source as usize] = edge + 1;
                queue.push(source);
            }
        }
        next += 1;
    }
    let path = |root: Node| {
        let edge_from = |node: Node| (onward[node as usize] as usize).checked_sub(1);
        let edges = std::iter::successors(edge_from(root), |&edge| edge_from(graph.target(edge)));
        let shown = edges
            .take(50 * MOST_DEPTH)
            .filter(|&edge| !graph.label(edge).internal || edge_from(graph.target(edge)).is_none());
        let mut path = vec![("", analysis.name_of(root))];
        path.extend(shown.map(|edge| (&*graph.label(edge).name, analysis.name_of(graph.target(edge)))));
        path.dedup();
        path
    };
    queue.into_iter().filter(|node| graph.roots().contains(node)).map(path).collect()
}

fn references<'a>(analysis: &'a Analysis, wanted: &Bits) -> Vec<(&'a str, &'a str, u64)> {
    let (graph, mut counts) = (&analysis.graph, FxHashMap::default());
    for node in 0..graph.node_count() as Node {
        for edge in graph.edges(node).filter(|&edge| graph.holds(edge) && wanted.contains(graph.target(edge))) {
            *counts.entry((analysis.name_of(node), &*graph.label(edge).name)).or_insert(0) += 1;
        }
    }
    let mut rows: Vec<_> = counts.into_iter().map(|((name, step), count)| (name, step, count)).collect();
    rows.sort_by_key(|&(name, step, count)| (std::cmp::Reverse(count), name, step));
    rows
}

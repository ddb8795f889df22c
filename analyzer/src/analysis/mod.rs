//! From a graph to who holds what. Nothing here knows the graph's source, prints, or recurses.
//!
//! 1. `holding` picks the edges that keep their target alive, and a tree of them that spans the heap.
//! 2. `dominators` and `tree` build the dominator tree over those edges.
//! 3. `sharing` and `holders` divide the tree among the roots.
//! 4. `steps` and `types` give its parts names, and `cycles` traces what is leaked in a cycle.
//! 5. `joins` and `homes` choose one path for each shared object, and `path_builder` merges the `paths`.
//!
//! `measures`, `waste`, `findings` and `retention_paths` answer questions about the result.

pub mod certainty;
mod cycles;
mod dominators;
pub mod findings;
pub mod holders;
mod holding;
mod homes;
mod joins;
pub mod measures;
mod path_builder;
pub mod paths;
pub mod retention_paths;
mod sharing;
pub mod steps;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod types;
pub mod waste;

use crate::graph::{BitSet, Column, Edges, Graph, Node, Nodes};
use crate::sentence::{self, PathItem};
use certainty::Certainty;
use cycles::Cycle;
use holders::Holders;
use joins::Joins;
use path_builder::{PathBuilder, Sources};
use paths::{Frame, FrameId, Paths, Subject};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use sharing::{HeadGraph, Sharing, giant_component};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use steps::{StepId, Steps};
use tree::{Position, Preorder, Tree};
use types::{Role, TypeId, TypeTotals, Types};

/// Who holds what in one heap. It has no edges, so it takes far less memory than its graph did.
pub struct Analysis {
    /// The objects and roots.
    pub nodes: Nodes,
    /// The number of edges that the graph had.
    pub edge_count: usize,
    /// The dominator tree.
    pub tree: Tree,
    /// The holder of each object.
    pub holders: Holders,
    /// The type of each object.
    pub types: Types,
    /// The step from each object's dominator to it.
    pub steps: Steps,
    /// The objects merged by the path to their home, as reports show them.
    pub paths: Paths,
    cycles: Vec<Cycle>,
    type_totals: Vec<TypeTotals>,
    wide_nodes: BitSet,
}

/// How an [`Analysis`] is made.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Whether to compute the reachable bytes of all roots, however long that takes.
    pub all_roots: bool,
    /// Is called with the name of each stage as it starts.
    pub on_stage: &'a dyn Fn(&'static str),
}

impl Analysis {
    /// Analyses `graph`, and frees its edges as soon as they have served.
    pub fn new(graph: Graph, options: Options) -> Self {
        Self::run(graph, options, drop, drop).0
    }

    /// Analyses `graph`, and also returns its edges, in which those that do not hold are marked.
    pub fn with_edges(graph: Graph, options: Options) -> (Self, Edges) {
        Self::run(graph, options, |labels| labels, |edges| edges)
    }

    /// Runs the passes. The two functions get the labels, and later the edges, when no pass needs them any more.
    ///
    /// The order of the passes sets the peak of memory: each array is made as late as it can be.
    fn run<Labels: Sync, Kept>(
        mut graph: Graph,
        Options { all_roots, on_stage }: Options,
        after_labels: impl FnOnce(Column) -> Labels,
        after_edges: impl FnOnce(Edges<Labels>) -> Kept,
    ) -> (Self, Kept) {
        on_stage("strengths");
        let (spanning_tree, entries) = holding::resolve(&mut graph);

        on_stage("dominators");
        let dominators::Dominators { number_of, dominator } = dominators::compute(&graph.edges, spanning_tree);

        on_stage("tree");
        let tree = Tree::new(Preorder::new(dominator), number_of);

        on_stage("labels");
        let steps = Steps::new(&graph, &tree, &entries);
        let joins = Joins::new(&graph, &tree, &steps);
        let cycles = cycles::find(&graph, &tree, &steps, &entries);

        on_stage("sharing");
        let giant = giant_component::find(&graph, &tree);
        let Graph { nodes, edges } = graph;
        let edges = edges.map_labels(after_labels);
        let head_graph = HeadGraph::new(&nodes, &edges, &tree, &giant);
        let (edge_count, wide_nodes) = (edges.count(), path_builder::find_wide_nodes(&edges));
        let kept = after_edges(edges);
        let components = head_graph.condense(&nodes, &tree);
        let tree = tree.measure(&nodes);
        let holders = Holders::new(&nodes, &tree, &Sharing::new(components, &tree, all_roots));

        on_stage("sizes");
        let types = Types::new(&nodes, &tree, &holders);
        let type_totals = types.totals(&tree);
        let sources = Sources {
            nodes: &nodes,
            tree: &tree,
            holders: &holders,
            types: &types,
            type_totals: &type_totals,
            steps: &steps,
            wide_nodes: &wide_nodes,
        };
        let paths = homes::find(sources, &joins);
        log::debug!("{} holders, {} types, {} paths", holders.list().len(), type_totals.len(), paths.iter().len());
        (Self { nodes, edge_count, tree, holders, types, steps, paths, cycles, type_totals, wide_nodes }, kept)
    }

    /// The bytes of all objects.
    pub fn bytes(&self) -> u64 {
        self.tree.retained(Position::TOP)
    }

    /// The bytes of the objects whose type is known.
    pub fn typed_bytes(&self) -> u64 {
        self.types.ids().filter(|&id| self.types[id].is_known).map(|id| self.totals(id).shallow).sum()
    }

    /// The bytes of the objects whose type is inferred. They are among the typed bytes.
    pub fn inferred_bytes(&self) -> u64 {
        self.type_totals.iter().map(|totals| totals.inferred_bytes).sum()
    }

    /// How the type `id` is known, over all its objects.
    pub fn type_certainty(&self, id: TypeId) -> Certainty {
        Certainty::of(self.types[id].is_known, self.totals(id).inferred_count, self.totals(id).count)
    }

    /// How the type of the object at `position` is known.
    pub fn object_certainty(&self, position: Position) -> Certainty {
        let is_known = self.types.of(position).is_some_and(|id| self.types[id].is_known);
        Certainty::of(is_known, self.types.is_inferred(position).into(), 1)
    }

    /// How the type of the objects of `frame` is known.
    pub fn frame_certainty(&self, frame: &Frame) -> Certainty {
        Certainty::of(frame.type_id().is_some_and(|id| self.types[id].is_known), frame.inferred_count, frame.count)
    }

    /// Whether `frame` has objects that are known only by their size or shape.
    pub fn is_untyped(&self, frame: &Frame) -> bool {
        frame.type_id().is_some_and(|id| !self.types[id].is_known)
    }

    /// How many goroutines a holder of that `kind` stands for.
    pub fn goroutine_count(&self, kind: &holders::HolderKind) -> u64 {
        let holders::HolderKind::Root { index, .. } = *kind else { return 0 };
        let is_group = self.nodes.catalog.roots[index].kind == heapstats_format::Root::GOROUTINES;
        if is_group { self.nodes.root_degrees[index] as u64 } else { 0 }
    }

    /// The name of the group of goroutines at which the path of the frame `id` starts, and their number.
    pub fn goroutines(&self, id: FrameId) -> Option<(&str, u64)> {
        let paths::Subject::Holder(holder) = self.paths[self.paths.top_of(id)].subject else { return None };
        let holder = &self.holders[holder];
        Some((&*holder.name, self.goroutine_count(&holder.kind))).filter(|&(_, count)| count > 0)
    }

    /// Whether the frame `id` has the dead objects that Go's collector has not freed yet.
    pub fn is_garbage(&self, id: FrameId) -> bool {
        self.paths[id].type_id().is_some_and(|id| self.types[id].short_name == heapstats_format::GARBAGE_TYPE)
    }

    /// Whether the path of the frame `id` has a field that the user's source declares.
    pub fn is_below_users_field(&self, id: FrameId) -> bool {
        let mut transitions = self.paths.ancestry(id).filter_map(|id| self.paths[id].transition());
        transitions.any(|transition| self.steps.declarer(transition.step).is_some())
    }

    /// The objects of one type, added up.
    pub fn totals(&self, id: TypeId) -> TypeTotals {
        self.type_totals[id.index()]
    }

    /// The types that have objects, those with the most shallow bytes first.
    pub fn largest_types(&self) -> Vec<TypeId> {
        let mut ids: Vec<_> = self.types.ids().filter(|&id| self.totals(id).count > 0).collect();
        ids.sort_by_key(|&id| (Reverse(self.totals(id).shallow), self.types.name(id)));
        ids
    }

    /// Whether the node at `position` is an object, and not a root or a made-up node.
    #[inline]
    pub fn is_object(&self, position: Position) -> bool {
        self.types.of(position).is_some()
    }

    /// The objects directly below a holder at one of its heads: the head itself if it is an object, or else its children.
    pub fn top_objects(&self, head: Position) -> impl Iterator<Item = Position> {
        let is_object = self.is_object(head);
        is_object.then_some(head).into_iter().chain(self.tree.children(head).take_while(move |_| !is_object))
    }

    /// The type of `object`, which must be one.
    #[inline]
    pub fn type_of(&self, object: Node) -> TypeId {
        self.types.of(self.tree.position(object)).expect("every object has a type")
    }

    /// The object that the program calls `id`. Where ids are addresses, an address inside the object will do.
    pub fn find_object(&self, id: u64) -> Option<Node> {
        let nodes = &self.nodes;
        let objects = || (0..nodes.object_count() as Node).into_par_iter();
        let contains = |&node: &Node| {
            let offset = id.checked_sub(nodes.objects.ids.get(node));
            offset.is_some_and(|offset| offset < nodes.size(node)) && !nodes.is_collected(node)
        };
        objects().find_first(|&node| nodes.objects.ids.get(node) == id).or_else(|| objects().find_first(contains))
    }

    /// The name of a root, or the short name of an object's type.
    pub fn name_of(&self, node: Node) -> &str {
        match self.nodes.root_index(node) {
            Some(root) => &self.nodes.catalog.roots[root].name,
            None => &self.types[self.type_of(node)].short_name,
        }
    }

    /// The dominator tree merged by path, with every step. Unlike in [`Self::paths`], each root has what it retains.
    pub fn dominator_paths(&self) -> Paths {
        let Self { nodes, tree, holders, types, type_totals, steps, wide_nodes, .. } = self;
        PathBuilder::of_dominators(Sources { nodes, tree, holders, types, type_totals, steps, wide_nodes })
    }

    /// The two names that `frame` adds to its path: a step, which may be empty, and a type or a holder.
    pub fn frame_names(&self, frame: &Frame) -> [&str; 2] {
        match frame.subject {
            Subject::Holder(holder) => ["", &self.holders[holder].name],
            Subject::Type(type_id) => ["", &self.types[type_id].short_name],
            Subject::Declarer(name) => ["", self.steps.name(name)],
            Subject::Objects(to) => [self.steps.name(to.step), &self.types[to.type_id].short_name],
        }
    }

    /// The path of a frame of [`Self::paths`]. A type stands in for a step that has no name.
    pub fn path(&self, id: FrameId) -> Vec<PathItem> {
        let item = |id| match self.frame_names(&self.paths[id]) {
            ["", subject] if self.is_untyped(&self.paths[id]) => PathItem::Untyped(subject.into()),
            ["", subject] => PathItem::Name(subject.into()),
            [step, _] => PathItem::Step(step.into()),
        };
        let mut items: Vec<_> = self.paths.ancestry(id).map(item).collect();
        items.reverse();
        items
    }

    /// The way around one of the leaked cycles that start at the frame `id`: `Node → .next → Node`.
    ///
    /// There is none if the cycle has no field that could be named.
    pub fn cycle_path(&self, id: FrameId) -> Option<Vec<PathItem>> {
        let cycle = self.cycles.iter().find(|cycle| self.paths.frame_of(cycle.entry) == id)?;
        let name = |position| PathItem::Name(self.name_of(self.tree.node(position)).into());
        let (mut items, mut seen) = (vec![name(cycle.entry)], FxHashSet::default());
        // A long ring of one type says no more than its first link does.
        for &(step, target) in cycle.links.iter().filter(|&&(step, target)| seen.insert((step, self.types.of(target))))
        {
            let step = self.steps.folded(step);
            if step != StepId::LIBRARY && !self.steps.name(step).is_empty() {
                items.push(PathItem::Step(self.steps.name(step).into()));
            }
            let is_users = self.types.of(target).is_some_and(|id| self.types[id].role != Role::Library);
            if is_users || target == cycle.entry {
                items.push(name(target));
            }
        }
        items.iter().any(|item| matches!(item, PathItem::Step(_))).then_some(items)
    }

    /// The path of the object at `position`: `SESSIONS → [values] → .inbox`.
    pub fn path_text(&self, position: Position) -> String {
        sentence::path_text(&self.path(self.paths.frame_of(position)))
    }

    /// The `count` objects that retain most, largest first. Of a list or a tree only the first node is among them.
    pub fn biggest(&self, count: usize) -> Vec<Position> {
        let mut best = BinaryHeap::new();
        let mut smallest = 0;
        let (mut next, end) = (Position::TOP, self.tree.end(Position::TOP));
        while next < end {
            let (position, retained) = (next, self.tree.retained(next));
            // Nothing retains more than its dominator.
            next = if retained > smallest { Position(position.0 + 1) } else { self.tree.end(position) };
            let starts_structure = || self.types.of(position) != self.types.of(self.tree.parent(position));
            if retained > smallest && self.is_object(position) && starts_structure() {
                best.push((Reverse(retained), position));
                if best.len() > count {
                    smallest = best.pop().map_or(0, |(Reverse(retained), _)| retained);
                }
            }
        }
        best.into_sorted_vec().into_iter().map(|(_, position)| position).collect()
    }
}

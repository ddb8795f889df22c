//! From a graph to who holds what. Nothing here knows the graph's source or its runtime, prints, or recurses.
//!
//! 1. `twigs` takes the small subtrees out of the graph, for as long as the passes look at edges.
//! 2. `holding` picks the edges that keep their target alive, and a tree of them that spans the heap.
//! 3. `dominators` and `tree` build the dominator tree over those edges.
//! 4. `sharing` and `holders` divide the tree among the roots.
//! 5. `steps`, `types` and `roots` give its parts names, and `cycles` traces what is leaked in a cycle.
//! 6. `joins` and `homes` choose one chain for each shared object.
//! 7. `placement` sorts the objects into the one tree of `paths`, which `path_builder` folds and `spelling` writes.
//!
//! `piles` finds what stands out on the paths, and `claims` says who holds it. Those two need no objects. `measures`,
//! `waste`, `retention_paths` and `previews` answer other questions about the result.

pub mod certainty;
pub mod claims;
mod cycles;
mod dominators;
pub mod finding_kind;
pub mod holders;
mod holding;
mod homes;
mod joins;
mod libraries;
pub mod measures;
pub mod path_builder;
pub mod paths;
pub mod piles;
pub mod placement;
mod populations;
mod previews;
pub mod retention_paths;
pub mod roots;
mod sharing;
mod sizes;
pub mod spelling;
pub mod steps;
#[cfg(test)]
mod tests;
pub mod tree;
mod twigs;
pub mod types;
pub mod waste;

use crate::graph::{BitSet, Edges, Graph, Node, Nodes};
use crate::sentence::PathItem;
use certainty::Certainty;
use cycles::Cycle;
use holders::Holders;
use joins::{Joins, Reference};
use measures::Measures;
use paths::{Kind, PathId, Paths};
use placement::Placement;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use sharing::{HeadGraph, Sharing, giant_component};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, OnceLock};
use steps::Steps;
use tree::{Position, Tree};
use twigs::Twigs;
use types::{TypeId, TypeTotals, Types};

/// The results of the earlier passes, which homes and paths are made from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    nodes: &'a Nodes,
    tree: &'a Tree,
    holders: &'a Holders,
    types: &'a Types,
    type_totals: &'a [TypeTotals],
    /// The kind of each type, and of each root.
    kinds: &'a [Arc<Kind>],
    roots: &'a [Arc<Kind>],
    steps: &'a Steps,
    /// The positions of the nodes that have enough edges to be a dictionary.
    wide_nodes: &'a BitSet,
}

impl<'a> Sources<'a> {
    /// The kind of the object at `position`, if it is one.
    #[inline]
    fn kind_at(&self, position: Position) -> Option<&'a Kind> {
        self.types.of(position).map(|id| &*self.kinds[id.index()])
    }
}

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
    pub paths: Arc<Paths>,
    /// The path of each object.
    pub placement: Placement,
    /// What the dump has measured of the objects at each path.
    pub measures: Measures,
    /// The reference that each join's path leads along.
    homes: Vec<Reference>,
    /// The target and the source of each of those, in order. It is made when it is first asked for.
    sorted_homes: OnceLock<Vec<(Position, Position)>>,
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
        Self::run(graph, options, false).0
    }

    /// Analyses `graph`, and also returns its edges, in which those that do not hold are marked.
    pub fn with_edges(graph: Graph, options: Options) -> (Self, Edges) {
        Self::run(graph, options, true)
    }

    /// Runs the passes. Unless it `keeps_edges`, it returns none.
    ///
    /// The order of the passes sets the peak of memory: each array is made as late as it can be.
    fn run(mut graph: Graph, Options { all_roots, on_stage }: Options, keeps_edges: bool) -> (Self, Edges) {
        on_stage("twigs");
        let (edge_count, wide_nodes) = (graph.edges.count(), placement::find_wide_nodes(&graph.edges));
        let twigs = Twigs::cut(&mut graph);

        on_stage("strengths");
        let (spanning_tree, entries) = holding::resolve(&mut graph);

        on_stage("dominators");
        let dominators = dominators::compute(&graph.edges, spanning_tree);
        let mut tree = Tree::new(dominators, twigs.as_ref().map_or(&[], Twigs::loads));

        on_stage("steps");
        let mut steps = Steps::new(&graph, &tree, &entries);
        let is_leaked = |&node: &Node| !graph.nodes.is_collected(twigs.as_ref().map_or(node, |it| it.in_whole(node)));
        let cycles = cycles::find(&graph, &tree, &steps, entries.cycles.into_iter().filter(is_leaked));

        on_stage("sharing");
        let head_graph = HeadGraph::new(&graph.nodes, &graph.edges, &tree, &giant_component::find(&graph, &tree));
        let (components, joins) = rayon::join(
            || head_graph.condense(&graph.nodes, &tree),
            || Joins::new(&graph.nodes, &mut graph.edges, keeps_edges, &tree, &steps),
        );

        on_stage("tree");
        if let Some(twigs) = twigs {
            twigs.graft(&mut graph, &mut tree, &mut steps, keeps_edges);
        }
        let Graph { nodes, mut edges } = graph;
        if !keeps_edges {
            edges.truncate(0);
        }
        let tree = tree.measure(&nodes);
        let wide_nodes = placement::positions_of(&wide_nodes, &tree);

        on_stage("sizes");
        let holders = Holders::new(&nodes, &tree, &Sharing::new(components, &tree, all_roots));
        let types = Types::new(&nodes, &tree, &holders);
        let type_totals = types.totals(&tree);
        let (kinds, roots) = (types.kinds(&type_totals), roots::kinds(&nodes, &holders));
        let sources = Sources {
            nodes: &nodes,
            tree: &tree,
            holders: &holders,
            types: &types,
            type_totals: &type_totals,
            kinds: &kinds,
            roots: &roots,
            steps: &steps,
            wide_nodes: &wide_nodes,
        };
        on_stage("homes");
        let homes = homes::find(sources, &joins);
        on_stage("paths");
        let (mut paths, placement) = placement::by_homes(sources, &joins, &homes);
        libraries::name(sources, &mut paths, &placement);
        let (measures, paths) = (Measures::new(sources, &mut paths, &placement), Arc::new(paths));
        log::debug!("{} holders, {} types, {} paths", holders.list().len(), type_totals.len(), paths.iter().len());
        (
            Self {
                nodes,
                edge_count,
                tree,
                holders,
                types,
                steps,
                paths,
                placement,
                measures,
                homes: homes.list,
                sorted_homes: OnceLock::new(),
                cycles,
                type_totals,
                wide_nodes,
            },
            edges,
        )
    }

    /// The bytes of all objects.
    pub fn bytes(&self) -> u64 {
        self.tree.retained(Position::TOP)
    }

    /// The bytes of the objects whose type is known.
    pub fn typed_bytes(&self) -> u64 {
        self.types.ids().filter(|&id| self.types[id].kind.is_known).map(|id| self.totals(id).shallow).sum()
    }

    /// The bytes of the objects whose type is inferred. They are among the typed bytes.
    pub fn inferred_bytes(&self) -> u64 {
        self.type_totals.iter().map(|totals| totals.inferred_bytes).sum()
    }

    /// How the type `id` is known, over all its objects.
    pub fn type_certainty(&self, id: TypeId) -> Certainty {
        Certainty::of(self.types[id].kind.is_known, self.totals(id).inferred_count, self.totals(id).count)
    }

    /// How the type of the object at `position` is known.
    pub fn object_certainty(&self, position: Position) -> Certainty {
        let is_known = self.types.of(position).is_some_and(|id| self.types[id].kind.is_known);
        Certainty::of(is_known, self.types.is_inferred(position).into(), 1)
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
            None => &self.types[self.type_of(node)].kind.name,
        }
    }

    /// The dominator tree merged by path. Unlike in [`Self::paths`], each holder has what it retains.
    pub fn dominator_paths(&self) -> (Paths, Placement) {
        let Self { nodes, tree, holders, types, type_totals, steps, wide_nodes, .. } = self;
        let (kinds, roots) = (&types.kinds(type_totals), &roots::kinds_apart(nodes));
        placement::by_dominators(Sources { nodes, tree, holders, types, type_totals, kinds, roots, steps, wide_nodes })
    }

    /// Each join, with the object or the root that is before it on its path. Before any other object is its dominator.
    pub fn homes(&self) -> impl Iterator<Item = (Position, Position)> {
        self.homes.iter().map(|home| (home.target, home.source))
    }

    /// The object or the root that is before `object` on its path.
    pub fn before(&self, object: Position) -> Position {
        let homes = self.sorted_homes.get_or_init(|| {
            let mut homes = Vec::from_iter(self.homes());
            homes.sort_unstable();
            homes
        });
        homes.binary_search_by_key(&object, |&(join, _)| join).map_or(self.tree.parent(object), |index| homes[index].1)
    }

    /// Whether `object` is a part of its dominator, such as the storage of a container.
    #[inline]
    pub fn is_part(&self, object: Position) -> bool {
        self.steps.traits(self.steps.to(object)).is_part
    }

    /// Whether `object` is one of those that its path counts, and no part of one. What a root has in itself counts too.
    #[inline]
    pub fn is_member(&self, object: Position) -> bool {
        let (path, type_id) = (&self.paths[self.placement.of(object)], self.types.of(object));
        let has_type =
            || path.type_id == type_id || type_id.is_some_and(|id| path.kind.name == self.types[id].kind.name);
        match path.parent {
            Some(_) => !self.is_part(object) && has_type(),
            None => path.children.is_empty() || !self.is_object(self.tree.parent(object)),
        }
    }

    /// The way around one of the leaked cycles that start at the path `id`: `Node → .next → Node`.
    ///
    /// There is none if the cycle has no field that could be named.
    pub fn cycle_path(&self, id: PathId) -> Option<Vec<PathItem>> {
        let cycle = self.cycles.iter().find(|cycle| self.placement.of(cycle.entry) == id)?;
        let kind = |position| &self.types[self.type_of(self.tree.node(position))].kind;
        let (mut items, mut seen) = (vec![PathItem::Name(kind(cycle.entry).name.clone())], FxHashSet::default());
        // A long ring of one type says no more than its first link does.
        for &(step, target) in cycle.links.iter().filter(|&&(step, target)| seen.insert((step, self.types.of(target))))
        {
            let step = &self.steps[step];
            items.extend((!step.name.is_empty()).then(|| match step.short_name.is_empty() {
                true => PathItem::LeftOut,
                false => PathItem::Step(step.short_name.clone()),
            }));
            items.extend(
                (kind(target).is_users || target == cycle.entry).then(|| PathItem::Name(kind(target).name.clone())),
            );
        }
        items.iter().any(|item| matches!(item, PathItem::Step(_))).then_some(items)
    }

    /// The path of the object at `position`: `SESSIONS → [values] → .inbox`.
    pub fn path_text(&self, position: Position) -> String {
        self.paths.text(self.placement.of(position))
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

//! From a graph to who holds what. Nothing here knows the graph's source, prints, or recurses.
//!
//! `holding` picks the edges that count, `dominators` and `tree` build the dominator tree, `sharing` and
//! `holders` divide it up, and `types`, `steps` and `paths` give it names.

mod dominators;
pub mod holders;
mod holding;
mod knot;
pub mod paths;
mod sharing;
pub mod steps;
mod surprises;
pub mod suspects;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod types;
pub mod why;

use crate::graph::{Column, Graph, Node};
use crate::progress::Progress;
use holders::Holders;
use paths::{FrameId, Paths, Sources};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use steps::Steps;
use tree::{Place, Tree};
use types::{NO_TYPE, Types};

pub struct Analysis {
    pub graph: Graph,
    pub tree: Tree,
    pub holders: Holders,
    pub types: Types,
    pub steps: Steps,
    pub paths: Paths,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Compute reachable bytes for all roots, however long that takes.
    pub every_root: bool,
    /// Free the graph's labels and targets as soon as they have served. A `Summary` needs neither.
    pub summary_only: bool,
}

impl Analysis {
    pub fn new(mut graph: Graph, options: Options, progress: &Progress) -> Self {
        progress.stage("strengths");
        let leaks = holding::resolve(&mut graph);
        progress.stage("dominators");
        let search = dominators::Search::from_roots(&graph);
        let leaks = leaks.unwrap_or_else(|| holding::resolve_unreached(&mut graph, &search.seen));
        let (dominators::Dominators { number_of, dominator }, cycle) = dominators::compute(&graph, search, &leaks);
        progress.stage("tree");
        let (shape, knot) = rayon::join(|| tree::Shape::new(dominator), || cycle.knot(&graph, &number_of));
        let mut tree = Tree::new(shape, number_of);
        progress.stage("labels");
        let steps = Steps::new(&graph, &tree, &leaks);
        progress.stage("sharing");
        if options.summary_only {
            graph.labels = Column::Empty;
        }
        let quotient = sharing::Quotient::new(&graph, &tree, &knot);
        if options.summary_only {
            graph.targets = Vec::new();
        }
        let (heads, sharing) = quotient.share(&graph, &mut tree, options.every_root);
        let holders;
        (holders, tree.parent) = rayon::join(|| Holders::new(&graph, &tree, heads, &sharing), || tree.find_parents());
        drop(sharing);
        progress.stage("sizes");
        let mut types = Types::new(&graph, &tree, &holders);
        let sources = Sources { graph: &graph, tree: &tree, holders: &holders, types: &types, steps: &steps };
        let (paths, totals) = rayon::join(|| Paths::new(sources), || types.totals(&tree));
        for (row, totals) in types.rows.iter_mut().zip(totals) {
            [row.count, row.shallow, row.retained] = totals;
        }
        Self { graph, tree, holders, types, steps, paths }
    }

    pub fn bytes(&self) -> u64 {
        self.tree.retained(dominators::TOP)
    }

    pub fn typed_bytes(&self) -> u64 {
        self.types.rows.iter().filter(|row| row.known).map(|row| row.shallow).sum()
    }

    pub fn is_object(&self, place: Place) -> bool {
        self.types.of(place) != NO_TYPE
    }

    /// The id that its program gave the object at `place`.
    pub fn id(&self, place: Place) -> u64 {
        self.graph.objects.ids.get(self.tree.node[place as usize])
    }

    /// The object with that id, or in a heap whose ids are addresses the one around it.
    pub fn find(&self, id: u64) -> Option<Node> {
        let (graph, objects) = (&self.graph, || (0..self.graph.object_count() as Node).into_par_iter());
        let around =
            |&node: &Node| id.checked_sub(graph.objects.ids.get(node)).is_some_and(|offset| offset < graph.size(node));
        let exact = objects().find_first(|&node| graph.objects.ids.get(node) == id);
        exact.or_else(|| (!graph.catalog.info.is_collected()).then(|| objects().find_first(around))?)
    }

    /// A root's name, or an object's type.
    pub fn name_of(&self, node: Node) -> &str {
        match (node as usize).checked_sub(self.graph.object_count()) {
            Some(root) => &self.graph.catalog.roots[root].name,
            None => &self.types.at(self.tree.place_of[node as usize]).short_name,
        }
    }

    pub fn frame_of(&self, place: Place) -> FrameId {
        let Self { graph, tree, holders, types, steps, paths } = self;
        paths.frame_of(Sources { graph, tree, holders, types, steps }, place)
    }

    /// The names that a frame adds to its path: a step, which may be empty, and a type or holder.
    pub fn frame_names(&self, id: FrameId) -> [&str; 2] {
        let frame = &self.paths.frames[id as usize];
        match frame.parent {
            None => ["", &self.holders.list[frame.subject as usize].name],
            Some(_) => [&self.steps.names[frame.step as usize], &self.types.rows[frame.subject as usize].short_name],
        }
    }

    /// The objects that retain most. The rest of a list or tree is left out: its first node says it all.
    pub fn biggest(&self, count: usize) -> Vec<Place> {
        let mut best = BinaryHeap::new();
        let mut least = 0;
        for place in 0..self.tree.len() as Place {
            let (retained, parent) = (self.tree.retained(place), self.tree.parent[place as usize]);
            if retained > least && self.is_object(place) && self.types.of(place) != self.types.of(parent) {
                best.push((Reverse(retained), place));
                if best.len() > count {
                    least = best.pop().map_or(0, |(Reverse(retained), _)| retained);
                }
            }
        }
        best.into_sorted_vec().into_iter().map(|(_, place)| place).collect()
    }
}

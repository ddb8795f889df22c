//! Whatever would make one of the page's questions take long, done once beforehand.

use crate::analysis::Analysis;
use crate::analysis::steps::StepId;
use crate::analysis::tree::Position;
use crate::graph::{Edges, Node, OrderedMap, raw};
use crate::heap::Heap;
use crate::summary::path_tree::{BranchKind, PathTree};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cmp::Reverse;

/// The children of an object that has more than so many are sorted beforehand.
const MANY_CHILDREN: usize = 2000;

/// The indexes of one heap. Each list of objects has the one that retains most first.
pub struct Indexes {
    /// The children of each object that has many.
    many_children: FxHashMap<Position, Vec<Position>>,
    /// The objects directly below each holder.
    pub by_holder: Vec<Vec<Position>>,
    /// The objects of each type.
    pub by_type: Vec<Vec<Position>>,
    /// The objects at each branch of the summary's paths, without their internal parts unless it has nothing else.
    pub by_branch: Vec<Vec<Position>>,
    /// The branch of each frame.
    pub branch_of_frame: Vec<usize>,
    /// The branches that have objects of each type, largest first.
    pub branches_by_type: Vec<Vec<usize>>,
    /// The branches at which each field or other step is taken, largest first.
    pub fields: OrderedMap<String, Vec<usize>>,
    /// The numbers of the samples at each branch that has any, and of the sample of each object that has one.
    pub samples_by_branch: FxHashMap<usize, Vec<usize>>,
    pub sample_of: FxHashMap<Position, usize>,
    /// For each node that a root reaches, one more than the last edge of a shortest way there.
    way_from_root: Vec<u32>,
}

impl Indexes {
    /// Indexes `heap`, and has it make its own indexes too.
    pub fn new(heap: &Heap) -> Self {
        let (analysis, summary) = (&heap.analysis, heap.summary());
        let (paths, branch_of_frame) = PathTree::of_homes(analysis);
        let branch_of = |object| branch_of_frame[analysis.paths.frame_of(object).index()];
        let is_instance = |object| {
            let frame = &analysis.paths[analysis.paths.frame_of(object)];
            let has_only_parts = frame.count == 0 && frame.children.is_empty();
            has_only_parts
                || analysis.steps.to(object) != StepId::INTERNAL && frame.type_id() == analysis.types.of(object)
        };
        let of_edges = || {
            heap.retainers();
            heap.id_index();
            shortest_ways(analysis, &heap.edges)
        };
        let of_tree = || {
            let by_type =
                group(analysis, analysis.types.ids().len(), |object| Some(analysis.types.of(object)?.index()));
            let by_branch =
                group(analysis, paths.branches.len(), |object| is_instance(object).then(|| branch_of(object)));
            (many_children(analysis), by_holder(analysis), by_type, by_branch)
        };
        let (way_from_root, (many_children, by_holder, by_type, by_branch)) = rayon::join(of_edges, of_tree);
        let (mut samples_by_branch, mut sample_of) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
        for (number, sample) in summary.samples.0.iter().enumerate() {
            samples_by_branch.entry(branch_of(sample.position)).or_default().push(number);
            sample_of.insert(sample.position, number);
        }
        let (fields, branches_by_type) = (fields(&paths), branches_by_type(analysis, &paths, &branch_of_frame));
        Self {
            many_children,
            by_holder,
            by_type,
            by_branch,
            branch_of_frame,
            branches_by_type,
            fields,
            samples_by_branch,
            sample_of,
            way_from_root,
        }
    }

    /// The children of `object` in the dominator tree.
    pub fn children(&self, analysis: &Analysis, object: Position) -> Cow<'_, [Position]> {
        match self.many_children.get(&object) {
            Some(children) => children.into(),
            None => largest_first(analysis, analysis.tree.children(object).collect()).into(),
        }
    }

    /// The number of those children.
    pub fn child_count(&self, analysis: &Analysis, object: Position) -> usize {
        self.many_children.get(&object).map_or_else(|| analysis.tree.children(object).count(), Vec::len)
    }

    /// The edge to `node` whose source is nearest to a root. Following these never leads in a circle.
    pub fn edge_towards_root(&self, node: Node) -> Option<usize> {
        (self.way_from_root[node as usize] as usize).checked_sub(1)
    }
}

/// Sorts `objects` by what they retain. Equal ones keep their order.
pub fn largest_first(analysis: &Analysis, mut objects: Vec<Position>) -> Vec<Position> {
    objects.par_sort_by_cached_key(|&object| Reverse(analysis.tree.retained(object)));
    objects
}

fn objects(analysis: &Analysis) -> impl Iterator<Item = Position> {
    analysis.tree.subtree(Position::TOP).filter(|&position| analysis.is_object(position))
}

/// So many lists, with each object in the one that `list_of` gives it.
fn group(analysis: &Analysis, count: usize, list_of: impl Fn(Position) -> Option<usize>) -> Vec<Vec<Position>> {
    let mut lists = vec![Vec::new(); count];
    for object in objects(analysis) {
        if let Some(list) = list_of(object) {
            lists[list].push(object);
        }
    }
    lists.iter_mut().for_each(Vec::shrink_to_fit);
    lists.into_iter().map(|objects| largest_first(analysis, objects)).collect()
}

fn many_children(analysis: &Analysis) -> FxHashMap<Position, Vec<Position>> {
    let tree = &analysis.tree;
    let parents = objects(analysis).filter(|&object| tree.children(object).nth(MANY_CHILDREN).is_some());
    parents.map(|parent| (parent, largest_first(analysis, tree.children(parent).collect()))).collect()
}

fn by_holder(analysis: &Analysis) -> Vec<Vec<Position>> {
    let mut by_holder = vec![Vec::new(); analysis.holders.list().len()];
    for &(head, holder) in analysis.holders.heads() {
        by_holder[holder.0 as usize].extend(analysis.top_objects(head));
    }
    by_holder.into_iter().map(|objects| largest_first(analysis, objects)).collect()
}

fn branches_by_type(analysis: &Analysis, paths: &PathTree, branch_of_frame: &[usize]) -> Vec<Vec<usize>> {
    let mut by_type = vec![Vec::new(); analysis.types.ids().len()];
    for (id, frame) in analysis.paths.iter().filter(|(_, frame)| frame.count > 0) {
        if let Some(type_id) = frame.type_id() {
            by_type[type_id.index()].push(branch_of_frame[id.index()]);
        }
    }
    for branches in &mut by_type {
        branches.sort_by_key(|&id| (Reverse(paths.branches[id].bytes), id));
        branches.dedup();
    }
    by_type
}

fn fields(paths: &PathTree) -> OrderedMap<String, Vec<usize>> {
    let mut steps = Vec::from_iter((0..paths.branches.len()).filter(|&id| paths.branches[id].kind == BranchKind::Step));
    steps.sort_by_key(|&id| Reverse(paths.branches[id].bytes));
    let mut fields = OrderedMap::<_, Vec<_>>::default();
    steps.into_iter().for_each(|id| fields.entry(paths.branches[id].name.clone()).or_default().push(id));
    fields
}

/// Searches breadth first from the roots, over the edges that hold.
fn shortest_ways(analysis: &Analysis, edges: &Edges) -> Vec<u32> {
    let mut ways = raw::zeroed::<u32>(edges.node_count());
    let mut queue = std::collections::VecDeque::from_iter(analysis.nodes.roots());
    while let Some(node) = queue.pop_front() {
        for edge in edges.of(node).filter(|&edge| edges.holds(edge)) {
            let target = edges.target(edge);
            if ways[target as usize] == 0 {
                ways[target as usize] = edge as u32 + 1;
                queue.push_back(target);
            }
        }
    }
    ways
}

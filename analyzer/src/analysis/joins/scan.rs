//! The pass over the edges that finds the references to joins. Of many that are alike it keeps a few.

use super::Reference;
use crate::analysis::steps::Steps;
use crate::analysis::tree::{Position, Tree};
use crate::graph::{BitSet, Edges, Interner, Node, Nodes, Run, raw};
use std::hash::BuildHasher;
use std::hint::select_unpredictable;
use std::ops::Range;

/// So many references to one join, with one label and from nearby objects of one type, say all that more of them would.
const ENOUGH_ALIKE: u32 = 8;
/// The number of such groups of references that are remembered at a time.
const REMEMBERED: usize = 1 << 12;

/// The references that have been kept of those to one join, with one label and from objects of one type.
#[derive(Clone, Copy, Default)]
struct Group {
    /// The join, and a hash of the rest.
    key: (Node, u32),
    count: u32,
    /// Whether one comes from an earlier position. Each join has such a one, and as long as that stays all can be reached.
    has_earlier: bool,
}

/// What the objects of one type of the catalog have in common.
#[derive(Clone, Copy)]
struct Likeness {
    /// The number of the type's name.
    name: u32,
    /// Whether it has no name, so that only objects of one size are alike.
    has_sizes: bool,
    /// Whether the name means the same wherever it is met.
    can_link: bool,
}

/// The pass over the edges that finds the references to joins.
pub struct Scan<'a> {
    nodes: &'a Nodes,
    tree: &'a Tree<()>,
    steps: &'a Steps,
    /// The joins, by node.
    joins: BitSet,
    /// The likeness of each type of the catalog.
    types: Vec<Likeness>,
}

/// What one task has found in a batch of nodes, and its room to work in.
#[derive(Default)]
pub struct Task {
    pub references: Vec<Reference>,
    /// The target of each link, and whether it is among the references. If not, the target dominates the link's source.
    pub links: Vec<(Position, bool)>,
    groups: Vec<Group>,
    chosen: Vec<u32>,
    candidates: Vec<Candidate>,
}

/// An edge to a join, with all that has to be loaded from afar to judge it.
#[derive(Clone, Copy)]
struct Candidate {
    reference: Reference,
    /// The key of its group. That of a root's edge is unused.
    key: (Node, u32),
    slot: u16,
    is_from_root: bool,
    /// Whether its target dominates its source.
    is_back: bool,
}

impl<'a> Scan<'a> {
    /// Prepares a pass that finds the references to the nodes that are `joins`.
    pub fn new(nodes: &'a Nodes, tree: &'a Tree<()>, steps: &'a Steps, joins: BitSet) -> Self {
        let mut names = Interner::default();
        let types = nodes.catalog.types.iter().map(|it| Likeness {
            name: names.insert_full(&it.name).0 as u32,
            has_sizes: it.name.is_empty(),
            can_link: !it.generic,
        });
        Self { nodes, tree, steps, joins, types: types.collect() }
    }

    /// What the objects that are like `object` have in common, and whether they can be linked.
    #[inline(always)]
    fn likeness(&self, object: Node) -> (u64, bool) {
        let Likeness { name, has_sizes, can_link } = self.types[self.nodes.objects.types.get(object as usize) as usize];
        (u64::from(name) ^ if has_sizes { self.nodes.size(object) << 32 } else { 0 }, can_link)
    }

    /// Replaces what `task` has found by the references from a batch of `nodes`.
    pub fn batch(&self, edges: &Edges, nodes: Range<Node>, task: &mut Task) {
        task.references.clear();
        task.links.clear();
        task.groups.clear();
        task.groups.resize(REMEMBERED, Group::default());
        edges.for_each_run(nodes, |run| {
            self.find_candidates(edges, &run, task);
            for &Candidate { reference, key, slot, is_from_root, is_back } in &task.candidates {
                let group = &mut task.groups[slot as usize];
                let (count, has_earlier) = select_unpredictable(
                    (group.key == key) & !is_from_root,
                    (group.count, group.has_earlier),
                    (0, false),
                );
                let (is_earlier, is_wanted) = (reference.source < reference.target, count < ENOUGH_ALIKE);
                let is_kept = !is_back & (is_wanted | is_earlier & !has_earlier);
                *group =
                    Group { key, count: count + u32::from(is_kept), has_earlier: has_earlier | is_kept & is_earlier };
                raw::push_if(&mut task.references, reference, is_kept);
                let is_counted = reference.is_link() & (is_kept | is_back & (is_wanted | !has_earlier));
                raw::push_if(&mut task.links, (reference.target, is_kept), is_counted);
            }
        });
    }

    /// Replaces the candidates of `task` by the edges of `run` that hold a join.
    #[inline]
    fn find_candidates(&self, edges: &Edges, run: &Run, Task { chosen, candidates, groups, .. }: &mut Task) {
        let (tree, last_object) = (self.tree, self.nodes.object_count() as Node - 1);
        run.select(chosen, |index| self.joins.contains(run.target(index)) & run.holds(index));
        candidates.clear();
        // Until their positions are loaded, the references have nodes in their place.
        for index in chosen.iter().map(|&index| index as usize) {
            let (node, join, label) = (run.sources[index], run.target(index), edges.labels.get(run.first + index));
            let hash = rustc_hash::FxBuildHasher.hash_one((join, label, self.likeness(node.min(last_object)).0));
            let (key, slot, is_from_root) =
                ((join, (hash >> 32) as u32), hash as usize % REMEMBERED, node > last_object);
            let Group { key: known, count, has_earlier } = groups[slot];
            let is_full =
                (known.0 == key.0) & (known.1 == key.1) & (count >= ENOUGH_ALIKE) & has_earlier & !is_from_root;
            let reference = Reference { source: Position(node), target: Position(join), way: label };
            raw::push_if(
                candidates,
                Candidate { reference, key, slot: slot as u16, is_from_root, is_back: false },
                !is_full,
            );
            tree.prefetch_position(join);
            self.nodes.objects.types.prefetch(join as usize);
        }
        for Candidate { reference, is_from_root, .. } in candidates.iter_mut() {
            let Reference { source: Position(node), target: Position(join), way: label } = *reference;
            let ((name, can_link), (other, _)) = (self.likeness(node.min(last_object)), self.likeness(join));
            let way = 2 * self.steps.of_label(label).0 + u32::from(can_link & !*is_from_root & (name == other));
            *reference = Reference { source: tree.position(node), target: tree.position(join), way };
            tree.prefetch_end(reference.target);
        }
        candidates.iter_mut().for_each(|it| it.is_back = tree.is_below(it.reference.source, it.reference.target));
    }
}

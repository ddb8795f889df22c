//! The step from each object's dominator to the object: `.inbox`, `[values]`.

use super::holding::UnreachableEntries;
use super::tree::{Position, Tree};
use crate::graph::{BitSet, Column, Graph, Interner, NON_HOLDING, batches};
use heapstats_format::Strength;
use rayon::prelude::*;

/// One kind of step. If several edges lead from a dominator to an object, the one with the largest id names the step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(u32);

impl StepId {
    /// The step has no name, or the dominator reaches the object only through others.
    pub const UNNAMED: Self = Self(0);
    /// Like `INTERNAL`, where the dominator reaches the object through other parts of itself.
    const INTERNAL_INDIRECT: Self = Self(1);
    /// Like `UNNAMED`, for an edge from the dominator itself, which outranks `INTERNAL_INDIRECT`.
    const UNNAMED_DIRECT: Self = Self(2);
    /// The object is a part of its dominator, and has no place of its own in paths.
    pub const INTERNAL: Self = Self(3);
    /// The object is where an unreachable cycle is entered.
    pub const CYCLE: Self = Self(4);
    /// Only a collector's weak or soft reference leads to the object, so it is unreachable but perhaps still cached.
    const WEAKLY_HELD: Self = Self(5);
    /// One of the many keys of an object that is used as a dictionary.
    pub const ANY_KEY: Self = Self(6);
}

/// The names of the steps above, in order. The labels' names follow them.
const FIXED_NAMES: [&str; 7] = ["", "", "", "", "(cycle)", "(weakly held)", "[*]"];

/// The step that leads to each position of the dominator tree.
pub struct Steps {
    label_names: Interner<String>,
    by_position: Column,
}

impl Steps {
    /// Names each step by the label of an edge from the dominator.
    pub fn new(graph: &Graph, tree: &Tree<()>, entries: &UnreachableEntries) -> Self {
        let mut label_names = Interner::default();
        let step_of_label: Vec<StepId> = (graph.nodes.catalog.labels.iter())
            .map(|label| match &*label.name {
                _ if label.internal => StepId::INTERNAL,
                "" => StepId::UNNAMED_DIRECT,
                name => StepId((FIXED_NAMES.len() + label_names.insert_full(name.to_owned()).0) as u32),
            })
            .collect();
        let mut by_position = Column::zeroed(tree.len(), FIXED_NAMES.len() + label_names.len());
        apply_edges(graph, tree, &step_of_label, &mut by_position);
        // What several roots share is a part of nothing.
        if step_of_label.contains(&StepId::INTERNAL) {
            tree.children(Position::TOP).for_each(|child| by_position.set(child.index(), StepId::UNNAMED.0));
        }
        entries.cycles.iter().for_each(|&node| by_position.set(tree.position(node).index(), StepId::CYCLE.0));
        Self { label_names, by_position }
    }

    /// The step from the dominator of `position` to it.
    #[inline]
    pub fn to(&self, position: Position) -> StepId {
        match StepId(self.by_position.get(position.index())) {
            StepId::INTERNAL_INDIRECT => StepId::INTERNAL,
            StepId::UNNAMED_DIRECT => StepId::UNNAMED,
            step => step,
        }
    }

    /// The name of `step`, which may be empty.
    pub fn name(&self, step: StepId) -> &str {
        let index = step.0 as usize;
        FIXED_NAMES.get(index).copied().unwrap_or_else(|| &self.label_names[index - FIXED_NAMES.len()])
    }

    /// Whether `step` is a field or a property. By the format's rule, the label of one starts with a dot.
    pub fn is_field(&self, step: StepId) -> bool {
        self.name(step).starts_with('.')
    }
}

/// Raises the step of each edge's target to what the edge says of it.
fn apply_edges(graph: &Graph, tree: &Tree<()>, step_of_label: &[StepId], by_position: &mut Column) {
    let edges = &graph.edges;
    let unreachable = tree.unreachable();
    let mut is_unreachable_entry = BitSet::new(tree.len());
    tree.children(unreachable).for_each(|child| _ = is_unreachable_entry.insert(child.0));
    let steps = by_position.shared();
    batches(graph.nodes.count()).into_par_iter().flatten_iter().for_each(|node| {
        tree.prefetch_end_of(node + 16);
        let from = tree.position(node);
        for edge in edges.of(node) {
            if let Some(&ahead) = edges.targets.get(edge + 16) {
                tree.prefetch_position(ahead & !NON_HOLDING);
            }
            let to = tree.position(edges.target(edge));
            let step = step_of_label[edges.labels.get(edge) as usize];
            if !edges.holds(edge) {
                if from < unreachable
                    && is_unreachable_entry.contains(to.0)
                    && graph.label(edge).strength == Strength::Weak
                {
                    steps.raise(to.index(), StepId::WEAKLY_HELD.0);
                }
            } else if tree.is_below(to, from) {
                // Of an object's dominators, only the nearest can hold it.
                steps.raise(to.index(), step.0);
            } else if step == StepId::INTERNAL {
                steps.raise(to.index(), StepId::INTERNAL_INDIRECT.0);
            }
        }
    });
}

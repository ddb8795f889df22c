//! The step from each object's dominator to the object: `.inbox`, `[values]`.

use super::holding::UnreachableEntries;
use super::tree::{Position, Tree};
use crate::graph::{BitSet, Column, Graph, Interner, NON_HOLDING, Nodes, batches};
use heapstats_format::{Label, Strength};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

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
    pub const WEAKLY_HELD: Self = Self(5);
    /// Any number of steps through the fields of a library's types.
    pub const LIBRARY: Self = Self(6);
    /// One of the many keys of an object that is used as a dictionary.
    pub const ANY_KEY: Self = Self(7);

    /// The step, without the distinctions that only rank one edge against another.
    #[inline]
    fn merged(self) -> Self {
        match self {
            Self::INTERNAL_INDIRECT => Self::INTERNAL,
            Self::UNNAMED_DIRECT => Self::UNNAMED,
            step => step,
        }
    }
}

/// The names of the steps above, in order. The labels' names follow them.
const FIXED_NAMES: [&str; 8] = ["", "", "", "", "(cycle)", "(weakly held)", "(library)", "[*]"];

/// A step that has a name in the dump.
#[derive(PartialEq, Eq, Hash)]
struct NamedStep {
    name: String,
    /// The step without the libraries' fields, if it has any.
    folded: Option<StepId>,
    /// If it has one of the user's fields, a step whose name is that of the field's type.
    declarer: Option<StepId>,
}

/// The step that leads to each position of the dominator tree.
pub struct Steps {
    named: Interner<NamedStep>,
    by_label: Vec<StepId>,
    by_position: Column,
}

/// The step of each label of `nodes`. The steps that they need are added to `named`.
fn steps_of_labels(nodes: &Nodes, named: &mut Interner<NamedStep>) -> Vec<StepId> {
    let mut intern = |name: &str, folded, declarer| {
        StepId((FIXED_NAMES.len() + named.insert_full(NamedStep { name: name.into(), folded, declarer }).0) as u32)
    };
    let authorship = &nodes.facts.authorship;
    let folds: FxHashMap<_, _> = authorship.labels.iter().map(|label| (label.id.0, label)).collect();
    let step = |(id, label): (u32, &Label)| match (&*label.name, folds.get(&id).filter(|_| !authorship.is_empty())) {
        _ if label.internal => StepId::INTERNAL,
        ("", _) => StepId::UNNAMED_DIRECT,
        (name, None) => intern(name, None, None),
        (name, Some(fold)) => {
            let declarer = (!fold.declarer.is_empty()).then(|| intern(&fold.declarer, None, None));
            let folded = if fold.name.is_empty() { StepId::LIBRARY } else { intern(&fold.name, None, declarer) };
            intern(name, (fold.name != name).then_some(folded), declarer)
        }
    };
    (0..).zip(&nodes.catalog.labels).map(step).collect()
}

impl Steps {
    /// Names each step by the label of an edge from the dominator.
    pub fn new(graph: &Graph, tree: &Tree<()>, entries: &UnreachableEntries) -> Self {
        let mut named = Interner::default();
        let step_of_label = steps_of_labels(&graph.nodes, &mut named);
        let mut by_position = Column::zeroed(tree.len(), FIXED_NAMES.len() + named.len());
        apply_edges(graph, tree, &step_of_label, &mut by_position);
        // What several roots share is a part of nothing.
        if step_of_label.contains(&StepId::INTERNAL) {
            tree.children(Position::TOP).for_each(|child| by_position.set(child.index(), StepId::UNNAMED.0));
        }
        entries.cycles.iter().for_each(|&node| by_position.set(tree.position(node).index(), StepId::CYCLE.0));
        Self { named, by_label: step_of_label, by_position }
    }

    /// The step from the dominator of `position` to it.
    #[inline]
    pub fn to(&self, position: Position) -> StepId {
        StepId(self.by_position.get(position.index())).merged()
    }

    /// Whether the dominator of `position` holds it only through others, and not as a part of itself.
    #[inline]
    pub fn is_indirect(&self, position: Position) -> bool {
        self.by_position.get(position.index()) == StepId::UNNAMED.0
    }

    /// The step along an edge with that `label`.
    pub fn of_label(&self, label: u32) -> StepId {
        self.by_label[label as usize].merged()
    }

    /// The name of `step`, which may be empty.
    pub fn name(&self, step: StepId) -> &str {
        self.named(step).map_or_else(|| FIXED_NAMES[step.0 as usize], |named| &named.name)
    }

    /// `step` without the fields that libraries declare. If nothing else is in it, that is [`StepId::LIBRARY`].
    pub fn folded(&self, step: StepId) -> StepId {
        self.named(step).and_then(|named| named.folded).unwrap_or(step)
    }

    /// If `step` has one of the user's fields, a step whose name is that of the type that declares it.
    pub fn declarer(&self, step: StepId) -> Option<StepId> {
        self.named(step)?.declarer
    }

    fn named(&self, step: StepId) -> Option<&NamedStep> {
        self.named.get_index((step.0 as usize).checked_sub(FIXED_NAMES.len())?)
    }

    /// Whether `step` is a field or a property. By the format's rule, the label of one starts with a dot.
    pub fn is_field(&self, step: StepId) -> bool {
        self.name(step).starts_with('.')
    }

    /// Whether `step` leads to the elements of a container. By the format's rule, those are in brackets.
    pub fn has_elements(&self, step: StepId) -> bool {
        self.name(step).contains('[')
    }
}

/// Raises the step of each edge's target to what the edge says of it.
fn apply_edges(graph: &Graph, tree: &Tree<()>, step_of_label: &[StepId], by_position: &mut Column) {
    let edges = &graph.edges;
    let unreachable = tree.unreachable();
    let mut is_unreachable_entry = BitSet::new(tree.len());
    tree.children(unreachable).for_each(|child| _ = is_unreachable_entry.insert(child.0));
    let steps = by_position.shared();
    let sources = batches(graph.nodes.count()).into_par_iter().flatten_iter();
    sources.filter(|&node| !edges.of(node).is_empty()).for_each(|node| {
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

//! The steps that references take, such as `.inbox` or `[values]`, and the one from each object's dominator to it.

use super::holding::UnreachableEntries;
use super::tree::{Position, Tree};
use crate::graph::{BitSet, Column, Graph, NON_HOLDING, Nodes, SharedColumn, batches, raw};
use crate::sentence::LEFT_OUT;
use heapstats_format::Strength;
use heapstats_format::facts::LabelRole;
use rayon::prelude::*;
use std::sync::Arc;

/// What the references that have one label say of the way from their source to their target.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The field or the elements. It is empty if the reference has no name.
    pub name: Arc<str>,
    /// The name without the fields that libraries declare.
    pub short_name: Arc<str>,
    /// The type that declares the first of the user's fields in the name. It is empty if there is no such field.
    pub declarer: Arc<str>,
    /// Whether the target is a part of the source, and has no place of its own in paths.
    pub is_part: bool,
    /// Whether the reference is only a word that looks like a pointer.
    pub is_guessed: bool,
    /// Whether that word is in a place full of stale ones, such as a stack.
    pub is_stray: bool,
    /// What else the dump says of such references.
    pub role: Option<LabelRole>,
    /// What the name starts with, and where its first bracket is. The passes over all objects ask for them.
    is_field: bool,
    bracket: Option<usize>,
}

impl Step {
    fn named(name: &str) -> Self {
        let (is_field, bracket, name) = (name.starts_with('.'), name.find('['), Arc::<str>::from(name));
        Self { short_name: name.clone(), name, is_field, bracket, ..Self::default() }
    }

    /// Whether the step starts with a field or a property. By the format's rule, the label of one starts with a dot.
    pub fn is_field(&self) -> bool {
        self.is_field
    }

    /// If the step leads to the elements of a container, which are in brackets, the fields before those.
    pub fn container(&self) -> Option<&str> {
        self.bracket.map(|bracket| &self.name[..bracket])
    }

    /// Whether the step leads to the elements of a container.
    pub fn is_element(&self) -> bool {
        self.bracket.is_some()
    }

    /// Whether the step has one of the user's fields in it.
    pub fn is_users(&self) -> bool {
        !self.declarer.is_empty()
    }

    /// Whether it has a field in it that a library declares.
    pub fn has_librarys_field(&self) -> bool {
        self.short_name.len() < self.name.len()
    }

    /// Whether the reference is declared to lead to something other than a whole object.
    pub fn is_vague(&self) -> bool {
        matches!(self.role, Some(LabelRole::Member | LabelRole::Untyped))
    }

    /// Of several references from one source to one target, the one with the most of this names the step.
    pub fn clarity(&self) -> (bool, bool, bool, bool) {
        let is_named = !self.is_part && !self.name.is_empty();
        (is_named, self.is_part, is_named && (self.is_field() || self.is_element()), !self.is_vague())
    }

    /// Whether this is the step by which an unreachable cycle is entered.
    pub fn enters_cycle(&self) -> bool {
        *self.name == *MADE_UP[StepId::CYCLE.0 as usize]
    }

    /// Whether this is the step to what only a collector's weak or soft references lead to.
    pub fn is_weak(&self) -> bool {
        *self.name == *MADE_UP[StepId::WEAKLY_HELD.0 as usize]
    }
}

/// Identifies a [`Step`] within its [`Steps`]. A larger id has more [clarity](Step::clarity).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub(super) u32);

impl StepId {
    /// The dominator reaches the object only through others.
    const INDIRECT: Self = Self(0);
    /// The same, where the object is a part of those others.
    const INDIRECT_PART: Self = Self(1);
    /// The object is unreachable, and nothing owns it.
    const ORPHAN: Self = Self(2);
    /// The object is where an unreachable cycle is entered.
    const CYCLE: Self = Self(3);
    /// Only a collector's weak or soft reference leads to the object, so it is unreachable but perhaps still cached.
    const WEAKLY_HELD: Self = Self(4);
    /// One of the many keys of an object that is used as a dictionary.
    pub const ANY_KEY: Self = Self(5);
    /// Any number of steps that a path has no room for.
    pub const LEFT_OUT: Self = Self(6);
}

/// The names of the steps above, in order. Those of the labels follow them.
const MADE_UP: [&str; 7] = ["", "", "", "(cycle)", "(weakly held)", "[*]", LEFT_OUT];

/// What the passes over all objects ask of a [`Step`], in so few bytes that those of all steps stay in the cache.
#[derive(Clone, Copy)]
pub struct Traits {
    pub is_part: bool,
    pub is_guessed: bool,
    pub is_field: bool,
    pub is_element: bool,
}

/// The steps of a heap, and the one that leads to each position of its dominator tree.
pub struct Steps {
    list: Vec<Arc<Step>>,
    traits: Vec<Traits>,
    by_label: Vec<StepId>,
    by_position: Column,
    /// The positions that a link leads to from another node of a list, beside the reference from their dominator.
    linked: BitSet,
}

/// The step of each label of `nodes`.
fn steps_of_labels(nodes: &Nodes) -> Vec<Step> {
    let step = |label: &heapstats_format::Label| {
        let named = Step::named(if label.internal { "" } else { &label.name });
        let [is_guessed, is_stray] = [Strength::Guessed, Strength::Stray].map(|weakest| label.strength >= weakest);
        Step { is_part: label.internal, is_guessed, is_stray, ..named }
    };
    let mut steps = Vec::from_iter(nodes.catalog.labels.iter().map(step));
    let authorship = &nodes.facts.authorship;
    for fold in if authorship.is_empty() { &[][..] } else { &authorship.labels } {
        let step = &mut steps[fold.id.0 as usize];
        (step.short_name, step.declarer) = (fold.name.as_str().into(), fold.declarer.as_str().into());
    }
    nodes.facts.roles.labels.iter().for_each(|(id, role)| steps[id.0 as usize].role = Some(role.clone()));
    steps
}

impl Steps {
    /// Names each step by the label of an edge from the dominator.
    pub fn new(graph: &Graph, tree: &Tree<()>, entries: &UnreachableEntries) -> Self {
        let mut list = Vec::from(MADE_UP.map(Step::named));
        list[StepId::INDIRECT_PART.0 as usize].is_part = true;
        let mut labels = Vec::from_iter(steps_of_labels(&graph.nodes).into_iter().enumerate());
        labels.sort_by_cached_key(|(_, step)| step.clarity());
        let mut by_label = vec![StepId::INDIRECT; labels.len()];
        for (label, step) in labels {
            by_label[label] = StepId(list.len() as u32);
            list.push(step);
        }
        let mut by_position = Column::zeroed(tree.len(), list.len());
        let linked = apply_edges(graph, tree, &by_label, &mut by_position);
        // What several roots share is a part of nothing.
        if graph.nodes.catalog.labels.iter().any(|label| label.internal) {
            tree.children(Position::TOP).for_each(|child| by_position.set(child.index(), StepId::INDIRECT.0));
        }
        for &node in &entries.orphans {
            let index = tree.position(node).index();
            by_position.set(index, by_position.get(index).max(StepId::ORPHAN.0));
        }
        entries.cycles.iter().for_each(|&node| by_position.set(tree.position(node).index(), StepId::CYCLE.0));
        let traits = |it: &Step| Traits {
            is_part: it.is_part,
            is_guessed: it.is_guessed,
            is_field: it.is_field(),
            is_element: it.is_element(),
        };
        let traits = list.iter().map(traits).collect();
        Self { list: list.into_iter().map(Arc::new).collect(), traits, by_label, by_position, linked }
    }

    /// The steps, in a form in which several tasks can add those to the tree's free positions.
    pub fn writer(&mut self) -> StepWriter<'_> {
        StepWriter { by_label: &self.by_label, by_position: self.by_position.shared() }
    }

    /// The traits of the step `id`.
    #[inline]
    pub fn traits(&self, id: StepId) -> Traits {
        self.traits[id.0 as usize]
    }

    /// The step from the dominator of `position` to it.
    #[inline]
    pub fn to(&self, position: Position) -> StepId {
        StepId(self.by_position.get(position.index()))
    }

    /// Whether the dominator of `position` has no reference to it, and so holds it only through others.
    #[inline]
    pub fn is_indirect(&self, position: Position) -> bool {
        self.to(position) <= StepId::INDIRECT_PART
    }

    /// Whether the step to `position` is a single pointer into a list, like the one to its tail.
    #[inline]
    pub fn is_cursor(&self, position: Position) -> bool {
        let is_single = |step: Traits| step.is_field && !step.is_element;
        self.linked.contains(position.0) && is_single(self.traits(self.to(position)))
    }

    /// The step along an edge with that `label`.
    #[inline]
    pub fn of_label(&self, label: u32) -> StepId {
        self.by_label[label as usize]
    }
}

impl std::ops::Index<StepId> for Steps {
    type Output = Arc<Step>;

    #[inline]
    fn index(&self, id: StepId) -> &Arc<Step> {
        &self.list[id.0 as usize]
    }
}

/// The [`Steps`] of a tree whose free positions several tasks fill.
pub struct StepWriter<'a> {
    by_label: &'a [StepId],
    by_position: SharedColumn<'a>,
}

impl StepWriter<'_> {
    /// Records that the only edge to `position` has this `label`.
    #[inline]
    pub fn write(&self, position: Position, label: u32) {
        self.by_position.set(position.index(), self.by_label[label as usize].0);
    }
}

/// Raises the step of each edge's target to what the edge says of it. Returns the positions that [are linked](Steps::linked).
fn apply_edges(graph: &Graph, tree: &Tree<()>, by_label: &[StepId], by_position: &mut Column) -> BitSet {
    let (catalog, mut linked) = (&graph.nodes.catalog, BitSet::new(tree.len()));
    let mut unreachable_entries = BitSet::new(tree.len());
    tree.children(tree.unreachable()).for_each(|child| _ = unreachable_entries.insert(child.0));
    let (steps, is_linked) = (by_position.shared(), linked.shared());
    let (Graph { nodes, edges }, unreachable) = (graph, tree.unreachable());
    let is_part = Vec::from_iter(catalog.labels.iter().map(|label| label.internal));
    let can_link = Vec::from_iter(catalog.types.iter().map(|it| !it.generic && !it.name.is_empty()));
    let raise = |to: Position, step: StepId| {
        if steps.get(to.index()) < step.0 {
            steps.raise(to.index(), step.0);
        }
    };
    let apply = |direct: &mut Vec<(Position, u32)>, others: &mut Vec<(Position, Position, u32)>| {
        // Of an object's dominators, only the nearest can hold it. So no other task writes such a step.
        for (to, label) in direct.drain(..) {
            steps.set(to.index(), steps.get(to.index()).max(by_label[label as usize].0));
        }
        for (from, to, edge) in others.drain(..).map(|(from, to, edge)| (from, to, edge as usize)) {
            if !edges.holds(edge) {
                let is_entry = from < unreachable && unreachable_entries.contains(to.0);
                if is_entry && graph.label(edge).strength == Strength::Weak {
                    raise(to, StepId::WEAKLY_HELD);
                }
            } else if is_part[edges.labels.get(edge) as usize] {
                raise(to, StepId::INDIRECT_PART);
            } else if !is_linked.contains(to.0) && !tree.is_below(from, to) {
                is_linked.insert(to.0);
            }
        }
    };
    batches(nodes.count()).into_par_iter().for_each(|batch| {
        let (mut direct, mut others) = (Vec::new(), Vec::new());
        for node in batch.filter(|&node| !edges.of(node).is_empty()) {
            tree.prefetch_end_of(node + 16);
            let (from, types) = (tree.position(node), &nodes.objects.types);
            let list_type = nodes.is_object(node).then(|| types.get(node as usize)).filter(|&it| can_link[it as usize]);
            let below = from.0 + 1..tree.end(from).0;
            for edge in edges.of(node) {
                tree.prefetch_position(edges.targets.get(edge + 16).map_or(0, |ahead| ahead & !NON_HOLDING));
                let (to, label, holds) = (tree.position(edges.target(edge)), edges.labels.get(edge), edges.holds(edge));
                let is_direct = holds & (to.0.wrapping_sub(below.start) < below.len() as u32);
                let is_part = is_part[label as usize];
                let is_link = list_type.is_some_and(|it| it == types.get(edges.target(edge) as usize));
                raw::push_if(&mut direct, (to, label), is_direct);
                raw::push_if(&mut others, (from, to, edge as u32), !is_direct & (!holds | is_part | is_link));
            }
            if direct.len() + others.len() >= 256 {
                apply(&mut direct, &mut others);
            }
        }
        apply(&mut direct, &mut others);
    });
    linked
}

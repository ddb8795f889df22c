//! The tree of paths: all objects that are held in the same way, and have the same type, share one [`Path`].
//!
//! Findings, diffs, `why` and the pictures are all made from this tree. It knows names and no objects, so it outlives its
//! analysis. Every path can be walked: some object has exactly the chain of references that the path spells.

use super::certainty::Certainty;
use super::roots::Lifetime;
use super::steps::Step;
use super::types::TypeId;
use crate::name_key::NameKey;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// Identifies a [`Path`] within its [`Paths`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(pub(crate) u32);

impl PathId {
    /// The path's position in [`Paths::iter`].
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a [`Kind`] stands for. The first four are types, and paths start at the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    /// Objects of which nothing special is known.
    #[default]
    Data,
    /// The states of functions that are suspended.
    Task,
    /// Nodes of a DOM that are in no document.
    Detached,
    /// Wrappers of one number each.
    BoxedNumber,
    /// A root that is one variable.
    Variable,
    /// A root that is a range of memory without names.
    Region,
    /// A root that has many unrelated variables.
    Scope,
    /// A root that is a runtime's own.
    Runtime,
    /// A root with one reference to each of the tasks that wait in one place.
    Tasks,
    /// A root that keeps what no pointer was found to.
    Unexplained,
    /// A set of roots. Only the paths of the dominator tree start there.
    Shared,
    /// What no root reaches, and no collector will free.
    Leaked,
    /// What no root reaches, and waits for a collector.
    Garbage,
}

/// What is at the end of a path: a type, or a root.
#[derive(Clone, Debug, Default)]
pub struct Kind {
    /// The name of the type or of the root. That of an untyped block lacks its holder.
    pub name: Arc<str>,
    /// What it stands for.
    pub role: Role,
    /// Whether the user's source declares it. In a dump that does not say, every variable counts as the user's.
    pub is_users: bool,
    /// Where it is declared, if that is known.
    pub location: String,
    /// Whether it is a type of the program's source, and not a size or a shape.
    pub is_known: bool,
    /// Whether it is a class of untyped blocks by size.
    pub is_size: bool,
    /// Whether the type covers unrelated uses, so that meeting it twice on a path is not recursion.
    pub is_generic: bool,
    /// Whether the objects count the references to them, and are freed when none is left.
    pub is_counted: bool,
    /// Whether the heap has exactly one object of the type.
    pub is_sole: bool,
    /// Whether there may be more objects of the type among the untyped blocks.
    pub is_lower_bound: bool,
    /// The word for what a root is, such as `static` or `module`.
    pub noun: String,
    /// The type of a root's variable, if that is known.
    pub type_name: String,
    /// How long a root lives.
    pub lifetime: Lifetime,
}

impl Kind {
    /// Whether it is a type whose name tells a reader what the objects are for.
    pub fn is_telling(&self) -> bool {
        self.is_known && !self.is_generic
    }

    /// Whether it stands above what no root reaches.
    pub fn is_unreachable(&self) -> bool {
        matches!(self.role, Role::Leaked | Role::Garbage)
    }
}

/// The objects at one path, added up. Their parts count as objects and bytes, and in no other figure.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    /// The number of objects of the path's type, of roots that have its name, or of those roots' tasks.
    pub count: u64,
    /// How many of them the step leads to directly, and not by way of others.
    pub entries: u64,
    /// How many different objects have the references to those entries.
    pub holders: u64,
    /// How many of the entries only an untyped word leads to.
    pub guessed: u64,
    /// How many of the objects are joins.
    pub joins: u64,
    /// How many of them have the type only by inference.
    pub inferred: u64,
    /// The most that one of them retains.
    pub largest: u64,
    /// The most bytes that one of them has itself.
    pub widest: u64,
    /// The elements in those that are containers.
    pub items: u64,
    /// The number of objects.
    pub objects: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Of those, the unused capacity of containers.
    pub spare: u64,
    /// The number of containers that have some.
    pub with_spare: u64,
    /// The bytes that are neither resident nor swapped out.
    pub untouched: u64,
    /// The resident bytes that count towards other processes.
    pub elsewhere: u64,
    /// The bytes of the objects that are mappings.
    pub mapped: u64,
}

impl Figures {
    /// Adds the objects of `other`.
    pub fn add(&mut self, other: &Self) {
        macro_rules! add {
            ($($field:ident),*) => { $(self.$field = self.$field.saturating_add(other.$field);)* };
        }
        add!(
            count, entries, holders, guessed, joins, inferred, items, objects, bytes, spare, with_spare, untouched,
            elsewhere, mapped
        );
        (self.largest, self.widest) = (self.largest.max(other.largest), self.widest.max(other.widest));
    }
}

/// The objects of one type that one step leads to from the objects of another path, or else the start of paths.
#[derive(Clone)]
pub struct Path {
    /// The path that this one extends. A top has none.
    pub parent: Option<PathId>,
    /// The paths that extend this one, largest first.
    pub children: Vec<PathId>,
    /// The step from the parent.
    pub step: Arc<Step>,
    /// The type of the objects, or the root.
    pub kind: Arc<Kind>,
    /// The type of the first object, in the analysis that has made the path.
    pub type_id: Option<TypeId>,
    /// The library that the objects belong to, if they are untyped blocks and that is known.
    pub library: Option<Arc<str>>,
    /// Whether more steps lie between that one and some of the objects, as along a list.
    pub is_linked: bool,
    /// Whether the objects of this kind that lie below the path count towards it.
    pub(super) is_recursive: bool,
    /// The objects here.
    pub own: Figures,
    /// The number of objects here and below.
    pub objects: u64,
    /// The bytes here and below.
    pub bytes: u64,
}

impl Path {
    /// How the type of the objects is known.
    pub fn certainty(&self) -> Certainty {
        Certainty::of(self.kind.is_known, self.own.inferred, self.own.count)
    }

    /// Whether the objects are known only by their size or shape.
    pub fn is_untyped(&self) -> bool {
        self.parent.is_some() && !self.kind.is_known
    }

    /// The name of the objects' type. Untyped blocks go by their library too, and by their size if they all have one.
    pub fn type_name(&self) -> Arc<str> {
        let Figures { count, objects, bytes, widest, .. } = self.own;
        let is_one_size =
            self.kind.is_size && count == objects && widest.checked_mul(count) == Some(bytes) && count > 0;
        self.with_library(if is_one_size { super::sizes::block_name(widest).into() } else { self.kind.name.clone() })
    }

    /// The name of the objects' kind, and for untyped blocks their library: `120-byte block of libxml2`.
    pub fn name_with_library(&self) -> Arc<str> {
        self.with_library(self.kind.name.clone())
    }

    fn with_library(&self, name: Arc<str>) -> Arc<str> {
        self.library.as_ref().map(|library| format!("{name} of {library}").into()).unwrap_or(name)
    }

    /// The key of this path, if that of its parent is `above`.
    fn key(&self, above: NameKey) -> NameKey {
        let has_step = self.parent.is_some() && !self.step.name.is_empty();
        if has_step { above.then(&self.step.name) } else { above }.then(&self.kind.name)
    }

    /// Whether only untyped words lead to most of the objects.
    pub fn is_guessed(&self) -> bool {
        2 * self.own.guessed > self.own.entries
    }
}

/// The references from the objects of one path to the joins of another, which have their homes elsewhere.
#[derive(Clone)]
pub struct CrossReference {
    /// The path that has the references.
    pub source: PathId,
    /// The step that they take.
    pub step: Arc<Step>,
    /// The path of the joins.
    pub target: PathId,
    /// The number of references. Of many to one object only a few count.
    pub count: u64,
}

/// The joins of one path whose dominators are at another.
#[derive(Clone, Copy)]
pub struct Domination {
    /// The path of the joins.
    pub path: PathId,
    /// The path of their dominators. There is none if several roots share them.
    pub dominator: Option<PathId>,
    /// Whether the joins are parts of the path's objects, and so lie between those and the next step.
    pub are_parts: bool,
    /// The bytes that the joins retain, and at least one for each.
    pub bytes: u64,
}

/// The paths of a heap, as a forest.
#[derive(Clone, Default)]
pub struct Paths {
    /// A path comes after its parent.
    pub(super) list: Vec<Path>,
    /// The paths that have no parent, largest first.
    pub(super) tops: Vec<PathId>,
    /// The names of the steps that lead from one node of a list to the next.
    pub(super) links: FxHashSet<Arc<str>>,
    /// The cross references into all but the smallest paths.
    pub cross_references: Vec<CrossReference>,
    /// What dominates the joins.
    pub dominations: Vec<Domination>,
}

impl Paths {
    /// Every path, each after its parent.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (PathId, &Path)> + DoubleEndedIterator + Clone {
        self.list.iter().enumerate().map(|(index, path)| (PathId(index as u32), path))
    }

    /// The paths that have no parent, largest first.
    pub fn tops(&self) -> &[PathId] {
        &self.tops
    }

    /// The bytes of all objects.
    pub fn bytes(&self) -> u64 {
        self.tops.iter().map(|&top| self[top].bytes).sum()
    }

    /// The path `id`, and then those above it.
    pub fn ancestry(&self, id: PathId) -> impl Iterator<Item = PathId> + Clone {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }

    /// The paths from a top down to `id`.
    pub fn chain(&self, id: PathId) -> Vec<PathId> {
        let mut chain = Vec::from_iter(self.ancestry(id));
        chain.reverse();
        chain
    }

    /// The key of the path `id`, which is that of the names of its root, its steps and its types.
    pub fn key(&self, id: PathId) -> NameKey {
        self.chain(id).into_iter().fold(NameKey::default(), |above, id| self[id].key(above))
    }

    /// The key of each path.
    pub fn keys(&self) -> Vec<NameKey> {
        let mut keys: Vec<NameKey> = Vec::with_capacity(self.list.len());
        for path in &self.list {
            keys.push(path.key(path.parent.map(|parent| keys[parent.index()]).unwrap_or_default()));
        }
        keys
    }

    /// What the path `id` starts at.
    pub fn root_of(&self, id: PathId) -> &Kind {
        &self[self.ancestry(id).last().unwrap_or(id)].kind
    }

    /// The top that has this `role`, if there is one.
    pub fn top_with(&self, role: Role) -> Option<PathId> {
        self.tops.iter().copied().find(|&top| self[top].kind.role == role)
    }

    /// For each path, whether it is one of `starts`, or lies below one.
    pub fn below(&self, starts: impl IntoIterator<Item = PathId>) -> Vec<bool> {
        let (mut is_below, mut pending) = (vec![false; self.list.len()], Vec::from_iter(starts));
        while let Some(id) = pending.pop() {
            is_below[id.index()] = true;
            pending.extend(&self[id].children);
        }
        is_below
    }

    /// For each path, the sum of the figure that `own` gives for it and for each path below it.
    pub fn sums<T: std::ops::AddAssign + Copy>(&self, own: impl Fn(PathId, &Path) -> T) -> Vec<T> {
        let mut sums = Vec::from_iter(self.iter().map(|(id, path)| own(id, path)));
        for (id, path) in self.iter().rev() {
            let sum = sums[id.index()];
            path.parent.inspect(|parent| sums[parent.index()] += sum);
        }
        sums
    }

    /// A copy in which the target of `reference` hangs below its source, and its old parent has a cross reference to it.
    ///
    /// It serves only to word a finding: its totals, and the order of its paths, are as they were.
    pub fn rerouted(&self, reference: &CrossReference) -> Self {
        let (mut copy, source, target) = (self.clone(), reference.source, reference.target);
        let Path { parent: Some(parent), ref step, own, .. } = self[target] else { return copy };
        copy.cross_references.retain(|other| (other.source, other.target) != (source, target));
        copy.cross_references.push(CrossReference { source: parent, step: step.clone(), target, count: own.entries });
        copy.dominations.push(Domination {
            path: target,
            dominator: None,
            are_parts: false,
            bytes: self[target].bytes,
        });
        copy.list[parent.index()].children.retain(|&child| child != target);
        copy.list[source.index()].children.push(target);
        let path = &mut copy.list[target.index()];
        (path.parent, path.step, path.is_linked) = (Some(source), reference.step.clone(), false);
        path.own.guessed = if reference.step.is_guessed { own.entries } else { 0 };
        copy
    }
}

impl std::ops::Index<PathId> for Paths {
    type Output = Path;

    #[inline]
    fn index(&self, id: PathId) -> &Path {
        &self.list[id.index()]
    }
}

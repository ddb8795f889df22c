//! What a flamegraph draws: a tree of names, made from paths, from stacks or from a map of resident memory.

use crate::analysis::certainty::Certainty;
use crate::analysis::paths::{PathId, Paths, Role};
use crate::compare::comparison::Comparison;
use crate::name_key::NameKey;
use crate::summary::Filter;
use crate::summary::resident_map::{self, ResidentMap};
use crate::summary::sites::{NOT_SAMPLED, Samples};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// The branch that stands above the holders.
pub const TOP: usize = 0;

/// What a [`Branch`] names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum BranchKind {
    /// A root, or a heading that stands for several.
    #[default]
    Root,
    /// A set of roots that share what is below.
    Shared,
    /// What no root reaches.
    Unreachable,
    /// The half of a differential picture that has what was freed.
    Freed,
    /// A field, or a container's elements.
    Step,
    /// The type of some objects.
    Type,
}

impl BranchKind {
    /// Whether paths start at a branch of this kind.
    pub fn is_holder(self) -> bool {
        !matches!(self, Self::Step | Self::Type)
    }
}

/// One node of a [`Flames`].
#[derive(Clone, Default)]
pub struct Branch {
    /// The name of a holder, a step or a type.
    pub name: String,
    /// Which of those it is.
    pub kind: BranchKind,
    /// The index of the branch above. That of the top is the top.
    pub parent: usize,
    /// The indexes of the branches below, largest first.
    pub children: Vec<usize>,
    /// The number of objects of this type here.
    pub count: u64,
    /// The bytes here, without those below.
    pub own_bytes: u64,
    /// The bytes here and below.
    pub bytes: u64,
    /// How the type of the objects here is known, if this is a branch of objects.
    pub certainty: Option<Certainty>,
    /// The largest of the paths that the branch was made from, if it was made from paths.
    pub path: Option<PathId>,
}

/// Some bytes by name. The children of a branch have distinct names.
#[derive(Clone)]
pub struct Flames {
    /// The branches, each after its parent. The first is [`TOP`].
    pub branches: Vec<Branch>,
}

/// Builds a [`Flames`].
pub struct Builder<'a> {
    branches: Vec<Branch>,
    by_name: FxHashMap<(usize, &'a str), usize>,
}

impl<'a> Builder<'a> {
    /// Starts a tree that has only its top.
    pub fn new() -> Self {
        Self { branches: vec![Branch { name: "all".into(), ..Branch::default() }], by_name: FxHashMap::default() }
    }

    /// Returns the child of `parent` that is called `name`, and adds it first if there is none.
    pub fn child(&mut self, parent: usize, name: &'a str, kind: BranchKind) -> usize {
        *self.by_name.entry((parent, name)).or_insert_with(|| {
            let id = self.branches.len();
            self.branches[parent].children.push(id);
            self.branches.push(Branch { name: name.into(), kind, parent, ..Branch::default() });
            id
        })
    }

    /// Like [`Self::child`], for a branch like `original`, which is of another tree.
    fn child_like(&mut self, parent: usize, original: &'a Branch) -> usize {
        let id = self.child(parent, &original.name, original.kind);
        (self.branches[id].certainty, self.branches[id].path) = (original.certainty, original.path);
        id
    }

    /// Adds a branch for the step and one for the type of each of `paths`, below `top`. Returns the last of each path.
    fn add_paths(&mut self, top: usize, paths: &'a Paths) -> Vec<usize> {
        let mut ids: Vec<usize> = Vec::new();
        for (id, path) in paths.iter() {
            let (above, kind) = match (path.parent.map(|parent| ids[parent.index()]), path.kind.role) {
                (None, Role::Shared) => (top, BranchKind::Shared),
                (None, Role::Leaked | Role::Garbage) => (top, BranchKind::Unreachable),
                (None, _) => (top, BranchKind::Root),
                (Some(parent), _) if path.step.name.is_empty() => (parent, BranchKind::Type),
                (Some(parent), _) => (self.child(parent, &path.step.name, BranchKind::Step), BranchKind::Type),
            };
            let last = self.child(above, &path.kind.name, kind);
            for branch in [above, last].into_iter().filter(|&it| it == last || !path.step.name.is_empty()) {
                let known = &mut self.branches[branch].path;
                *known = known.filter(|&other| paths[other].bytes >= path.bytes).or(Some(id));
            }
            self.branches[last].certainty = path.parent.map(|_| path.certainty());
            ids.push(last);
        }
        ids
    }

    /// Adds `count` objects and their `bytes` to the branch `id`.
    pub fn add(&mut self, id: usize, count: u64, bytes: u64) {
        self.branches[id].count += count;
        self.branches[id].own_bytes += bytes;
    }

    /// Adds up the bytes below each branch, and sorts its children.
    pub fn finish(self) -> Flames {
        let mut branches = self.branches;
        for id in (0..branches.len()).rev() {
            let mut children = std::mem::take(&mut branches[id].children);
            children.sort_by_key(|&child| Reverse(branches[child].bytes));
            branches[id].bytes =
                branches[id].own_bytes + children.iter().map(|&child| branches[child].bytes).sum::<u64>();
            branches[id].children = children;
        }
        Flames { branches }
    }
}

impl Flames {
    /// The picture of `paths`, and the branch of each path.
    pub fn of_paths(paths: &Paths) -> (Self, Vec<usize>) {
        let mut builder = Builder::new();
        let ids = builder.add_paths(TOP, paths);
        for ((_, path), &id) in paths.iter().zip(&ids) {
            builder.add(id, if path.parent.is_some() { path.own.count } else { 0 }, path.own.bytes);
        }
        (builder.finish(), ids)
    }

    /// What grew, beside what was freed. Widths are changes, so a large heap that stays as it is takes no room.
    pub fn of_changes(comparison: &Comparison) -> Self {
        let mut builder = Builder::new();
        for (name, kind, more) in [("grew", BranchKind::Root, 1), ("freed", BranchKind::Freed, 0)] {
            let half = builder.child(TOP, name, kind);
            for ((path, _), id) in comparison.paths.iter().zip(builder.add_paths(half, &comparison.paths)) {
                let (larger, smaller) = (comparison.ends(path)[more], comparison.ends(path)[1 - more]);
                builder.add(id, larger.count.saturating_sub(smaller.count), larger.bytes.saturating_sub(smaller.bytes));
            }
        }
        builder.finish()
    }

    /// The picture of a `map`: heading, kind, name and detail.
    pub fn of_map(map: &ResidentMap) -> Self {
        let mut builder = Builder::new();
        for part in &map.parts {
            let [heading, names @ ..] = resident_map::frames(part);
            let mut id = builder.child(TOP, heading, BranchKind::Root);
            for (name, kind) in names.into_iter().zip([BranchKind::Step, BranchKind::Type, BranchKind::Step]) {
                id = if name.is_empty() { id } else { builder.child(id, name, kind) };
            }
            builder.add(id, part.count, part.resident);
        }
        builder.finish()
    }

    /// A heap of so many `bytes` by the stacks of its `samples`: from the outermost function in, and last the type.
    pub fn of_stacks(samples: &Samples, bytes: u64) -> Self {
        let (mut builder, (samples, rest)) = (Builder::new(), samples.weighted(bytes));
        for (sample, bytes) in samples {
            let is_site = |place| sample.stack.site.as_ref().is_some_and(|site| Arc::ptr_eq(site, place));
            let innermost = sample.stack.frames.iter().rev().fold(TOP, |above, (place, _)| {
                builder.child(above, &place.name, if is_site(place) { BranchKind::Root } else { BranchKind::Step })
            });
            let objects = builder.child(innermost, &sample.type_name, BranchKind::Type);
            builder.add(objects, bytes / sample.size.max(1), bytes);
        }
        if rest > 0 {
            let unknown = builder.child(TOP, NOT_SAMPLED, BranchKind::Shared);
            builder.add(unknown, 0, rest);
        }
        builder.finish()
    }

    /// The bytes of the whole tree.
    pub fn bytes(&self) -> u64 {
        self.branches[TOP].bytes
    }

    /// The tree with only the paths through a name in focus. What is too small counts towards the branch above it.
    pub fn filtered(&self, filter: &Filter) -> Self {
        self.filtered_with_ids(filter).0
    }

    /// The same, and the branch there that each of these counts towards.
    pub fn filtered_with_ids(&self, filter: &Filter) -> (Self, Vec<usize>) {
        let count = self.branches.len();
        let below_top = || self.branches.iter().enumerate().skip(1);
        let mut in_focus = vec![filter.focus.is_none(); count];
        for (id, branch) in below_top() {
            in_focus[id] = in_focus[branch.parent] || filter.matches(&branch.name);
        }
        let mut bytes_in_focus = vec![0; count];
        for (id, branch) in below_top().rev() {
            bytes_in_focus[id] += if in_focus[id] { branch.own_bytes } else { 0 };
            bytes_in_focus[branch.parent] += bytes_in_focus[id];
        }
        let mut holders = self.branches[TOP].children.clone();
        holders.sort_by_key(|&id| Reverse(bytes_in_focus[id]));
        let mut is_shown = vec![true; count];
        holders.iter().skip(filter.top.unwrap_or(usize::MAX)).for_each(|&id| is_shown[id] = false);

        let mut builder = Builder::new();
        let mut new_id = vec![TOP; count];
        for (id, branch) in below_top().filter(|&(id, _)| bytes_in_focus[id] > 0) {
            is_shown[id] &= is_shown[branch.parent] && bytes_in_focus[id] >= filter.min_size;
            new_id[id] = match (is_shown[id], branch.parent) {
                (true, parent) => builder.child_like(new_id[parent], branch),
                (false, TOP) => builder.child(TOP, "(smaller holders)", BranchKind::Root),
                (false, parent) => new_id[parent],
            };
            if in_focus[id] {
                builder.add(new_id[id], if is_shown[id] { branch.count } else { 0 }, branch.own_bytes);
            }
        }
        (builder.finish(), new_id)
    }

    /// The tree without the branches that are too narrow to see, even after zooming in a long way.
    pub fn drawable(&self) -> Self {
        const NARROWEST_SHARE: u64 = 20_000;
        self.filtered(&Filter::default().min_size(self.bytes() / NARROWEST_SHARE))
    }

    /// The indexes of the branches from a holder down to `id`.
    pub fn ancestry(&self, id: usize) -> Vec<usize> {
        let upwards = std::iter::successors(Some(id), |&id| Some(self.branches[id].parent));
        let mut ids = Vec::from_iter(upwards.take_while(|&id| id != TOP));
        ids.reverse();
        ids
    }

    /// The key of each branch, which for a path is the [path's](Paths::key). So many first `levels` have no part in it.
    pub fn keys(&self, levels: usize) -> Vec<NameKey> {
        let mut keys = vec![(NameKey::default(), 0)];
        for branch in &self.branches[1..] {
            let (above, depth) = keys[branch.parent];
            keys.push((if depth < levels { above } else { above.then(&branch.name) }, depth + 1));
        }
        keys.into_iter().map(|(key, _)| key).collect()
    }

    /// The branches from a holder down to `id`.
    pub fn path(&self, id: usize) -> Vec<&Branch> {
        self.ancestry(id).into_iter().map(|id| &self.branches[id]).collect()
    }

    /// The index of every branch but the top, each before its children, and the larger siblings first.
    pub fn preorder(&self) -> impl Iterator<Item = usize> {
        let mut stack = vec![TOP];
        let all = std::iter::from_fn(move || {
            stack.pop().inspect(|&id| stack.extend(self.branches[id].children.iter().rev()))
        });
        all.skip(1)
    }
}

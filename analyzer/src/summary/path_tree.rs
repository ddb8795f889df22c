//! The tree of names that flamegraphs draw and diffs match: holder, step, type, step, type.

use super::Filter;
use super::landmarks::{Landmark, Landmarks};
use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::holders::HolderKind;
use crate::analysis::measures::Measures;
use crate::analysis::paths::{Frame, FrameId, Paths, Subject, Tenure};
use crate::analysis::tree::Position;
use crate::analysis::types::Role;
use crate::words;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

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

/// One node of a [`PathTree`].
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
    /// The most that one object here retains, or 0 if the objects make a list or a tree.
    pub largest_bytes: u64,
    /// Whether the path from here on says what the objects are, whatever leads here. That is so at one of the user's
    /// types, at what is shared, and at the first object below a holder that is no global variable.
    pub is_anchor: bool,
    /// How the type of the objects here is known, if this is a branch of objects.
    pub certainty: Option<Certainty>,
}

impl Branch {
    /// Whether the objects here are known only by their size.
    pub fn is_untyped(&self) -> bool {
        self.certainty == Some(Certainty::Unknown)
    }

    /// Records that one of the objects here retains so many `bytes`.
    fn add_largest(&mut self, bytes: u64) {
        self.largest_bytes = self.largest_bytes.max(bytes);
    }

    /// Records that some of the objects here have that `certainty`.
    fn add_certainty(&mut self, certainty: Option<Certainty>) {
        self.certainty = self.certainty.into_iter().chain(certainty).reduce(Certainty::and);
    }
}

/// A heap's bytes by path. The children of a branch have distinct names.
#[derive(Clone)]
pub struct PathTree {
    /// The branches, each after its parent. The first is [`TOP`].
    pub branches: Vec<Branch>,
    /// Some of the objects, each with its branch.
    pub landmarks: Landmarks,
}

/// Builds a [`PathTree`].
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
    pub fn child_like(&mut self, parent: usize, original: &'a Branch) -> usize {
        let id = self.child(parent, &original.name, original.kind);
        self.branches[id].is_anchor |= original.is_anchor;
        self.branches[id].add_largest(original.largest_bytes);
        self.branches[id].add_certainty(original.certainty);
        id
    }

    /// Adds the branches of `tree`, without their objects, and returns the index that each has here.
    pub fn add_branches(&mut self, tree: &'a PathTree) -> Vec<usize> {
        let mut ids = vec![TOP];
        tree.branches[1..].iter().for_each(|branch| ids.push(self.child_like(ids[branch.parent], branch)));
        ids
    }

    /// The branches so far.
    pub fn branches(&self) -> &[Branch] {
        &self.branches
    }

    /// Adds `count` objects and their `bytes` to the branch `id`.
    pub fn add(&mut self, id: usize, count: u64, bytes: u64) {
        self.branches[id].count += count;
        self.branches[id].own_bytes += bytes;
    }

    /// Adds up the bytes below each branch, and sorts its children.
    pub fn finish(self) -> PathTree {
        let mut branches = self.branches;
        for id in (0..branches.len()).rev() {
            let mut children = std::mem::take(&mut branches[id].children);
            children.sort_by_key(|&child| Reverse(branches[child].bytes));
            branches[id].bytes =
                branches[id].own_bytes + children.iter().map(|&child| branches[child].bytes).sum::<u64>();
            branches[id].children = children;
        }
        PathTree { branches, landmarks: Landmarks::default() }
    }
}

impl PathTree {
    /// The paths that reports show: from the user's source on, and with each shared object at its home.
    ///
    /// It also returns the branch of each frame.
    pub fn of_homes(analysis: &Analysis) -> (Self, Vec<usize>) {
        let (tree, branch_of_frame) = Self::new(analysis, &analysis.paths, |_| 0);
        let landmarks = Landmarks::new(analysis, |frame| branch_of_frame[frame.index()]);
        (Self { landmarks, ..tree }, branch_of_frame)
    }

    /// The paths of the dominator tree, in which each holder has exactly what it retains.
    pub fn of_dominators(analysis: &Analysis) -> Self {
        Self::new(analysis, &analysis.dominator_paths(), |_| 0).0
    }

    /// Like [`Self::of_dominators`], with a landmark for each of `samples`, in that order.
    pub fn of_dominators_with(analysis: &Analysis, samples: impl Iterator<Item = Position>) -> Self {
        let paths = analysis.dominator_paths();
        let (tree, branch_of_frame) = Self::new(analysis, &paths, |_| 0);
        let landmark =
            |position| Landmark { address: 0, size: 0, branch: branch_of_frame[paths.frame_of(position).index()] };
        Self { landmarks: Landmarks { spacing: 0, list: samples.map(landmark).collect() }, ..tree }
    }

    /// The paths that reports show, without the bytes that are untouched or count towards other processes, if any are.
    pub fn proportional(analysis: &Analysis, measures: &Measures) -> Option<Self> {
        let Measures { shared, untouched, .. } = measures;
        let left_out = |frame| shared.get(frame).bytes + untouched.get(frame).bytes;
        (shared.bytes() + untouched.bytes() > 0).then(|| Self::new(analysis, &analysis.paths, left_out).0)
    }

    /// The frames of `paths` by their names, each less the bytes that are `left_out`, and the branch of each frame.
    fn new(analysis: &Analysis, paths: &Paths, left_out: impl Fn(FrameId) -> u64) -> (Self, Vec<usize>) {
        let mut builder = Builder::new();
        let mut branch_of_frame = Vec::new();
        for (frame_id, frame) in paths.iter() {
            let [step, name] = analysis.frame_names(frame);
            let id = match frame.subject {
                Subject::Holder(holder) => {
                    let kind = match analysis.holders[holder].kind {
                        HolderKind::Root { .. } => BranchKind::Root,
                        HolderKind::Shared(_) => BranchKind::Shared,
                        HolderKind::Unreachable => BranchKind::Unreachable,
                    };
                    builder.child(TOP, name, kind)
                }
                Subject::Type(_) | Subject::Declarer(_) => builder.child(TOP, name, BranchKind::Type),
                Subject::Objects(transition) => {
                    let above = branch_of_frame[transition.parent.index()];
                    let above = if step.is_empty() { above } else { builder.child(above, step, BranchKind::Step) };
                    builder.child(above, name, BranchKind::Type)
                }
            };
            builder.add(id, frame.count, frame.own_bytes.saturating_sub(left_out(frame_id)));
            builder.branches[id].is_anchor |= is_anchor(analysis, paths, frame);
            builder.branches[id].add_certainty(frame.type_id().map(|_| analysis.frame_certainty(frame)));
            builder.branches[id].add_largest(if frame.is_recursive { 0 } else { frame.largest_bytes });
            branch_of_frame.push(id);
        }
        (builder.finish(), branch_of_frame)
    }

    /// The bytes of the whole tree.
    pub fn bytes(&self) -> u64 {
        self.branches[TOP].bytes
    }

    /// The tree with only the paths through a name in focus. What is too small counts towards the branch above it.
    pub fn filtered(&self, filter: &Filter) -> Self {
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
        let mut landmarks = self.landmarks.clone();
        landmarks.list.iter_mut().for_each(|landmark| landmark.branch = new_id[landmark.branch]);
        Self { landmarks, ..builder.finish() }
    }

    /// The tree without the branches that are too narrow to see, even after zooming in a long way.
    pub fn drawable(&self) -> Self {
        self.drawable_beside(self.bytes())
    }

    /// Like [`Self::drawable`], at the scale of a tree of `bytes`.
    pub fn drawable_beside(&self, bytes: u64) -> Self {
        const NARROWEST_SHARE: u64 = 20_000;
        self.filtered(&Filter::default().min_size(bytes / NARROWEST_SHARE))
    }

    /// The indexes of the branches from a holder down to `id`.
    pub fn ancestry(&self, id: usize) -> Vec<usize> {
        way_down(id, |id| self.branches[id].parent)
    }

    /// The branches from a holder down to `id`.
    pub fn path(&self, id: usize) -> Vec<&Branch> {
        self.ancestry(id).into_iter().map(|id| &self.branches[id]).collect()
    }

    /// Whether the text of a path has the name of `branch`. It leaves out the type that follows a step.
    pub fn is_named_in_paths(&self, branch: &Branch) -> bool {
        self.branches[branch.parent].kind != BranchKind::Step
    }

    /// The path of the branch `id`, and its objects: `SESSIONS → [values] → .inbox: 15,000 × Vec<u8>`.
    pub fn describe(&self, id: usize) -> String {
        let named = self.path(id).into_iter().filter(|branch| self.is_named_in_paths(branch));
        let text = named.map(|branch| &*branch.name).collect::<Vec<_>>().join(" → ");
        let branch = &self.branches[id];
        match branch.kind {
            BranchKind::Type => {
                let suffix = branch.certainty.map(Certainty::suffix).unwrap_or_default();
                format!("{text}: {} × {}{suffix}", words::count(branch.count), branch.name)
            }
            _ => text,
        }
    }

    /// The branch where the bytes of `id` end up: down the largest branches, as long as those have at least half.
    pub fn heaviest_below(&self, id: usize) -> usize {
        let next = |&id: &usize| {
            let branch = &self.branches[id];
            let has_half = |&child: &usize| 2 * self.branches[child].bytes >= branch.bytes;
            branch.children.first().copied().filter(|child| branch.kind != BranchKind::Type || has_half(child))
        };
        std::iter::successors(Some(id), next).last().unwrap_or(id)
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

/// What [`Branch::is_anchor`] is for `frame`, which is one of `paths`.
fn is_anchor(analysis: &Analysis, paths: &Paths, frame: &Frame) -> bool {
    let is_loose_holder = |above: &Frame| above.type_id().is_none() && above.standing.tenure != Tenure::Global;
    frame.shared_count > 0
        || frame.type_id().is_some_and(|id| analysis.types[id].role != Role::Library)
        || frame.parent().is_some_and(|parent| is_loose_holder(&paths[parent]))
}

/// The indexes on the way from [`TOP`], which is left out, down to `id`, in a tree with the given `parent` function.
pub fn way_down(id: usize, parent: impl Fn(usize) -> usize) -> Vec<usize> {
    let mut ids: Vec<_> = std::iter::successors(Some(id), |&id| Some(parent(id))).take_while(|&id| id != TOP).collect();
    ids.reverse();
    ids
}

//! Sorts objects into the frames of [`Paths`], one subtree of the dominator tree at a time.

use super::holders::{Holder, HolderId, HolderKind, Holders};
use super::paths::{FrameId, Paths, Standing, Subject, Tenure, Transition};
use super::steps::{StepId, Steps};
use super::tree::{Position, Tree};
use super::types::{Role, TypeId, TypeTotals, Types};
use crate::graph::{BitSet, Edges, Nodes};
use heapstats_format::Root;
use heapstats_format::facts::Thread;
use rustc_hash::{FxHashMap, FxHashSet};

/// Objects deeper than this count towards the frame above them.
const MAX_DEPTH: u32 = 48;
/// Past this many frames only large objects get new ones. Small ones count towards the frame above them.
const ENOUGH_FRAMES: usize = 200_000;
/// An object is large if it retains one part in so many of the heap.
const LARGE_SHARE: u64 = 10_000;
/// An object of a generic type with more edges than this is taken for a dictionary.
const DICTIONARY_EDGES: usize = 128;

/// The results of the earlier passes, which paths are made from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    /// The objects and roots.
    pub nodes: &'a Nodes,
    /// Their dominator tree.
    pub tree: &'a Tree,
    /// The holder of each object.
    pub holders: &'a Holders,
    /// The type of each object.
    pub types: &'a Types,
    /// The totals of each type.
    pub type_totals: &'a [TypeTotals],
    /// The step to each object.
    pub steps: &'a Steps,
    /// The result of [`find_wide_nodes`].
    pub wide_nodes: &'a BitSet,
}

/// The nodes that have enough edges to be a dictionary.
pub fn find_wide_nodes<Labels: Sync>(edges: &Edges<Labels>) -> BitSet {
    BitSet::from_fn(edges.node_count(), |node| edges.of(node).len() > DICTIONARY_EDGES)
}

impl Sources<'_> {
    /// Whether the heap has exactly one object of this type.
    pub fn is_sole(&self, type_id: TypeId) -> bool {
        self.type_totals[type_id.index()].count == 1
    }

    /// The `step` from `source` to `target`, with the keys of a dictionary, which are many and mean little, as one.
    #[inline]
    fn merge_keys(&self, source: Position, step: StepId, target: Position) -> StepId {
        let tree = self.tree;
        let is_key = step > StepId::ANY_KEY
            && (tree.descendant_count(source) >= DICTIONARY_EDGES || tree.parent(target) != source)
            && self.types.of(source).is_some_and(|id| self.types[id].is_generic)
            && self.wide_nodes.contains(tree.node(source))
            && self.steps.is_field(step)
            && tree.retained(target) < tree.retained(tree.parent(target)) / 32;
        if is_key { StepId::ANY_KEY } else { step }
    }
}

/// How much of a path is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Every step from the holder on.
    Everything,
    /// A path starts at the first thing in the user's source, and the inside of a library's structure is one step.
    UsersSource,
}

/// The [`Paths`] of a heap while they are made. Each object must be placed once, and after what holds it.
pub struct PathBuilder<'a> {
    from: Sources<'a>,
    detail: Detail,
    paths: Paths,
    /// The frame that each transition leads to. Recursion leads back to an earlier frame.
    targets: FxHashMap<Transition, FrameId>,
    /// The frame of each holder. Holders of one name share a frame.
    top_of_holder: Vec<FrameId>,
    /// The other frames where paths start.
    starts: FxHashMap<Subject, FrameId>,
}

impl<'a> PathBuilder<'a> {
    /// Starts with an empty frame for each holder.
    pub fn new(from: Sources<'a>, detail: Detail) -> Self {
        let mut paths = Paths::empty(from.tree.len());
        let users_roots: FxHashSet<u32> = from.nodes.facts.authorship.roots.iter().copied().collect();
        let knows_authors = !from.nodes.facts.authorship.is_empty();
        let is_users_root = |root: usize| match knows_authors {
            true => users_roots.contains(&(root as u32)),
            false => from.nodes.catalog.roots[root].kind != Root::ENGINE,
        };
        let thread_names = ThreadNames::new(&from.nodes.facts.threads);
        let mut by_name = FxHashMap::default();
        let top = |(id, holder): (u32, &'a Holder)| {
            let add = || {
                paths.add(Subject::Holder(HolderId(id)), standing_of(holder, from.nodes, &thread_names, is_users_root))
            };
            *by_name.entry(&holder.name).or_insert_with(add)
        };
        let top_of_holder = (0..).zip(from.holders.list()).map(top).collect();
        Self { from, detail, paths, targets: FxHashMap::default(), top_of_holder, starts: FxHashMap::default() }
    }

    /// The paths of the dominator tree itself, in full detail: each object is below its immediate dominator.
    pub fn of_dominators(from: Sources) -> Paths {
        let mut builder = PathBuilder::new(from, Detail::Everything);
        for &(head, holder) in from.holders.heads() {
            builder.place_head(head, holder);
            builder.place_descendants(head, |_| true);
        }
        builder.finish()
    }

    /// The frames so far. Their totals are not added up yet.
    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    /// Places a child of the dominator tree's top at its `holder`, or directly below it if it is an object.
    pub fn place_head(&mut self, head: Position, holder: HolderId) {
        let top = self.top_of_holder[holder.0 as usize];
        match self.from.types.of(head) {
            Some(_) => self.place(head, top, StepId::UNNAMED, true),
            None => self.paths.assign(head, top),
        }
    }

    /// Places the shared object at `position` where the `step` from `source` leads.
    pub fn place_shared(&mut self, source: Position, step: StepId, position: Position) {
        self.place(position, self.paths.frame_of(source), self.from.merge_keys(source, step, position), true);
    }

    /// Places the shared object at `position`, which is of the user's type `type_id`, at the start of a path.
    pub fn place_at_start(&mut self, position: Position, type_id: TypeId) {
        let frame = self.start_at_type(type_id);
        self.count(position, frame, true, true);
    }

    /// Places what `above` dominates, each below its dominator. `enter` is asked about each, and may skip its subtree.
    pub fn place_descendants(&mut self, above: Position, mut enter: impl FnMut(Position) -> bool) {
        let Sources { tree, steps, .. } = self.from;
        let (mut position, end) = (Position(above.0 + 1), tree.end(above));
        while position < end {
            if !enter(position) {
                position = tree.end(position);
                continue;
            }
            let dominator = tree.parent(position);
            let step = self.from.merge_keys(dominator, steps.to(position), position);
            self.place(position, self.paths.frame_of(dominator), step, steps.is_indirect(position));
            position.0 += 1;
        }
    }

    /// Records that `source` holds the object at `position` too, which has been placed elsewhere.
    pub fn note_sharer(&mut self, source: Position, position: Position) {
        let (frame, other) = (self.paths.frame_of(position), self.paths.frame_of(source));
        if frame != other && self.paths[frame].sharer.is_none() && self.paths[other].standing.is_users {
            let sharer = self.paths.top_of(other);
            self.paths[frame].sharer = Some(sharer).filter(|&sharer| sharer != self.paths.top_of(frame));
        }
    }

    /// Adds up the frames.
    pub fn finish(mut self) -> Paths {
        let Sources { nodes, tree, .. } = self.from;
        for &fill in nodes.objects.fills.iter().filter(|fill| fill.length < fill.capacity) {
            let frame = self.paths.frame_of(tree.position(fill.node));
            self.paths[frame].spare_bytes += nodes.spare_bytes(fill);
        }
        self.paths.sum_up();
        self.paths
    }

    #[inline]
    fn place(&mut self, position: Position, parent: FrameId, step: StepId, is_shared: bool) {
        let tree = self.from.tree;
        let type_id = self.from.types.of(position).expect("only the children of the top can be other than objects");
        if step == StepId::INTERNAL {
            return self.count(position, parent, false, false);
        }
        let transition = Transition { parent, step, type_id };
        let is_small = || tree.retained(position) <= tree.retained(Position::TOP) / LARGE_SHARE;
        let frame = match self.targets.get(&transition) {
            Some(&known) => known,
            None if self.targets.len() >= ENOUGH_FRAMES && is_small() => parent,
            None => {
                let frame =
                    if self.detail == Detail::Everything { self.follow(transition) } else { self.fold(transition) };
                let is_recursive = self.paths.ancestry(parent).any(|above| above == frame);
                self.paths[frame].is_recursive |= is_recursive;
                *self.targets.entry(transition).or_insert(frame)
            }
        };
        self.count(position, frame, self.paths[frame].type_id() == Some(type_id), is_shared);
    }

    #[inline]
    fn count(&mut self, position: Position, id: FrameId, is_instance: bool, is_shared: bool) {
        self.paths.assign(position, id);
        let frame = &mut self.paths[id];
        frame.count += u64::from(is_instance);
        frame.shared_count += u64::from(is_instance && is_shared);
        frame.inferred_count += u64::from(is_instance && self.from.types.is_inferred(position));
        if is_instance {
            frame.largest_bytes = frame.largest_bytes.max(self.from.tree.retained(position));
        }
        frame.objects += 1;
        frame.own_bytes += self.from.tree.shallow(position);
    }

    /// The frame that a new `transition` leads to, without the libraries' part of its path.
    fn fold(&mut self, transition: Transition) -> FrameId {
        let Transition { mut parent, step, type_id } = transition;
        let (steps, role) = (self.from.steps, self.from.types[type_id].role);
        let (standing, declarer) = (self.paths[parent].standing, steps.declarer(step));
        if !standing.is_users {
            match declarer {
                Some(declarer) => {
                    parent = self.start(Subject::Declarer(declarer), standing.tenure.max(Tenure::Lasting));
                }
                None if role == Role::Library => return self.follow(transition),
                None => return self.start_at_type(type_id),
            }
        }
        // Which task holds a service's state changes with its traffic, so the state goes by its own name.
        let is_in_task = self.paths[parent].type_id().is_some_and(|id| self.from.types[id].role == Role::Task);
        if is_in_task && role == Role::Data && self.from.is_sole(type_id) {
            return self.start_at_type(type_id);
        }
        let is_in_library = self.paths[parent].is_in_library();
        let parent = self.paths[parent].parent().filter(|_| is_in_library).unwrap_or(parent);
        let step = match steps.folded(step) {
            folded if declarer.is_some() || !is_in_library && folded != StepId::LIBRARY => folded,
            _ if role == Role::Library => StepId::LIBRARY,
            _ => StepId::UNNAMED,
        };
        let frame = self.follow(Transition { parent, step, type_id });
        self.paths[frame].standing.is_tenant |= is_in_library && step == StepId::UNNAMED && !standing.has_field;
        frame
    }

    /// The frame that `transition` leads to, which may be new. Recursion leads back into the frame where it began.
    fn follow(&mut self, transition: Transition) -> FrameId {
        if let Some(&known) = self.targets.get(&transition) {
            return known;
        }
        let (Transition { parent, step, type_id }, paths) = (transition, &self.paths);
        let is_same = |&id: &FrameId| {
            let has_step = || paths[id].transition().is_some_and(|it| it.step == step);
            paths[id].type_id() == Some(type_id) && (!self.from.types[type_id].is_generic || has_step())
        };
        let is_unnamed_part = step == StepId::UNNAMED && paths[parent].type_id() == Some(type_id);
        let is_too_deep = paths[parent].depth >= MAX_DEPTH;
        let earlier = if is_too_deep || is_unnamed_part { Some(parent) } else { paths.ancestry(parent).find(is_same) };
        let id =
            earlier.unwrap_or_else(|| self.paths.add(Subject::Objects(transition), self.standing_after(transition)));
        *self.targets.entry(transition).or_insert(id)
    }

    fn standing_after(&self, Transition { parent, step, type_id }: Transition) -> Standing {
        let above = self.paths[parent].standing;
        let tenure = match self.from.types[type_id].role {
            _ if !above.is_users => Tenure::Passing,
            Role::Task => above.tenure.max(Tenure::Task),
            _ => above.tenure,
        };
        Standing { tenure, has_field: above.has_field || self.from.steps.declarer(step).is_some(), ..above }
    }

    fn start_at_type(&mut self, type_id: TypeId) -> FrameId {
        let tenure = match self.from.types[type_id].role {
            Role::Task => Tenure::Task,
            _ if self.from.is_sole(type_id) => Tenure::Lasting,
            _ => Tenure::Passing,
        };
        self.start(Subject::Type(type_id), tenure)
    }

    fn start(&mut self, subject: Subject, tenure: Tenure) -> FrameId {
        let standing = Standing { tenure, is_users: true, has_field: false, is_tenant: false };
        *self.starts.entry(subject).or_insert_with(|| self.paths.add(subject, standing))
    }
}

/// How many threads have each name.
struct ThreadNames<'a>(FxHashMap<&'a str, usize>);

impl<'a> ThreadNames<'a> {
    fn new(threads: &'a [Thread]) -> Self {
        let mut counts = FxHashMap::default();
        threads.iter().for_each(|thread| *counts.entry(&*thread.name).or_default() += 1);
        Self(counts)
    }

    /// Whether `thread` is none of a pool's, which all have one name or are numbered.
    fn has_own_name(&self, thread: &Thread) -> bool {
        self.0.get(&*thread.name) == Some(&1) && !thread.name.ends_with(|last: char| last.is_ascii_digit())
    }
}

/// The standing of the frame of a `holder`.
fn standing_of(
    holder: &Holder,
    nodes: &Nodes,
    thread_names: &ThreadNames,
    is_users_root: impl Fn(usize) -> bool,
) -> Standing {
    let HolderKind::Root { index, .. } = holder.kind else {
        // What is unreachable stays under that heading. A set of roots is no name in the user's source.
        return Standing {
            tenure: Tenure::Passing,
            is_users: holder.kind == HolderKind::Unreachable,
            has_field: false,
            is_tenant: false,
        };
    };
    let is_users = is_users_root(index);
    let tenure = match nodes.facts.thread_of_root(index) {
        None if nodes.catalog.roots[index].kind == Root::GOROUTINES => Tenure::Task,
        None => Tenure::Global,
        // That is where a runtime keeps what is its own.
        Some(_) if nodes.catalog.roots[index].is_thread_local() && !is_users => Tenure::Global,
        Some(thread) if thread.is_main() || nodes.catalog.roots[index].is_thread_local() => Tenure::Lasting,
        Some(thread) if thread_names.has_own_name(thread) => Tenure::OwnThread,
        Some(_) => Tenure::Passing,
    };
    Standing { tenure, is_users, has_field: is_users && tenure == Tenure::Global, is_tenant: false }
}

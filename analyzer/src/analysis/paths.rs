//! The dominator tree merged by name: all objects that are held in the same way share one frame.
//!
//! Findings, flamegraphs and diffs are made from the frames.

use super::holders::{HolderId, Holders};
use super::steps::{StepId, Steps};
use super::tree::{Position, Tree};
use super::types::{TypeId, Types};
use crate::graph::{BitSet, Edges, Nodes};
use rustc_hash::FxHashMap;

/// Objects deeper than this count towards the frame above them.
const MAX_DEPTH: u32 = 48;
/// Past this many frames only large objects get new ones. Small ones count towards the frame above them.
const ENOUGH_FRAMES: usize = 200_000;
/// An object of a generic type with more edges than this is taken for a dictionary.
const DICTIONARY_EDGES: usize = 128;

/// Identifies a [`Frame`] within its [`Paths`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(u32);

impl FrameId {
    /// The frame's position in [`Paths::iter`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a frame stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A holder, where paths start.
    Holder(HolderId),
    /// The objects of one type that one step leads to from the objects of the parent frame.
    Objects(Transition),
}

/// The way from a frame to objects below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transition {
    /// The frame of the objects' dominators.
    pub parent: FrameId,
    /// The step from those to the objects.
    pub step: StepId,
    /// The type of the objects.
    pub type_id: TypeId,
}

/// All the objects at one path.
pub struct Frame {
    /// What the frame stands for.
    pub subject: Subject,
    /// The frames below this one, largest first.
    pub children: Vec<FrameId>,
    depth: u32,
    /// The number of objects of the frame's type, without their internal parts.
    pub count: u64,
    /// The bytes of the frame's objects and of their internal parts.
    pub own_bytes: u64,
    /// The unused capacity within `own_bytes`.
    pub spare_bytes: u64,
    /// The number of objects in this frame and in all below it.
    pub objects: u64,
    /// The bytes of this frame and of all below it.
    pub bytes: u64,
}

impl Frame {
    /// The way to this frame from its parent. A holder's frame has none.
    #[inline]
    pub fn transition(&self) -> Option<Transition> {
        match self.subject {
            Subject::Holder(_) => None,
            Subject::Objects(transition) => Some(transition),
        }
    }

    /// The frame above this one. A holder's frame has none.
    pub fn parent(&self) -> Option<FrameId> {
        self.transition().map(|transition| transition.parent)
    }

    /// The type of the frame's objects. A holder's frame has none.
    #[inline]
    pub fn type_id(&self) -> Option<TypeId> {
        self.transition().map(|transition| transition.type_id)
    }
}

/// The frames of a heap, as a forest with a tree for each holder.
pub struct Paths {
    /// A frame comes after its parent.
    frames: Vec<Frame>,
    /// The holders' frames, largest first.
    tops: Vec<FrameId>,
    /// The frame that each transition leads to. Recursion leads back to an earlier frame.
    targets: FxHashMap<Transition, FrameId>,
    /// The frame of each holder. Holders of one name share a frame.
    top_of_holder: Vec<FrameId>,
}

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
    /// The step to `position`, with the keys of a dictionary, which are many and mean little, merged into one.
    #[inline]
    fn step(&self, position: Position) -> StepId {
        let tree = self.tree;
        let (step, parent) = (self.steps.to(position), tree.parent(position));
        let is_key = step > StepId::ANY_KEY
            && tree.descendant_count(parent) >= DICTIONARY_EDGES
            && self.types.of(parent).is_some_and(|id| self.types[id].is_generic)
            && self.wide_nodes.contains(tree.node(parent))
            && self.steps.is_field(step)
            && tree.retained(position) < tree.retained(parent) / 32;
        if is_key { StepId::ANY_KEY } else { step }
    }

    /// The unused capacity of each container that has any, in preorder.
    fn spare_bytes(&self) -> Vec<(Position, u64)> {
        let fills = self.nodes.objects.fills.iter().filter(|fill| fill.length < fill.capacity);
        let mut spares: Vec<_> =
            fills.map(|&fill| (self.tree.position(fill.node), self.nodes.spare_bytes(fill))).collect();
        spares.sort_unstable();
        spares
    }
}

impl Paths {
    /// Sorts every object into a frame, in one sweep over the dominator tree.
    pub fn new(from: Sources) -> Self {
        let tree = from.tree;
        let mut paths = Self { frames: vec![], tops: vec![], targets: FxHashMap::default(), top_of_holder: vec![] };
        let mut by_name = FxHashMap::default();
        for (id, holder) in (0..).zip(from.holders.list()) {
            let top = *by_name.entry(&holder.name).or_insert_with(|| paths.add(Subject::Holder(HolderId(id))));
            paths.top_of_holder.push(top);
        }
        let mut spares = from.spare_bytes().into_iter().peekable();
        let large = tree.retained(Position::TOP) / 10_000;
        // The frames of the current object's dominators, each with the end of its subtree. A list takes one entry.
        let mut open: Vec<(Position, FrameId)> = Vec::new();
        for &(head, holder) in from.holders.heads() {
            open.clear();
            for position in tree.subtree(head) {
                let Some(type_id) = from.types.of(position) else { continue };
                while open.pop_if(|(end, _)| *end <= position).is_some() {}
                let parent = open.last().map_or(paths.top_of_holder[holder.0 as usize], |&(_, frame)| frame);
                let transition = Transition { parent, step: from.step(position), type_id };
                let is_part = transition.step == StepId::INTERNAL;
                let id = match paths.targets.get(&transition) {
                    _ if is_part => parent,
                    Some(&known) => known,
                    None if paths.targets.len() >= ENOUGH_FRAMES && tree.retained(position) <= large => parent,
                    None => paths.add_transition(transition, from.types),
                };
                if id != parent && tree.descendant_count(position) > 0 {
                    open.push((tree.end(position), id));
                }
                let frame = &mut paths.frames[id.index()];
                frame.count += u64::from(!is_part && frame.type_id() == Some(type_id));
                frame.objects += 1;
                frame.own_bytes += tree.shallow(position);
                frame.spare_bytes += spares.next_if(|&(at, _)| at == position).map_or(0, |(_, bytes)| bytes);
            }
        }
        paths.sum_up();
        paths
    }

    fn add(&mut self, subject: Subject) -> FrameId {
        let id = FrameId(self.frames.len() as u32);
        let (siblings, depth) = match subject {
            Subject::Holder(_) => (&mut self.tops, 0),
            Subject::Objects(Transition { parent, .. }) => {
                let parent = &mut self.frames[parent.index()];
                (&mut parent.children, parent.depth + 1)
            }
        };
        siblings.push(id);
        let children = Vec::new();
        self.frames.push(Frame {
            subject,
            children,
            depth,
            count: 0,
            own_bytes: 0,
            spare_bytes: 0,
            objects: 0,
            bytes: 0,
        });
        id
    }

    /// Decides where a new transition leads. Recursion folds back into the frame where it began.
    fn add_transition(&mut self, transition: Transition, types: &Types) -> FrameId {
        let Transition { parent, step, type_id } = transition;
        let is_same = |&id: &FrameId| {
            self[id]
                .transition()
                .is_some_and(|it| it.type_id == type_id && (!types[type_id].is_generic || it.step == step))
        };
        let is_unnamed_part = step == StepId::UNNAMED && self[parent].type_id() == Some(type_id);
        let is_too_deep = self[parent].depth >= MAX_DEPTH;
        let folded = if is_too_deep || is_unnamed_part { Some(parent) } else { self.ancestry(parent).find(is_same) };
        let id = folded.unwrap_or_else(|| self.add(Subject::Objects(transition)));
        self.targets.insert(transition, id);
        id
    }

    /// Adds each frame's bytes and objects to those of its ancestors, and sorts the children.
    fn sum_up(&mut self) {
        for index in (0..self.frames.len()).rev() {
            let frame = &mut self.frames[index];
            frame.bytes += frame.own_bytes;
            let (bytes, objects) = (frame.bytes, frame.objects);
            if let Some(parent) = frame.parent() {
                self.frames[parent.index()].bytes += bytes;
                self.frames[parent.index()].objects += objects;
            }
        }
        let bytes: Vec<u64> = self.frames.iter().map(|frame| frame.bytes).collect();
        for list in self.frames.iter_mut().map(|frame| &mut frame.children).chain([&mut self.tops]) {
            list.sort_by_key(|&id| std::cmp::Reverse(bytes[id.index()]));
        }
    }

    /// Every frame, each after its parent.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (FrameId, &Frame)> {
        self.frames.iter().enumerate().map(|(index, frame)| (FrameId(index as u32), frame))
    }

    /// The holders' frames, largest first.
    pub fn tops(&self) -> &[FrameId] {
        &self.tops
    }

    /// The frame `id`, and then those above it, up to its holder's.
    pub fn ancestry(&self, id: FrameId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(id), |&id| self[id].parent())
    }

    /// The frame that the object at `position` counts towards.
    pub fn frame_of(&self, from: Sources, position: Position) -> FrameId {
        let ancestry: Vec<Position> = from.tree.ancestry(position).collect();
        let top = self.top_of_holder[from.holders.of(position).0 as usize];
        ancestry.into_iter().rev().fold(top, |parent, position| {
            let transition =
                from.types.of(position).map(|type_id| Transition { parent, step: from.step(position), type_id });
            transition.and_then(|transition| self.targets.get(&transition).copied()).unwrap_or(parent)
        })
    }
}

impl std::ops::Index<FrameId> for Paths {
    type Output = Frame;

    fn index(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }
}

//! Objects merged by path: all objects that are held in the same way share one frame.
//!
//! Findings, flamegraphs and diffs are made from the frames. `path_builder` makes them.

use super::holders::HolderId;
use super::steps::StepId;
use super::tree::Position;
use super::types::TypeId;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A holder, where paths start.
    Holder(HolderId),
    /// The objects of one of the user's types, where paths start because nothing above them is worth a name.
    Type(TypeId),
    /// The user's values that lie inside a library's variables or objects. Paths start at their type, which is named
    /// by this step.
    Declarer(StepId),
    /// The objects of one type that one step leads to from the objects of the parent frame.
    Objects(Transition),
}

/// The way from a frame to objects below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transition {
    /// The frame of what holds the objects.
    pub parent: FrameId,
    /// The step from there to the objects.
    pub step: StepId,
    /// The type of the objects.
    pub type_id: TypeId,
}

/// How long the start of a path is likely to hold what is below it, the longest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenure {
    /// A global variable.
    Global,
    /// A thread-local, a local variable of the main thread, or the only object of one of the user's types.
    Lasting,
    /// A task.
    Task,
    /// A local variable of a thread that has a name to itself, and so a job of its own.
    OwnThread,
    /// Anything else, such as a worker thread's local variable.
    Passing,
}

/// What the path of a frame says about its claim to shared objects.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// How long the path is likely to last.
    pub tenure: Tenure,
    /// Whether the path starts at something in the user's source. If that is unknown, every root's does.
    pub is_users: bool,
    /// Whether the path has one of the user's fields or global variables.
    pub has_field: bool,
    /// Whether the path gets to the user's objects through a library's structure, such as an event loop, by no field.
    pub is_tenant: bool,
}

/// All the objects at one path.
pub struct Frame {
    /// What the frame stands for.
    pub subject: Subject,
    /// How good a home it is.
    pub standing: Standing,
    /// The frames below this one, largest first.
    pub children: Vec<FrameId>,
    /// The frame where this one's path starts.
    pub top: FrameId,
    /// The number of frames above this one.
    pub depth: u32,
    /// The number of objects of the frame's type, without their internal parts.
    pub count: u64,
    /// How many of those are also held along other paths.
    pub shared_count: u64,
    /// How many of them have the type only by inference.
    pub inferred_count: u64,
    /// The most that one of them retains. It means little if the frame `is_recursive`.
    pub largest_bytes: u64,
    /// Whether some of them are below others, as in a list or a tree.
    pub is_recursive: bool,
    /// The start of another of the user's paths that holds some of the objects.
    pub sharer: Option<FrameId>,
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
    /// The way to this frame from its parent. A frame where paths start has none.
    #[inline]
    pub fn transition(&self) -> Option<Transition> {
        if let Subject::Objects(transition) = self.subject { Some(transition) } else { None }
    }

    /// The frame above this one. A frame where paths start has none.
    pub fn parent(&self) -> Option<FrameId> {
        self.transition().map(|transition| transition.parent)
    }

    /// The type of the frame's objects, if it has objects.
    #[inline]
    pub fn type_id(&self) -> Option<TypeId> {
        match self.subject {
            Subject::Type(type_id) | Subject::Objects(Transition { type_id, .. }) => Some(type_id),
            Subject::Holder(_) | Subject::Declarer(_) => None,
        }
    }

    /// Whether the frame's objects are somewhere inside a library's structure. Such a frame has no children.
    pub fn is_in_library(&self) -> bool {
        self.transition().is_some_and(|transition| transition.step == StepId::LIBRARY)
    }
}

/// The frames of a heap, as a forest.
pub struct Paths {
    /// A frame comes after its parent.
    frames: Vec<Frame>,
    /// The frames where paths start, largest first.
    tops: Vec<FrameId>,
    /// The frame of each position of the dominator tree.
    by_position: Vec<u32>,
}

impl Paths {
    /// Makes paths without any frames, for a dominator tree with so many `positions`.
    pub(super) fn empty(positions: usize) -> Self {
        Self { frames: Vec::new(), tops: Vec::new(), by_position: crate::graph::raw::zeroed(positions) }
    }

    /// Adds a frame that has no objects yet.
    pub(super) fn add(&mut self, subject: Subject, standing: Standing) -> FrameId {
        let id = FrameId(self.frames.len() as u32);
        let (siblings, top, depth) = match subject {
            Subject::Objects(Transition { parent, .. }) => {
                let parent = &mut self.frames[parent.index()];
                (&mut parent.children, parent.top, parent.depth + 1)
            }
            _ => (&mut self.tops, id, 0),
        };
        siblings.push(id);
        self.frames.push(Frame {
            subject,
            standing,
            children: Vec::new(),
            top,
            depth,
            count: 0,
            shared_count: 0,
            inferred_count: 0,
            largest_bytes: 0,
            is_recursive: false,
            sharer: None,
            own_bytes: 0,
            spare_bytes: 0,
            objects: 0,
            bytes: 0,
        });
        id
    }

    /// Records that the node at `position` belongs to `frame`.
    #[inline]
    pub(super) fn assign(&mut self, position: Position, frame: FrameId) {
        self.by_position[position.index()] = frame.0;
    }

    /// Adds each frame's bytes and objects to those of its ancestors, and sorts the children.
    pub(super) fn sum_up(&mut self) {
        for index in (0..self.frames.len()).rev() {
            let frame = &mut self.frames[index];
            frame.bytes += frame.own_bytes;
            let (bytes, objects) = (frame.bytes, frame.objects);
            if let Some(parent) = frame.parent() {
                self[parent].bytes += bytes;
                self[parent].objects += objects;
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

    /// The frames where paths start, largest first.
    pub fn tops(&self) -> &[FrameId] {
        &self.tops
    }

    /// The frame `id`, and then those above it.
    pub fn ancestry(&self, id: FrameId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(id), |&id| self[id].parent())
    }

    /// The frame where the path of `id` starts.
    pub fn top_of(&self, id: FrameId) -> FrameId {
        self[id].top
    }

    /// The frame that the object at `position` counts towards.
    #[inline]
    pub fn frame_of(&self, position: Position) -> FrameId {
        FrameId(self.by_position[position.index()])
    }
}

impl std::ops::Index<FrameId> for Paths {
    type Output = Frame;

    #[inline]
    fn index(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }
}

impl std::ops::IndexMut<FrameId> for Paths {
    #[inline]
    fn index_mut(&mut self, id: FrameId) -> &mut Frame {
        &mut self.frames[id.index()]
    }
}

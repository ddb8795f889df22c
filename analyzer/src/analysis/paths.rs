//! The dominator tree merged by name: all objects that are held in the same way share one frame.
//! Flamegraphs, suspects and diffs read this.

use super::holders::Holders;
use super::steps::{ANY_KEY, INTERNAL, Step, Steps, UNNAMED};
use super::tree::{Place, Tree};
use super::types::{NO_TYPE, Types};
use crate::graph::Graph;
use rustc_hash::FxHashMap;

const MOST_DEPTH: u32 = 48;
/// Past this many frames only large objects get new ones; small ones count towards the frame above.
const ENOUGH_FRAMES: usize = 200_000;
/// An object of a generic type with more edges than this is taken for a dictionary.
const DICTIONARY_EDGES: usize = 128;

pub type FrameId = u32;

#[derive(Default)]
pub struct Frame {
    /// Missing for a holder's frame.
    pub parent: Option<FrameId>,
    pub children: Vec<FrameId>,
    depth: u32,
    pub step: Step,
    /// A row of the types, or for a holder's frame a position in the holders' list.
    pub subject: u32,
    /// The objects of its type that it stands for, not counting their internal parts.
    pub count: u64,
    pub own_bytes: u64,
    /// Unused capacity within `own_bytes`.
    pub spare_bytes: u64,
    /// With everything below.
    pub objects: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Paths {
    /// A frame comes after its parent.
    pub frames: Vec<Frame>,
    /// The holders' frames. Like every list of children, largest first.
    pub tops: Vec<FrameId>,
    /// The frame that an object goes to, by its dominator's frame, its step and its type.
    transitions: FxHashMap<(FrameId, Step, u32), FrameId>,
    /// By position in the holders' list. Holders of one name share a frame.
    top_of: Vec<FrameId>,
}

/// What paths are made from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub graph: &'a Graph,
    pub tree: &'a Tree,
    pub holders: &'a Holders,
    pub types: &'a Types,
    pub steps: &'a Steps,
}

impl Sources<'_> {
    /// The step to `place`, with a dictionary's keys, which are many and mean little, merged.
    #[inline]
    fn step(&self, place: Place) -> Step {
        let (tree, step) = (self.tree, self.steps.to(place));
        let parent = tree.parent[place as usize];
        let is_key = step > ANY_KEY
            && (tree.end[parent as usize] - parent) as usize > DICTIONARY_EDGES
            && self.types.rows.get(self.types.of(parent) as usize).is_some_and(|row| row.generic)
            && self.graph.edges(tree.node[parent as usize]).len() > DICTIONARY_EDGES
            && self.steps.names[step as usize].starts_with('.')
            && tree.retained(place) < tree.retained(parent) / 32;
        if is_key { ANY_KEY } else { step }
    }
}

impl Paths {
    pub fn new(from: Sources) -> Self {
        let (mut paths, tree) = (Self::default(), from.tree);
        let mut by_name = FxHashMap::default();
        for (subject, holder) in (0..).zip(&from.holders.list) {
            let frame =
                *by_name.entry(&holder.name).or_insert_with(|| paths.add(Frame { subject, ..Frame::default() }));
            paths.top_of.push(frame);
        }
        let mut spares = spares_by_place(from).into_iter().peekable();
        let large = tree.retained(0) / 10_000;
        // Where each frame stops being the current one. A list of any length takes one entry.
        let mut open: Vec<(Place, FrameId)> = Vec::new();
        for &(head, holder) in &from.holders.heads {
            open.clear();
            for place in head..tree.end[head as usize] {
                let row = from.types.of(place);
                if row == NO_TYPE {
                    continue;
                }
                while open.pop_if(|(end, _)| *end <= place).is_some() {}
                let above = open.last().map_or(paths.top_of[holder as usize], |&(_, frame)| frame);
                let key = (above, from.step(place), row);
                let id = match paths.transitions.get(&key) {
                    _ if key.1 == INTERNAL => above,
                    Some(&known) => known,
                    None if paths.transitions.len() >= ENOUGH_FRAMES && tree.retained(place) <= large => above,
                    None => paths.add_transition(key, from.types),
                };
                if id != above && tree.end[place as usize] > place + 1 {
                    open.push((tree.end[place as usize], id));
                }
                let frame = &mut paths.frames[id as usize];
                frame.count += u64::from(key.1 != INTERNAL && frame.subject == row && frame.parent.is_some());
                frame.objects += 1;
                frame.own_bytes += tree.shallow(place);
                frame.spare_bytes += spares.next_if(|&(at, _)| at == place).map_or(0, |(_, bytes)| bytes);
            }
        }
        paths.sum_up();
        paths
    }

    fn add(&mut self, frame: Frame) -> FrameId {
        let id = self.frames.len() as FrameId;
        frame.parent.map_or(&mut self.tops, |parent| &mut self.frames[parent as usize].children).push(id);
        self.frames.push(frame);
        id
    }

    /// Recursion folds back into the frame where it began; anything else gets a new one.
    fn add_transition(&mut self, key @ (above, step, row): (FrameId, Step, u32), types: &Types) -> FrameId {
        let generic = types.rows[row as usize].generic;
        let same = |&id: &FrameId| {
            let frame = &self.frames[id as usize];
            frame.parent.is_some() && frame.subject == row && (!generic || frame.step == step)
        };
        let depth = self.frames[above as usize].depth + 1;
        let unnamed_part = step == UNNAMED && self.frames[above as usize].subject == row && depth > 1;
        let folded = if depth > MOST_DEPTH || unnamed_part { Some(above) } else { self.ancestry(above).find(same) };
        let new = Frame { parent: Some(above), depth, step, subject: row, ..Frame::default() };
        let id = folded.unwrap_or_else(|| self.add(new));
        self.transitions.insert(key, id);
        id
    }

    fn sum_up(&mut self) {
        for id in (0..self.frames.len()).rev() {
            let frame = &mut self.frames[id];
            frame.bytes += frame.own_bytes;
            let (bytes, objects) = (frame.bytes, frame.objects);
            if let Some(parent) = frame.parent {
                let parent = &mut self.frames[parent as usize];
                (parent.bytes, parent.objects) = (parent.bytes + bytes, parent.objects + objects);
            }
        }
        let bytes: Vec<u64> = self.frames.iter().map(|frame| frame.bytes).collect();
        for list in self.frames.iter_mut().map(|frame| &mut frame.children).chain([&mut self.tops]) {
            list.sort_by_key(|&id| std::cmp::Reverse(bytes[id as usize]));
        }
    }

    /// From `id` up to its holder's frame.
    pub fn ancestry(&self, id: FrameId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(id), |&id| self.frames[id as usize].parent)
    }

    /// The frame that the object at `place` counts towards.
    pub fn frame_of(&self, from: Sources, place: Place) -> FrameId {
        let places: Vec<Place> = from.tree.ancestry(place).collect();
        places.into_iter().rev().fold(self.top_of[from.holders.of(place)], |above, place| {
            let key = (above, from.step(place), from.types.of(place));
            self.transitions.get(&key).copied().unwrap_or(above)
        })
    }
}

fn spares_by_place(from: Sources) -> Vec<(Place, u64)> {
    let fills = from.graph.objects.fills.iter().filter(|fill| fill.length < fill.capacity);
    let mut spares: Vec<_> =
        fills.map(|&fill| (from.tree.place_of[fill.node as usize], from.graph.spare_bytes(fill))).collect();
    spares.sort_unstable();
    spares
}

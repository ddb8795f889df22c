//! What the tables are read from: a heap, and whatever has been worked out from it for earlier rows.

use super::groups::Groups;
use crate::analysis::Analysis;
use crate::analysis::paths::PathId;
use crate::analysis::tree::Position;
use crate::heap::Heap;
use crate::summary::sites::{Samples, stacks::Place};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Each part is made when it is first asked for, and is kept for later queries.
#[derive(Default)]
pub struct Cache {
    /// The text of each path.
    texts: OnceLock<Vec<OnceLock<String>>>,
    samples: OnceLock<Samples>,
    frames: OnceLock<Vec<Frame>>,
    /// By table, and then by column.
    groups: Vec<Vec<OnceLock<Groups>>>,
    /// The position of the object whose id was read last. A function or a join is likely to ask for it next.
    latest: AtomicU32,
}

/// One frame of a sampled stack.
pub struct Frame {
    /// The stack's position in the dump, and the bytes that its samples stand for.
    pub stack: u32,
    pub bytes: u64,
    /// How many frames lie between this one and the allocation.
    pub depth: u32,
    pub place: Arc<Place>,
}

impl Cache {
    /// An empty cache, for tables that have these numbers of columns.
    pub fn new(widths: impl Iterator<Item = usize>) -> Self {
        Self { groups: widths.map(|width| (0..width).map(|_| OnceLock::new()).collect()).collect(), ..Self::default() }
    }
}

/// A heap with its [`Cache`].
#[derive(Clone, Copy)]
pub struct Source<'h> {
    pub heap: &'h Heap,
    pub analysis: &'h Analysis,
    cache: &'h Cache,
}

impl<'h> Source<'h> {
    /// The `cache` must serve no other heap.
    pub fn new(heap: &'h Heap, cache: &'h Cache) -> Self {
        Self { heap, analysis: &heap.analysis, cache }
    }

    /// The id of the object at `position`, if it is one. SQLite's integers are signed, and so are its hex literals.
    pub fn id(self, position: Position) -> Option<i64> {
        self.analysis.is_object(position).then(|| {
            self.cache.latest.store(position.0, Relaxed);
            self.analysis.nodes.objects.ids.get(self.analysis.tree.node(position)) as i64
        })
    }

    /// The positions of the objects that have this `id`.
    pub fn objects(self, id: i64) -> impl Iterator<Item = Position> {
        self.heap.id_index().find(id as u64).map(move |node| self.analysis.tree.position(node))
    }

    /// The position of an object that has this `id`.
    pub fn object(self, id: i64) -> Option<Position> {
        let latest = Position(self.cache.latest.load(Relaxed));
        if self.id(latest) == Some(id) { Some(latest) } else { self.objects(id).next() }
    }

    /// The text of the path `id`.
    pub fn path_of(self, id: PathId) -> &'h str {
        let texts = self.cache.texts.get_or_init(|| vec![OnceLock::new(); self.analysis.paths.iter().len()]);
        texts[id.index()].get_or_init(|| self.analysis.paths.text(id))
    }

    /// The path of the object at `position`.
    pub fn path(self, position: Position) -> &'h str {
        self.path_of(self.analysis.placement.of(position))
    }

    /// The objects whose allocation stacks are known.
    pub fn samples(self) -> &'h Samples {
        self.cache.samples.get_or_init(|| Samples::new(self.analysis))
    }

    /// The frames of all the stacks that have a sample.
    pub fn frames(self) -> &'h [Frame] {
        self.cache.frames.get_or_init(|| {
            let mut stacks = BTreeMap::new();
            for (stored, sample) in self.heap.facts().sampling.samples.iter().zip(&self.samples().0) {
                stacks.entry(stored.stack).or_insert((&sample.stack, 0)).1 += sample.bytes;
            }
            let frames = stacks.into_iter().flat_map(|(stack, (calls, bytes))| {
                (0..).zip(calls.places()).map(move |(depth, place)| Frame { stack, bytes, depth, place: place.clone() })
            });
            frames.collect()
        })
    }

    /// The place for the index of one column of one table.
    pub fn groups(self, table: usize, column: usize) -> &'h OnceLock<Groups> {
        &self.cache.groups[table][column]
    }
}

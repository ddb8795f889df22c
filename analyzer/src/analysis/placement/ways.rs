//! The ways from one path to the next, each with a tally of the objects that have taken it.

use crate::analysis::paths::PathId;
use crate::analysis::steps::StepId;
use crate::analysis::tree::Position;
use crate::analysis::types::TypeId;
use rustc_hash::FxHashMap;

/// A [`Ways`] finds up to 2 to the power of this many ways without its map.
const RECENT_BITS: u32 = 10;

/// What decides the path of an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// The path of the object's source.
    pub parent: PathId,
    /// The step from the source.
    pub step: StepId,
    /// The object's type, or [`Self::PART`].
    pub type_id: TypeId,
}

impl Key {
    /// Stands for the type of a part, which stays at its source's path whatever it is.
    pub const PART: TypeId = TypeId(u32::MAX);

    #[inline]
    fn slot(self) -> usize {
        let mixed =
            self.parent.0.wrapping_add(self.step.0 << 11).wrapping_add(self.type_id.0 << 21 ^ self.type_id.0 << 5);
        (mixed.wrapping_mul(0x9e37_79b9) >> (32 - RECENT_BITS)) as usize
    }
}

/// Where the objects go that have one [`Key`].
#[derive(Clone, Copy)]
pub struct Way {
    pub key: Key,
    /// The objects' path.
    pub target: PathId,
    /// Whether the way is the path's own step from its own parent.
    pub is_entry: bool,
    pub tally: Tally,
}

/// The objects that have taken a [`Way`], added up. Most fields are those of [`Figures`](crate::analysis::paths::Figures).
#[derive(Clone, Copy)]
pub struct Tally {
    pub objects: u32,
    pub holders: u32,
    pub guessed: u32,
    pub joins: u32,
    pub inferred: u32,
    pub bytes: u64,
    pub largest: u64,
    pub widest: u64,
    /// The sources of the first object and of the last. A holder counts once for each run of its objects.
    pub first_source: Position,
    pub last_source: Position,
}

impl Tally {
    /// A tally with no objects, of which the first will come from `first_source`.
    pub fn new(first_source: Position) -> Self {
        let (last_source, [bytes, largest, widest]) = (Position(u32::MAX), [0; 3]);
        Self {
            objects: 0,
            holders: 0,
            guessed: 0,
            joins: 0,
            inferred: 0,
            bytes,
            largest,
            widest,
            first_source,
            last_source,
        }
    }

    /// Adds the objects that come `later`.
    pub fn add(&mut self, later: &Self) {
        self.objects += later.objects;
        self.holders += later.holders - u32::from(self.last_source == later.first_source);
        self.guessed += later.guessed;
        self.joins += later.joins;
        self.inferred += later.inferred;
        self.bytes += later.bytes;
        (self.largest, self.widest) = (self.largest.max(later.largest), self.widest.max(later.widest));
        self.last_source = later.last_source;
    }
}

/// Some ways, by their key.
pub struct Ways {
    /// The ways, in the order in which they were added.
    pub list: Vec<Way>,
    by_key: FxHashMap<Key, u32>,
    /// By the slot of its key, the index of a way that has been asked for.
    recent: Box<[u32; 1 << RECENT_BITS]>,
}

impl Default for Ways {
    fn default() -> Self {
        Self { list: Vec::new(), by_key: FxHashMap::default(), recent: Box::new([0; _]) }
    }
}

impl Ways {
    /// The index in the list of the way that has `key`.
    #[inline(always)]
    pub fn find(&mut self, key: Key) -> Option<usize> {
        let recent = &mut self.recent[key.slot()];
        if self.list.get(*recent as usize).is_none_or(|way| way.key != key) {
            *recent = *self.by_key.get(&key)?;
        }
        Some(*recent as usize)
    }

    /// The way that has `key`, for several tasks to ask at once.
    pub fn get(&self, key: Key) -> Option<&Way> {
        self.by_key.get(&key).map(|&index| &self.list[index as usize])
    }

    /// Adds `way`, whose key is new, and returns its index in the list.
    pub fn add(&mut self, way: Way) -> usize {
        self.by_key.insert(way.key, self.list.len() as u32);
        self.list.push(way);
        self.list.len() - 1
    }
}

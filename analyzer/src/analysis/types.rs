//! Each object's type, and the totals by type. An object of unknown type is named by its size and its holder.

use super::holders::{HolderKind, Holders};
use super::tree::{Position, Tree};
use crate::graph::{Column, Nodes, OrderedMap};
use crate::words;
use rustc_hash::FxHashMap;

/// Identifies a [`Type`](crate::Type) within one [`Heap`](crate::Heap).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(pub(crate) u32);

impl TypeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What the column holds for a position that is no object, and for an object whose type has no name yet.
const NO_OBJECT: u32 = 0;
const UNNAMED: u32 = 1;
/// What is added to a [`TypeId`] in the column, to make room for those two.
const BIAS: u32 = 2;

/// How a type is shown and treated.
pub struct TypeInfo {
    /// The name without the holder of an untyped block. Paths use it, because they name the holder anyway.
    pub short_name: String,
    /// Whether the name is that of a type in the program's source.
    pub is_known: bool,
    /// Whether the name covers unrelated uses, so that meeting it twice on a path is not recursion.
    pub is_generic: bool,
}

/// The objects of one type, added up.
#[derive(Clone, Copy, Default)]
pub struct TypeTotals {
    /// The number of objects.
    pub count: u64,
    /// The objects' own bytes.
    pub shallow: u64,
    /// The bytes that the objects retain. An object below another of its type counts once.
    pub retained: u64,
}

/// The types of a heap, which have distinct names, and the type of each object. A type may have no objects.
pub struct Types {
    by_name: OrderedMap<String, TypeInfo>,
    by_position: Column,
}

impl Types {
    /// Gives each object the type that the dump names, or else one for its size and holder.
    pub fn new(nodes: &Nodes, tree: &Tree, holders: &Holders) -> Self {
        let mut types = Self { by_name: OrderedMap::default(), by_position: Column::default() };
        let stored_for: Vec<u32> = (nodes.catalog.types.iter())
            .map(|entry| match &*entry.name {
                "" => UNNAMED,
                name => {
                    let info =
                        TypeInfo { short_name: name.into(), is_known: !entry.shape_only, is_generic: entry.generic };
                    types.intern(name.into(), info)
                }
            })
            .collect();
        types.by_position = Column::of_each(tree.nodes(), stored_for.len() + BIAS as usize, |node| {
            let is_object = (node as usize) < nodes.object_count();
            if is_object { stored_for[nodes.objects.types.get(node as usize) as usize] } else { NO_OBJECT }
        });
        if stored_for.contains(&UNNAMED) {
            types.name_untyped_blocks(tree, holders);
        }
        types
    }

    /// Returns what the column holds for the type called `name`.
    fn intern(&mut self, name: String, info: TypeInfo) -> u32 {
        let entry = self.by_name.entry(name);
        let stored = entry.index() as u32 + BIAS;
        entry.or_insert(info);
        stored
    }

    fn name_untyped_blocks(&mut self, tree: &Tree, holders: &Holders) {
        let mut by_class = FxHashMap::default();
        for &(head, holder) in holders.heads() {
            for position in tree.subtree(head) {
                if self.by_position.get(position.index()) != UNNAMED {
                    continue;
                }
                let class = SizeClass::of(tree.shallow(position));
                let stored = *by_class.entry((holder, class)).or_insert_with(|| {
                    let holder = &holders[holder];
                    let holder = if matches!(holder.kind, HolderKind::Shared(_)) { "shared" } else { &holder.name };
                    let info = TypeInfo { short_name: class.to_string(), is_known: false, is_generic: true };
                    self.intern(format!("{class} ({holder})"), info)
                });
                self.by_position.widen(stored as usize + 1);
                self.by_position.set(position.index(), stored);
            }
        }
    }

    /// The type of the object at `position`. A root and the tree's made-up nodes have none.
    #[inline]
    pub fn of(&self, position: Position) -> Option<TypeId> {
        self.by_position.get(position.index()).checked_sub(BIAS).map(TypeId)
    }

    /// Every type, with or without objects.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = TypeId> + Clone + use<> {
        (0..self.by_name.len() as u32).map(TypeId)
    }

    /// The full name of a type. That of an untyped block ends with its holder: `48-byte block (CACHE)`.
    pub fn name(&self, id: TypeId) -> &str {
        self.by_name.as_slice().get_index(id.index()).expect("the type is of this heap").0
    }

    /// Adds up the objects of each type. The result is indexed by [`TypeId`].
    pub fn totals(&self, tree: &Tree) -> Vec<TypeTotals> {
        let mut totals = vec![TypeTotals::default(); self.by_name.len()];
        let mut counted_until = vec![Position::TOP; self.by_name.len()];
        for position in tree.subtree(Position::TOP) {
            let Some(id) = self.of(position) else { continue };
            let totals = &mut totals[id.index()];
            totals.count += 1;
            totals.shallow += tree.shallow(position);
            if position >= counted_until[id.index()] {
                totals.retained += tree.retained(position);
                counted_until[id.index()] = tree.end(position);
            }
        }
        totals
    }
}

impl std::ops::Index<TypeId> for Types {
    type Output = TypeInfo;

    fn index(&self, id: TypeId) -> &TypeInfo {
        &self.by_name[id.index()]
    }
}

/// The sizes that untyped blocks are grouped by.
///
/// Small sizes that are whole words are usually one struct each. The rest are buffers, which grow and vary.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SizeClass {
    Exactly(u32),
    UpToPowerOfTwo(u32),
}

impl SizeClass {
    fn of(size: u64) -> Self {
        match size {
            0..=1024 if size.is_multiple_of(8) => Self::Exactly(size as u32),
            _ => Self::UpToPowerOfTwo(size.max(8).next_power_of_two().ilog2()),
        }
    }
}

impl std::fmt::Display for SizeClass {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Exactly(size) => write!(out, "{size}-byte block"),
            Self::UpToPowerOfTwo(power) => write!(out, "block up to {}", words::bytes(1 << power).replace(".0 ", " ")),
        }
    }
}

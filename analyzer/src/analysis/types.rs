//! Each object's type, and the totals by type. An object of unknown type is named by its size and its holder.

use super::holders::{HolderKind, Holders};
use super::paths::{Kind, Role};
use super::tree::{Position, Tree};
use crate::graph::{BitSet, Column, Nodes, OrderedMap};
use crate::words;
use heapstats_format::facts::TypeRole;
use rustc_hash::FxHashMap;
use std::sync::Arc;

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

/// A root that retains less than one part in so many of the largest holder has no rows of its own for untyped blocks.
const MINOR_HOLDER: u64 = 100;

/// How a type is shown and treated.
#[derive(Default)]
pub struct TypeInfo {
    /// The type as paths know it.
    pub kind: Kind,
    /// The names that typedefs give the type.
    pub aliases: Vec<String>,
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
    /// How many of the objects have the type only by inference.
    pub inferred_count: u64,
    /// The own bytes of those objects.
    pub inferred_bytes: u64,
}

/// The types of a heap, which have distinct names, and the type of each object. A type may have no objects.
pub struct Types {
    by_name: OrderedMap<String, TypeInfo>,
    by_position: Column,
    /// The positions whose type is inferred. Most kinds of dump have none, and then need no set.
    inferred: Option<BitSet>,
}

impl Types {
    /// Gives each object the type that the dump names, or else one for its size and holder.
    pub fn new(nodes: &Nodes, tree: &Tree, holders: &Holders) -> Self {
        let mut types = Self { by_name: OrderedMap::default(), by_position: Column::default(), inferred: None };
        let stored_for: Vec<u32> = (nodes.catalog.types.iter())
            .map(|entry| match &*entry.name {
                "" => UNNAMED,
                name => {
                    let kind = Kind {
                        name: name.into(),
                        is_known: !entry.shape_only,
                        is_generic: entry.generic,
                        ..Kind::default()
                    };
                    types.intern(name.into(), kind)
                }
            })
            .collect();
        types.apply_facts(nodes, tree, &stored_for);
        types.by_position = Column::of_each(tree.nodes(), stored_for.len() + BIAS as usize, |node| {
            let is_object = (node as usize) < nodes.object_count();
            if is_object { stored_for[nodes.objects.types.get(node as usize) as usize] } else { NO_OBJECT }
        });
        if stored_for.contains(&UNNAMED) {
            types.name_untyped_blocks(tree, holders);
        }
        types
    }

    /// Records what the dump's facts say of the types. `stored_for` is what the column holds for each of its types.
    fn apply_facts(&mut self, nodes: &Nodes, tree: &Tree, stored_for: &[u32]) {
        let index_of = |id: heapstats_format::TypeId| Some(stored_for[id.0 as usize].checked_sub(BIAS)? as usize);
        for entry in &nodes.facts.authorship.types {
            let Some(index) = index_of(entry.id) else { continue };
            let kind = &mut self.by_name[index].kind;
            (kind.is_users, kind.role) = (true, if entry.is_task { Role::Task } else { Role::Data });
        }
        for (index, role) in nodes.facts.roles.types.iter().filter_map(|(id, role)| Some((index_of(*id)?, role))) {
            self.by_name[index].kind.role = match role {
                TypeRole::Task => Role::Task,
                TypeRole::Detached => Role::Detached,
                TypeRole::BoxedNumber => Role::BoxedNumber,
                _ => continue,
            };
        }
        let mut is_inferred = vec![false; stored_for.len()];
        for entry in &nodes.facts.types {
            let Some(index) = index_of(entry.id) else { continue };
            let info = &mut self.by_name[index];
            info.kind.is_lower_bound |= entry.is_lower_bound;
            if !entry.location.is_empty() {
                info.kind.location.clone_from(&entry.location);
            }
            info.aliases.extend_from_slice(&entry.aliases);
            is_inferred[entry.id.0 as usize] |= entry.is_inferred && info.kind.is_known;
        }
        for info in self.by_name.values_mut() {
            info.aliases.sort_unstable();
            info.aliases.dedup();
        }
        let has_inferred_type = |position: u32| {
            let node = tree.node(Position(position)) as usize;
            node < nodes.object_count() && is_inferred[nodes.objects.types.get(node) as usize]
        };
        self.inferred = is_inferred.contains(&true).then(|| BitSet::from_fn(tree.len(), has_inferred_type));
    }

    /// Returns what the column holds for the type called `name`.
    fn intern(&mut self, name: String, kind: Kind) -> u32 {
        let entry = self.by_name.entry(name);
        let stored = entry.index() as u32 + BIAS;
        entry.or_insert(TypeInfo { kind, aliases: Vec::new() });
        stored
    }

    fn name_untyped_blocks(&mut self, tree: &Tree, holders: &Holders) {
        let mut by_class = FxHashMap::default();
        // For each class the last holder and its type, which nearly always fit.
        let mut recent = [None; 256];
        let least = holders.list().iter().map(|holder| holder.bytes).max().unwrap_or(0) / MINOR_HOLDER;
        for &(head, holder) in holders.heads() {
            for position in tree.subtree(head) {
                if self.by_position.get(position.index()) != UNNAMED {
                    continue;
                }
                let class = SizeClass::of(tree.shallow(position));
                let recent = &mut recent[class.slot()];
                if let Some((_, stored)) = recent.filter(|&(last, _)| last == holder) {
                    self.by_position.set(position.index(), stored);
                    continue;
                }
                let stored = *by_class.entry((holder, class)).or_insert_with(|| {
                    let holder = &holders[holder];
                    let holder = match holder.kind {
                        HolderKind::Shared(_) => "shared",
                        HolderKind::Root { .. } if holder.bytes < least => "small roots",
                        _ => &holder.name,
                    };
                    let kind =
                        Kind { name: class.to_string().into(), is_size: true, is_generic: true, ..Kind::default() };
                    self.intern(format!("{class} ({holder})"), kind)
                });
                *recent = Some((holder, stored));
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

    /// Starts loading the type of the object at `position` into the cache.
    #[inline]
    pub fn prefetch(&self, position: Position) {
        self.by_position.prefetch(position.index());
    }

    /// Whether the object at `position` has its type only by inference.
    #[inline]
    pub fn is_inferred(&self, position: Position) -> bool {
        self.inferred.as_ref().is_some_and(|inferred| inferred.contains(position.0))
    }

    /// Every type, with or without objects.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = TypeId> + Clone + use<> {
        (0..self.by_name.len() as u32).map(TypeId)
    }

    /// The full name of a type. That of an untyped block ends with its holder: `48-byte block (CACHE)`.
    pub fn name(&self, id: TypeId) -> &str {
        self.by_name.as_slice().get_index(id.index()).expect("the type is of this heap").0
    }

    /// The kind of each type, given the `totals` of each.
    pub fn kinds(&self, totals: &[TypeTotals]) -> Vec<Arc<Kind>> {
        let kind = |(info, totals): (&TypeInfo, &TypeTotals)| {
            Arc::new(Kind { is_sole: totals.count == 1, ..info.kind.clone() })
        };
        self.by_name.values().zip(totals).map(kind).collect()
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
            if self.is_inferred(position) {
                totals.inferred_count += 1;
                totals.inferred_bytes += tree.shallow(position);
            }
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

/// The name of an untyped block of exactly that `size`: `48-byte block`. A large one is rounded: `3.5 MiB block`.
pub fn block_name(size: u64) -> String {
    if size < 1 << 20 { format!("{size}-byte block") } else { format!("{} block", words::bytes(size)) }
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
    /// A number below 256 that no other class has.
    fn slot(self) -> usize {
        match self {
            Self::Exactly(size) => size as usize / 8,
            Self::UpToPowerOfTwo(power) => 160 + power as usize,
        }
    }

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
            Self::Exactly(size) => out.write_str(&block_name(size.into())),
            Self::UpToPowerOfTwo(power) => write!(out, "block up to {}", words::bytes(1 << power).replace(".0 ", " ")),
        }
    }
}

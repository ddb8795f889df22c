//! Each object's type, and the totals by type. An object of unknown type is named by its size and its holder.

use super::holders::{HolderId, HolderKind, Holders};
use super::paths::{Kind, Role};
use super::sizes::{SizeClass, SizeClasses};
use super::tree::{Position, Tree};
use crate::graph::{BitSet, Column, Interner, Nodes, OrderedMap, SharedColumn, batches};
use heapstats_format::facts::TypeRole;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::ops::Range;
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

/// So many objects show which sizes are common.
const SIZE_SAMPLE: usize = 1 << 14;

/// How a type is shown and treated.
#[derive(Default)]
pub struct TypeInfo {
    /// The type as paths know it.
    pub kind: Kind,
    /// The names that typedefs give the type.
    pub aliases: Vec<String>,
    /// Whether its objects describe how others are laid out.
    pub is_layout: bool,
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

impl TypeTotals {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.shallow += other.shallow;
        self.retained += other.retained;
        self.inferred_count += other.inferred_count;
        self.inferred_bytes += other.inferred_bytes;
    }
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
        let is_inferred = types.apply_facts(nodes, &stored_for);
        // First the column has each object's type in the catalog, plus one.
        let in_catalog = |node| if nodes.is_object(node) { nodes.objects.types.get(node as usize) + 1 } else { 0 };
        types.by_position = Column::of_each(tree.nodes(), stored_for.len() + BIAS as usize, in_catalog);
        if is_inferred.contains(&true) {
            let is_inferred = [&[false], &is_inferred[..]].concat();
            types.inferred =
                Some(BitSet::from_fn(tree.len(), |at| is_inferred[types.by_position.get(at as usize) as usize]));
        }
        types.by_position.translate(&[&[NO_OBJECT], &stored_for[..]].concat());
        if stored_for.contains(&UNNAMED) {
            types.name_untyped_blocks(tree, holders);
        }
        types
    }

    /// Records what the dump's facts say of the types. `stored_for` is what the column holds for each of its types.
    ///
    /// Returns whether each of those is inferred.
    fn apply_facts(&mut self, nodes: &Nodes, stored_for: &[u32]) -> Vec<bool> {
        let index_of = |id: heapstats_format::TypeId| Some(stored_for[id.0 as usize].checked_sub(BIAS)? as usize);
        for entry in &nodes.facts.authorship.types {
            let Some(index) = index_of(entry.id) else { continue };
            let kind = &mut self.by_name[index].kind;
            (kind.is_users, kind.role) = (true, if entry.is_task { Role::Task } else { Role::Data });
        }
        for (index, role) in nodes.facts.roles.types.iter().filter_map(|(id, role)| Some((index_of(*id)?, role))) {
            self.by_name[index].kind.is_counted |= *role == TypeRole::Counted;
            self.by_name[index].is_layout |= *role == TypeRole::Layout;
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
        is_inferred
    }

    /// Returns what the column holds for the type called `name`.
    fn intern(&mut self, name: String, kind: Kind) -> u32 {
        let entry = self.by_name.entry(name);
        let stored = entry.index() as u32 + BIAS;
        entry.or_insert(TypeInfo { kind, ..TypeInfo::default() });
        stored
    }

    fn name_untyped_blocks(&mut self, tree: &Tree, holders: &Holders) {
        let stride = (tree.len() / SIZE_SAMPLE) | 1;
        let sample = (0..tree.len()).step_by(stride).filter(|&at| self.by_position.get(at) == UNNAMED);
        let classes = SizeClasses::new(sample.map(|at| tree.shallow(Position(at as u32))), stride as u64);
        let column = self.by_position.shared();
        let in_batch = |batch| {
            let mut found = Interner::default();
            rename_untyped(&column, (tree, holders, &classes), batch, |key| (found.insert(key), UNNAMED).1);
            found
        };
        let found: Vec<_> = batches(tree.len()).into_par_iter().map(in_batch).collect();
        let least = holders.list().iter().map(|holder| holder.bytes).max().unwrap_or(0) / MINOR_HOLDER;
        let mut stored = FxHashMap::default();
        for &(holder, class) in found.iter().flatten() {
            stored.entry((holder, class)).or_insert_with(|| {
                let holder = &holders[holder];
                let holder = match holder.kind {
                    HolderKind::Shared(_) => "shared",
                    HolderKind::Root { .. } if holder.bytes < least => "small roots",
                    _ => &holder.name,
                };
                let kind = Kind { name: class.to_string().into(), is_size: true, is_generic: true, ..Kind::default() };
                self.intern(format!("{class} ({holder})"), kind)
            });
        }
        self.by_position.widen(self.by_name.len() + BIAS as usize);
        let column = self.by_position.shared();
        let untyped = batches(tree.len()).into_par_iter().zip(&found).filter(|(_, found)| !found.is_empty());
        untyped.for_each(|(batch, _)| rename_untyped(&column, (tree, holders, &classes), batch, |key| stored[&key]));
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
        // Each task has totals for all types, so they are few.
        let tasks = (tree.len() / (8 * self.by_name.len()).max(1 << 16)).clamp(1, 2 * rayon::current_num_threads());
        let bound = |task: usize| Position((tree.len() * task / tasks) as u32);
        let add = |mut totals: Vec<TypeTotals>, later: Vec<TypeTotals>| {
            totals.iter_mut().zip(later).for_each(|(totals, later)| totals.add(later));
            totals
        };
        let parts = (0..tasks).into_par_iter().map(|task| self.totals_in(tree, bound(task)..bound(task + 1)));
        parts.reduce_with(add).unwrap_or_default()
    }

    fn totals_in(&self, tree: &Tree, range: Range<Position>) -> Vec<TypeTotals> {
        // With each type's totals, the end of the last subtree that its retained bytes include.
        let mut totals = vec![(TypeTotals::default(), Position::TOP); self.by_name.len()];
        for above in tree.ancestry(range.start).skip(1) {
            self.of(above).inspect(|id| totals[id.index()].1 = tree.end(above));
        }
        for position in (range.start.0..range.end.0).map(Position) {
            let Some(id) = self.of(position) else { continue };
            let (totals, counted_until) = &mut totals[id.index()];
            totals.count += 1;
            totals.shallow += tree.shallow(position);
            if self.is_inferred(position) {
                totals.inferred_count += 1;
                totals.inferred_bytes += tree.shallow(position);
            }
            totals.retained += tree.retained(position) * u64::from(position >= *counted_until);
            *counted_until = tree.end(position).max(*counted_until);
        }
        totals.into_iter().map(|(totals, _)| totals).collect()
    }
}

/// Replaces each unnamed entry in a `batch` of the `column` by what `name` gives for its holder and its size.
///
/// That is asked once for each run of blocks that have one holder and one class.
fn rename_untyped(
    column: &SharedColumn,
    (tree, holders, classes): (&Tree, &Holders, &SizeClasses),
    batch: Range<u32>,
    mut name: impl FnMut((HolderId, SizeClass)) -> u32,
) {
    let mut recent = [((HolderId(u32::MAX), SizeClass::UpTo(0)), UNNAMED); 256];
    for &(head, holder) in holders.heads_over(Position(batch.start)..Position(batch.end)) {
        for position in (head.0.max(batch.start)..tree.end(head).0.min(batch.end)).map(Position) {
            if column.get(position.index()) == UNNAMED {
                let key = (holder, classes.of(tree.shallow(position)));
                let recent = &mut recent[usize::from(key.1.slot())];
                if recent.0 != key {
                    *recent = (key, name(key));
                }
                column.set(position.index(), recent.1);
            }
        }
    }
}

impl std::ops::Index<TypeId> for Types {
    type Output = TypeInfo;

    fn index(&self, id: TypeId) -> &TypeInfo {
        &self.by_name[id.index()]
    }
}

//! The rows of a report's tables.

use super::Filter;
use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::finding_kind::FindingKind;
use crate::analysis::holders::HolderKind;
use crate::analysis::paths::{Figures, PathId, Paths};
use crate::analysis::types::TypeTotals;
use crate::analysis::waste::Waste;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// How many of the biggest objects are kept, unless more are asked for.
const BIGGEST_OBJECTS: usize = 20;
/// With a focus, so many times more objects are looked at than are kept.
const CANDIDATES_IN_FOCUS: usize = 500;
/// The most rows that are kept of spare capacity, of other waste, and of untouched bytes.
const MAX_SPARE_ROWS: usize = 100;

/// One part of the heap, by what holds it.
#[derive(Clone)]
pub struct HolderRow {
    /// A root's name, `shared by …`, or `unreachable`.
    pub name: String,
    /// The bytes of the part.
    pub retained: u64,
    /// What kind of holder it is.
    pub role: Role,
}

/// What a [`HolderRow`] stands for.
#[derive(Clone)]
pub enum Role {
    /// One root, as the dump describes it. `reachable` is missing if the root was too small to be traced.
    Root { kind: String, type_name: String, location: String, reachable: Option<u64> },
    /// The roots of these names together.
    Shared { roots: Vec<String> },
    /// Nothing.
    Unreachable,
}

/// The objects of one type.
#[derive(Clone)]
pub struct TypeRow {
    /// The type's full name.
    pub name: String,
    /// The type's name in paths, where an untyped block lacks its holder.
    pub short_name: String,
    /// The objects, added up.
    pub totals: TypeTotals,
    /// How the type of the objects is known.
    pub certainty: Certainty,
    /// Whether there may be more objects of the type among the untyped blocks.
    pub is_lower_bound: bool,
    /// The names that typedefs give the type.
    pub aliases: Vec<String>,
    /// The library that most bytes of these untyped blocks belong to, if that is known.
    pub library: Option<Arc<str>>,
}

/// One of the objects that retain most.
#[derive(Clone)]
pub struct ObjectRow {
    /// What the program calls the object.
    pub id: u64,
    /// The name of its type.
    pub type_name: String,
    /// How that type is known.
    pub certainty: Certainty,
    /// The bytes that it retains.
    pub retained: u64,
    /// The path that leads to it.
    pub path: String,
}

/// The unused capacity of the containers at one path.
#[derive(Clone)]
pub struct SpareRow {
    /// The path of the containers.
    pub path: String,
    /// Their bytes that hold no element.
    pub bytes: u64,
    /// All their bytes.
    pub capacity_bytes: u64,
}

/// What a change at one path would save.
#[derive(Clone)]
pub struct WasteRow {
    /// In which way the objects there waste memory.
    pub kind: FindingKind,
    /// The path of the objects.
    pub path: String,
    /// How many of them waste.
    pub count: u64,
    /// The resident bytes that would be saved.
    pub bytes: u64,
}

/// The bytes at one path that are not resident.
#[derive(Clone)]
pub struct UntouchedRow {
    /// The path of the objects.
    pub path: String,
    /// Their bytes that are not resident.
    pub bytes: u64,
    /// All their bytes.
    pub all_bytes: u64,
}

/// The first of all `waste` that is not plain spare capacity, which has rows of its own.
pub fn waste(paths: &Paths, waste: &[Waste]) -> Vec<WasteRow> {
    let shown = waste.iter().filter(|waste| waste.kind != FindingKind::SpareCapacity).take(MAX_SPARE_ROWS);
    let row = |&Waste { kind, path, tally }| WasteRow {
        kind,
        path: paths.text(path),
        count: tally.objects,
        bytes: tally.bytes,
    };
    shown.map(row).collect()
}

/// The paths that have the most of some `figure`, largest first.
fn largest(paths: &Paths, figure: impl Fn(&Figures) -> u64) -> impl Iterator<Item = PathId> {
    let mut ids = Vec::from_iter(paths.iter().filter(|(_, path)| figure(&path.own) > 0).map(|(id, _)| id));
    ids.sort_by_key(|&id| Reverse(figure(&paths[id].own)));
    ids.into_iter().take(MAX_SPARE_ROWS)
}

/// The paths with the most untouched bytes, largest first.
pub fn untouched(paths: &Paths) -> Vec<UntouchedRow> {
    let row =
        |id| UntouchedRow { path: paths.text(id), bytes: paths[id].own.untouched, all_bytes: paths[id].own.bytes };
    largest(paths, |own| own.untouched).map(row).collect()
}

/// Every holder, largest first.
pub fn holders(analysis: &Analysis) -> Vec<HolderRow> {
    let roots = &analysis.nodes.catalog.roots;
    let role = |kind: &HolderKind| match *kind {
        HolderKind::Root { index, reachable } => {
            let root = roots[index].clone();
            Role::Root { kind: root.kind, type_name: root.type_name, location: root.location, reachable }
        }
        HolderKind::Shared(ref sharers) => {
            Role::Shared { roots: sharers.iter().map(|&index| roots[index].name.clone()).collect() }
        }
        HolderKind::Unreachable => Role::Unreachable,
    };
    let list = analysis.holders.list().iter();
    list.map(|holder| HolderRow { name: holder.name.clone(), retained: holder.bytes, role: role(&holder.kind) })
        .collect()
}

/// Every type that has objects, those with the most shallow bytes first.
pub fn types(analysis: &Analysis) -> Vec<TypeRow> {
    let mut by_library = FxHashMap::<_, u64>::default();
    for (_, path) in analysis.paths.iter() {
        path.type_id.zip(path.library.as_ref()).inspect(|&key| *by_library.entry(key).or_default() += path.own.bytes);
    }
    by_library.retain(|&(id, _), bytes| 2 * *bytes > analysis.totals(id).shallow);
    let libraries = FxHashMap::from_iter(by_library.into_keys());
    let row = |id| TypeRow {
        library: libraries.get(&id).map(|&name| name.clone()),
        name: analysis.types.name(id).into(),
        short_name: analysis.types[id].kind.name.to_string(),
        totals: analysis.totals(id),
        certainty: analysis.type_certainty(id),
        is_lower_bound: analysis.types[id].kind.is_lower_bound,
        aliases: analysis.types[id].aliases.clone(),
    };
    analysis.largest_types().into_iter().map(row).collect()
}

/// The objects in the focus of `filter` that retain most, largest first.
pub fn biggest_objects(analysis: &Analysis, filter: &Filter) -> Vec<ObjectRow> {
    let wanted = filter.top.unwrap_or(0).max(BIGGEST_OBJECTS);
    let candidates = if filter.focus.is_some() { wanted.saturating_mul(CANDIDATES_IN_FOCUS) } else { wanted };
    let rows = analysis.biggest(candidates).into_iter().map(|position| {
        let node = analysis.tree.node(position);
        ObjectRow {
            id: analysis.nodes.objects.ids.get(node),
            type_name: analysis.types.name(analysis.type_of(node)).into(),
            certainty: analysis.object_certainty(position),
            retained: analysis.tree.retained(position),
            path: analysis.path_text(position),
        }
    });
    rows.filter(|object| filter.matches(&object.path) || filter.matches(&object.type_name)).take(wanted).collect()
}

/// The paths with the most unused capacity, largest first.
pub fn spare_capacity(paths: &Paths) -> Vec<SpareRow> {
    let row = |id| SpareRow { path: paths.text(id), bytes: paths[id].own.spare, capacity_bytes: paths[id].own.bytes };
    largest(paths, |own| own.spare).map(row).collect()
}

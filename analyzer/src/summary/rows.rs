//! The rows of a report's tables.

use super::Filter;
use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::findings::FindingKind;
use crate::analysis::holders::HolderKind;
use crate::analysis::measures::Measures;
use crate::analysis::types::TypeTotals;
use crate::analysis::waste::Waste;
use crate::sentence;
use std::cmp::Reverse;

/// How many of the biggest objects are kept, unless more are asked for.
const BIGGEST_OBJECTS: usize = 20;
/// With a focus, so many times more objects are looked at than are kept.
const CANDIDATES_IN_FOCUS: usize = 500;
/// The most rows that are kept of spare capacity, of other waste, and of large blocks.
const MAX_SPARE_ROWS: usize = 100;
/// The blocks at a path are large if they have so many bytes on average.
const LARGE_BLOCK: u64 = 64 << 10;

/// One part of the heap, by what holds it.
#[derive(Clone)]
pub struct HolderRow {
    /// A root's name, `shared by …`, or `unreachable`.
    pub name: String,
    /// The bytes of the part.
    pub retained: u64,
    /// What kind of holder it is.
    pub role: Role,
    /// How many goroutines it stands for.
    pub goroutines: u64,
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

/// The blocks at one path that may be resident only in part.
#[derive(Clone)]
pub struct LargeBlocksRow {
    /// The path of the blocks.
    pub path: String,
    /// All their bytes.
    pub bytes: u64,
    /// Their bytes that are not resident.
    pub untouched: u64,
}

/// The first of all `waste` that is not plain spare capacity, which has rows of its own.
pub fn waste(analysis: &Analysis, waste: &[Waste]) -> Vec<WasteRow> {
    let shown = waste.iter().filter(|waste| waste.kind != FindingKind::SpareCapacity).take(MAX_SPARE_ROWS);
    let path = |frame| sentence::path_text(&analysis.path(frame));
    shown
        .map(|&Waste { kind, frame, tally }| WasteRow {
            kind,
            path: path(frame),
            count: tally.objects,
            bytes: tally.bytes,
        })
        .collect()
}

/// The paths whose blocks are large or partly untouched, those with the most untouched bytes first.
pub fn large_blocks(analysis: &Analysis, measures: &Measures) -> Vec<LargeBlocksRow> {
    let sizes =
        analysis.paths.iter().map(|(id, frame)| (measures.untouched.get(id).bytes, frame.own_bytes, frame.count, id));
    let mut frames: Vec<_> =
        sizes.filter(|&(untouched, bytes, count, _)| untouched > 0 || bytes / count.max(1) >= LARGE_BLOCK).collect();
    frames.sort_by_key(|&(untouched, bytes, ..)| Reverse((untouched, bytes)));
    let row =
        |(untouched, bytes, _, id)| LargeBlocksRow { path: sentence::path_text(&analysis.path(id)), bytes, untouched };
    frames.into_iter().take(MAX_SPARE_ROWS).map(row).collect()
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
    list.map(|holder| HolderRow {
        name: holder.name.clone(),
        retained: holder.bytes,
        role: role(&holder.kind),
        goroutines: analysis.goroutine_count(&holder.kind),
    })
    .collect()
}

/// Every type that has objects, those with the most shallow bytes first.
pub fn types(analysis: &Analysis) -> Vec<TypeRow> {
    let row = |id| TypeRow {
        name: analysis.types.name(id).into(),
        short_name: analysis.types[id].short_name.clone(),
        totals: analysis.totals(id),
        certainty: analysis.type_certainty(id),
        is_lower_bound: analysis.types[id].is_lower_bound,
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
pub fn spare_capacity(analysis: &Analysis) -> Vec<SpareRow> {
    let mut frames: Vec<_> = analysis.paths.iter().filter(|(_, frame)| frame.spare_bytes > 0).collect();
    frames.sort_by_key(|(_, frame)| Reverse(frame.spare_bytes));
    let rows = frames.into_iter().take(MAX_SPARE_ROWS);
    rows.map(|(id, frame)| SpareRow {
        path: sentence::path_text(&analysis.path(id)),
        bytes: frame.spare_bytes,
        capacity_bytes: frame.own_bytes,
    })
    .collect()
}

//! Each object's type, and the totals by type. An object of unknown type is named by its size and holder.

use super::holders::{Holders, Kind};
use super::tree::{Place, Tree};
use crate::graph::{Column, Graph};
use crate::words;
use rustc_hash::FxHashMap;

/// Stands for the type of a place that is no object.
pub const NO_TYPE: u32 = u32::MAX;
/// Stands for a type that has no name yet.
const UNKNOWN: u32 = NO_TYPE - 1;
/// Added to what is stored, so that those two wrap around and fit a narrow column.
const BIAS: u32 = 2;

#[derive(Default)]
pub struct TypeRow {
    pub name: String,
    /// The name without the holder, for paths, which say that already.
    pub short_name: String,
    pub known: bool,
    pub generic: bool,
    pub count: u64,
    pub shallow: u64,
    /// An object below another of its type counts once.
    pub retained: u64,
}

pub struct Types {
    /// Names are distinct. Some rows may have no objects.
    pub rows: Vec<TypeRow>,
    by_place: Column,
}

impl Types {
    pub fn new(graph: &Graph, tree: &Tree, holders: &Holders) -> Self {
        let (mut rows, mut by_name) = (Vec::new(), FxHashMap::default());
        let mut intern = |name: String, short_name: String, known, generic| {
            *by_name.entry(name).or_insert_with_key(|name| {
                rows.push(TypeRow { name: name.clone(), short_name, known, generic, ..TypeRow::default() });
                rows.len() as u32 - 1
            })
        };
        let row_of: Vec<u32> = (graph.catalog.types.iter())
            .map(|entry| match &*entry.name {
                "" => UNKNOWN,
                name => intern(name.into(), name.into(), !entry.shape_only, entry.generic),
            })
            .collect();
        let mut by_place = Column::of_each(&tree.node, row_of.len() + BIAS as usize, |node| {
            let is_object = (node as usize) < graph.object_count();
            let row = if is_object { row_of[graph.objects.types.get(node as usize) as usize] } else { NO_TYPE };
            row.wrapping_add(BIAS)
        });
        let mut by_class = FxHashMap::default();
        for &(head, holder) in holders.heads.iter().filter(|_| row_of.contains(&UNKNOWN)) {
            for place in head..tree.end[head as usize] {
                if by_place.get(place as usize) == UNKNOWN.wrapping_add(BIAS) {
                    let class = SizeClass::of(tree.shallow(place));
                    let row = *by_class.entry((holder, class)).or_insert_with(|| {
                        let holder = &holders.list[holder as usize];
                        let holder = if matches!(holder.kind, Kind::Shared(_)) { "shared" } else { &holder.name };
                        intern(format!("{class} ({holder})"), class.to_string(), false, true)
                    });
                    by_place.widen((row + BIAS) as usize + 1);
                    by_place.set(place as usize, row + BIAS);
                }
            }
        }
        Self { rows, by_place }
    }

    /// An index into `rows`, or `NO_TYPE`.
    #[inline]
    pub fn of(&self, place: Place) -> u32 {
        self.by_place.get(place as usize).wrapping_sub(BIAS)
    }

    /// Each row's count, shallow bytes and retained bytes.
    pub fn totals(&self, tree: &Tree) -> Vec<[u64; 3]> {
        let mut totals = vec![[0; 3]; self.rows.len()];
        let mut counted_until: Vec<Place> = vec![0; self.rows.len()];
        for place in 0..tree.len() as Place {
            let row = self.of(place);
            if row == NO_TYPE {
                continue;
            }
            let [count, shallow, retained] = &mut totals[row as usize];
            (*count, *shallow) = (*count + 1, *shallow + tree.shallow(place));
            if place >= counted_until[row as usize] {
                *retained += tree.retained(place);
                counted_until[row as usize] = tree.end[place as usize];
            }
        }
        totals
    }

    pub fn at(&self, place: Place) -> &TypeRow {
        &self.rows[self.of(place) as usize]
    }

    /// The rows that have objects, by shallow bytes.
    pub fn largest_first(&self) -> Vec<&TypeRow> {
        let mut rows: Vec<_> = self.rows.iter().filter(|row| row.count > 0).collect();
        rows.sort_by(|a, b| (b.shallow, &a.name).cmp(&(a.shallow, &b.name)));
        rows
    }
}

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

//! The pointers into mappings that the runtimes have met, as far as they may be what holds one.

use crate::allocators::BlockId;
use crate::graph::RootId;
use crate::process::{Address, SMALLEST_PAGE};
use crate::program::{Area, HEADER_REACH};
use heapstats_format::{LabelId, TypeId};
use rustc_hash::{FxHashMap, FxHashSet};

/// Where a pointer is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Referrer {
    Root(RootId),
    Block(BlockId),
}

/// The pointers that mean the same: those of one variable, or of one field in all the blocks of a type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Field {
    OfRoot(RootId, LabelId),
    OfType(TypeId, LabelId),
    /// A word that may be stale or a number, and so says nothing of where a mapping starts.
    Unsure,
}

/// One pointer into a mapping.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub referrer: Referrer,
    pub field: Field,
    pub label: LabelId,
    pub address: Address,
    /// The bytes that are known to follow the address, or 0.
    pub length: u64,
}

/// What the pointers of one field have in common.
#[derive(Clone, Copy)]
struct Habit {
    /// Their offset in a page, if they all have the same small one.
    offset: Option<u64>,
    count: u64,
}

/// The pointers into mappings. Of a field that points all over them, only one is kept for each area.
#[derive(Default)]
pub struct Pointers {
    pub(super) list: Vec<Pointer>,
    habits: FxHashMap<Field, Habit>,
    /// The starts of the areas for which a field has such a pointer.
    inside: FxHashSet<(Field, Address)>,
}

impl Pointers {
    /// Records a `pointer` into `area`.
    pub fn add(&mut self, pointer: Pointer, area: &Area) {
        let offset = Some(pointer.address % SMALLEST_PAGE).filter(|&offset| offset <= HEADER_REACH);
        let habit = self.habits.entry(pointer.field).or_insert(Habit { offset, count: 0 });
        *habit = Habit { offset: habit.offset.filter(|_| habit.offset == offset), count: habit.count + 1 };
        let is_at_start = pointer.address - area.range.start <= HEADER_REACH;
        let is_kept = is_at_start || habit.offset.is_some() || pointer.field == Field::Unsure;
        if is_kept || self.inside.insert((pointer.field, area.range.start)) {
            self.list.push(pointer);
        }
    }

    /// Where the mapping starts that `pointer` was given for, if its field always points at the start of one.
    pub(super) fn start_of(&self, pointer: &Pointer) -> Option<Address> {
        let habit = self.habits.get(&pointer.field).filter(|_| pointer.field != Field::Unsure)?;
        // One pointer may be near the start of a page by chance.
        habit.offset.filter(|&offset| offset == 0 || habit.count > 1).map(|offset| pointer.address - offset)
    }
}

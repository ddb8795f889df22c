//! The table behind Boost's `unordered_flat_map` and its relatives: the slots, and then a group of bytes for each 15.

use super::slots::Slots;
use super::{Tracer, boxed};
use crate::debuginfo::{Entry, Member};
use crate::runtimes::dwarf::plan::{Plans, Step};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

/// A group has a byte for each of this many slots, which is 0 if the slot is empty.
const SLOTS_IN_GROUP: u64 = 15;
const GROUP_SIZE: u64 = 16;

struct Table {
    mask: u64,
    groups: u64,
    elements: u64,
    slots: Slots,
}

/// Boost's `table_arrays`.
pub fn table(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let offset =
        |name| Some(info.find_member(record, |member: &Member| member.name.trim_end_matches('_') == name)?.offset);
    let slot = *info.parameters(record).first()?;
    let slots = match info.resolve(slot).filter(|slot| slot.base_name() == "element_type") {
        Some(pointer) => Slots::new(plans, *info.parameters(&pointer).first()?, true),
        None => Slots::new(plans, slot, false),
    };
    boxed(Table {
        mask: offset("groups_size_mask")?,
        groups: offset("groups")?,
        elements: offset("elements")?,
        slots: slots?,
    })
}

impl Table {
    /// The addresses of the slots and of the groups; the number of slots; and the size of it all.
    fn locate(&self, walk: &Walk, value: &[u8]) -> Option<[u64; 4]> {
        let (elements, groups) = (walk.word(value, self.elements), walk.word(value, self.groups));
        let count = walk.word(value, self.mask).checked_add(1).filter(|count| count.is_power_of_two())?;
        // The last group's last byte is a sentinel, and has no slot.
        let capacity = count.checked_mul(SLOTS_IN_GROUP)? - 1;
        let slot_bytes = capacity.checked_mul(self.slots.stride)?;
        let padding = groups.checked_sub(elements)?.checked_sub(slot_bytes)?;
        // The groups may have had to be aligned, and the whole is a number of slots.
        let size = slot_bytes.checked_add(count.checked_mul(GROUP_SIZE)?)?.checked_add(GROUP_SIZE - 1)?;
        (padding < GROUP_SIZE).then_some([
            elements,
            groups,
            capacity,
            size.checked_next_multiple_of(self.slots.stride)?,
        ])
    }
}

impl Tracer for Table {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let value = &outer[step.offset as usize..];
        let Some(words @ [elements, _, _, size]) = self.locate(walk, value) else {
            return walk.word(value, self.elements) == 0;
        };
        walk.storage_at(elements, size).is_some_and(|block| walk.hold(site, self, block, step.shown_as, words))
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let [elements, groups, capacity, _] = job.words;
        let Some(groups) = walk.program.memory.bytes(groups, (capacity + 1) / SLOTS_IN_GROUP * GROUP_SIZE) else {
            return;
        };
        let is_full = |slot: u64| groups[(slot / SLOTS_IN_GROUP * GROUP_SIZE + slot % SLOTS_IN_GROUP) as usize] != 0;
        self.slots.scan(walk, job, elements, capacity, |slot| is_full(slot as u64));
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], _look: Look) -> Option<u32> {
        self.locate(walk, value).map(|_| 1).or((walk.word(value, self.elements) == 0).then_some(0))
    }
}

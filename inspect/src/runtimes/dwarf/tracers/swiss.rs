//! The table behind Abseil's hash maps and sets: a control byte for each slot, and then the slots.

use super::slots::Slots;
use super::{Tracer, boxed};
use crate::debuginfo::{Entry, Member};
use crate::runtimes::dwarf::plan::{Plans, Step};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

/// A control byte with this bit marks a slot that is empty or vacated.
const VACANT: u8 = 0x80;
/// The control byte after the last slot's.
const SENTINEL: u8 = 0xff;
/// Newer versions keep some counts before the control bytes.
const LONGEST_HEADER: u64 = 64;
/// The control bytes go on past the sentinel for at most a group, and are then padded.
const LONGEST_TRAILER: u64 = 128;
/// Since 2025 the size is above a flag and a seed, which take this many bits. Before, it was above the flag alone.
const BITS_BELOW_PACKED_SIZE: u32 = 17;

struct Table {
    control: u64,
    slot_array: u64,
    /// The offset of the capacity, or of its logarithm. The lowest byte of either is 0 or 1 only for those capacities.
    capacity: u64,
    /// The offset of the word with the size, and the number of bits below that.
    size: (u64, u32),
    /// Whether a table of one slot has it in place of the two pointers.
    is_single_in_place: bool,
    slots: Slots,
}

/// Abseil's `raw_hash_set`.
pub fn table(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let member = |names: &[&str]| info.find_member(record, |member: &Member| names.contains(&member.name));
    let offset = |names: &[&str]| member(names).map(|member| member.offset);
    let has_nodes = record.name.split('<').nth(1)?.contains("NodeHash");
    let slots = Slots::new(plans, super::value_type(plans, record)?, has_nodes)?;
    let size = member(&["size_", "inline_data_"])?;
    let last_word = size.offset + info.size_of(size.type_die)?.saturating_sub(8);
    let bits_below = if info.resolve(size.type_die)?.is_record() { BITS_BELOW_PACKED_SIZE } else { 1 };
    boxed(Table {
        control: offset(&["ctrl_", "control_", "control"])?,
        slot_array: offset(&["slots_", "slot_array"])?,
        capacity: offset(&["capacity_", "inline_data_"])?,
        size: (last_word, bits_below),
        is_single_in_place: offset(&["heap_or_soo_"]).is_some() && slots.stride <= 2 * plans.word_size(),
        slots,
    })
}

impl Table {
    /// The capacity if it is 0 or 1, and otherwise more.
    fn least_capacity(&self, walk: &Walk, value: &[u8]) -> u8 {
        walk.word(value, self.capacity) as u8
    }

    /// The addresses of the table's storage, of its control bytes and of its slots; and its capacity.
    fn locate(&self, walk: &Walk, value: &[u8]) -> Option<[u64; 4]> {
        let (control, slots) = (walk.word(value, self.control), walk.word(value, self.slot_array));
        let whole = walk.program.blocks.range(walk.program.blocks.find(control)?);
        let control_bytes = slots.checked_sub(control).filter(|_| slots < whole.end)?;
        let capacity = (1..u64::BITS)
            .map(|bits| (1 << bits) - 1)
            .take_while(|&capacity| capacity < control_bytes)
            .filter(|&capacity| control_bytes - capacity <= LONGEST_TRAILER)
            .find(|&capacity| walk.program.memory.bytes(control + capacity, 1) == Some(&[SENTINEL]))?;
        let end = slots.checked_add(capacity.checked_mul(self.slots.stride)?)?;
        let start = if control - whole.start <= LONGEST_HEADER { whole.start } else { control };
        (end <= whole.end).then_some([start, control, slots, capacity])
    }

    /// Follows a table of one slot that has no control bytes.
    fn follow_single<'a>(&'a self, walk: &mut Walk<'a>, value: &[u8], step: &Step, site: Site) -> bool {
        let is_full = walk.word(value, self.size.0) >> self.size.1 != 0;
        if !self.is_single_in_place {
            let slot = walk.word(value, self.slot_array);
            let block = walk.storage_at(slot, self.slots.stride);
            return block
                .is_some_and(|block| walk.hold(site, self, block, step.shown_as, [0, slot, 1, is_full.into()]));
        }
        let slot = value.get(self.control as usize..).and_then(|rest| rest.get(..self.slots.stride as usize));
        match (slot.filter(|_| is_full), &self.slots.node) {
            (None, _) => false,
            (Some(slot), Some(node)) => node
                .at(walk, walk.word(slot, 0))
                .is_some_and(|block| walk.hold(site, self, block, step.shown_as, [0; 4])),
            (Some(slot), None) => {
                self.slots.scan_in_place(walk, slot, site);
                true
            }
        }
    }
}

impl Tracer for Table {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let value = &outer[step.offset as usize..];
        match (self.least_capacity(walk, value), self.locate(walk, value)) {
            (0, _) => true,
            (_, Some([start, control, slots, capacity])) => walk
                .storage_at(start, slots + capacity * self.slots.stride - start)
                .is_some_and(|block| walk.hold(site, self, block, step.shown_as, [control, slots, capacity, 0])),
            (1, None) => self.follow_single(walk, value, step, site),
            (_, None) => false,
        }
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        match (job.words, &self.slots.node) {
            // The job's block is the node of a slot that is in place.
            ([_, _, 0, _], Some(node)) => _ = node.scan(walk, job, job.block),
            ([0, slot, _, is_full], _) => self.slots.scan(walk, job, slot, 1, |_| is_full != 0),
            ([control, slots, capacity, _], _) => {
                let Some(controls) = walk.program.memory.bytes(control, capacity) else { return };
                self.slots.scan(walk, job, slots, capacity, |index| controls[index] & VACANT == 0);
            }
        }
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], _look: Look) -> Option<u32> {
        self.locate(walk, value).map(|_| 1).or((self.least_capacity(walk, value) <= 1).then_some(0))
    }
}

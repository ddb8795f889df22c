//! The table behind Abseil's hash maps and sets: a control byte for each slot, and then the slots.

use super::node::Node;
use super::{Tracer, boxed};
use crate::debuginfo::{Entry, Member};
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

/// A control byte with this bit marks a slot that is empty or vacated.
const VACANT: u8 = 0x80;
/// The control byte after the last slot's.
const SENTINEL: u8 = 0xff;
/// Newer versions keep some counts before the control bytes.
const LONGEST_HEADER: u64 = 64;
/// The control bytes go on past the sentinel for at most a group, and are then padded.
const LONGEST_TRAILER: u64 = 128;

struct Table {
    control: u64,
    slots: u64,
    capacity: u64,
    /// The offset of the size, in versions that keep a single element in place of the two pointers.
    size_if_small: Option<u64>,
    element: Ty,
    stride: u64,
    /// What each slot points to, if it does not have its element in it.
    node: Option<Node>,
}

/// Abseil's `raw_hash_set`.
pub fn table(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let offset = |names: &[&str]| {
        info.find_member(record, |member: &Member| names.contains(&member.name)).map(|member| member.offset)
    };
    let element = super::value_type(plans, record)?;
    let has_nodes = record.name.split('<').nth(1)?.contains("NodeHash");
    let stride = if has_nodes { plans.word_size() } else { info.size_of(element)?.max(1) };
    let is_small = offset(&["heap_or_soo_"]).is_some() && stride <= 2 * plans.word_size();
    boxed(Table {
        control: offset(&["ctrl_", "control_", "control"])?,
        slots: offset(&["slots_", "slot_array"])?,
        capacity: offset(&["capacity_"])?,
        size_if_small: offset(&["size_"]).filter(|_| is_small),
        element: plans.ty(element),
        stride,
        node: if has_nodes { Some(Node::behind(plans, 0, element, true)?) } else { None },
    })
}

impl Table {
    /// The addresses of the table's storage, of its control bytes and of its slots; and its capacity.
    fn locate(&self, walk: &Walk, value: &[u8]) -> Option<[u64; 4]> {
        let (control, slots, capacity) =
            (walk.word(value, self.control), walk.word(value, self.slots), walk.word(value, self.capacity));
        let whole = walk.program.blocks.range(walk.program.blocks.find(control)?);
        let trailer = slots.checked_sub(control)?.checked_sub(capacity)?;
        let end = slots.checked_add(capacity.checked_mul(self.stride)?)?;
        let is_sound = (capacity + 1).is_power_of_two() && trailer <= LONGEST_TRAILER && end <= whole.end;
        let start = if control - whole.start <= LONGEST_HEADER { whole.start } else { control };
        (is_sound && walk.program.memory.bytes(control + capacity, 1)? == [SENTINEL])
            .then_some([start, control, slots, capacity])
    }

    /// Scans the full `slot` of a table whose first block is the job's.
    fn scan_slot(&self, walk: &mut Walk, job: &Job, slot: &[u8], site: Site) {
        match &self.node {
            Some(node) => match node.at(walk, walk.word(slot, 0)) {
                Some(block) => _ = node.scan(walk, job, block),
                None => walk.guess(slot, site),
            },
            None => {
                let steps = walk.plans.element(self.element, true);
                walk.scan(steps, slot, site);
            }
        }
    }

    /// Follows a table that has its one element in place, which is `value` from its control pointer on.
    fn follow_small<'a>(&'a self, walk: &mut Walk<'a>, value: &[u8], step: &Step, site: Site) -> bool {
        match &self.node {
            Some(node) => node
                .at(walk, walk.word(value, 0))
                .is_some_and(|block| walk.hold(site, self, block, step.shown_as, [0; 4])),
            None => {
                let steps = walk.plans.element(self.element, true);
                walk.scan(steps, &value[..value.len().min(self.stride as usize)], site);
                true
            }
        }
    }
}

impl Tracer for Table {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let value = &outer[step.offset as usize..];
        if let Some([start, control, slots, capacity]) = self.locate(walk, value) {
            let block = walk.storage_at(start, slots + capacity * self.stride - start);
            return block
                .is_some_and(|block| walk.hold(site, self, block, step.shown_as, [control, slots, capacity, 0]));
        }
        // The lowest bit of the size is a flag.
        let is_single = |size| walk.word(value, self.capacity) == 1 && walk.word(value, size) >> 1 != 0;
        match value.get(self.control as usize..).filter(|_| self.size_if_small.is_some_and(is_single)) {
            Some(element) => self.follow_small(walk, element, step, site),
            None => walk.word(value, self.capacity) == 0,
        }
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let [control, slots, capacity, _] = job.words;
        if let (Some(node), 0) = (&self.node, capacity) {
            node.scan(walk, job, job.block);
            return;
        }
        let memory = walk.program.memory;
        let Some((_, site)) = walk.enter_part(job, job.block) else { return };
        let (Some(controls), Some(slots)) =
            (memory.bytes(control, capacity), memory.bytes(slots, capacity * self.stride))
        else {
            return;
        };
        walk.record_fill(job.block, controls.iter().filter(|&&byte| byte & VACANT == 0).count() as u64, capacity);
        for (slot, _) in slots.chunks_exact(self.stride as usize).zip(controls).filter(|(_, byte)| **byte & VACANT == 0)
        {
            self.scan_slot(walk, job, slot, site);
        }
    }

    fn evidence(&self, walk: &mut Walk, value: &[u8]) -> Option<u32> {
        self.locate(walk, value).map(|_| 1).or((walk.word(value, self.capacity) <= 1).then_some(0))
    }
}

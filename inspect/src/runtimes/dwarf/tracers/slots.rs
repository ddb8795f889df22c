//! The slots of a hash table with open addressing, as Abseil's and Boost's have them.

use super::node::Node;
use crate::debuginfo::Die;
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::plan::{Plans, Ty};
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

/// What is in each full slot of a table: an element, or a pointer to one.
pub struct Slots {
    element: Ty,
    /// The size of a slot.
    pub stride: u64,
    /// What each slot points to, if it does not have its element in it.
    pub node: Option<Node>,
}

impl Slots {
    pub fn new(plans: &mut Plans, element: Die, has_nodes: bool) -> Option<Self> {
        let stride = if has_nodes { plans.word_size() } else { plans.info.size_of(element)?.max(1) };
        let node = if has_nodes { Some(Node::behind(plans, 0, element, true)?) } else { None };
        Some(Self { element: plans.ty(element), stride, node })
    }

    /// Scans the element that is in `slot` itself.
    pub fn scan_in_place(&self, walk: &mut Walk, slot: &[u8], site: Site) {
        let steps = walk.plans.element(self.element, true);
        walk.scan(steps, slot, site);
    }

    /// Scans the `capacity` slots at `address`, in the job's block. `is_full` says which have an element.
    pub fn scan(&self, walk: &mut Walk, job: &Job, address: u64, capacity: u64, is_full: impl Fn(usize) -> bool) {
        let Some(slots) = walk.program.memory.bytes(address, capacity * self.stride) else { return };
        let Some((_, site)) = walk.enter_part(job, job.block) else { return };
        walk.record_fill(job.block, (0..capacity as usize).filter(|&index| is_full(index)).count() as u64, capacity);
        for (_, slot) in slots.chunks_exact(self.stride as usize).enumerate().filter(|&(index, _)| is_full(index)) {
            match &self.node {
                Some(node) => match node.at(walk, walk.word(slot, 0)) {
                    Some(block) => _ = node.scan(walk, job, block),
                    None => walk.guess(slot, site),
                },
                None => {
                    let steps = walk.plans.element(self.element, true);
                    walk.place(site, slot, self.element, Held::Elements { is_map: true });
                    walk.scan_value(steps, slot, site);
                }
            }
        }
    }
}

//! The tree behind Abseil's `btree_map` and `btree_set`. Its nodes have no fields, so their layout is worked out here.
//!
//! A node has its parent's address, four bytes of counts, and its slots. An internal one then has its children.

use super::{Tracer, boxed};
use crate::allocators::BlockId;
use crate::debuginfo::Entry;
use crate::process::Address;
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

/// A node has as many slots as fit in this size, but not fewer than [`LEAST_SLOTS`].
const TARGET_NODE_SIZE: u64 = 256;
const LEAST_SLOTS: u64 = 4;
/// The places among a node's counts of its length, and of its capacity, which is 0 in an internal node.
const LENGTH: usize = 2;
const CAPACITY: usize = 3;

struct Tree {
    root: u64,
    element: Ty,
    stride: u64,
    /// Where the slots start in a node, and how many a full one has.
    slots: u64,
    capacity: u64,
}

/// What the counts of one node say.
struct Counts {
    length: u64,
    capacity: u64,
    /// Where its children start, if it is internal.
    children: Option<u64>,
}

/// Abseil's `btree`.
pub fn tree(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let (info, element) = (plans.info, super::value_type(plans, record)?);
    let (stride, slots) =
        (info.size_of(element)?.max(1), (plans.word_size() + 4).next_multiple_of(info.alignment_of(element)));
    // Older versions wrap the root in a tuple with the comparator.
    let root = info.field(record, &["root_"]).filter(|root| info.size_of(root.type_die) == Some(plans.word_size()))?;
    let capacity = (TARGET_NODE_SIZE.saturating_sub(slots) / stride).max(LEAST_SLOTS);
    boxed(Tree { root: root.offset, element: plans.ty(element), stride, slots, capacity })
}

impl Tree {
    fn node(&self, walk: &mut Walk, address: Address) -> Option<(BlockId, Counts)> {
        let word = walk.word_size();
        let counts = walk.program.memory.bytes(address.checked_add(word)?, 4)?;
        let (length, is_internal) = (u64::from(counts[LENGTH]), counts[CAPACITY] == 0);
        let capacity = if is_internal { self.capacity } else { counts[CAPACITY].into() };
        let end = capacity.checked_mul(self.stride)?.checked_add(self.slots)?.checked_next_multiple_of(word)?;
        let size = if is_internal { end.checked_add((capacity + 1) * word)? } else { end };
        let block = (length <= capacity && capacity <= self.capacity).then(|| walk.storage_at(address, size))??;
        Some((block, Counts { length, capacity, children: is_internal.then_some(end) }))
    }
}

impl Tracer for Tree {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let root = walk.word(outer, step.offset + self.root);
        self.node(walk, root).is_some_and(|(block, _)| walk.hold(site, self, block, step.shown_as, [root, 0, 0, 0]))
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let (mut nodes, steps, word) = (vec![job.words[0]], walk.plans.element(self.element, true), walk.word_size());
        while let Some(address) = nodes.pop() {
            let Some((block, Counts { length, capacity, children })) = self.node(walk, address) else {
                walk.guess_for(job, address);
                continue;
            };
            let Some((bytes, site)) = walk.enter_part(job, block) else { continue };
            walk.record_fill(block, length, capacity);
            let values = &bytes[self.slots as usize..][..(length * self.stride) as usize];
            walk.place(site, values, self.element, Held::Elements { is_map: true });
            walk.scan_values(steps, values, self.stride, site);
            nodes.extend(
                children
                    .into_iter()
                    .flat_map(|first| (0..=length).map(move |child| first + child * word))
                    .map(|at| walk.word(bytes, at)),
            );
        }
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], _look: Look) -> Option<u32> {
        Some(self.node(walk, walk.word(value, self.root)).is_some().into())
    }
}

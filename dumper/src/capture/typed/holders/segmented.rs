//! `std::deque`: a map of pointers to segments of equal size.

use super::super::paths::Path;
use super::super::plan::{Action, Plans, Step, Ty};
use super::super::walk::{Job, Site, Walk, word};
use super::{Holder, hold};
use crate::debuginfo::Entry;
use crate::process::Memory;

const SEGMENT_BYTES: u64 = 512;

struct Deque {
    map: u64,
    map_size: u64,
    /// The offsets of the first element's address and its slot in the map, and of the same for the end.
    ends: [u64; 4],
    element: Ty,
    stride: u64,
}

pub fn deque(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let info = plans.info;
    let offset = |path: &[&str]| Some(info.field(record, path)?.offset);
    let element = info.pointee(info.field(record, &["_M_start", "_M_cur"])?.type_die)?;
    let ends = [
        offset(&["_M_start", "_M_cur"])?,
        offset(&["_M_start", "_M_node"])?,
        offset(&["_M_finish", "_M_cur"])?,
        offset(&["_M_finish", "_M_node"])?,
    ];
    let stride = info.size_of(element).filter(|&size| size > 0)?;
    hold(Deque {
        map: offset(&["_M_map"])?,
        map_size: offset(&["_M_map_size"])?,
        ends,
        element: plans.ty(element),
        stride,
    })
}

impl Holder for Deque {
    fn follow(&'static self, walk: &mut Walk, outer: &[u8], step: &Step, site: Site) -> bool {
        let field = |offset| word(outer, step.offset + offset);
        let ends @ [_, first_slot, _, last_slot] = self.ends.map(field);
        let map = walk.block_of(field(self.map), field(self.map_size).saturating_mul(Memory::WORD));
        let map =
            map.filter(|&map| [first_slot, last_slot].iter().all(|slot| walk.program.blocks.range(map).contains(slot)));
        map.is_some_and(|map| walk.hold(site, self, map, step.shown_as, ends))
    }

    fn scan(&'static self, walk: &mut Walk, job: &Job) {
        let ([first, first_slot, end, last_slot], capacity) = (job.words, (SEGMENT_BYTES / self.stride).max(1));
        if walk.enter_part(job, job.block).is_none() {
            return;
        }
        let steps = walk.plans.plan(self.element).steps;
        for slot in (first_slot..=last_slot).step_by(Memory::WORD as usize) {
            let start = walk.program.memory.word(slot).unwrap_or(0);
            let Some(block) = walk.block_of(start, capacity * self.stride) else { continue };
            let Some((bytes, site)) = walk.enter_part(job, block) else { continue };
            let from = if slot == first_slot { first.wrapping_sub(start) } else { 0 };
            let until = if slot == last_slot { end.wrapping_sub(start) } else { capacity * self.stride };
            match bytes.get(from as usize..until as usize) {
                Some(values) => {
                    walk.record_fill(block, (until - from) / self.stride, capacity);
                    walk.scan_each(steps, values, self.stride, Site { path: Path::ITEMS, ..site });
                }
                None => walk.guess(bytes, site),
            }
        }
    }
}

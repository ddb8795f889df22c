//! `std::deque`: a map of pointers to segments of equal size.

use super::{Tracer, boxed};
use crate::allocators::BlockId;
use crate::debuginfo::Entry;
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

/// How a deque keeps its map and its ends, with the offsets of those fields.
enum Layout {
    /// libstdc++: the map and its length; the first element's address and its slot in the map; and the same for the end.
    Cursors { map: u64, map_size: u64, ends: [u64; 4] },
    /// libc++: the map's start, its slots in use, its end; the first element's index; and the length.
    Counts,
}

struct Deque {
    layout: Layout,
    /// Elements in a segment.
    capacity: u64,
    element: Ty,
    stride: u64,
}

pub fn deque(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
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
    let layout = Layout::Cursors { map: offset(&["_M_map"])?, map_size: offset(&["_M_map_size"])?, ends };
    boxed(Deque { layout, capacity: (512 / stride).max(1), element: plans.ty(element), stride })
}

pub fn libcxx_deque(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let element = *plans.info.parameters(record).first()?;
    let stride = plans.info.size_of(element).filter(|&size| size > 0)?;
    boxed(Deque { layout: Layout::Counts, capacity: (4096 / stride).max(16), element: plans.ty(element), stride })
}

impl Deque {
    /// The map; and its first slot in use, how many are, the index of the first element, and the length.
    fn locate(&self, walk: &mut Walk, value: &[u8]) -> Option<(BlockId, [u64; 4])> {
        let (size, field) = (walk.word_size(), |offset| walk.word(value, offset));
        let (map, bytes, slots, first, length) = match self.layout {
            Layout::Cursors { map, map_size, ends } => {
                let [first, first_slot, end, last_slot] = ends.map(field);
                let index = |at: u64, slot| Some(at.checked_sub(walk.program.memory.word(slot)?)? / self.stride);
                let whole = (last_slot.checked_sub(first_slot)? / size).checked_mul(self.capacity)?;
                let first = index(first, first_slot)?;
                let length = whole.checked_add(index(end, last_slot)?)?.checked_sub(first)?;
                (field(map), field(map_size).checked_mul(size)?, first_slot..last_slot + size, first, length)
            }
            Layout::Counts => {
                let [map, begin, end, map_end, first, length] = std::array::from_fn(|index| field(index as u64 * size));
                (map, map_end.checked_sub(map)?, begin..end, first, length)
            }
        };
        let (block, count) = (walk.storage_at(map, bytes)?, slots.end.checked_sub(slots.start)? / size);
        (slots.start >= map && slots.end <= map + bytes).then_some((block, [slots.start, count, first, length]))
    }
}

impl Tracer for Deque {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let found = self.locate(walk, &outer[step.offset as usize..]);
        found.is_some_and(|(map, words)| walk.hold(site, self, map, step.shown_as, words))
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let [first_slot, slots, first, length] = job.words;
        if walk.enter_part(job, job.block).is_none() {
            return;
        }
        let steps = walk.plans.plan(self.element).steps;
        for slot in 0..slots {
            let start = walk.program.memory.word(first_slot + slot * walk.word_size()).unwrap_or(0);
            let Some(block) = walk.storage_at(start, self.capacity.saturating_mul(self.stride)) else { continue };
            let Some((bytes, site)) = walk.enter_part(job, block) else { continue };
            let [from, until] = [first, first.saturating_add(length)]
                .map(|index| index.saturating_sub(slot * self.capacity).min(self.capacity));
            walk.record_fill(block, until - from, self.capacity);
            let values = &bytes[(from * self.stride) as usize..(until * self.stride) as usize];
            walk.place(site, values, self.element, Held::At(Path::ITEMS));
            walk.scan_values(steps, values, self.stride, Site { path: Path::ITEMS, ..site });
        }
    }
}

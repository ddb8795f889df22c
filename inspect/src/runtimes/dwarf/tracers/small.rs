//! Vectors that keep a few elements in place: Abseil's `InlinedVector`, Boost's `small_vector`, LLVM's `SmallVector`.

use super::vector::Vector;
use super::{Tracer, boxed};
use crate::debuginfo::{Die, Entry, Member};
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Site, Walk, number};

struct Small {
    pointer: u64,
    /// The offsets and widths of the length and the capacity.
    length: (u64, u64),
    capacity: (u64, u64),
    /// Whether the lowest bit of the length says that the elements are on the heap.
    has_flag: bool,
    /// Where the elements are while they are in place.
    inline: u64,
    element: Ty,
    stride: u64,
    /// Scans the elements on the heap.
    spilled: Vector,
}

fn small(
    plans: &mut Plans,
    element: Die,
    [pointer, length, capacity]: [Member; 3],
    has_flag: bool,
) -> Option<Box<dyn Tracer>> {
    let (info, ty) = (plans.info, plans.ty(element));
    let place = |member: Member| Some((member.offset, info.size_of(member.type_die)?.min(8)));
    let (length, capacity, stride) = (place(length)?, place(capacity)?, info.size_of(element)?.max(1));
    let after_counts = (length.0 + length.1).max(capacity.0 + capacity.1).next_multiple_of(info.alignment_of(element));
    let inline = if has_flag { pointer.offset } else { after_counts };
    boxed(Small {
        pointer: pointer.offset,
        length,
        capacity,
        has_flag,
        inline,
        element: ty,
        stride,
        spilled: Vector::of(ty, stride),
    })
}

/// The storage of Abseil's `InlinedVector`. An allocator that has state would come before the length.
pub fn inlined_vector(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let [pointer, length, capacity] =
        ["allocated_data", "metadata_", "allocated_capacity"].map(|name| plans.info.field(record, &[name]));
    let length = length.filter(|length| plans.info.size_of(length.type_die) == Some(plans.word_size()))?;
    small(plans, plans.info.pointee(pointer?.type_die)?, [pointer?, length, capacity?], true)
}

/// A vector whose pointer, length and capacity have these `names`, and whose own elements follow them, if it has any.
pub fn with_fields(plans: &mut Plans, record: &Entry, names: [&str; 3]) -> Option<Box<dyn Tracer>> {
    let [pointer, length, capacity] = names.map(|name| plans.info.field(record, &[name]));
    let pointee = plans.info.pointee(pointer?.type_die).filter(|&die| plans.info.resolve(die).is_some());
    small(plans, pointee.or(plans.info.parameters(record).first().copied())?, [pointer?, length?, capacity?], false)
}

impl Tracer for Small {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let Some(value) = step.bytes_in(outer) else { return false };
        let (word, capacity) = (number(value, self.length), number(value, self.capacity));
        let length = if self.has_flag { word >> 1 } else { word };
        let room = step.size.saturating_sub(self.inline) / self.stride;
        if if self.has_flag { word & 1 == 1 } else { capacity > room } {
            let storage = capacity.checked_mul(self.stride).filter(|_| length <= capacity);
            let block = storage.and_then(|size| walk.storage_at(walk.word(value, self.pointer), size));
            return block
                .is_some_and(|block| walk.hold(site, &self.spilled, block, step.shown_as, [capacity, length, 0, 0]));
        }
        if (1..=room).contains(&length) {
            let site = Site { path: walk.plans.paths.join(site.path, Path::ITEMS), ..site };
            let steps = walk.plans.plan(self.element).steps;
            walk.scan_each(steps, &value[self.inline as usize..][..(length * self.stride) as usize], self.stride, site);
        }
        length <= room
    }
}

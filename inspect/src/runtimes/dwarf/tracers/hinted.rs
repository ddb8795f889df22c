//! A pointer to an array whose element and length a hint has given.

use super::Tracer;
use super::pointer::Pointer;
use super::values::{Extent, Values};
use crate::graph::Aim;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Sibling, Step, Ty};
use crate::runtimes::dwarf::walk::{Claim, Fit, Form, Job, Priority, Site, Source, Trust, Walk};
use heapstats_format::Strength;

struct Array {
    element: Ty,
    /// Whether the array has pointers to its elements, rather than the elements themselves.
    of_pointers: bool,
    /// Without a length the array fills its block.
    length: Option<Sibling>,
}

/// The tracer of a pointer to one `ty`.
pub fn hinted_pointer(ty: Ty) -> Box<dyn Tracer> {
    Box::new(Pointer::plain(Some(ty), Strength::Owning))
}

/// The tracer of a pointer to an array.
pub fn hinted_array(element: Ty, of_pointers: bool, length: Option<Sibling>) -> Box<dyn Tracer> {
    Box::new(Array { element, of_pointers, length })
}

impl Array {
    fn stride(&self, walk: &mut Walk) -> u64 {
        if self.of_pointers { walk.word_size() } else { walk.plans.plan(self.element).size.max(1) }
    }
}

impl Tracer for Array {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let (address, blocks) = (walk.word(outer, step.offset), walk.program.blocks);
        let Some(block) = blocks.find(address) else { return false };
        let capacity = (blocks.range(block).end - address) / self.stride(walk);
        let length = self.length.and_then(|length| length.read(outer, step.offset));
        if length.is_some_and(|length| length > capacity) {
            return false;
        }
        walk.refer(site, block, Claim::Pointer(Strength::Owning), Aim::Whole);
        walk.name(block, self.element, if self.of_pointers { Form::Pointers } else { Form::Array }, Fit::Likely);
        if self.of_pointers {
            let words = [address, length.unwrap_or(capacity), 0, 0];
            walk.schedule(
                Priority::Pointed,
                Job { tracer: self, block, shown_as: self.element, trust: Trust::Doubtful, words },
            );
        } else {
            let extent = length.map_or(Extent::Filling(None), Extent::Exactly);
            Values { block, address, ty: self.element, extent }.schedule(walk, Priority::Pointed, Trust::Doubtful);
        }
        true
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let ([address, length, ..], word) = (job.words, walk.word_size());
        let Some(bytes) = walk.program.memory.bytes(address, length * word) else { return };
        let site = Site { source: Source::Block(job.block), path: Path::ITEMS, trust: job.trust };
        if walk.coverage.add(job.block, address..address + length * word) {
            let pointer = Pointer::plain(Some(self.element), Strength::Owning);
            bytes
                .chunks_exact(word as usize)
                .for_each(|value| _ = pointer.follow_from(walk, value, self.element, None, site));
        }
    }
}

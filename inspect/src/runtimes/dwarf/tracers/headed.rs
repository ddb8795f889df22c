//! A generic Rust struct that is one pointer to a header, behind which its elements lie.

use super::values::{Extent, Values};
use super::{Tracer, boxed};
use crate::debuginfo::{Die, Entry};
use crate::runtimes::dwarf::plan::field_words::{self, Meaning};
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Fit, Form, Job, Priority, Site, Trust, Walk, number};

struct Headed {
    /// Where the elements start.
    offset: u64,
    /// The offset and width of the header's length.
    length: (u64, u64),
    /// The same of its capacity, if it has one.
    capacity: Option<(u64, u64)>,
    element: Ty,
}

pub fn recognise(plans: &mut Plans, record: &Entry, element: Die) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let pointer = info.find_member(record, |member| info.pointee(member.type_die).is_some())?;
    let header = info.resolve(info.pointee(pointer.type_die)?).filter(|header| !header.name.contains('<'))?;
    let field = |meaning| {
        let member =
            info.members(&header).into_iter().find(|member| field_words::rank(member.name, &[meaning]).is_some())?;
        Some((member.offset, info.size_of(member.type_die)?.min(8)))
    };
    boxed(Headed {
        offset: header.size?.next_multiple_of(info.alignment_of(element)),
        length: field(Meaning::Length)?,
        capacity: field(Meaning::Capacity),
        element: plans.ty(element),
    })
}

impl Tracer for Headed {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let (start, blocks) = (walk.word(outer, step.offset), walk.program.blocks);
        let stride = walk.plans.plan(self.element).size;
        let header = walk.program.memory.bytes(start, self.offset).unwrap_or_default();
        let end = |count| number(header, count).saturating_mul(stride).saturating_add(self.offset);
        // The pointer may be a stale one, so the header must agree with its block.
        let block = blocks.find(start).filter(|&block| {
            let is_whole = self.capacity.is_none_or(|capacity| blocks.fits(block, end(capacity)));
            blocks.range(block).start == start && end(self.length) <= blocks.size(block) && is_whole
        });
        block.is_some_and(|block| walk.hold(site, self, block, step.shown_as, [start, 0, 0, 0]))
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let length = walk.program.memory.bytes(job.words[0], self.offset).map(|header| number(header, self.length));
        walk.name(job.block, job.shown_as, Form::Plain, Fit::Likely);
        let values = Values {
            block: job.block,
            address: job.words[0] + self.offset,
            ty: self.element,
            extent: Extent::Filling(length),
        };
        values.schedule(walk, Priority::Pointed, Trust::Doubtful);
    }
}

//! A generic Rust struct that is one pointer to a header, behind which its elements lie.

use super::values::{Extent, Values};
use super::{Tracer, boxed};
use crate::debuginfo::{Die, Entry};
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Fit, Form, Job, Priority, Site, Trust, Walk, number};

struct Headed {
    /// Where the elements start.
    offset: u64,
    /// The offset and width of the header's length.
    length: (u64, u64),
    element: Ty,
}

pub fn recognise(plans: &mut Plans, record: &Entry, element: Die) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let pointer = info.find_member(record, |member| info.pointee(member.type_die).is_some())?;
    let header = info.resolve(info.pointee(pointer.type_die)?).filter(|header| !header.name.contains('<'))?;
    let length =
        info.members(&header).into_iter().find(|member| ["len", "length"].contains(&member.name.trim_matches('_')))?;
    boxed(Headed {
        offset: header.size?.next_multiple_of(info.alignment_of(element)),
        length: (length.offset, info.size_of(length.type_die)?.min(8)),
        element: plans.ty(element),
    })
}

impl Tracer for Headed {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let (start, blocks) = (walk.word(outer, step.offset), walk.program.blocks);
        let block = blocks
            .find(start)
            .filter(|&block| blocks.range(block).start == start && blocks.range(block).end - start >= self.offset);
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

//! The table behind Rust's `HashMap` and `HashSet`: buckets that grow down from the control bytes.

use super::{Tracer, boxed};
use crate::allocators::BlockId;
use crate::debuginfo::{Entry, UNKNOWN};
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Job, Site, Trust, Walk};

/// A control byte with this bit marks a bucket that is empty or vacated.
const VACANT: u8 = 0x80;

struct Table {
    control: u64,
    mask: u64,
    items: u64,
    element: Ty,
    stride: u64,
}

pub fn table(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let (info, element) = (plans.info, *plans.info.parameters(record).first()?);
    let [control, mask, items] = ["ctrl", "bucket_mask", "items"].map(|name| Some(info.field(record, &[name])?.offset));
    boxed(Table {
        control: control?,
        mask: mask?,
        items: items?,
        element: plans.ty(element),
        stride: info.size_of(element)?,
    })
}

impl Table {
    /// The block, the offset of the control bytes in it, and the number of buckets.
    fn locate(&self, walk: &Walk, value: &[u8]) -> Option<(BlockId, u64, u64)> {
        let control = walk.word(value, self.control);
        let block = walk.program.blocks.find(control)?;
        let range = walk.program.blocks.range(block);
        let buckets = match walk.word(value, self.mask) {
            UNKNOWN => 1 << (control - range.start).checked_div(self.stride)?.checked_ilog2()?,
            mask => mask + 1,
        };
        let padding = (control - range.start).checked_sub(buckets.checked_mul(self.stride)?)?;
        (buckets.is_power_of_two() && padding < 128 && buckets < range.end - control).then_some((
            block,
            control - range.start,
            buckets,
        ))
    }
}

impl Tracer for Table {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let value = &outer[step.offset as usize..];
        let Some((block, control, buckets)) = self.locate(walk, value) else { return false };
        walk.hold(site, self, block, step.shown_as, [control, buckets, walk.word(value, self.items), 0])
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let [control, buckets, items, _] = job.words;
        let Some((bytes, mut site)) = walk.enter_part(job, job.block) else { return };
        let (slots, controls) = bytes.split_at(control as usize);
        let controls = &controls[..buckets as usize];
        let full = controls.iter().filter(|&&byte| byte & VACANT == 0).count() as u64;
        walk.record_fill(job.block, full, buckets);
        // In the middle of a rehash the control bytes do not tell. If they do, that proves the type.
        if full != items && items != UNKNOWN {
            walk.guess(slots, site);
        } else if full > 0 {
            site.trust = Trust::Certain;
        }
        let steps = walk.plans.element(self.element, true);
        for (value, _) in
            slots.rchunks_exact(self.stride.max(1) as usize).zip(controls).filter(|(_, byte)| **byte & VACANT == 0)
        {
            walk.place(site, value, self.element, Held::Elements { is_map: true });
            walk.scan_value(steps, value, site);
        }
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], _look: Look) -> Option<u32> {
        self.locate(walk, value).map(|_| 1).or((walk.word(value, self.mask) == 0).then_some(0))
    }
}

//! `std::shared_ptr` and `std::weak_ptr`. They hold a control block, which holds the object or has it inside.

use super::super::paths::Path;
use super::super::plan::{Action, Plans, Step, Ty};
use super::super::walk::{Claim, Fit, Form, Site, Source, Trust, Walk, number, word};
use super::values::{Extent, Values};
use super::{Holder, hold};
use crate::debuginfo::Entry;
use crate::process::Memory;
use heapstats_format::Strength;

/// A control block starts with a vtable pointer and two 32-bit counts.
const HEADER: u64 = Memory::WORD + 8;

struct Shared {
    object: u64,
    control: u64,
    element: Option<Ty>,
    strong: bool,
}

pub fn recognise(plans: &mut Plans, record: &Entry, strong: bool) -> Option<Action> {
    let info = plans.info;
    let (object, control) = (info.field(record, &["_M_ptr"])?, info.field(record, &["_M_refcount"])?.offset);
    let element = info.pointee(object.type_die).filter(|&die| info.resolve(die).is_some()).map(|die| plans.ty(die));
    hold(Shared { object: object.offset, control, element, strong })
}

impl Holder for Shared {
    fn follow(&'static self, walk: &mut Walk, outer: &[u8], step: &Step, site: Site) -> bool {
        let (blocks, memory) = (walk.program.blocks, walk.program.memory);
        let (mut address, start) = (word(outer, step.offset + self.object), word(outer, step.offset + self.control));
        let Some((control, header)) = blocks.find(start).zip(memory.bytes(start, HEADER)) else { return false };
        if walk.program.modules.position(word(header, 0)).is_none() {
            return false;
        }
        let owners = number(header, (Memory::WORD, 4));
        walk.refer(
            site,
            control,
            if self.strong { Claim::Owner(owners) } else { Claim::Pointer(Strength::Borrowed) },
            false,
        );
        if !walk.cover.add(control, start..start + HEADER) {
            return true;
        }
        let mut element = self.element;
        if owners > 0
            && element.is_some_and(|ty| walk.plans.plan(ty).polymorphic)
            && let Some((class, start)) = walk.dynamic_class(address)
        {
            (element, address) = (Some(class), start);
        }
        let range = blocks.range(control);
        let size = element.map_or(0, |ty| walk.plans.plan(ty).size);
        let is_inside = range.contains(&address)
            && address - start <= HEADER.max(64)
            && blocks.fits(range.end - start, (address - start + size).next_multiple_of(Memory::WORD));
        match element {
            Some(ty) if is_inside => {
                walk.name(control, ty, Form::Plain, Fit::Exact);
                if owners > 0 {
                    let (urgency, trust) = walk.judge(site);
                    Values { block: control, address, ty, extent: Extent::One }.schedule(walk, urgency, trust);
                } else {
                    walk.cover.add_whole(control);
                }
            }
            // It points at a member of the object, or at nothing known: the control block's own class says more.
            _ if range.contains(&address) => {
                walk.dynamic_class(start).into_iter().for_each(|(class, _)| super::scan_inferred(walk, control, class))
            }
            _ => {
                walk.name(control, step.shown_as, Form::Plain, Fit::Exact);
                let site = Site { source: Source::Block(control), path: Path::EMPTY, trust: Trust::Certain };
                if owners > 0 {
                    super::pointer::Pointer::owning(element).follow_from(
                        walk,
                        &address.to_le_bytes(),
                        step.shown_as,
                        None,
                        site,
                    );
                }
            }
        }
        true
    }
}

//! `std::shared_ptr` and `std::weak_ptr`. They hold a control block, which holds the object or has it inside.

use super::values::{Extent, Values};
use super::{Tracer, boxed};
use crate::debuginfo::{Entry, Member};
use crate::graph::Aim;
use crate::runtimes::dwarf::arenas::LEAST_CHUNK;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Claim, Fit, Form, Site, Source, Trust, Walk, number};
use heapstats_format::Strength;

struct Shared {
    object: u64,
    control: u64,
    element: Option<Ty>,
    strong: bool,
    /// A control block starts with a vtable pointer and two counts of this width.
    count_width: u64,
    /// libc++ counts from -1.
    uncounted: u64,
}

/// libstdc++'s `shared_ptr` if it is `strong`, or else its `weak_ptr`.
pub fn recognise(plans: &mut Plans, record: &Entry, strong: bool) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let (object, control) = (info.field(record, &["_M_ptr"])?, info.field(record, &["_M_refcount"])?.offset);
    boxed(Shared {
        object: object.offset,
        control,
        element: element(plans, object),
        strong,
        count_width: 4,
        uncounted: 0,
    })
}

/// libc++'s `shared_ptr` if it is `strong`, or else its `weak_ptr`.
pub fn of_libcxx(plans: &mut Plans, record: &Entry, strong: bool) -> Option<Box<dyn Tracer>> {
    let (object, word) = (plans.info.field(record, &["__ptr_"])?, plans.word_size());
    boxed(Shared { object: 0, control: word, element: element(plans, object), strong, count_width: word, uncounted: 1 })
}

fn element(plans: &mut Plans, object: Member) -> Option<Ty> {
    plans.info.pointee(object.type_die).filter(|&die| plans.info.resolve(die).is_some()).map(|die| plans.ty(die))
}

impl Tracer for Shared {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let (blocks, memory) = (walk.program.blocks, walk.program.memory);
        let (mut address, start) =
            (walk.word(outer, step.offset + self.object), walk.word(outer, step.offset + self.control));
        let header_size = walk.word_size() + 2 * self.count_width;
        let Some((control, header)) = blocks.find(start).zip(memory.bytes(start, header_size)) else { return false };
        if walk.program.modules.id_at(walk.word(header, 0)).is_none() {
            return false;
        }
        // `allocate_shared` may put the control block into an arena's chunk.
        let class = (blocks.size(control) >= LEAST_CHUNK).then(|| walk.dynamic_class(start)).flatten();
        let size = class.map(|(class, _)| walk.plans.plan(class).size);
        let Some(control) = size.map_or(Some(control), |size| walk.storage_at(start, size)) else { return false };
        if start != blocks.range(control).start {
            return false;
        }
        let owners = u64::from((number(header, (walk.word_size(), 4)) + self.uncounted) as u32);
        walk.refer(
            site,
            control,
            if self.strong { Claim::Owner(owners) } else { Claim::Pointer(Strength::Borrowed) },
            Aim::Whole,
        );
        if !walk.coverage.add(control, start..start + header_size) {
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
            && address - start <= 64
            && blocks.fits(control, (address - range.start + size).next_multiple_of(walk.word_size()));
        match element {
            Some(ty) if is_inside => {
                walk.name(control, ty, Form::Plain, Fit::Exact);
                if owners > 0 {
                    let (priority, trust) = walk.judge(site);
                    Values { block: control, address, ty, extent: Extent::One }.schedule(walk, priority, trust);
                } else {
                    walk.coverage.add_whole(control);
                }
            }
            // It points at a member of the object, or at nothing known: the control block's own class says more.
            _ if range.contains(&address) => {
                if let Some((class, _)) = walk.dynamic_class(start) {
                    super::scan_as(walk, control, 0, class, Fit::Likely);
                }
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

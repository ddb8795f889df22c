//! A pointer whose type does not account for the block that it points into.

use super::{COUNTS, Kind};
use crate::allocators::BlockId;
use crate::debuginfo::Language;
use crate::process::{Address, Width};
use crate::runtimes::dwarf::plan::{Action, Step, Ty, has_pointers};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::tracers::values::{Extent, Values};
use crate::runtimes::dwarf::walk::{Fit, Form, Priority, Site, Trust, Walk};
use heapstats_format::Strength;

/// How many bytes of a header are searched for the size of its block.
const LONGEST_HEADER: u64 = 128;

impl Values {
    /// Has the values scanned if their type has pointers.
    ///
    /// Bytes that a plain pointer leads to may be anything, so they must not keep a better type from being scanned.
    pub(super) fn schedule_if_pointers(self, walk: &mut Walk, priority: Priority) {
        if !walk.plans.plan(self.ty).steps.is_empty() {
            self.schedule(walk, priority, Trust::Doubtful);
        }
    }
}

/// Names `block` after a `ty` that explains only a part of it.
pub fn name_part(walk: &mut Walk, block: BlockId, ty: Ty) {
    match walk.plans.plan(ty).is_byte {
        true => walk.name(block, ty, Form::Array, Fit::Bytes),
        false => walk.name(block, ty, Form::Part, Fit::Interior),
    }
}

/// Whether the `ty` at the start of `block` is a header, which knows how large the block is, and no first element.
fn is_header(walk: &mut Walk, block: BlockId, ty: Ty) -> bool {
    let (blocks, range, plan) = (walk.program.blocks, walk.program.blocks.range(block), walk.plans.plan(ty));
    let is_size = |size: u64| size >= 4 * plan.size && blocks.fits(block, size);
    let mut knows_size = false;
    walk.program.memory.for_each_word(range.start..range.start + plan.size.min(LONGEST_HEADER), |_, word| {
        knows_size |= [word, word.wrapping_add(plan.size), word.wrapping_sub(range.start)].into_iter().any(is_size);
    });
    knows_size && plan.size > walk.word_size() && has_pointers(plan.steps)
}

/// Whether `ty` is nothing but pointers to its own kind: the link of an intrusive list, which lies inside each item.
///
/// C also makes arrays of those, for hash tables. A single pointer is rather the link of a free list.
fn is_link(walk: &mut Walk, ty: Ty) -> bool {
    let plan = walk.plans.plan(ty);
    let links = plan.steps.iter().filter(|step| points_at(step, ty));
    let may_be_bucket = plan.language == Language::C && plan.size > walk.word_size();
    !may_be_bucket && links.map(|step| step.size).sum::<u64>() == plan.size
}

/// Whether `step` is a pointer to a `ty`, or an `Option` of one.
fn points_at(step: &Step, ty: Ty) -> bool {
    match step.action {
        Action::Trace(tracer) => tracer.pointee() == Some(ty),
        Action::Choose { variants, .. } => {
            variants.iter().flat_map(|variant| variant.1).any(|step| points_at(step, ty))
        }
        _ => false,
    }
}

/// Scans a block that is larger than the type that points at it: an array, a struct that embeds it, or an arena.
pub(super) fn scan_inexact(
    walk: &mut Walk,
    kind: Kind,
    block: BlockId,
    address: Address,
    ty: Ty,
    length: Option<u64>,
    site: Site,
) {
    let (range, plan) = (walk.program.blocks.range(block), walk.plans.plan(ty));
    let room = range.end - address;
    if plan.size == 0 || plan.size > room || walk.is_exact(block) {
        return;
    }
    // An element of what is only taken for an array may be any bytes, and must fit to be believed.
    if site.may_be_leftover() && has_pointers(plan.steps) {
        let first = walk.program.memory.bytes(address, plan.size);
        if first.and_then(|first| walk.fitting(plan.steps, first, Look::NEAR)).is_none() {
            return;
        }
    }
    let blocks = walk.program.blocks;
    let fills = |bytes: u64| blocks.fits(block, bytes.saturating_add(address - range.start));
    let at_start = address == range.start;
    let has_exact_length = length.is_some_and(|length| fills(length.saturating_mul(plan.size)));
    let is_array_sized =
        at_start && fills(room / plan.size * plan.size) && (has_exact_length || !walk.is_common_header(ty));
    // `new T[n]` puts n before elements that have a destructor.
    let cookie = walk.program.memory.word(address.wrapping_sub(walk.word_size())).filter(|&count| {
        plan.language == Language::Cpp
            && (1..=16).contains(&(address - range.start))
            && count > 1
            && count.checked_mul(plan.size).is_some_and(fills)
    });
    if let Some(count) = cookie {
        walk.name(block, ty, Form::Array, Fit::Likely);
        return Values { block, address, ty, extent: Extent::Exactly(count) }
            .schedule_if_pointers(walk, Priority::Pointed);
    }
    let outer = match plan.language {
        _ if plan.steps.is_empty() || plan.tail.is_some() || is_array_sized && length.is_some() => None,
        Language::Rust => {
            if at_start {
                walk.erased_type(block)
            } else {
                None
            }
        }
        _ => walk.embedder(ty, block, address),
    };
    // A reference is to one value, which may as well be the first field of a struct.
    let may_be_array =
        is_array_sized && !plan.is_byte && !blocks.is_part(block) && kind != Kind::Plain(Strength::Borrowed);
    let is_behind_header = !plan.is_byte && fills(plan.size) && walk.program.has_header(block, address - range.start);
    let (mut values, mut priority) = (Values { block, address, ty, extent: Extent::One }, Priority::Pointed);
    if let Some(outer) = outer {
        let values = Values { address: range.start, ty: outer, ..values };
        let scan = |walk: &mut Walk| {
            walk.name(block, outer, Form::Plain, Fit::Likely);
            values.schedule_if_pointers(walk, priority);
        };
        // Rust's is told by its table of functions, and C's only by what fits.
        return if plan.language == Language::Rust { scan(walk) } else { walk.inferring(scan) };
    } else if at_start && plan.tail.is_some() || is_behind_header {
        let (priority, fit) = site.pointed();
        walk.name(block, ty, Form::Plain, fit);
        return values.schedule(walk, priority, Trust::Doubtful);
    } else if may_be_array && !is_header(walk, block, ty) && !is_link(walk, ty) {
        walk.name(block, ty, Form::Array, Fit::Elements);
        values.extent = Extent::Filling(length);
        // Among so many numbers of 32 bits, one would be the address of every leaked block.
        if plan.steps.is_empty() && walk.program.memory.width == Width::Narrow {
            walk.coverage.add_whole(block);
        }
    } else {
        match room - plan.size < walk.word_size() && address - range.start <= COUNTS * walk.word_size() && !plan.is_byte
        {
            true => walk.name(block, ty, Form::Plain, Fit::Interior),
            false => name_part(walk, block, ty),
        }
        priority = Priority::Interior;
    }
    values.schedule_if_pointers(walk, priority);
}

//! A pointer whose type does not account for the block that it points into.

use super::COUNTS;
use crate::allocators::BlockId;
use crate::debuginfo::Language;
use crate::process::{Address, Width};
use crate::runtimes::dwarf::plan::Ty;
use crate::runtimes::dwarf::tracers::values::{Extent, Values};
use crate::runtimes::dwarf::walk::{Fit, Form, Priority, Trust, Walk};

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

/// Scans a block that is larger than the type that points at it: an array, a struct that embeds it, or an arena.
pub fn scan_inexact(walk: &mut Walk, block: BlockId, address: Address, ty: Ty, length: Option<u64>) {
    let (range, plan) = (walk.program.blocks.range(block), walk.plans.plan(ty));
    let room = range.end - address;
    if plan.size == 0 || plan.size > room || walk.is_exact(block) {
        return;
    }
    let blocks = walk.program.blocks;
    let fills = |bytes: u64| blocks.fits(block, bytes.saturating_add(address - range.start));
    let (at_start, is_multiple) = (address == range.start, fills(room / plan.size * plan.size));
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
        _ if plan.steps.is_empty() || plan.tail.is_some() || at_start && is_multiple && length.is_some() => None,
        Language::Rust => {
            if at_start {
                walk.erased_type(block)
            } else {
                None
            }
        }
        _ => walk.embedder(ty, block, address),
    };
    let (mut values, mut priority) = (Values { block, address, ty, extent: Extent::One }, Priority::Pointed);
    if let Some(outer) = outer {
        walk.name(block, outer, Form::Plain, Fit::Likely);
        (values.address, values.ty) = (range.start, outer);
    } else if at_start && plan.tail.is_some() {
        walk.name(block, ty, Form::Plain, Fit::Start);
        return values.schedule(walk, priority, Trust::Doubtful);
    } else if at_start && is_multiple && !plan.is_byte {
        walk.name(block, ty, Form::Array, Fit::Interior);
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

//! What a pointer in memory says of the block that it points at.

use super::inexact::{name_part, scan_inexact};
use super::{COUNTS, Kind, Pointer, Target};
use crate::allocators::BlockId;
use crate::debuginfo::{Language, UNKNOWN};
use crate::graph::Aim;
use crate::process::Address;
use crate::runtimes::dwarf::journal::Record;
use crate::runtimes::dwarf::plan::{Plan, Plans, Step, Ty, has_pointers, read_tags};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::tracers::Tracer;
use crate::runtimes::dwarf::tracers::values::{Extent, Values};
use crate::runtimes::dwarf::walk::{
    self, Claim, Fit, Form, LEAST_BUFFER, Priority, Site, Source, Trust, Usual, Walk, number,
};
use crate::values::{Shape, Text};
use heapstats_format::Strength;
use std::ops::Range;

/// The low bits of an address may be a tag if they are below this.
const LOW_TAGS: u64 = 8;
/// The bytes of a doubly linked list's link, and the number of elements from which an array is long.
const LARGEST_LINK: u64 = 16;
const LONG_ARRAY: u64 = 64;

/// What the fields beside a pointer say.
#[derive(Clone, Copy)]
struct Beside {
    /// The length of the array that it may lead to.
    length: Option<u64>,
    tags: [u64; 2],
}

impl Tracer for Pointer {
    #[inline]
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let value = &outer[step.offset as usize..];
        if walk.word(value, self.offset) == 0 {
            return true;
        }
        let length =
            self.length.map(|(distance, width)| number(outer, (step.offset.wrapping_add_signed(distance), width)));
        let target = self.table.and_then(|distance| {
            let (blocks, address) = (walk.program.blocks, walk.word(value, 0));
            let block = blocks.find(address).filter(|&block| blocks.range(block).start == address)?;
            walk.type_by_table(walk.word(outer, step.offset.wrapping_add_signed(distance)), block)
        });
        let beside = Beside { length, tags: read_tags(self.tags, outer, step.offset) };
        match target {
            Some(ty) => walk.inferring(|walk| {
                Self { target: Target::One(ty), ..*self }.follow_with(walk, value, step.shown_as, beside, site)
            }),
            None => self.follow_with(walk, value, step.shown_as, beside, site),
        }
    }

    fn usual(&self, walk: &mut Walk, _: &Step, site: Site) -> Option<Usual> {
        let (Target::One(_), None) = (self.target, self.table) else { return None };
        let ((ty, _, header, size), Self { offset, mask, .. }) = (self.expected(walk, &[])?, *self);
        let (plan, is_carved) = (walk.plans.plan(ty), walk.program.blocks.are_carved());
        let claim = match self.kind {
            Kind::Unique | Kind::Counted => Claim::Owner(1),
            Kind::Plain(strength) if !(may_be_borne_out(plan) || is_carved && strength == Strength::Borrowed) => {
                Claim::Pointer(strength)
            }
            Kind::Plain(_) | Kind::Weak => return None,
        };
        if plan.polymorphic || plan.size == 0 || plan.size == 1 && (is_carved || !plan.is_byte) {
            return None;
        }
        let (priority, trust, fit) = believe(walk, site, claim, ty, false, |_| false);
        if fit == Fit::Bytes {
            let target = walk::Target::Bytes { offset, mask, longest: LEAST_BUFFER - 1 };
            return Some(Usual { target, claim, name: (ty, Form::Array, fit), scan: None });
        }
        let scan = (trust == Trust::Certain || !plan.steps.is_empty()).then_some((priority, trust));
        Some(Usual {
            target: walk::Target::Value { offset, mask, header, size },
            claim,
            name: (ty, Form::Plain, fit),
            scan,
        })
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], look: Look) -> Option<u32> {
        let address = walk.word(value, self.offset) & self.mask;
        let is_ignored = look.only_owners && matches!(self.kind, Kind::Plain(_));
        let expected = self.expected(walk, value).filter(|_| !is_ignored);
        let exact = expected.filter(|&(.., size)| walk.block_of(address, size).is_some());
        let is_dangling = address < 1 << 16 || address == u64::MAX;
        if let Some((ty, None, header, size)) = exact.filter(|_| look.depth > 0) {
            let steps = walk.plans.plan(ty).steps;
            let further = walk
                .program
                .memory
                .bytes(address + header, size - header)
                .and_then(|target| walk.fitting(steps, target, look.further()));
            return Some(further.map_or(0, |further| 1 + further));
        }
        if let Some((ty, None, 0, _)) = expected.filter(|_| look.depth > 0)
            && let Some(count) = fitting_with_tail(walk, address, ty, look)
        {
            return Some(count);
        }
        match self.kind {
            _ if exact.is_some() => Some(1),
            Kind::Unique | Kind::Counted if matches!(self.target, Target::One(ty) if walk.plans.plan(ty).language == Language::Rust) => {
                (address == 0 && self.kind == Kind::Unique || is_dangling && address > 0).then_some(0)
            }
            _ => (is_dangling
                || walk.program.untagged(address).is_some()
                || !walk.program.memory.bytes_from(address).is_empty())
            .then_some(0),
        }
    }

    fn text(&self, plans: &mut Plans) -> Option<Shape> {
        let word = plans.word_size();
        let (length, ends_at_nul) = match (self.target, self.kind) {
            (_, Kind::Weak) => return None,
            (Target::Slice(ty, length), _) if plans.plan(ty).is_byte => (Some((length as i64, word)), false),
            (Target::One(ty), _) if plans.plan(ty).is_byte => (self.length, plans.plan(ty).language != Language::Rust),
            // A view of a string.
            (Target::Unknown, Kind::Plain(Strength::Borrowed)) => (self.length, false),
            _ => return None,
        };
        let header = if self.kind == Kind::Counted { COUNTS * word } else { 0 };
        (length.is_some() || ends_at_nul).then_some(Shape::Text(Text {
            pointer: self.offset,
            header,
            length,
            ends_at_nul,
        }))
    }

    fn pointee(&self) -> Option<Ty> {
        if let Target::One(ty) = self.target { Some(ty) } else { None }
    }
}

/// Like [`Tracer::fitting`], for a pointer to a block that is a `ty` and then whole elements of its open array.
fn fitting_with_tail(walk: &mut Walk, address: Address, ty: Ty, look: Look) -> Option<u32> {
    let (plan, blocks) = (walk.plans.plan(ty), walk.program.blocks);
    let ((offset, element, _), block) = (plan.tail?, blocks.find(address)?);
    let range = blocks.range(block);
    let (element, room) = (walk.plans.plan(element), (range.end - range.start).checked_sub(offset)?);
    let is_whole = range.start == address
        && room >= element.size
        && blocks.fits(block, room - room.checked_rem(element.size)? + offset);
    let elements =
        walk.program.memory.bytes(address + offset, room).filter(|_| is_whole)?.chunks_exact(element.size as usize);
    // Any block can pass for bytes, so those count only inside something else that fits.
    if element.steps.is_empty() {
        return (look.depth == 1).then_some(1);
    }
    let further: Option<u32> = elements.take(2).map(|value| walk.fitting(element.steps, value, look.further())).sum();
    Some(1 + further?)
}

impl Pointer {
    /// The type pointed at, how many there are if it is a slice, their offset in the block, and the block's size.
    #[inline(always)]
    fn expected(&self, walk: &mut Walk, value: &[u8]) -> Option<(Ty, Option<u64>, u64, u64)> {
        let (ty, count) = match self.target {
            Target::Unknown | Target::Void | Target::Opaque => return None,
            Target::One(ty) | Target::Fitting(ty) => (ty, None),
            Target::Slice(ty, length) => (ty, Some(walk.word(value, length))),
            Target::Dynamic(vtable) => (walk.concrete_type(walk.word(value, vtable))?, None),
        };
        let size = walk.plans.plan(ty).size.checked_mul(count.unwrap_or(1))?;
        if !matches!(self.kind, Kind::Counted | Kind::Weak) {
            return Some((ty, count, 0, size));
        }
        let alignment = walk.plans.alignment(ty).max(walk.word_size());
        let header = (COUNTS * walk.word_size()).next_multiple_of(alignment);
        Some((ty, count, header, header.checked_add(size)?.checked_next_multiple_of(alignment)?))
    }

    /// Records what the pointer `value` refers to, and schedules the scan of its target. `length` is that of the array
    /// which it may lead to. Returns false if the pointer makes no sense.
    #[inline]
    pub fn follow_from(&self, walk: &mut Walk, value: &[u8], shown_as: Ty, length: Option<u64>, site: Site) -> bool {
        self.follow_with(walk, value, shown_as, Beside { length, tags: [0; 2] }, site)
    }

    /// Follows a pointer that leads to no block: to the rest of an arena's chunk, to a stack, to a mapping, or to nothing.
    #[inline]
    fn follow_elsewhere(&self, walk: &mut Walk, address: Address, length: Option<u64>, site: Site) {
        if let Some(rest) = walk.program.blocks.rest_around(address) {
            walk.refer(site, rest, Claim::Pointer(Strength::Guessed), Aim::Whole);
        } else if let (Source::Local(_), Target::One(ty), Kind::Plain(strength)) = (site.source, self.target, self.kind)
            && walk.program.stacks.iter().any(|stack| stack.live.contains(&address))
        {
            walk.locals.on_stacks.push((site, ty, address));
            walk.locals.borrowed.extend((strength == Strength::Borrowed).then_some(address));
        } else {
            let strength = if let Kind::Plain(strength) = self.kind { strength } else { Strength::Owning };
            walk.refer_to_mapping(site, address, length.unwrap_or(0), strength);
        }
    }

    #[inline]
    fn follow_with(&self, walk: &mut Walk, value: &[u8], shown_as: Ty, beside: Beside, site: Site) -> bool {
        let (word, blocks) = (walk.word(value, self.offset) & self.mask, walk.program.blocks);
        let Some((mut block, mut address)) = walk.program.untagged(word) else {
            // Elements are at least a byte each, so this is never too long.
            let length =
                if let Target::Slice(_, length) = self.target { Some(walk.word(value, length)) } else { beside.length };
            self.follow_elsewhere(walk, word, length.filter(|&length| length != UNKNOWN), site);
            return true;
        };
        let mut expected = self.expected(walk, value);
        if let Some((ty, None, 0, _)) = expected
            && address % LOW_TAGS != 0
            && (address - blocks.range(block).start < LOW_TAGS || walk.is_surveying())
        {
            address &= !(walk.plans.alignment(ty).min(LOW_TAGS).next_power_of_two() - 1);
            address = address.max(blocks.range(block).start);
        }
        let is_void_in_arena = matches!(self.target, Target::Void) && walk.is_surveying();
        if (is_void_in_arena
            || expected.is_some_and(|(ty, count, ..)| count.is_none() && walk.plans.plan(ty).polymorphic))
            && let Some((class, start)) =
                walk.dynamic_class(address).filter(|(_, start)| blocks.range(block).contains(start))
        {
            (expected, address) = (Some((class, None, 0, walk.plans.plan(class).size)), start);
        }
        match (self.kind, self.target, expected, beside.length) {
            (Kind::Plain(_), _, Some((_, Some(_), _, bytes)), _)
            | (Kind::Plain(_), _, Some((_, None, _, 1)), Some(bytes))
            | (Kind::Plain(Strength::Borrowed), Target::Unknown, _, Some(bytes)) => {
                walk.note_slice(site, block, address, bytes)
            }
            _ => {}
        }
        let fills = |block, size| address == blocks.range(block).start && blocks.fits(block, size);
        let is_believed = |&(ty, count, _, size): &(Ty, Option<u64>, u64, u64)| match self.target {
            Target::Fitting(_) => fills(block, size) || walk.plans.plan(ty).tail.is_some(),
            _ => size > 0 || count.is_some() || matches!(self.kind, Kind::Unique),
        };
        let Some((ty, count, header, size)) = expected.filter(is_believed) else {
            return self.follow_untyped(walk, block, address, beside.tags, site);
        };
        if walk.is_surveying() {
            block = walk.part_for(block, address, ty, count, size).unwrap_or(block);
        } else if blocks.are_carved()
            && count.is_none()
            && walk.plans.plan(ty).is_byte
            && blocks.find_untyped(address) != Some(block)
        {
            return self.follow_untyped(walk, block, address, beside.tags, site);
        }
        let (range, is_exact) = (blocks.range(block), fills(block, size));
        let owners = if matches!(self.kind, Kind::Counted | Kind::Weak) {
            walk.program.memory.word(address).unwrap_or(0)
        } else {
            1
        };
        let claim = match self.kind {
            Kind::Plain(Strength::Owning) if is_later_element(&range, address, size) => Claim::Pointer(Strength::Raw),
            Kind::Plain(strength) => Claim::Pointer(strength),
            // What may be stale must fit to be believed.
            _ if !is_exact && site.trust != Trust::Certain && matches!(self.kind, Kind::Counted | Kind::Weak) => {
                return false;
            }
            _ if address != range.start && site.trust >= Trust::Stale => return false,
            Kind::Weak => Claim::Pointer(Strength::Borrowed),
            Kind::Unique
                if !is_exact && site.trust >= Trust::Stale && walk.plans.plan(ty).language == Language::Rust =>
            {
                return false;
            }
            Kind::Unique | Kind::Counted => Claim::Owner(owners),
        };
        let is_to_member = address != range.start && matches!(self.kind, Kind::Plain(_));
        walk.refer(site, block, claim, if is_to_member { Aim::Member } else { Aim::Whole });
        if !is_exact {
            if header == 0 && size > 0 {
                walk.suspect_pointer(site, block, address, ty, count);
            }
            if count.is_none() && header == 0 {
                scan_inexact(walk, self.kind, block, address, ty, beside.length, site);
            } else if let Some(count) = count.filter(|&count| header == 0 && count > 0) {
                name_part(walk, block, ty);
                Values { block, address, ty, extent: Extent::Exactly(count) }
                    .schedule_if_pointers(walk, Priority::Interior);
            }
            return true;
        }
        let is_borne_out = |walk: &mut Walk| count.is_none() && is_borne_out(walk, block, ty);
        let (priority, trust, fit) = believe(walk, site, claim, ty, blocks.is_part(block), is_borne_out);
        match count {
            Some(_) if matches!(self.kind, Kind::Plain(_)) => walk.name(block, ty, Form::Array, fit),
            Some(_) => walk.name(block, shown_as, Form::Plain, fit),
            None if fit == Fit::Bytes && size < blocks.size(block) => walk.name(block, ty, Form::Array, fit),
            None => walk.name(block, ty, Form::Plain, fit),
        }
        if let Some(count) = count.filter(|_| !has_pointers(walk.plans.plan(ty).steps)) {
            let stride = walk.plans.plan(ty).size;
            walk.record(block, Record::Data { offset: header, length: count * stride });
        }
        let values =
            Values { block, address: address + header, ty, extent: count.map_or(Extent::Whole, Extent::Exactly) };
        // With no owner left the value has been dropped.
        if owners == 0 {
            walk.coverage.add_whole(block);
        } else if matches!(claim, Claim::Owner(_)) || trust == Trust::Certain {
            values.schedule(walk, priority, trust);
        } else {
            values.schedule_if_pointers(walk, priority);
        }
        true
    }
}

/// When to scan a `ty` that fills its block, how far to believe it, and how well it fits, by the `claim` at `site`.
///
/// The block may be a part of an arena's chunk, and what is in it may bear the type out.
#[inline]
fn believe(
    walk: &mut Walk,
    site: Site,
    claim: Claim,
    ty: Ty,
    is_part: bool,
    is_borne_out: impl FnOnce(&mut Walk) -> bool,
) -> (Priority, Trust, Fit) {
    let (priority, trust) = match claim {
        Claim::Owner(_) => walk.judge(site),
        Claim::Pointer(Strength::Borrowed) => (Priority::Interior, Trust::Doubtful),
        Claim::Pointer(_) => (site.pointed().0, if is_borne_out(walk) { Trust::Certain } else { Trust::Doubtful }),
    };
    let fit = match claim {
        _ if trust == Trust::Certain => Fit::Exact,
        Claim::Owner(_) => Fit::Likely,
        _ if walk.plans.plan(ty).is_byte => Fit::Bytes,
        // A reference is all that an arena hands out.
        Claim::Pointer(Strength::Borrowed) if !is_part => Fit::Interior,
        Claim::Pointer(_) => site.pointed().1,
    };
    (priority, trust, fit)
}

/// Whether the `size` bytes at `address` seem to be an element of a long array in `block`, and not its first.
///
/// The array's owner points at its start. Fewer or smaller elements may be the links in a struct.
#[inline]
fn is_later_element(block: &Range<Address>, address: Address, size: u64) -> bool {
    address != block.start
        && size > LARGEST_LINK
        && (block.end - block.start) / size >= LONG_ARRAY
        && (address - block.start).is_multiple_of(size)
}

/// Whether it is worth asking if a block bears out the type that has this `plan`.
///
/// Rust copies padding along with a value, so a large one is full of stale words unless its type is believed.
#[inline]
fn may_be_borne_out(plan: &Plan) -> bool {
    plan.language == Language::Rust && plan.size >= 128
}

/// Whether the pointers in `block` confirm that it is a `ty`.
#[inline]
fn is_borne_out(walk: &mut Walk, block: BlockId, ty: Ty) -> bool {
    let plan = walk.plans.plan(ty);
    if !may_be_borne_out(plan) || !walk.coverage.is_untouched(block) {
        return false;
    }
    let value = walk.program.memory.bytes(walk.program.blocks.range(block).start, plan.size);
    value.and_then(|value| walk.fitting(plan.steps, value, Look::NEAR)).is_some_and(|pointers| pointers > 0)
}

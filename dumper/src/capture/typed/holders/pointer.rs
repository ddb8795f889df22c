//! Every kind of pointer: thin and fat, owning, counted, raw and borrowed.

use super::super::plan::{Action, Plans, Step, Ty};
use super::super::walk::{Claim, Fit, Form, Site, Source, Trust, Urgency, Walk, number};
use super::values::{Extent, Values};
use super::{Holder, hold};
use crate::debuginfo::{Die, Entry, Language, Member};
use crate::process::{Address, BlockId, Width};
use gimli::constants::*;
use heapstats_format::Strength;

/// The words before the value of an `Rc` or `Arc`.
const COUNTS: u64 = 2;
/// What a field is called that says how many elements of the array beside it are in use, most telling first.
const LENGTHS: [&str; 9] = ["len", "length", "count", "used", "nelts", "n", "size", "size_", "Size"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unique,
    Counted,
    Weak,
    Plain(Strength),
}

#[derive(Clone, Copy)]
enum Target {
    Unknown,
    One(Ty),
    /// With the offset of the length.
    Slice(Ty, u64),
    /// With the offset of the vtable.
    Dynamic(u64),
}

#[derive(Clone, Copy)]
pub struct Pointer {
    kind: Kind,
    target: Target,
    offset: u64,
    /// Clears the bits that a tag may use.
    mask: u64,
    /// A field of the enclosing struct: its distance from this one, and its width.
    length: Option<(i64, u64)>,
    /// For an erased pointer, the distance to a field that may point at its functions.
    table: Option<i64>,
}

impl Pointer {
    fn new(kind: Kind, target: Target, offset: u64) -> Self {
        Self { kind, target, offset, mask: u64::MAX, length: None, table: None }
    }

    /// For a value that a holder has found for itself.
    pub fn owning(ty: Option<Ty>) -> Self {
        Self::new(Kind::Unique, ty.map_or(Target::Unknown, Target::One), 0)
    }
}

fn target_of(plans: &mut Plans, pointee: Option<Die>) -> Target {
    let described = pointee
        .filter(|&die| plans.info.resolve(die).is_some_and(|entry| entry.name != "()" && entry.name != "c_void"));
    described.map_or(Target::Unknown, |die| Target::One(plans.ty(die)))
}

fn kind_of(plans: &Plans, pointer: &Entry) -> Kind {
    match plans.info.language(pointer.die) {
        Language::Rust if pointer.name.starts_with("alloc::boxed::Box<") => Kind::Unique,
        Language::Rust if pointer.name.starts_with('&') => Kind::Plain(Strength::Borrowed),
        Language::C => Kind::Plain(Strength::Owning),
        _ if pointer.tag != DW_TAG_pointer_type && pointer.is_pointer() => Kind::Plain(Strength::Borrowed),
        _ => Kind::Plain(Strength::Raw),
    }
}

fn thin_pointer(plans: &mut Plans, pointer: &Entry) -> Option<Pointer> {
    let is_function = pointer
        .type_die
        .and_then(|die| plans.info.resolve(die))
        .is_some_and(|entry| entry.tag == DW_TAG_subroutine_type);
    (!is_function).then(|| Pointer::new(kind_of(plans, pointer), target_of(plans, pointer.type_die), 0))
}

pub fn thin(plans: &mut Plans, pointer: &Entry) -> Option<Action> {
    hold(thin_pointer(plans, pointer)?)
}

/// A raw pointer that has its length or its table of functions beside it, among `siblings`.
pub fn counted_pointer(plans: &mut Plans, member: &Member, siblings: &[Member]) -> Option<Action> {
    let info = plans.info;
    let is_number =
        |sibling: &&Member| info.resolve(sibling.type_die).is_some_and(|entry| entry.tag == DW_TAG_base_type);
    let length =
        LENGTHS.iter().find_map(|&name| siblings.iter().find(|sibling| sibling.name == name).filter(is_number));
    let table = siblings
        .iter()
        .find(|sibling| sibling.name.ends_with("vtable") && info.language(sibling.type_die) == Language::Rust);
    length.or(table)?;
    let entry = info.resolve(member.type_die)?;
    let entry =
        if entry.base_name() == "NonNull" { info.resolve(info.field(&entry, &["pointer"])?.type_die)? } else { entry };
    let pointer = thin_pointer(plans, Some(&entry).filter(|entry| entry.is_pointer())?)?;
    let distance = |sibling: &Member| sibling.offset as i64 - member.offset as i64;
    let length = length.and_then(|length| Some((distance(length), info.size_of(length.type_die)?.min(8))));
    hold(Pointer {
        length,
        table: table.filter(|_| matches!(pointer.target, Target::Unknown)).map(distance),
        ..pointer
    })
}

/// The address and the metadata of a Rust pointer to a slice or a `dyn`.
fn fat_parts(plans: &Plans, record: &Entry) -> Option<[Member; 2]> {
    let is_pointer = record.name.starts_with(['&', '*']) || record.name.starts_with("alloc::boxed::Box<");
    let members: [Member; 2] = plans.info.members(Some(record).filter(|_| is_pointer)?).try_into().ok()?;
    matches!(members.map(|member| member.name), ["data_ptr", "length"] | ["pointer", "vtable"]).then_some(members)
}

pub fn fat(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let [address, metadata] = fat_parts(plans, record)?;
    let target = match plans.info.pointee(address.type_die) {
        _ if metadata.name == "vtable" => Target::Dynamic(metadata.offset),
        Some(element) => Target::Slice(slice_element(plans, record.name, element), metadata.offset),
        None => Target::Unknown,
    };
    hold(Pointer::new(kind_of(plans, record), target, address.offset))
}

/// `Path`, `CStr` and their like are a slice in a struct.
fn slice_element(plans: &mut Plans, pointer_name: &str, pointee: Die) -> Ty {
    let info = plans.info;
    let only_member = |&die: &Die| {
        Some(<[Member; 1]>::try_from(info.members(&info.resolve(die).filter(Entry::is_record)?)).ok()?[0].type_die)
    };
    let inner =
        std::iter::successors(Some(pointee), only_member).take(8).last().filter(|_| !pointer_name.contains('['));
    plans.ty(inner.unwrap_or(pointee))
}

/// `Rc`, `Arc` and their `Weak`s.
pub fn reference_counted(plans: &mut Plans, record: &Entry, strong: bool) -> Option<Action> {
    let info = plans.info;
    let pointer = info.field(record, &["ptr", "pointer"])?;
    let entry = info.resolve(pointer.type_die)?;
    let value = |inner: Die| {
        let value = info.resolve(
            info.members(&info.resolve(inner)?)
                .into_iter()
                .find(|member| ["value", "data"].contains(&member.name))?
                .type_die,
        )?;
        if value.tag == DW_TAG_array_type && info.length_of(&value).is_none() {
            value.type_die
        } else {
            Some(value.die)
        }
    };
    let (target, offset) = match fat_parts(plans, &entry) {
        None => (Target::One(plans.ty(value(entry.type_die?)?)), 0),
        Some([address, vtable]) if vtable.name == "vtable" => {
            (Target::Dynamic(pointer.offset + vtable.offset), address.offset)
        }
        Some([address, length]) => {
            let element = slice_element(plans, entry.name, value(info.pointee(address.type_die)?)?);
            (Target::Slice(element, pointer.offset + length.offset), address.offset)
        }
    };
    hold(Pointer::new(if strong { Kind::Counted } else { Kind::Weak }, target, pointer.offset + offset))
}

/// A view whose field `name` is a raw pointer that owns nothing.
pub fn borrowed(plans: &mut Plans, record: &Entry, name: &str) -> Option<Action> {
    hold(Pointer::new(Kind::Plain(Strength::Borrowed), Target::Unknown, plans.info.field(record, &[name])?.offset))
}

pub fn unique(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let info = plans.info;
    // With a deleter that has state, the fields say more.
    let is_pointer = |member: &Member| {
        member.name == "_M_head_impl" && info.resolve(member.type_die).is_some_and(|entry| entry.is_pointer())
    };
    let pointer = info.find_member(record, is_pointer).filter(|_| record.size == Some(plans.word_size()))?;
    hold(Pointer::new(Kind::Unique, target_of(plans, info.pointee(pointer.type_die)), pointer.offset))
}

/// libc++ has the pointer first, whatever it wraps it in.
pub fn libcxx_unique(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let info = plans.info;
    let held = *info.parameters(record).first().filter(|_| record.size == Some(plans.word_size()))?;
    let array = info.resolve(held).filter(|entry| entry.tag == DW_TAG_array_type);
    hold(Pointer::new(Kind::Unique, target_of(plans, array.map_or(Some(held), |array| array.type_die)), 0))
}

/// A generic struct that is one integer or one untyped pointer, with a `PhantomData`: a tagged or atomic pointer.
pub fn disguised(plans: &mut Plans, record: &Entry, name: &str) -> Option<Action> {
    let info = plans.info;
    let members = info
        .members(Some(record).filter(|record| record.size == Some(plans.word_size()) && !name.starts_with("core::"))?);
    members
        .iter()
        .find(|member| info.resolve(member.type_die).is_some_and(|entry| entry.base_name() == "PhantomData"))?;
    let pointee = *info.parameters(record).first()?;
    if let Some(action) = super::headed::recognise(plans, record, pointee) {
        return Some(action);
    }
    let is_erased = |member: &Member| {
        info.resolve(member.type_die).is_some_and(|entry| ["usize", "*mut ()", "*const ()"].contains(&entry.name))
    };
    info.find_member(record, is_erased)?;
    let target = target_of(plans, Some(pointee));
    hold(Pointer {
        mask: !(info.alignment_of(pointee).min(plans.word_size()) - 1),
        ..Pointer::new(Kind::Plain(Strength::Raw), target, 0)
    })
}

impl Holder for Pointer {
    #[inline]
    fn follow(&'static self, walk: &mut Walk, outer: &[u8], step: &Step, site: Site) -> bool {
        let length =
            self.length.map(|(distance, width)| number(outer, (step.offset.wrapping_add_signed(distance), width)));
        let value = &outer[step.offset as usize..];
        let target = self.table.and_then(|distance| {
            let range = walk.program.blocks.range(walk.program.blocks.find(walk.word(value, 0))?);
            walk.type_by_table(walk.word(outer, step.offset.wrapping_add_signed(distance)), range.end - range.start)
                .filter(|_| range.start == walk.word(value, 0))
        });
        match target {
            Some(ty) => Self { target: Target::One(ty), ..*self }.follow_from(walk, value, step.shown_as, length, site),
            None => self.follow_from(walk, value, step.shown_as, length, site),
        }
    }

    fn evidence(&self, walk: &mut Walk, value: &[u8]) -> Option<u32> {
        let address = walk.word(value, self.offset) & self.mask;
        let expected = self.expected(walk, value);
        let exact = expected.filter(|&(.., size)| walk.block_of(address, size).is_some());
        let is_dangling = address < 1 << 16 || address == u64::MAX;
        if let Some((ty, None, header, size)) = exact.filter(|_| walk.foresight > 0) {
            walk.foresight -= 1;
            let steps = walk.plans.plan(ty).steps;
            let further = walk
                .program
                .memory
                .bytes(address + header, size - header)
                .and_then(|target| walk.evidence(steps, target));
            walk.foresight += 1;
            return Some(further.map_or(0, |further| 1 + further));
        }
        if let Some((ty, None, 0, _)) = expected.filter(|_| walk.foresight > 0)
            && let Some(evidence) = tail_evidence(walk, address, ty)
        {
            return Some(evidence);
        }
        match self.kind {
            _ if exact.is_some() => Some(1),
            Kind::Unique | Kind::Counted if matches!(self.target, Target::One(ty) if walk.plans.plan(ty).language == Language::Rust) => {
                (address == 0 && self.kind == Kind::Unique || is_dangling && address > 0).then_some(0)
            }
            _ => (is_dangling || !walk.program.memory.from(address).is_empty()).then_some(0),
        }
    }
}

/// For a block that is a `ty` and then whole elements of its open array, the first of which make sense.
fn tail_evidence(walk: &mut Walk, address: Address, ty: Ty) -> Option<u32> {
    let (plan, blocks) = (walk.plans.plan(ty), walk.program.blocks);
    let ((offset, element, _), range) = (plan.tail?, blocks.range(blocks.find(address)?));
    let (element, room) = (walk.plans.plan(element), (range.end - range.start).checked_sub(offset)?);
    let is_whole = range.start == address
        && room >= element.size
        && blocks.fits(room + offset, room - room.checked_rem(element.size)? + offset);
    let elements =
        walk.program.memory.bytes(address + offset, room).filter(|_| is_whole)?.chunks_exact(element.size as usize);
    // Any block can pass for bytes, so those count only inside something else that fits.
    if element.steps.is_empty() {
        return (walk.foresight == 1).then_some(1);
    }
    walk.foresight -= 1;
    let further: Option<u32> = elements.take(2).map(|value| walk.evidence(element.steps, value)).sum();
    walk.foresight += 1;
    Some(1 + further?)
}

impl Pointer {
    /// The type pointed at, how many there are if it is a slice, their offset in the block, and the block's size.
    #[inline]
    fn expected(&self, walk: &mut Walk, value: &[u8]) -> Option<(Ty, Option<u64>, u64, u64)> {
        let (ty, count) = match self.target {
            Target::Unknown => return None,
            Target::One(ty) => (ty, None),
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

    #[inline]
    pub fn follow_from(&self, walk: &mut Walk, value: &[u8], shown_as: Ty, length: Option<u64>, site: Site) -> bool {
        let (mut address, blocks) = (walk.word(value, self.offset) & self.mask, walk.program.blocks);
        let Some(block) = blocks.find(address) else {
            if let (Source::Local(_), Target::One(ty), Kind::Plain(_)) = (site.source, self.target, self.kind)
                && walk.program.stacks.iter().any(|stack| stack.live.contains(&address))
            {
                walk.on_stacks.push((site, ty, address));
            }
            return true;
        };
        let range = blocks.range(block);
        let mut expected = self.expected(walk, value);
        if let Some((ty, None, _, size)) = &mut expected
            && walk.plans.plan(*ty).polymorphic
            && let Some((class, start)) = walk.dynamic_class(address).filter(|(_, start)| range.contains(start))
        {
            (*ty, *size, address) = (class, walk.plans.plan(class).size, start);
        }
        let is_exact =
            address == range.start && expected.is_some_and(|(.., size)| blocks.fits(range.end - address, size));
        let owners = if matches!(self.kind, Kind::Counted | Kind::Weak) {
            walk.program.memory.word(address).unwrap_or(0)
        } else {
            1
        };
        let claim = match self.kind {
            Kind::Plain(strength) => Claim::Pointer(strength),
            // What may be stale must fit to be believed.
            _ if !is_exact
                && expected.is_some()
                && site.trust != Trust::Certain
                && matches!(self.kind, Kind::Counted | Kind::Weak) =>
            {
                return false;
            }
            _ if address != range.start && site.trust >= Trust::Stale => return false,
            Kind::Weak => Claim::Pointer(Strength::Borrowed),
            Kind::Unique
                if !is_exact
                    && site.trust >= Trust::Stale
                    && expected.is_some_and(|(ty, ..)| walk.plans.plan(ty).language == Language::Rust) =>
            {
                return false;
            }
            Kind::Unique | Kind::Counted => Claim::Owner(owners),
        };
        walk.refer(site, block, claim, false);
        let is_erased = expected.is_none_or(|(_, count, _, size)| size == 0 && count.is_none());
        if is_erased && self.kind == Kind::Plain(Strength::Raw) && address == range.start && site.trust != Trust::Spare
        {
            walk.erased.waiting.push(block);
        }
        let Some((ty, count, header, _)) = expected else { return true };
        if !is_exact {
            if count.is_none() && header == 0 {
                scan_inexact(walk, block, address, ty, length);
            } else if let Some(count) = count.filter(|&count| header == 0 && count > 0) {
                name_part(walk, block, ty);
                Values { block, address, ty, extent: Extent::Exactly(count) }
                    .schedule_if_pointers(walk, Urgency::Interior);
            }
            return true;
        }
        let (urgency, trust) = match claim {
            Claim::Owner(_) => walk.judge(site),
            Claim::Pointer(Strength::Borrowed) => (Urgency::Interior, Trust::Doubtful),
            Claim::Pointer(_) if count.is_none() && is_borne_out(walk, block, ty) => (Urgency::Pointed, Trust::Certain),
            Claim::Pointer(_) => (Urgency::Pointed, Trust::Doubtful),
        };
        let fit = match claim {
            _ if trust == Trust::Certain => Fit::Exact,
            Claim::Owner(_) => Fit::Likely,
            _ if walk.plans.plan(ty).is_byte => Fit::Bytes,
            Claim::Pointer(Strength::Borrowed) => Fit::Interior,
            Claim::Pointer(_) => Fit::Start,
        };
        match count {
            Some(_) if matches!(self.kind, Kind::Plain(_)) => walk.name(block, ty, Form::Array, fit),
            Some(_) => walk.name(block, shown_as, Form::Plain, fit),
            None => walk.name(block, ty, Form::Plain, fit),
        }
        let values =
            Values { block, address: address + header, ty, extent: count.map_or(Extent::Whole, Extent::Exactly) };
        // With no owner left the value has been dropped.
        if owners == 0 {
            walk.cover.add_whole(block);
        } else if matches!(claim, Claim::Owner(_)) || trust == Trust::Certain {
            values.schedule(walk, urgency, trust);
        } else {
            values.schedule_if_pointers(walk, urgency);
        }
        true
    }
}

impl Values {
    /// Bytes that a plain pointer leads to may be anything, so they must not keep a better type from being scanned.
    fn schedule_if_pointers(self, walk: &mut Walk, urgency: Urgency) {
        if !walk.plans.plan(self.ty).steps.is_empty() {
            self.schedule(walk, urgency, Trust::Doubtful);
        }
    }
}

/// Rust copies padding along with a value, so a large one is full of stale words unless its type is believed.
fn is_borne_out(walk: &mut Walk, block: BlockId, ty: Ty) -> bool {
    let plan = walk.plans.plan(ty);
    let is_worth_it = plan.language == Language::Rust && plan.size >= 128 && walk.cover.is_untouched(block);
    let value = walk.program.memory.bytes(walk.program.blocks.range(block).start, plan.size).filter(|_| is_worth_it);
    value.and_then(|value| walk.evidence(plan.steps, value)).is_some_and(|pointers| pointers > 0)
}

fn name_part(walk: &mut Walk, block: BlockId, ty: Ty) {
    match walk.plans.plan(ty).is_byte {
        true => walk.name(block, ty, Form::Array, Fit::Bytes),
        false => walk.name(block, ty, Form::Part, Fit::Interior),
    }
}

/// A block that is larger than the type that points at it: an array, a struct that embeds it, or an arena.
pub fn scan_inexact(walk: &mut Walk, block: BlockId, address: Address, ty: Ty, length: Option<u64>) {
    let (range, plan) = (walk.program.blocks.range(block), walk.plans.plan(ty));
    let room = range.end - address;
    if plan.size == 0 || plan.size > room || walk.is_exact(block) {
        return;
    }
    let (at_start, is_multiple) =
        (address == range.start, walk.program.blocks.fits(room, room / plan.size * plan.size));
    // `new T[n]` puts n before elements that have a destructor.
    let cookie = walk.program.memory.word(address.wrapping_sub(walk.word_size())).filter(|&count| {
        let fills = |bytes| walk.program.blocks.fits(room, bytes);
        plan.language == Language::Cpp
            && (1..=16).contains(&(address - range.start))
            && count > 1
            && count.checked_mul(plan.size).is_some_and(fills)
    });
    if let Some(count) = cookie {
        walk.name(block, ty, Form::Array, Fit::Likely);
        return Values { block, address, ty, extent: Extent::Exactly(count) }
            .schedule_if_pointers(walk, Urgency::Pointed);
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
    let (mut values, mut urgency) = (Values { block, address, ty, extent: Extent::One }, Urgency::Pointed);
    if let Some(outer) = outer {
        walk.name(block, outer, Form::Plain, Fit::Likely);
        (values.address, values.ty) = (range.start, outer);
    } else if at_start && plan.tail.is_some() {
        walk.name(block, ty, Form::Plain, Fit::Start);
        return values.schedule(walk, urgency, Trust::Doubtful);
    } else if at_start && is_multiple && !plan.is_byte {
        walk.name(block, ty, Form::Array, Fit::Interior);
        values.extent = Extent::Filling(length);
        // Among so many numbers of 32 bits, one would be the address of every leaked block.
        if plan.steps.is_empty() && walk.program.memory.width == Width::Narrow {
            walk.cover.add_whole(block);
        }
    } else {
        match room - plan.size < walk.word_size() && address - range.start <= COUNTS * walk.word_size() && !plan.is_byte
        {
            true => walk.name(block, ty, Form::Plain, Fit::Interior),
            false => name_part(walk, block, ty),
        }
        urgency = Urgency::Interior;
    }
    values.schedule_if_pointers(walk, urgency);
}

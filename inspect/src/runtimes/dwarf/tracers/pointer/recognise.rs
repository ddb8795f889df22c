//! Which types are pointers, and of what kind.

use super::{Kind, Pointer, Target};
use crate::debuginfo::{Die, Entry, Language, Member, NumberField};
use crate::runtimes::dwarf::plan::field_words::{self, Meaning};
use crate::runtimes::dwarf::plan::{Plans, Sibling, Ty};
use crate::runtimes::dwarf::tracers::{Tracer, boxed, headed};
use gimli::constants::*;
use heapstats_format::Strength;

/// What a pointer to `pointee` is known to lead to.
fn target_of(plans: &mut Plans, pointee: Option<Die>) -> Target {
    let Some((die, entry)) = pointee.and_then(|die| Some((die, plans.info.resolve(die)?))) else { return Target::Void };
    let is_opaque = entry.is_record() && plans.info.size_of(die).is_none_or(|size| size == 0);
    match entry.name {
        "()" => Target::Unknown,
        "c_void" => Target::Void,
        _ if !is_opaque => Target::One(plans.ty(die)),
        _ => match plans.info.foreign_definition(&entry) {
            Some(definition) => Target::Fitting(plans.ty(definition)),
            None if plans.info.language(entry.die) == Language::C => Target::Opaque,
            // A C++ class that is only declared may still have a vtable.
            None => Target::One(plans.ty(die)),
        },
    }
}

/// How firmly a `pointer` holds, by its language and name.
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

/// A pointer or a reference of one word, unless it is to a function.
pub fn thin(plans: &mut Plans, pointer: &Entry) -> Option<Box<dyn Tracer>> {
    boxed(thin_pointer(plans, pointer)?)
}

/// A raw pointer that has its length, its table of functions or its tags beside it, among `siblings` and `numbers`.
pub fn pointer_among(
    plans: &mut Plans,
    member: &Member,
    siblings: &[Member],
    numbers: &[NumberField],
) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let is_number =
        |sibling: &&Member| info.resolve(sibling.type_die).is_some_and(|entry| entry.tag == DW_TAG_base_type);
    let rank = |sibling: &Member| field_words::rank(sibling.name, &[Meaning::Length, Meaning::Count, Meaning::Size]);
    let length = siblings.iter().filter(|sibling| rank(sibling).is_some()).filter(is_number).min_by_key(|it| rank(it));
    let table = siblings
        .iter()
        .find(|sibling| sibling.name.ends_with("vtable") && info.language(sibling.type_die) == Language::Rust);
    // A page of erased values counts those that it has handed out, often while other threads read them.
    let is_count = |sibling: &&Member| {
        let is_atomic = info.resolve(sibling.type_die).is_some_and(|entry| entry.name.starts_with("Atomic"));
        (is_number(sibling) || is_atomic)
            && rank(sibling).or(field_words::rank(sibling.name, &[Meaning::Filled])).is_some()
    };
    let length = length.or_else(|| table.and(siblings.iter().find(is_count)));
    let tags = Sibling::tags(numbers, member.offset);
    (length.or(table).is_some() || tags[0].is_some()).then_some(())?;
    let entry = info.resolve(member.type_die)?;
    let entry =
        if entry.base_name() == "NonNull" { info.resolve(info.field(&entry, &["pointer"])?.type_die)? } else { entry };
    let pointer = thin_pointer(plans, Some(&entry).filter(|entry| entry.is_pointer())?)?;
    let distance = |sibling: &Member| sibling.offset as i64 - member.offset as i64;
    let length = length.and_then(|length| Some((distance(length), info.size_of(length.type_die)?.min(8))));
    boxed(Pointer {
        length,
        table: table.filter(|_| matches!(pointer.target, Target::Unknown | Target::Void)).map(distance),
        tags: if matches!(pointer.target, Target::Void) { tags } else { [None; 2] },
        ..pointer
    })
}

/// The address and the metadata of a Rust pointer to a slice or a `dyn`.
fn fat_parts<'a>(plans: &Plans<'a>, record: &Entry) -> Option<[Member<'a>; 2]> {
    let is_pointer = record.name.starts_with(['&', '*']) || record.name.starts_with("alloc::boxed::Box<");
    let members: [Member; 2] = plans.info.members(Some(record).filter(|_| is_pointer)?).try_into().ok()?;
    matches!(members.map(|member| member.name), ["data_ptr", "length"] | ["pointer", "vtable"]).then_some(members)
}

/// A Rust pointer to a slice or a `dyn`.
pub fn fat(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let [address, metadata] = fat_parts(plans, record)?;
    let target = match plans.info.pointee(address.type_die) {
        _ if metadata.name == "vtable" => Target::Dynamic(metadata.offset),
        Some(element) => Target::Slice(slice_element(plans, record.name, element), metadata.offset),
        None => Target::Unknown,
    };
    boxed(Pointer::new(kind_of(plans, record), target, address.offset))
}

/// The type of a slice's elements. `Path`, `CStr` and their like are a slice in a struct.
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
pub fn reference_counted(plans: &mut Plans, record: &Entry, strong: bool) -> Option<Box<dyn Tracer>> {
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
    boxed(Pointer::new(if strong { Kind::Counted } else { Kind::Weak }, target, pointer.offset + offset))
}

/// A view whose field `name` is a raw pointer that owns nothing.
pub fn borrowed(plans: &mut Plans, record: &Entry, name: &str) -> Option<Box<dyn Tracer>> {
    let pointer =
        Pointer::new(Kind::Plain(Strength::Borrowed), Target::Unknown, plans.info.field(record, &[name])?.offset);
    let length = ["_M_len", "__size_"].into_iter().find_map(|name| plans.info.field(record, &[name]));
    let length = length.filter(|_| record.name.starts_with("basic_string_view<char,"));
    boxed(Pointer { length: length.map(|length| (length.offset as i64, plans.word_size())), ..pointer })
}

/// libstdc++'s `unique_ptr`.
pub fn unique(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    // With a deleter that has state, the fields say more.
    let is_pointer = |member: &Member| {
        member.name == "_M_head_impl" && info.resolve(member.type_die).is_some_and(|entry| entry.is_pointer())
    };
    let pointer = info.find_member(record, is_pointer).filter(|_| record.size == Some(plans.word_size()))?;
    boxed(Pointer::new(Kind::Unique, target_of(plans, info.pointee(pointer.type_die)), pointer.offset))
}

/// libc++'s `unique_ptr`, which has the pointer first, whatever it wraps it in.
pub fn libcxx_unique(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let held = *info.parameters(record).first().filter(|_| record.size == Some(plans.word_size()))?;
    let array = info.resolve(held).filter(|entry| entry.tag == DW_TAG_array_type);
    boxed(Pointer::new(Kind::Unique, target_of(plans, array.map_or(Some(held), |array| array.type_die)), 0))
}

/// A generic struct that is one integer or one untyped pointer, with a `PhantomData`: a tagged or atomic pointer.
pub fn disguised(plans: &mut Plans, record: &Entry, name: &str) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let members = info
        .members(Some(record).filter(|record| record.size == Some(plans.word_size()) && !name.starts_with("core::"))?);
    members
        .iter()
        .find(|member| info.resolve(member.type_die).is_some_and(|entry| entry.base_name() == "PhantomData"))?;
    let pointee = *info.parameters(record).first()?;
    if let Some(tracer) = headed::recognise(plans, record, pointee) {
        return Some(tracer);
    }
    let is_erased = |member: &Member| {
        info.resolve(member.type_die).is_some_and(|entry| ["usize", "*mut ()", "*const ()"].contains(&entry.name))
    };
    info.find_member(record, is_erased)?;
    let target = target_of(plans, Some(pointee));
    boxed(Pointer {
        mask: !(info.alignment_of(pointee).min(plans.word_size()) - 1),
        ..Pointer::new(Kind::Plain(Strength::Raw), target, 0)
    })
}

/// A C++ template that is one integer or one `void *`, and has a class for its first argument: a tagged pointer.
pub fn tagged(plans: &mut Plans, record: &Entry, name: &str) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    // Of 32 bits too many numbers look like addresses.
    let is_word =
        plans.word_size() == 8 && record.size == Some(8) && record.name.contains('<') && !name.starts_with("std::");
    let argument = *info.parameters(Some(record).filter(|_| is_word)?).first()?;
    let pointee = info.pointee(argument).unwrap_or(argument);
    info.resolve(pointee).filter(|pointee| pointee.is_record() && !pointee.is_declaration)?;
    let is_number = |member: &Member| {
        let is_word = info.size_of(member.type_die) == record.size;
        is_word
            && info
                .resolve(member.type_die)
                .is_some_and(|entry| entry.tag == DW_TAG_base_type || entry.is_pointer() && entry.type_die.is_none())
    };
    info.find_member(record, is_number)?;
    boxed(Pointer::new(Kind::Plain(Strength::Raw), Target::Fitting(plans.ty(pointee)), 0))
}

//! A type as a flat list of the things in it that can be checked against memory.

use crate::debuginfo::{Die, Entry, Language, NumberField};
use crate::runtimes::dwarf::plan::{Action, Plans, Step, Ty};
use crate::runtimes::dwarf::tracers::Tracer;
use crate::runtimes::dwarf::walk::Walk;
use gimli::constants::*;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// How many elements of an array, how many leaves and how many levels of a type are looked at.
const MOST_ELEMENTS: u64 = 4;
const MOST_LEAVES: usize = 256;
const DEEPEST: usize = 16;

/// What can be checked of one type.
pub struct Layout<'a> {
    pub ty: Ty,
    /// The type's name in the graph.
    pub name: String,
    /// Its name without a scope, if it is a record.
    pub record_name: &'a str,
    pub size: u64,
    /// Each leaf with its offset.
    pub leaves: Vec<(u64, Leaf<'a>)>,
    /// The offset of a flexible array member, and the size of its elements.
    pub tail: Option<(u64, u64)>,
    pub is_byte: bool,
    pub is_polymorphic: bool,
}

/// One thing that a value has in it.
pub enum Leaf<'a> {
    /// A pointer to data. A `void *` has no target.
    Pointer(Option<Ty>),
    Function,
    /// A container, and its size.
    Container(&'a dyn Tracer, u64),
    /// All of one of Rust's structs or enums. Its padding and its unused variants may be any bytes.
    Steps(&'a [Step<'a>]),
    /// An integer. Its bits count from the leaf's offset.
    Integer(NumberField<'a>),
    /// An enum or a `bool`, and the values that it may have.
    Choice(NumberField<'a>, Vec<u64>),
    Double,
    Float,
    /// An array of integers that is so many bytes long.
    Numbers(u64),
    /// An array of so many bytes.
    Bytes(u64),
}

impl Layout<'_> {
    /// Whether the type has anything in it that refers to memory.
    pub fn has_pointers(&self) -> bool {
        self.leaves.iter().any(|(_, leaf)| matches!(leaf, Leaf::Pointer(_) | Leaf::Function | Leaf::Container(..)))
    }
}

/// The layouts that have been needed.
#[derive(Default)]
pub struct Layouts<'a>(FxHashMap<Ty, Rc<Layout<'a>>>);

impl<'a> Walk<'a> {
    /// The layout of `ty`, which is worked out on first use.
    #[inline]
    pub(super) fn layout(&mut self, ty: Ty) -> Rc<Layout<'a>> {
        self.inference.layouts.0.entry(ty).or_insert_with(|| Rc::new(lay_out(&mut self.plans, ty))).clone()
    }
}

fn lay_out<'a>(plans: &mut Plans<'a>, ty: Ty) -> Layout<'a> {
    let (plan, die, mut leaves) = (plans.plan(ty), plans.die(ty), Vec::new());
    add_leaves(plans, die, 0, DEEPEST, &mut leaves);
    Layout {
        ty,
        name: plans.info.type_name(die),
        record_name: plans.info.record_name(die).unwrap_or_default(),
        size: plan.size,
        leaves,
        tail: plan.tail.map(|(offset, element, _)| (offset, plans.plan(element).size.max(1))),
        is_byte: plan.is_byte,
        is_polymorphic: plan.polymorphic,
    }
}

/// Adds the leaves of a value of the type at `die`, which lies at `offset`.
#[allow(non_upper_case_globals)]
fn add_leaves<'a>(plans: &mut Plans<'a>, die: Die, offset: u64, depth: usize, leaves: &mut Vec<(u64, Leaf<'a>)>) {
    let info = plans.info;
    let Some(entry) = info.resolve(die).filter(|_| depth > 0 && leaves.len() < MOST_LEAVES) else { return };
    let plan = plans.plan_of(entry.die);
    match (entry.tag, plan.steps) {
        _ if entry.is_pointer() => leaves.push((offset, pointer(plans, &entry))),
        (DW_TAG_base_type, _) if entry.encoding == Some(DW_ATE_float) && plan.size <= 8 => {
            leaves.push((offset, if plan.size == 8 { Leaf::Double } else { Leaf::Float }))
        }
        (DW_TAG_array_type, _) => {
            let Some(element) = entry.type_die else { return };
            match plans.plan_of(element) {
                inner if inner.is_byte => leaves.push((offset, Leaf::Bytes(plan.size))),
                _ if info
                    .resolve(element)
                    .is_some_and(|number| number.tag == DW_TAG_base_type && number.encoding != Some(DW_ATE_float)) =>
                {
                    leaves.push((offset, Leaf::Numbers(plan.size)))
                }
                inner => (0..plan.size.checked_div(inner.size).unwrap_or(0).min(MOST_ELEMENTS)).for_each(|index| {
                    add_leaves(plans, element, offset.saturating_add(index * inner.size), depth - 1, leaves)
                }),
            }
        }
        _ if plan.language == Language::Rust && entry.is_record() => leaves.push((offset, Leaf::Steps(plan.steps))),
        // Any bytes can be one of a union's members.
        (DW_TAG_union_type, _) | (_, [Step { action: Action::Choose { .. } | Action::Perhaps { .. }, .. }]) => {}
        (_, &[Step { action: Action::Trace(tracer), size, shown_as, .. }])
            if size == plan.size && plans.info.resolve(plans.die(shown_as)).is_some_and(|own| own.die == entry.die) =>
        {
            leaves.push((offset, Leaf::Container(tracer, size)))
        }
        _ if entry.is_record() => {
            leaves.extend(info.number_fields(&entry).into_iter().map(|field| (offset, number(plans, field))));
            for member in info.members(&entry) {
                add_leaves(plans, member.type_die, offset.saturating_add(member.offset), depth - 1, leaves);
            }
        }
        _ => {}
    }
}

fn pointer<'a>(plans: &mut Plans<'a>, pointer: &Entry) -> Leaf<'a> {
    match pointer.type_die.zip(pointer.type_die.and_then(|die| plans.info.resolve(die))) {
        Some((_, target)) if target.tag == DW_TAG_subroutine_type => Leaf::Function,
        Some((die, target)) if !target.is_declaration => Leaf::Pointer(Some(plans.ty(die))),
        _ => Leaf::Pointer(None),
    }
}

fn number<'a>(plans: &Plans<'a>, field: NumberField<'a>) -> Leaf<'a> {
    let is_bool = plans.info.entry(field.type_die).is_some_and(|entry| entry.encoding == Some(DW_ATE_boolean));
    let values = Vec::from_iter(plans.info.enumerators(field.type_die, field.bits).into_iter().map(|(_, value)| value));
    // Flags may be combined in any way.
    let are_flags = values.len() > 3 && values.iter().all(|value| value.count_ones() <= 1);
    match () {
        () if is_bool => Leaf::Choice(field, vec![0, 1]),
        () if values.is_empty() || are_flags => Leaf::Integer(field),
        () => Leaf::Choice(field, values),
    }
}

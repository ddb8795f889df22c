//! `std::optional` and `std::variant`, which are enums made of a union and a tag.

use crate::debuginfo::{Entry, Member, display};
use crate::runtimes::dwarf::plan::{Action, Plans};

/// The choice that an optional or a variant of either standard library makes. `name` is qualified.
pub fn recognise<'a>(plans: &mut Plans<'a>, record: &Entry, name: &str) -> Option<Action<'a>> {
    match &*display::without_abi(name.split('<').next()?).0 {
        "std::_Optional_payload_base" => optional(plans, record, "_M_engaged", &["_M_payload", "_M_value"]),
        "std::__optional_destruct_base" => optional(plans, record, "__engaged_", &["__val_"]),
        "std::__detail::__variant::_Variant_storage" => variant(plans, record, "_M_index", "_M_u"),
        "std::__variant_detail::__base" => variant(plans, record, "__index", "__data"),
        _ => None,
    }
}

/// A choice among `alternatives`, which the values of `tag` from `first` on select.
fn choose<'a>(plans: &mut Plans<'a>, tag: Member, first: u64, alternatives: Vec<Member<'a>>) -> Option<Action<'a>> {
    let arena = plans.arena;
    let variants =
        (first..).zip(alternatives).map(|(value, member)| (Some(value), arena.steps(plans.member(&member, true))));
    let variants = arena.variants(variants.chain([(None, &[][..])]).collect());
    Some(Action::Choose { tag: (tag.offset, plans.info.size_of(tag.type_die)?.min(8)), variants })
}

/// `tag` and `value` name the optional's fields.
fn optional<'a>(plans: &mut Plans<'a>, record: &Entry, tag: &str, value: &[&str]) -> Option<Action<'a>> {
    let info = plans.info;
    choose(plans, info.field(record, &[tag])?, 1, vec![info.field(record, value)?])
}

/// `tag` and `storage` name the variant's fields.
fn variant<'a>(plans: &mut Plans<'a>, record: &Entry, tag: &str, storage: &str) -> Option<Action<'a>> {
    let info = plans.info;
    let (storage, mut alternatives) = (info.field(record, &[storage])?, Vec::new());
    let mut rest = info.resolve(storage.type_die)?;
    // Each union has the first alternative, and a union of the rest.
    while let [.., first, others] = info.members(&rest)[..] {
        let wrapper = info.resolve(first.type_die).filter(|_| alternatives.len() < 256)?;
        alternatives.push(Member { name: "", offset: storage.offset, type_die: *info.parameters(&wrapper).first()? });
        rest = info.resolve(others.type_die)?;
    }
    choose(plans, info.field(record, &[tag])?, 0, Some(alternatives).filter(|found| !found.is_empty())?)
}

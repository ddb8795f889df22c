//! `std::optional` and `std::variant`, which are enums made of a union and a tag.

use super::super::plan::{Action, Plans};
use crate::debuginfo::{Entry, Member};

fn choose(plans: &mut Plans, tag: Member, first: u64, alternatives: Vec<Member>) -> Option<Action> {
    let variants =
        (first..).zip(alternatives).map(|(value, member)| (Some(value), &*plans.member(&member, true).leak()));
    let variants: Vec<_> = variants.chain([(None, &[][..])]).collect();
    Some(Action::Choose { tag: (tag.offset, plans.info.size_of(tag.type_die)?.min(8)), variants: variants.leak() })
}

/// `tag` and `value` name its fields.
pub fn optional(plans: &mut Plans, record: &Entry, tag: &str, value: &[&str]) -> Option<Action> {
    let info = plans.info;
    choose(plans, info.field(record, &[tag])?, 1, vec![info.field(record, value)?])
}

pub fn variant(plans: &mut Plans, record: &Entry, tag: &str, storage: &str) -> Option<Action> {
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

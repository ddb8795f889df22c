//! `std::function`. Its manager is a function of a class that has the callable's type as a parameter.

use super::super::plan::{Action, Plans, Step, Ty};
use super::super::walk::{Site, Walk, word};
use super::pointer::Pointer;
use super::{Holder, hold};
use crate::debuginfo::Entry;
use crate::process::Address;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

struct Function {
    storage: u64,
    manager: u64,
    callables: RefCell<FxHashMap<Address, Option<Ty>>>,
}

pub fn recognise(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let offset = |name| Some(plans.info.field(record, &[name])?.offset);
    hold(Function { storage: offset("_M_functor")?, manager: offset("_M_manager")?, callables: <_>::default() })
}

impl Holder for Function {
    fn follow(&'static self, walk: &mut Walk, outer: &[u8], step: &Step, site: Site) -> bool {
        let (info, manager) = (walk.plans.info, word(outer, step.offset + self.manager));
        let find = || {
            info.index
                .functions_at(manager)
                .find_map(|function| info.parameters(&info.parent(&info.entry(function)?)?).pop())
        };
        let callable =
            *self.callables.borrow_mut().entry(manager).or_insert_with(|| find().map(|die| walk.plans.ty(die)));
        let (Some(ty), Some(storage)) =
            (callable, outer.get((step.offset + self.storage) as usize..(step.offset + self.manager) as usize))
        else {
            return manager == 0;
        };
        // A small callable that is trivial to copy is kept in place, and owns nothing.
        let size = walk.plans.plan(ty).size;
        walk.block_of(word(storage, 0), size).is_some()
            && Pointer::owning(Some(ty)).follow_from(walk, storage, step.shown_as, None, site)
    }
}

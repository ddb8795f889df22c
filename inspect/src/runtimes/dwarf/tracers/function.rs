//! `std::function`. The functions that manage a callable have its type as a parameter.

use super::pointer::Pointer;
use super::{Tracer, boxed};
use crate::debuginfo::{Die, Entry};
use crate::process::Address;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Site, Walk};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

struct Function {
    storage: u64,
    manager: u64,
    find: fn(&Walk, Address) -> Option<Die>,
    callables: RefCell<FxHashMap<Address, Option<Ty>>>,
}

pub fn recognise(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let offset = |name| Some(plans.info.field(record, &[name])?.offset);
    boxed(Function {
        storage: offset("_M_functor")?,
        manager: offset("_M_manager")?,
        find: by_class,
        callables: <_>::default(),
    })
}

/// Version 2 of libc++'s ABI. Version 1 has a pointer to a polymorphic object, which needs no help.
pub fn of_libcxx(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let offset = |name| Some(plans.info.field(record, &[name])?.offset);
    boxed(Function {
        storage: offset("__buf_")?,
        manager: offset("__policy_")?,
        find: by_table,
        callables: <_>::default(),
    })
}

fn by_class(walk: &Walk, manager: Address) -> Option<Die> {
    let info = walk.plans.info;
    info.index.functions_at(manager).find_map(|function| info.parameters(&info.parent(&info.entry(function)?)?).pop())
}

/// Its first two functions copy and destroy a wrapper around the callable.
fn by_table(walk: &Walk, policy: Address) -> Option<Die> {
    let info = walk.plans.info;
    let function = walk.functions_in(policy).next().filter(|function| function.name.starts_with("__large_"))?;
    let wrapper = info.resolve(*info.parameters(&function).first()?)?;
    if wrapper.name.contains("alloc_func<") { info.parameters(&wrapper).first().copied() } else { Some(wrapper.die) }
}

impl Tracer for Function {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let manager = walk.word(outer, step.offset + self.manager);
        let find = || (self.find)(walk, manager).map(|die| walk.plans.ty(die));
        let callable = *self.callables.borrow_mut().entry(manager).or_insert_with(find);
        let (Some(ty), Some(storage)) =
            (callable, outer.get((step.offset + self.storage) as usize..(step.offset + self.manager) as usize))
        else {
            return manager == 0;
        };
        // A small callable that is trivial to copy is kept in place, and owns nothing.
        let size = walk.plans.plan(ty).size;
        walk.block_of(walk.word(storage, 0), size).is_some()
            && Pointer::owning(Some(ty)).follow_from(walk, storage, step.shown_as, None, site)
    }
}

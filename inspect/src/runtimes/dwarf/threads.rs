//! The user's function that a thread was started with, where the compiler has inlined it into a library's trampoline.

use crate::debuginfo::DebugInfo;
use crate::process::Address;
use crate::program::{Content, Program};
use rustc_hash::FxHashMap;

/// The outermost of the user's functions at each of the first calls of the threads of `program`, where there is one.
pub fn start_functions(program: &Program, info: &DebugInfo) -> FxHashMap<Address, String> {
    let stacks = program.regions.areas.list.iter().filter_map(|area| match &area.content {
        Content::ThreadStack(stack) => Some(stack),
        _ => None,
    });
    let mut calls: Vec<Address> = stacks.flat_map(|stack| stack.first_calls.iter().copied()).collect();
    calls.sort_unstable();
    calls.dedup();
    calls.into_iter().filter_map(|pc| Some((pc, users_function(info, pc)?))).collect()
}

fn users_function(info: &DebugInfo, pc: Address) -> Option<String> {
    let scope = info.scope_at(pc)?;
    let mut functions = [scope.function].into_iter().chain(scope.inlined).filter_map(|die| info.entry(die));
    let function = functions.find(|function| info.is_users(function))?;
    let name = info.shown_name(&function);
    // Only its place tells one closure from another.
    let is_closure = name.contains('{') || name.ends_with("operator()");
    let location = if is_closure { info.source_location(&function) } else { String::new() };
    match location.rsplit('/').next().unwrap_or_default() {
        "" if is_closure => None,
        "" => Some(name),
        place => Some(format!("the closure at {place}")),
    }
}

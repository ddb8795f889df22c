//! Where the pointers from outside the heap are, for a watcher that looks for the length of a container.

use crate::process::Address;
use crate::program::Program;
use heapstats_format::facts::Anchor;
use std::ops::Range;

/// How far from its pointer a container keeps its other words. A `std::deque` has 80 bytes.
const REACH: u64 = 72;
/// The most anchors of one range of variables, or of one stack.
const MOST_ANCHORS: usize = 1 << 14;

/// The anchors in the variables and on the stacks of `program`. There are none unless it is watched.
pub fn find(program: &Program) -> Vec<Anchor> {
    let mut anchors = Vec::new();
    if program.process.observations.is_none() {
        return anchors;
    }
    let mut scan = |range: Range<Address>, is_local: bool, variable_at: &dyn Fn(Address) -> Option<Range<Address>>| {
        let most = anchors.len() + MOST_ANCHORS;
        program.guess(range.clone(), |address, _, block| {
            if anchors.len() < most {
                let whole = variable_at(address).unwrap_or(range.clone());
                let near = address.saturating_sub(REACH).max(whole.start)..(address + 8 + REACH).min(whole.end);
                anchors.push(Anchor::new(block.into(), near, is_local));
            }
        });
    };
    for (id, module) in program.modules.with_ids().filter(|(_, module)| !module.is_standard) {
        let variable_at = |address| {
            let Range { start, end } = module.symbol_at(address)?.range;
            Some(start.wrapping_add(module.bias)..end.wrapping_add(module.bias))
        };
        module.writable.iter().for_each(|range| scan(range.clone(), false, &variable_at));
        program.process.thread_locals_of_all_threads(id).for_each(|range| scan(range, false, &|_| None));
    }
    program.stacks.iter().for_each(|stack| scan(stack.live.clone(), true, &|_| None));
    anchors
}

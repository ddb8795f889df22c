//! Which of the user's variables a goroutine works for, if it runs only a library's code.
//!
//! A connection's goroutines point at its transport or its server, and so does the variable that the user has for that.

use super::super::walk::Walk;
use super::words::Taken;
use crate::graph::RootId;
use crate::process::Address;
use rustc_hash::FxHashMap;

/// So many bytes of an object are searched for its pointers.
const SEARCHED: u64 = 512;

/// The addresses that the user's variables lead to in one or two steps. Each has its variable, unless several do.
#[derive(Default)]
pub struct Nearby(FxHashMap<Address, Option<RootId>>);

impl Nearby {
    /// Adds the user's variable `root`, which has the `taken` pointers.
    pub fn add(&mut self, walk: &Walk, root: RootId, taken: &[Taken]) {
        // A variable with many pointers is a collection, and no one thing that goroutines work for.
        let few = if taken.len() as u64 <= SEARCHED / 8 { taken } else { &[] };
        for address in steps(walk, few).into_iter().flatten() {
            self.0.entry(address).or_insert(Some(root)).take_if(|other| *other != root);
        }
    }

    /// The one variable that leads to what the `taken` pointers of a goroutine do, by the shortest way.
    pub fn variable_for(&self, walk: &Walk, taken: &[Taken]) -> Option<RootId> {
        let roots = |addresses: Vec<Address>| Vec::from_iter(addresses.iter().filter_map(|it| *self.0.get(it)?));
        let nearest = steps(walk, taken).into_iter().map(roots).find(|roots| !roots.is_empty())?;
        nearest.iter().all(|&root| root == nearest[0]).then(|| nearest[0])
    }
}

/// What the `taken` pointers lead to, and what that points at. Only structs that can change count: any two may share a
/// string, a table of methods or an empty value by chance.
fn steps(walk: &Walk, taken: &[Taken]) -> [Vec<Address>; 2] {
    let (program, mut second) = (walk.program, Vec::new());
    let is_state = |&address: &Address| match walk.spans.at(address) {
        Some(span) => span.has_pointers && !span.is_manual(),
        None => walk.go.modules.iter().flat_map(|it| &it.sections).any(|it| it.range.contains(&address)),
    };
    for range in taken.iter().filter_map(|it| it.target).map(|block| program.blocks.range(block)) {
        let mut add = |_, word| second.extend(Some(word).filter(is_state));
        match walk.spans.at(range.start).filter(|span| !span.is_manual() && span.object_size <= SEARCHED) {
            // The rest of an object's slot may still have the pointers of an earlier one.
            Some(span) => walk.spans.for_each_pointer(walk.go, span, range.start, |at| add(at, walk.go.word(at, 0))),
            None => program.memory.for_each_word(range.start..range.end.min(range.start + SEARCHED), &mut add),
        }
    }
    [taken.iter().map(|it| it.reference.address).filter(is_state).collect(), second]
}

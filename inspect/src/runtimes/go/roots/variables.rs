//! Package variables. Each is a root, with the static data that it was initialised to point at.

use super::super::plans::PathId;
use super::super::walk::Walk;
use super::users::Nearby;
use super::words::{Taken, Words};
use crate::golang::{Bitmap, WORD, short_name};
use crate::graph::RootId;
use crate::process::Address;
use crate::runtimes::mappings::Referrer;
use heapstats_format::facts::RootRole;

/// The lists by which the collector empties pools. Those have other owners.
const LISTS_OF_POOLS: [&str; 2] = ["sync.allPools", "sync.oldPools"];

/// Adds the roots of all variables that hold anything, and tells `nearby` of the user's.
pub fn add(walk: &mut Walk, nearby: &mut Nearby) {
    let (go, mut words) = (walk.go, Words::default());
    for section in go.modules.iter().flat_map(|module| &module.sections) {
        let map = Bitmap::read(go.memory, section.pointer_map, (section.range.end - section.range.start) / WORD);
        words.0.extend(map.addresses(section.range.start).filter(|&address| go.word(address, 0) != 0));
    }
    // No later scan is to find them again.
    words.0.iter().for_each(|&address| walk.claimed.insert(address..address + WORD));

    let mut roots = Vec::new();
    for variable in walk.types.info.into_iter().flat_map(|info| &info.variables) {
        let ty = walk.types.of_entry(variable.type_die);
        let this = walk.types.get(ty);
        if words.any_in(variable.address..variable.address.saturating_add(this.size)) {
            let root = root(walk, variable.symbol);
            walk.graph.set_root_type(root, this.name.clone());
            let plan = walk.plan(ty, PathId::default());
            roots.push((root, variable.symbol, words.take(walk, plan, &|offset| variable.address.checked_add(offset))));
        }
    }
    // Only now, so that a variable which points at another does not take that one's pointers.
    for (root, symbol, mut taken) in roots {
        words.take_behind(walk, &mut taken);
        if LISTS_OF_POOLS.contains(&symbol) {
            walk.found.borrowers.extend(taken.iter().filter_map(|it| it.target));
        }
        if walk.graph.is_users_root(root) {
            nearby.add(walk, root, &taken);
        }
        add_edges(walk, root, &taken);
    }
    while let Some(&address) = words.0.first() {
        add_untyped(walk, &mut words, address);
    }
}

/// The root of the variable called `symbol`.
fn root(walk: &mut Walk, symbol: &str) -> RootId {
    let root = walk.graph.root(short_name(symbol), "static", &walk.program.modules[walk.go.home].name, None);
    if walk.go.build.is_users_symbol(symbol) {
        walk.graph.mark_users_root(root);
    }
    root
}

/// Takes the variable at `address`, which has no debug info. Without a symbol either, it goes by that address.
fn add_untyped(walk: &mut Walk, words: &mut Words, address: Address) {
    let module = walk.program.modules.at(address).unwrap_or(&walk.program.modules[walk.go.home]);
    let symbol = module.symbol_at(address);
    let end = symbol.map_or(0, |symbol| symbol.range.end.wrapping_add(module.bias)).max(address + 1);
    let taken = words.take_untyped(walk, address..end);
    let regions = walk.program.regions;
    if taken.iter().any(|it| it.target.is_some() || regions.areas.unowned_at(it.reference.address).is_some()) {
        let root = match symbol {
            Some(symbol) => root(walk, symbol.name),
            None => {
                let name = format!("variable at {:#x}", address.wrapping_sub(module.bias));
                let root = walk.graph.root(name, "static", &module.name, None);
                walk.graph.set_root_role(root, RootRole::Region);
                root
            }
        };
        add_edges(walk, root, &taken);
    }
}

/// Gives `root` the edges of the `taken` pointers.
pub fn add_edges(walk: &mut Walk, root: RootId, taken: &[Taken]) {
    for &Taken { reference, target, label, .. } in taken {
        match target {
            Some(block) if walk.found.of_scheduler.contains(&block) => {}
            Some(block) => walk.graph.add_root_edge(root, block, label),
            None => walk.refer_to_mapping(Referrer::Root(root), label, reference),
        }
    }
}

//! Chooses the site of each stack: the frame that says who wanted the memory. A dump's stacks are read together for that.
//!
//! It is the user's innermost frame, however deep it lies, or else the nearest frame that has a name. Three kinds of frame
//! are passed over, and only other stacks show them: an *allocator*, through which unrelated piles pass; a *walker*, which
//! has no lines and calls itself, as one that copies a tree does; and a call into a library's *loop*, from which that calls
//! the user's code back.

use super::roles::{self, Role};
use super::stacks::{Place, Stack};
use crate::analysis::paths::PathId;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// A function is an allocator if it has so many callers, and so many piles pass through it.
const UNRELATED: usize = 3;
/// Allocators are at most so many functions deep.
const ALLOCATOR_DEPTH: usize = 4;
/// A call that is at most so many of a library's functions from the allocation has made it, whatever else it does.
const NEAR: usize = 4;

/// What the stacks of one dump say of its frames.
#[derive(Default)]
struct Frames {
    /// The names of the allocators.
    allocators: FxHashSet<String>,
    /// The names of the walkers.
    walkers: FxHashSet<String>,
    /// The user's calls into loops.
    loops: FxHashSet<*const Place>,
}

/// Gives each of `stacks` its site. `piles` has the position of a stack for each pile in which it has made an object.
pub fn choose_sites(stacks: &mut [Stack], piles: &FxHashSet<(usize, PathId)>) {
    let (mut known, alone) = (Frames::default(), Frames::default());
    for _ in 0..ALLOCATOR_DEPTH {
        known.add_allocators(stacks, piles);
    }
    for stack in &*stacks {
        known.add_walkers(stack);
        let outer = Vec::from_iter(known.telling(stack).skip_while(|place| place.role != Role::User));
        let calls_back = outer.windows(2).filter(|pair| pair[0].role == Role::Library && pair[1].role == Role::User);
        known.loops.extend(calls_back.map(|pair| Arc::as_ptr(pair[1])));
    }
    for stack in stacks {
        let (site, own_site) = (known.site(stack).cloned(), alone.site(stack).cloned());
        let outer =
            known.telling(stack).skip_while(|place| site.as_ref().is_some_and(|site| !Arc::ptr_eq(site, place)));
        let mut callers = outer.filter(|place| site.as_ref().is_some_and(|site| site.name != place.name));
        let caller =
            callers.find(|place| place.is_named() || site.as_ref().is_some_and(|site| !site.is_named())).cloned();
        drop(callers);
        (stack.site, stack.own_site, stack.caller) = (site, own_site, caller);
    }
}

impl Frames {
    /// The frames of `stack` that may be its site, innermost first.
    fn telling<'s>(&self, stack: &'s Stack) -> impl Iterator<Item = &'s Arc<Place>> {
        stack.places().filter(|place| place.is_telling() && !self.allocators.contains(&place.name))
    }

    /// Adds the allocators among the innermost named functions that are not known to be one yet.
    fn add_allocators(&mut self, stacks: &[Stack], piles: &FxHashSet<(usize, PathId)>) {
        let mut passing = FxHashMap::<&str, (&Place, FxHashSet<&str>, FxHashSet<PathId>)>::default();
        for &(stack, pile) in piles {
            let mut named = self.telling(&stacks[stack]).filter(|place| place.is_named());
            let Some(first) = named.next() else { continue };
            let Some(caller) = named.find(|place| place.name != first.name) else { continue };
            let (_, callers, piles) = passing.entry(&first.name).or_insert((first, <_>::default(), <_>::default()));
            callers.insert(&caller.name);
            piles.insert(pile);
        }
        // A line of the user's is worth naming together with its caller, unless its name speaks against it too.
        let is_allocator = |(place, callers, piles): &(&Place, FxHashSet<_>, FxHashSet<_>)| {
            let has_users_line = place.role == Role::User && place.line > 0;
            match roles::hints_at_allocator(&place.function) {
                true => !has_users_line || callers.len().min(piles.len()) > 1,
                false => !has_users_line && callers.len().min(piles.len()) >= UNRELATED,
            }
        };
        self.allocators.extend(passing.into_values().filter(is_allocator).map(|(place, ..)| place.name.clone()));
    }

    /// Adds the functions without lines that `stack` comes back to. One that calls its own name may call an overload.
    fn add_walkers(&mut self, stack: &Stack) {
        let mut named = Vec::from_iter(stack.places().filter(|it| it.is_named() && it.line == 0).map(|it| &it.name));
        named.dedup();
        let mut seen = FxHashSet::default();
        named.retain(|&name| !seen.insert(name) && !self.walkers.contains(name));
        self.walkers.extend(named.into_iter().cloned());
    }

    /// The site of `stack`, unless it has no frames.
    fn site<'s>(&self, stack: &'s Stack) -> Option<&'s Arc<Place>> {
        let mut telling = Vec::from_iter(self.telling(stack));
        let is_walker = |place: &&Arc<Place>| self.walkers.contains(&place.name);
        // A walker says more than `main` does.
        if telling.iter().any(|place| place.is_named() && !place.is_main() && !is_walker(place)) {
            telling.retain(|place| !is_walker(place));
        }
        let is_loop = |depth: usize| {
            depth > NEAR && (telling[depth].is_main() || self.loops.contains(&Arc::as_ptr(telling[depth])))
        };
        let users = telling.iter().position(|place| place.role == Role::User).filter(|&depth| !is_loop(depth));
        let chosen = match users.map(|depth| telling.split_at(depth)) {
            // A stripped program may export a caller's name. If not, the library's function that it has called has one.
            Some((inner, outer)) => {
                let mut own = outer.iter().take_while(|place| place.role == Role::User).enumerate();
                let named = own.find(|(further, place)| place.is_named() && (*further == 0 || !place.is_main()));
                named.map(|(_, place)| place).or(inner.iter().rfind(|place| place.is_named())).or(outer.first())
            }
            None => {
                let mut named = telling.iter().filter(|place| place.is_named() && !place.module.is_empty());
                // Generated code is the user's, for all that is known, so what it has called says the most.
                let is_from_generated = stack.places().any(|place| place.module.is_empty());
                (if is_from_generated { named.next_back() } else { named.find(|it| it.role == Role::Library) })
                    .or(telling.first())
            }
        };
        let wrapper = || stack.places().rfind(|place| place.role != Role::Standard);
        let any = || stack.places().find(|place| place.is_named()).or(stack.places().next());
        chosen.copied().or_else(wrapper).or_else(any)
    }
}

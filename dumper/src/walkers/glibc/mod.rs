//! glibc's malloc. `arena` finds its state, `chunks` follows the headers through each heap, and `caches` finds the
//! chunks that are free although their headers say otherwise.

mod arena;
mod caches;
mod chunks;
pub mod layout;

use super::{Found, Scene};
use crate::process::Ranges;
use arena::Arena;

pub(super) fn walk(scene: &Scene) -> Option<Found> {
    // A static program has it inside.
    let position = |wanted: fn(&crate::process::Module) -> bool| scene.modules.0.iter().position(wanted);
    let home = position(|module| module.is_libc()).or(position(|module| module.is_program))?;
    let arenas = Arena::find_all(scene, &scene.modules.0[home]);
    let (mut found, mut free) = (Found::default(), Vec::new());
    let mut taken = Ranges::default();
    // The main arena last: where it is not contiguous, it is searched for in whatever is left.
    for arena in arenas.iter().rev() {
        let unused = chunks::walk_arena(scene, arena, &mut taken, &mut found);
        free.extend(arena.binned(scene, unused, &mut found.faults));
        found.state.push(arena.range());
    }
    found.territory = taken.iter().collect();
    chunks::walk_mapped(scene, &taken, &mut found);
    found.blocks.sort_unstable();
    for arena in &arenas {
        caches::fast_bins(scene, arena, &mut found, &mut free);
    }
    scene.thread_locals(home).for_each(|range| caches::thread_cache(scene, range, &found, &mut free));
    found.remove(free);
    (!arenas.is_empty() || !found.blocks.is_empty() && scene.modules.0[home].is_libc()).then_some(found)
}

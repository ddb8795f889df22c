//! The loader's list of modules.

use super::{Address, Memory, Modules};

const DT_DEBUG: u64 = 21;
const MOST_MODULES: usize = 100_000;

/// The loader's `link_map` of each module.
pub fn link_maps<'a>(memory: &'a Memory, modules: &Modules) -> impl Iterator<Item = Address> + 'a {
    let dynamic = modules.program().and_then(|program| program.dynamic);
    let entries = dynamic.into_iter().flat_map(|start| (start..).step_by(16));
    let mut entries = entries.map_while(|at| Some((memory.word(at).filter(|&tag| tag != 0)?, memory.word(at + 8)?)));
    let first = entries.find(|&(tag, _)| tag == DT_DEBUG).and_then(|(_, debug)| memory.word(debug.wrapping_add(8)));
    std::iter::successors(first, |&link| memory.word(link.wrapping_add(24)).filter(|&next| next != 0))
        .take(MOST_MODULES)
}

//! What the function that made some blocks says of their type: it keeps the result of `malloc` in a typed pointer.

use super::is_nearly_all;
use super::priors::Scored;
use crate::allocators::BlockId;
use crate::allocators::tracker::SampledBlock;
use crate::process::Address;
use crate::runtimes::dwarf::walk::Walk;
use gimli::constants::DW_TAG_variable;
use rustc_hash::FxHashMap;

/// The maker is among so many of a stack's innermost calls, past the allocator and its wrappers.
const DEPTH: usize = 6;
/// Fewer samples than this say too little of the blocks that have none.
const LEAST_SAMPLES: usize = 8;

/// The sampled blocks, and what is known of the functions that made them.
pub struct Makers<'a> {
    samples: FxHashMap<BlockId, &'a SampledBlock>,
    /// The result of [`records_at`] for each call.
    records: FxHashMap<Address, Option<Vec<&'a str>>>,
}

impl<'a> Makers<'a> {
    pub fn new(walk: &Walk<'a>) -> Self {
        let samples = walk.program.heap.parts().flat_map(|part| &part.samples);
        let samples = samples.filter_map(|sample| Some((walk.program.blocks.find(sample.start)?, sample)));
        Self { samples: samples.collect(), records: FxHashMap::default() }
    }

    /// The only one of `candidates` to which the makers of nearly all the sampled `blocks` have a pointer.
    pub fn choice<'s>(
        &mut self,
        walk: &Walk<'a>,
        blocks: &[BlockId],
        candidates: &[&'s Scored<'a>],
    ) -> Option<&'s Scored<'a>> {
        let (mut votes, mut voters) = (vec![0; candidates.len()], 0);
        for sample in blocks.iter().filter_map(|block| self.samples.get(block)) {
            voters += 1;
            for call in sample.calls().take(DEPTH) {
                let Some(records) = self.records.entry(call).or_insert_with(|| records_at(walk, call)) else {
                    continue;
                };
                let named = (0..candidates.len()).filter(|&at| records.contains(&candidates[at].layout.record_name));
                if let [only] = Vec::from_iter(named)[..] {
                    votes[only] += 1;
                }
                break;
            }
        }
        let chosen = votes.iter().position(|&votes| votes >= LEAST_SAMPLES && is_nearly_all(votes, voters));
        chosen.map(|at| candidates[at])
    }
}

/// The names of the records that the local variables at `call` point to, or `None` if it may only pass the block on.
///
/// Of functions that were inlined into each other, the innermost one with such variables counts. A function without
/// debug info may have made a struct of its own, so it gives an empty list.
fn records_at<'a>(walk: &Walk<'a>, call: Address) -> Option<Vec<&'a str>> {
    let (info, module) = (walk.plans.info, walk.program.modules.at(call));
    if module.is_some_and(|module| module.is_ours() || module.name.contains("c++.so")) {
        return None;
    }
    let Some(scope) = info.scope_at(call) else { return Some(Vec::new()) };
    let pointee = |(variable, function)| {
        let variable = info.entry(variable).filter(|entry| entry.tag == DW_TAG_variable)?;
        Some((info.record_name(info.pointee(variable.type_die?)?)?, function))
    };
    let pointers = Vec::from_iter(scope.variables.into_iter().filter_map(pointee));
    let innermost = pointers.last()?.1;
    Some(pointers.into_iter().filter(|&(_, function)| function == innermost).map(|(name, _)| name).collect())
}

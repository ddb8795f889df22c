//! The bytes of each block that are not resident, and those that other processes have too.

use super::sampling::Sampler;
use crate::allocators::Blocks;
use crate::program::{Content, Program};
use heapstats_format::facts::{Measure, MeasureKind};

/// Measures the `blocks` of `program`.
pub fn measure(program: &Program, blocks: &Blocks) -> [Measure; 2] {
    let (areas, page) = (&program.regions.areas, program.process.page_size);
    let mut pools = areas.list.iter().filter(|area| matches!(area.content, Content::Pool(_) | Content::Dedicated(_)));
    let is_any_shared = pools.any(|area| areas.residency.usage(area.range.clone()).of_others > 0.0);
    let [mut untouched, mut shared] = [MeasureKind::Untouched, MeasureKind::Shared].map(|kind| Measure::new(kind, ""));
    let mut sampler = Sampler::default();
    for block in blocks.ids() {
        let size = blocks.object_size(block);
        if size < page && !is_any_shared {
            continue;
        }
        // The parts of an arena's chunk have been written to, so what has not is in its rest.
        let range = blocks.chunk_of_rest(block).unwrap_or_else(|| blocks.range(block));
        let (length, usage) = (range.end - range.start, areas.residency.usage(range));
        let absent = (length - usage.bytes()).min(size);
        if absent >= page {
            untouched.add(block.into(), absent);
        }
        let share_of_others = usage.of_others / usage.bytes().max(1) as f64;
        shared.add(block.into(), sampler.take(share_of_others * (size - absent) as f64));
    }
    [untouched, shared]
}

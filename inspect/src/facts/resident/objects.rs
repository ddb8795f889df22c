//! The bytes of each block that are not resident, and those that other processes have too.

use super::sampling::Sampler;
use crate::allocators::{BlockId, BlockRun, Blocks};
use crate::program::{Content, Program};
use heapstats_format::facts::{Measure, MeasureKind};

/// So many blocks are passed over at once if all their pages are resident, and no other process has them.
const PIECE: usize = 256;

/// Measures the `blocks` of `program`.
pub fn measure(program: &Program, blocks: &Blocks) -> [Measure; 2] {
    let areas = &program.regions.areas;
    let mut pools = areas.list.iter().filter(|area| matches!(area.content, Content::Pool(_) | Content::Dedicated(_)));
    let is_any_shared = pools.any(|area| areas.residency.usage(area.range.clone()).of_others > 0.0);
    let [mut untouched, mut shared] = [MeasureKind::Untouched, MeasureKind::Shared].map(|kind| Measure::new(kind, ""));
    let (mut untouched_sampler, mut shared_sampler, mut run) = (Sampler::default(), Sampler::default(), 0..0);
    // The parts of an arena's chunk have been written to, so what has not is in its rest.
    let range_of = |block| blocks.chunk_of_rest(block).unwrap_or_else(|| blocks.range(block));
    let is_all_own = |some: &BlockRun| {
        let [first, last] = [some.indexes().start, some.indexes().end - 1].map(|it| blocks.range(BlockId::at(it)));
        !is_any_shared && !blocks.are_carved() && areas.residency.run_at(first.start).end >= last.end
    };
    let pieces = blocks.runs().into_iter().flat_map(|run| run.split(PIECE));
    for block in pieces.filter(|piece| !is_all_own(piece)).flat_map(|piece| piece.ids()) {
        let range = range_of(block);
        if !is_any_shared && run.start <= range.start && range.end <= run.end {
            continue;
        }
        run = if is_any_shared { 0..0 } else { areas.residency.run_at(range.end) };
        let (size, length, usage) = (blocks.object_size(block), range.end - range.start, areas.residency.usage(range));
        // An allocator that keeps no header beside a block hands out small ones from pages that nobody has touched.
        let absent = (length - usage.bytes()).min(size);
        untouched.add(block.into(), untouched_sampler.take(absent as f64));
        let share_of_others = usage.of_others / usage.bytes().max(1) as f64;
        shared.add(block.into(), shared_sampler.take(share_of_others * (size - absent) as f64));
    }
    [untouched, shared]
}

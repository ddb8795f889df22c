//! Divides one area into its live blocks, their overhead, and the gaps between them.

use super::sampling::Sampler;
use crate::allocators::{Allocator, BlockId, BlockRun, Fate, Gap, Purge, Survey};
use crate::process::{Address, Residency, Usage};
use crate::program::{Area, Content, Pool, Program};
use std::ops::Range;

/// What one area takes up, by use.
#[derive(Default)]
pub struct Division {
    /// The live blocks.
    pub live: Usage,
    /// The blocks that are stacks, which are not among those, and their number.
    pub stacks: (Usage, u64),
    /// The blocks' headers and rounding, and the allocator's tables.
    pub overhead: Usage,
    /// The free pages that a purge would give back.
    pub returnable: Usage,
    /// The free pages that it would leave, though no block is in the way.
    pub kept: Usage,
    /// The free blocks in threads' caches.
    pub cached: Usage,
    /// All else. In an allocator that can purge, that is the free memory which the blocks pin.
    pub rest: Usage,
    /// The sizes of the blocks that start here, with their headers and rounding, whether they are resident or not.
    pub allocated: u64,
    /// The start of a sample of the blocks, each with the free bytes that it stands for pinning.
    pub pins: Vec<(Address, u64)>,
}

struct Sweep<'a> {
    program: &'a Program<'a>,
    residency: &'a Residency,
    purge: Option<&'static dyn Purge>,
    survey: &'a Survey,
    /// The smallest gap that is looked up in the survey.
    least_surveyed: u64,
    found: Division,
    /// The start of each block beside a gap, with the free bytes that it pins.
    pins: Vec<(Address, f64)>,
    /// The run of alike pages that the last block was in, and the live bytes and the overhead in it that are not `found` yet.
    run: Range<Address>,
    in_run: [u64; 2],
}

/// Divides `area`. `sampler` carries small amounts of pinned memory on from one area to the next.
pub fn divide(program: &Program, area: &Area, sampler: &mut Sampler) -> Division {
    let (owner, purge): (Option<&dyn Allocator>, _) = match area.content {
        Content::Pool(Pool::Known(allocator)) => (Some(allocator), allocator.purge()),
        Content::Pool(Pool::BehindTracker(allocator)) => (None, allocator.and_then(Allocator::purge)),
        _ => (None, None),
    };
    let part = program.heap.allocators().find(|(it, _)| owner.is_some_and(|owner| owner.name() == it.name()));
    let from_walk = part.and_then(|(_, part)| part.survey.as_ref());
    let of_area = purge.map(|purge| purge.survey(program.process, area.range.clone())).unwrap_or_default();
    let (survey, least_surveyed) = from_walk.map_or((&of_area, program.process.page_size), |survey| (survey, 1));
    let (blocks, residency) = (program.blocks, &program.regions.areas.residency);
    let mut runs = blocks.runs_within(area.range.clone());
    runs.resize(runs.len().max(1), BlockRun::default());
    let all = runs[0].indexes().start..runs[runs.len() - 1].indexes().end;
    let sweep_run = |run: &BlockRun| {
        let (found, pins) = Default::default();
        let mut sweep =
            Sweep { program, residency, purge, survey, least_surveyed, found, pins, run: 0..0, in_run: [0; 2] };
        sweep.add_blocks(area, &all, run, owner);
        (sweep.found, sweep.pins)
    };
    let mut found = Division::default();
    program.process.workers.for_each(&runs, sweep_run, |(more, pins)| {
        found.add(more);
        let sampled = pins.into_iter().map(|(start, bytes)| (start, sampler.take(bytes)));
        found.pins.extend(sampled.filter(|&(_, bytes)| bytes > 0));
    });
    for stacks in survey.stacks.within(area.range.clone()) {
        found.allocated = found.allocated.saturating_sub(stacks.end - stacks.start);
        found.stacks.1 += blocks.within(stacks.clone()).count() as u64;
        found.stacks.0 += residency.usage(stacks);
    }
    found.live = found.live.without(found.stacks.0);
    found
}

impl Division {
    /// Adds what a sweep has found in `more` of the area.
    fn add(&mut self, more: Self) {
        self.live += more.live;
        self.overhead += more.overhead;
        self.returnable += more.returnable;
        self.kept += more.kept;
        self.cached += more.cached;
        self.rest += more.rest;
        self.allocated += more.allocated;
    }
}

impl Sweep<'_> {
    /// Adds a `run` of `all` the blocks in `area`, each with the gap after it, and the first of all with that before it.
    ///
    /// `owner` is the allocator that has the area.
    fn add_blocks(&mut self, area: &Area, all: &Range<usize>, run: &BlockRun, owner: Option<&dyn Allocator>) {
        let Program { heap, blocks, memory, .. } = self.program;
        // The addresses that the block at `index` takes up with its rounding, if it is in the area.
        let rounded = |index: usize| {
            let (block, whole) =
                all.contains(&index).then(|| (BlockId::at(index), blocks.range(BlockId::at(index))))?;
            Some(whole.start..whole.start.saturating_add(heap.footprint(memory, block, whole.clone(), owner)))
        };
        let start_of =
            |index: usize| if index < all.end { blocks.range(BlockId::at(index)).start } else { area.range.end };
        if run.indexes().start == all.start && area.range.start < start_of(all.start) {
            self.add_gap(Gap { range: area.range.start..start_of(all.start), before: None, after: rounded(all.start) });
        }
        for (block, whole) in run.ids().zip(blocks.ranges(run)) {
            let (footprint, limit) = (heap.footprint(memory, block, whole.clone(), owner), start_of(block.index() + 1));
            let (start, end) = (whole.start.max(area.range.start), whole.end.min(area.range.end));
            let own = whole.start..whole.start.saturating_add(footprint);
            let next = own.end.min(limit).max(end);
            self.add_block(start..end, next);
            self.found.allocated += if whole.start == start { footprint } else { 0 };
            if next < limit {
                self.add_gap(Gap { range: next..limit, before: Some(own), after: rounded(block.index() + 1) });
            }
        }
        self.end_run();
    }

    /// Adds a block whose overhead reaches to `end`.
    #[inline]
    fn add_block(&mut self, live: Range<Address>, end: Address) {
        if self.run.start <= live.start && end <= self.run.end {
            self.in_run[0] += live.end - live.start;
            self.in_run[1] += end - live.end;
            return;
        }
        self.end_run();
        self.run = self.residency.run_at(end);
        self.found.overhead += self.residency.usage(live.end..end);
        self.found.live += self.residency.usage(live);
    }

    fn end_run(&mut self) {
        let [live, overhead] = std::mem::take(&mut self.in_run).map(|bytes| self.run.start..self.run.start + bytes);
        self.found.live += self.residency.usage(live);
        self.found.overhead += self.residency.usage(overhead);
    }

    fn add_gap(&mut self, gap: Gap) {
        let mut rest = self.residency.usage(gap.range.clone());
        let Some(purge) = self.purge else { return self.found.rest += rest };
        let mut on_request = 0;
        if rest.bytes() >= self.least_surveyed {
            let outside_tables = self.usage_outside_tables(gap.range.clone());
            self.found.overhead += rest.without(outside_tables);
            rest = outside_tables;
            let returnable = self.survey.returnable.within(gap.range.clone());
            let mut unpinned = Vec::from_iter(returnable.map(|pages| (pages, Fate::Returned)));
            purge.unpinned(self.program.process, &gap, &mut |pages, fate| unpinned.push((pages, fate)));
            for (pages, fate) in unpinned {
                let usage = self.usage_outside_tables(pages.start.max(gap.range.start)..pages.end.min(gap.range.end));
                *(if fate == Fate::Kept { &mut self.found.kept } else { &mut self.found.returnable }) += usage;
                on_request += if fate == Fate::ReturnedOnlyOnRequest { usage.resident } else { 0 };
                rest = rest.without(usage);
            }
        }
        purge.cached(self.program.process, &gap, &mut |block| {
            let usage = self.residency.usage(block.start..block.end.min(gap.range.end));
            self.found.cached += usage;
            rest = rest.without(usage);
        });
        self.found.rest += rest;
        let neighbours = [gap.before, gap.after].into_iter().flatten();
        let each = (rest.resident + on_request) as f64 / neighbours.clone().count().max(1) as f64;
        self.pins.extend(neighbours.map(|block| (block.start, each)));
    }

    fn usage_outside_tables(&self, range: Range<Address>) -> Usage {
        let mut usage = Usage::default();
        self.survey.tables.gaps_in(range).into_iter().for_each(|part| usage += self.residency.usage(part));
        usage
    }
}

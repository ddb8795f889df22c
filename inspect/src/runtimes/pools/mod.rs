//! The slots in the small pages of a pool, such as GLib's slices. It needs no types.
//!
//! Such a pool asks malloc for pages that are aligned to their size, so that it can find a slot's page by its address.
//! The pointers into a page then show where its slots are: at even distances, and all over it.

use super::{Absent, Objects, Runtime, Tracing};
use crate::allocators::{BlockId, BlockRun, Parts};
use crate::process::Address;
use crate::program::Program;
use rustc_hash::FxHashMap;
use std::ops::{Range, RangeInclusive};

/// The alignments that a page may have. Its size differs from that by at most the [`HEADROOM`] for malloc's header.
const ALIGNMENTS: RangeInclusive<u64> = 256..=16 << 10;
const HEADROOM: u64 = 32;
/// Fewer pages may be aligned by chance, and hold little.
const LEAST_PAGES: usize = 16;
/// All blocks are searched for pages only if a sample of so many has some.
const SAMPLE: usize = 8192;
/// A page shows that it has slots only if so many of them are pointed at.
const LEAST_SLOTS: usize = 4;
const LEAST_SLOT: u64 = 16;

/// The pools of small pages, as a runtime. It only hands back the slots, which later runtimes then take for blocks.
pub struct Pools;

impl Runtime for Pools {
    fn name(&self) -> &'static str {
        "pools"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let program = &tracing.program;
        if program.blocks.are_carved() {
            return Err("the blocks have been carved already");
        }
        let (pages, usual_sizes) = aligned_pages(program);
        if pages.is_empty() {
            return Err("no blocks of one size are aligned like pages");
        }
        // By alignment: how many more of the pages have slots than do not, and the slots of all.
        let mut pools = FxHashMap::<u64, (i64, Vec<Range<Address>>)>::default();
        for inside in pointers_into(program, &pages).chunk_by(|one, other| one.0 == other.0) {
            let page = program.blocks.range(inside[0].0);
            let addresses = Vec::from_iter(inside.iter().map(|&(_, address)| address));
            let (lead, all) = pools.entry(alignment(page.end - page.start).unwrap_or(0)).or_default();
            let even = even_slots(&addresses, page.end);
            // A page may have got a few bytes more than the others. But such a block may also be aligned by chance.
            if even.is_none() && !usual_sizes.contains(&(page.end - page.start)) {
                continue;
            }
            *lead += if even.is_some() { 1 } else { -1 };
            let ends = addresses.iter().copied().skip(1).chain([page.end]);
            all.extend(even.unwrap_or_else(|| addresses.iter().zip(ends).map(|(&start, end)| start..end).collect()));
        }
        let mut ranges = Vec::from_iter(pools.into_values().filter(|pool| pool.0 > 0).flat_map(|pool| pool.1));
        ranges.sort_unstable_by_key(|slot| slot.start);
        tracing.parts = Parts { ranges, are_slots: true };
        Err(if tracing.parts.ranges.is_empty() { "its aligned blocks have no slots" } else { "it has found slots" })
    }
}

/// The alignment of a page that has this `size`. An allocator with size classes aligns a power of two of its own accord.
#[inline]
fn alignment(size: u64) -> Option<u64> {
    let is_possible = (ALIGNMENTS.start() - HEADROOM..=ALIGNMENTS.end() + HEADROOM).contains(&size);
    let power = is_possible.then(|| (size - HEADROOM).next_power_of_two())?;
    (1..=HEADROOM).contains(&power.abs_diff(size)).then_some(power)
}

/// The blocks that may be pages, in order; and the sizes of which most blocks are aligned, which show that there are pages.
fn aligned_pages(program: &Program) -> (Vec<BlockId>, Vec<u64>) {
    let blocks = program.blocks;
    let sample = Vec::from_iter(blocks.sample(SAMPLE).filter_map(|block| Candidate::new(block, blocks.range(block))));
    if usual_sizes(&sample, 1).is_empty() {
        return <_>::default();
    }
    let in_run =
        |run: &BlockRun| run.ids().zip(blocks.ranges(run)).filter_map(|it| Candidate::new(it.0, it.1)).collect();
    let found = program.process.workers.collect(&blocks.runs(), in_run);
    let usual_sizes = usual_sizes(&found, LEAST_PAGES);
    let is_page =
        |it: &&Candidate| it.is_aligned && usual_sizes.iter().any(|&usual| alignment(usual) == alignment(it.size));
    (found.iter().filter(is_page).map(|it| it.block).collect(), usual_sizes)
}

/// A block that has the size of a page.
struct Candidate {
    block: BlockId,
    size: u64,
    is_aligned: bool,
}

impl Candidate {
    #[inline]
    fn new(block: BlockId, range: Range<Address>) -> Option<Self> {
        let size = range.end - range.start;
        Some(Self { block, size, is_aligned: range.start.is_multiple_of(alignment(size)?) })
    }
}

/// The sizes of which most of the `candidates`, and at least so many `pages`, are aligned.
fn usual_sizes(candidates: &[Candidate], pages: usize) -> Vec<u64> {
    let mut counts = FxHashMap::<u64, [usize; 2]>::default();
    candidates.iter().for_each(|it| counts.entry(it.size).or_default()[usize::from(it.is_aligned)] += 1);
    counts.retain(|_, &mut [others, aligned]| aligned >= pages.max(others));
    counts.into_keys().collect()
}

/// Each aligned address in the `pages` that a block, a variable or a stack has, with its page. They are in order.
fn pointers_into(program: &Program, pages: &[BlockId]) -> Vec<(BlockId, Address)> {
    let search = |ranges: &mut dyn Iterator<Item = Range<Address>>| {
        let mut found = Vec::new();
        for range in ranges {
            program.guess(range, |_, word, block| {
                let is_inside = word.is_multiple_of(8) && program.blocks.range(block).contains(&word);
                found.extend((is_inside && pages.binary_search(&block).is_ok()).then_some((block, word)));
            });
        }
        found
    };
    let mut found =
        program.process.workers.collect(&program.blocks.runs(), |run| search(&mut program.blocks.ranges(run)));
    let variables = program.modules.iter().flat_map(|module| module.writable.iter().cloned());
    found.extend(search(&mut variables.chain(program.stacks.iter().map(|stack| stack.live.clone()))));
    found.sort_unstable();
    found.dedup();
    found
}

/// The slots at the sorted `addresses` in a page that has this `end`, if nearly all of them are at even distances.
fn even_slots(addresses: &[Address], end: Address) -> Option<Vec<Range<Address>>> {
    let stride = commonest(addresses.windows(2).map(|pair| pair[1] - pair[0])).filter(|&it| it >= LEAST_SLOT)?;
    let phase = commonest(addresses.iter().map(|address| address % stride))?;
    let starts = addresses.iter().filter(|&&address| address % stride == phase && address + stride <= end);
    let slots = Vec::from_iter(starts.map(|&start| start..start + stride));
    (slots.len() >= LEAST_SLOTS.max(addresses.len() * 3 / 4)).then_some(slots)
}

/// The most frequent of `numbers`, and of several the least.
fn commonest(numbers: impl Iterator<Item = u64>) -> Option<u64> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers.chunk_by(u64::eq).min_by_key(|same| std::cmp::Reverse(same.len())).map(|same| same[0])
}

#[test]
fn slots_are_where_most_pointers_agree() {
    let starts =
        |addresses: &[u64]| Some(Vec::from_iter(even_slots(addresses, 500)?.iter().map(|it| (it.start, it.end))));
    let with_gap_and_trailer = [(16, 64), (64, 112), (112, 160), (256, 304), (304, 352)];
    assert_eq!(starts(&[16, 64, 112, 256, 304, 456]).unwrap(), with_gap_and_trailer);
    assert_eq!([starts(&[0]), starts(&[0, 48, 96]), starts(&[0, 24, 80, 152, 256, 392])], [None, None, None]);
}

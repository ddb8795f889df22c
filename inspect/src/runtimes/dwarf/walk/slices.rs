//! Finds the large buffers that only small slices keep alive, such as a `Bytes`, or a `&str` beside an `Arc`.

use super::{Site, Source, Trust, Walk};
use crate::allocators::BlockId;
use crate::process::{Address, Ranges};
use crate::runtimes::Data;
use crate::runtimes::mappings::Referrer;
use heapstats_format::facts::{Measure, MeasureKind};
use heapstats_format::{Edge, Fill, ObjectId, Strength};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// A smaller buffer is not worth copying a slice out of.
pub const LEAST_BUFFER: u64 = 1 << 10;
/// A buffer is pinned if its slices cover at most one part in so many of it.
const SMALL_SHARE: u64 = 4;
/// A block that counts the owners of a buffer is no larger, and at most so many lie between a slice and its buffer.
const LARGEST_CONTROL: u64 = 128;
const MOST_CONTROLS: usize = 2;

/// A pointer with a length, into a large block.
pub(super) struct Slice {
    buffer: BlockId,
    range: Range<Address>,
    referrer: Referrer,
}

/// A buffer of which the slices cover little.
struct Candidate {
    buffer: BlockId,
    covered: u64,
    starts_with_slice: bool,
    /// Where its slices are.
    referrers: FxHashSet<Referrer>,
}

impl Walk<'_> {
    /// Records that the value at `site` uses the `length` bytes at `address` in `buffer`.
    #[inline]
    pub fn note_slice(&mut self, site: Site, buffer: BlockId, address: Address, length: u64) {
        if self.program.blocks.size(buffer) >= LEAST_BUFFER && site.trust != Trust::Spare && !self.is_surveying() {
            let referrer = match site.source {
                Source::Block(block) => Referrer::Block(block),
                Source::Static(root) | Source::Local(root) => Referrer::Root(root),
            };
            let end = address.saturating_add(length).min(self.program.blocks.range(buffer).end);
            self.found.slices.push(Slice { buffer, range: address..end, referrer });
        }
    }

    /// The bytes of each pinned buffer that no slice covers. The edges must be settled.
    pub(super) fn measure_slices(&mut self) -> Measure {
        let mut measure = Measure::new(MeasureKind::OutsideSlices, "");
        let candidates = self.candidates();
        if candidates.is_empty() {
            return measure;
        }
        let holders = self.holders_near(&candidates);
        let contents = self.found.journal.contents(&Vec::from_iter(candidates.iter().map(|it| it.buffer)));
        for (candidate, _) in candidates.iter().zip(contents).filter(|&(it, own)| self.is_pinned(it, own, &holders)) {
            measure.add(candidate.buffer.into(), self.program.blocks.size(candidate.buffer) - candidate.covered);
        }
        measure
    }

    /// The buffers of which the slices cover little, in order.
    fn candidates(&mut self) -> Vec<Candidate> {
        let (mut slices, blocks) = (std::mem::take(&mut self.found.slices), self.program.blocks);
        slices.sort_unstable_by_key(|slice| (slice.buffer, slice.range.start));
        let candidate = |slices: &[Slice]| {
            let buffer = slices[0].buffer;
            let covered = slices.iter().map(|slice| slice.range.clone()).collect::<Ranges>().bytes();
            (1..=blocks.size(buffer) / SMALL_SHARE).contains(&covered).then(|| Candidate {
                buffer,
                covered,
                starts_with_slice: slices[0].range.start == blocks.range(buffer).start,
                referrers: slices.iter().map(|slice| slice.referrer).collect(),
            })
        };
        slices.chunk_by(|a, b| a.buffer == b.buffer).filter_map(candidate).collect()
    }

    /// The `wanted` ones of the edges that are firmer than `limit`: where each is, and its target.
    fn edges_above(&self, limit: Strength, wanted: impl Fn(Referrer, ObjectId) -> bool) -> Vec<(Referrer, ObjectId)> {
        let mut found = Vec::new();
        let mut add = |from, Edge { target, label }| {
            found.extend((wanted(from, target) && self.graph.strength(label) < limit).then_some((from, target)));
        };
        self.found.journal.for_each_edge(|block, edge| add(Referrer::Block(block), edge));
        self.graph.root_edges().for_each(|(root, edge)| add(Referrer::Root(root), edge));
        found
    }

    /// What refers to each of the `candidates`, and to the small blocks that do.
    fn holders_near(&self, candidates: &[Candidate]) -> FxHashMap<ObjectId, Vec<Referrer>> {
        let blocks = self.program.blocks;
        let mut holders: FxHashMap<ObjectId, Vec<Referrer>> =
            candidates.iter().map(|it| (it.buffer.into(), Vec::new())).collect();
        // A control block behind an erased pointer has no edges yet, as that of a `Bytes`.
        let with_slices: FxHashSet<&Referrer> = candidates.iter().flat_map(|candidate| &candidate.referrers).collect();
        let beside_slices = self.edges_above(Strength::Stray, |from, _| with_slices.contains(&from));
        for (from, target) in beside_slices {
            let Some(control) = blocks.of_object(target).filter(|&block| self.may_be_control(block)) else { continue };
            self.program.guess(blocks.range(control), |_, word, buffer| {
                let found = candidates.binary_search_by_key(&buffer, |candidate| candidate.buffer);
                if word == blocks.range(buffer).start && found.is_ok_and(|at| candidates[at].referrers.contains(&from))
                {
                    holders.entry(buffer.into()).or_default().push(Referrer::Block(control));
                }
            });
        }
        let mut wanted: FxHashSet<ObjectId> = holders.keys().copied().collect();
        for _ in 0..=MOST_CONTROLS {
            wanted.iter().for_each(|&target| _ = holders.entry(target).or_default());
            // A guess may be a stale word, such as glibc leaves at the end of a block.
            for (from, target) in self.edges_above(Strength::Guessed, |_, target| wanted.contains(&target)) {
                holders.entry(target).or_default().push(from);
            }
            let controls =
                wanted.iter().filter_map(|target| holders.get(target)).flatten().filter_map(|&from| match from {
                    Referrer::Block(block) if self.may_be_control(block) && !with_slices.contains(&from) => {
                        Some(block.into())
                    }
                    _ => None,
                });
            wanted = controls.filter(|control| !holders.contains_key(control)).collect();
            if wanted.is_empty() {
                break;
            }
        }
        holders
    }

    fn may_be_control(&self, block: BlockId) -> bool {
        self.program.blocks.size(block) <= LARGEST_CONTROL
    }

    /// Whether nothing but its slices holds `candidate`, and they are not just places in a buffer that is in use.
    ///
    /// Its `fill` and its `data` are those that have been recorded.
    fn is_pinned(
        &self,
        candidate: &Candidate,
        (fill, data): (Option<Fill>, Data),
        holders: &FxHashMap<ObjectId, Vec<Referrer>>,
    ) -> bool {
        let (mut held, mut has_control) = (vec![candidate.buffer], false);
        for _ in 0..=MOST_CONTROLS {
            let referrers = held.iter().filter_map(|&block| holders.get(&block.into())).flatten();
            let control = |&from: &Referrer| match from {
                Referrer::Block(block) if holders.contains_key(&block.into()) && self.may_be_control(block) => {
                    Some(block)
                }
                _ => None,
            };
            let controls: Option<FxHashSet<_>> =
                referrers.filter(|from| !candidate.referrers.contains(from)).map(control).collect();
            let Some(controls) = controls else { return false };
            has_control |= !controls.is_empty();
            held = Vec::from_iter(controls);
        }
        let is_counted = matches!(data, Data::Exactly { offset: 1.., .. });
        held.is_empty() && (has_control || is_counted || fill.is_none() && !candidate.starts_with_slice)
    }
}

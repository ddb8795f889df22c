//! A set of addresses.

use super::Address;
use std::collections::BTreeMap;
use std::ops::Range;

/// A set of addresses, kept as ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    /// Each range's end, by its start.
    ends: BTreeMap<Address, Address>,
}

impl FromIterator<Range<Address>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<Address>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> =
            ranges.into_iter().filter(|range| !range.is_empty()).map(|range| (range.start, range.end)).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|later, earlier| (later.0 <= earlier.1).then(|| earlier.1 = earlier.1.max(later.1)).is_some());
        Self { ends: ranges.into_iter().collect() }
    }
}

impl Ranges {
    /// The ranges, in order.
    pub fn iter(&self) -> impl Iterator<Item = Range<Address>> {
        self.ends.iter().map(|(&start, &end)| start..end)
    }

    /// How many addresses are in the set.
    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    /// Whether `address` is in the set.
    #[inline]
    pub fn contains(&self, address: Address) -> bool {
        !self.ends.is_empty() && self.ends.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    /// Whether any address of `range` is in the set.
    pub fn overlaps(&self, range: Range<Address>) -> bool {
        self.ends.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
    }

    /// Adds `range` to the set.
    pub fn insert(&mut self, Range { mut start, mut end }: Range<Address>) {
        if start >= end {
            return;
        }
        while let Some((&first, &last)) = self.ends.range(..=end).next_back().filter(|(_, last)| **last >= start) {
            (start, end) = (start.min(first), end.max(last));
            if first == start {
                break;
            }
            self.ends.remove(&first);
        }
        self.ends.insert(start, end);
    }

    /// Adds `range` to the set, and returns the parts of it that are new.
    pub fn claim(&mut self, range: Range<Address>) -> Vec<Range<Address>> {
        let new = self.gaps_in(range.clone());
        self.insert(range);
        new
    }

    /// The parts of `range` that are in the set, from the last to the first.
    pub fn within(&self, range: Range<Address>) -> impl Iterator<Item = Range<Address>> {
        let earlier = self.ends.range(..range.end).rev();
        let parts = earlier.map(move |(&start, &end)| start.max(range.start)..end.min(range.end));
        parts.take_while(|part| !part.is_empty())
    }

    /// The parts of `range` that are not in the set, in order.
    pub fn gaps_in(&self, range: Range<Address>) -> Vec<Range<Address>> {
        std::iter::successors(self.first_gap_in(range.clone()), |gap| self.first_gap_in(gap.end..range.end)).collect()
    }

    /// The first part of `range` that is not in the set.
    pub fn first_gap_in(&self, range: Range<Address>) -> Option<Range<Address>> {
        let start = self.ends.range(..=range.start).next_back().map_or(range.start, |(_, &end)| end.max(range.start));
        let end = self.ends.range(start..).next().map_or(range.end, |(&next, _)| next.min(range.end));
        (start < end).then_some(start..end)
    }
}

#[test]
fn the_set_agrees_with_an_array_of_flags() {
    for seed in 0..200 {
        let (mut random, mut ranges, mut flags) = (fastrand::Rng::with_seed(seed), Ranges::default(), [false; 230]);
        for _ in 0..25 {
            let start = random.u64(..200);
            let range = start..start + random.u64(..30);
            let new: Vec<u64> = range.clone().filter(|&at| !std::mem::replace(&mut flags[at as usize], true)).collect();
            assert_eq!(
                ranges.within(range.clone()).flatten().count(),
                range.clone().count() - new.len(),
                "seed {seed}"
            );
            assert_eq!(Vec::from_iter(ranges.claim(range).into_iter().flatten()), new, "seed {seed}");
            assert!((0..).zip(flags).all(|(address, flag)| ranges.contains(address) == flag), "seed {seed}");
            assert!(ranges.iter().zip(ranges.iter().skip(1)).all(|(a, b)| a.end < b.start), "seed {seed}");
        }
        assert!(ranges.bytes() > 50);
    }
}

use super::Address;
use std::collections::BTreeMap;
use std::ops::Range;

/// A set of addresses.
#[derive(Clone, Default)]
pub struct Ranges(BTreeMap<Address, Address>);

impl FromIterator<Range<Address>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<Address>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> =
            ranges.into_iter().filter(|range| !range.is_empty()).map(|range| (range.start, range.end)).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|later, earlier| (later.0 <= earlier.1).then(|| earlier.1 = earlier.1.max(later.1)).is_some());
        Self(ranges.into_iter().collect())
    }
}

impl Ranges {
    pub fn iter(&self) -> impl Iterator<Item = Range<Address>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    pub fn overlaps(&self, range: Range<Address>) -> bool {
        self.0.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
    }

    /// Adds `range`, and returns the parts of it that are new.
    pub fn claim(&mut self, range: Range<Address>) -> Vec<Range<Address>> {
        let new = self.gaps_in(range);
        self.0.extend(new.iter().map(|gap| (gap.start, gap.end)));
        new
    }

    pub fn gaps_in(&self, range: Range<Address>) -> Vec<Range<Address>> {
        let (mut gaps, mut next) = (Vec::new(), range.start);
        if range.is_empty() {
            return gaps;
        }
        for (&start, &end) in self.0.range(..range.start).next_back().into_iter().chain(self.0.range(range.clone())) {
            gaps.extend((start > next).then_some(next..start));
            next = next.max(end);
        }
        gaps.extend((next < range.end).then_some(next..range.end));
        gaps
    }

    pub fn contains(&self, address: Address) -> bool {
        self.0.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }
}

#[test]
fn each_address_is_claimed_once() {
    let mut ranges = Ranges::default();
    ranges.claim(10..20);
    ranges.claim(30..40);
    assert_eq!(ranges.claim(15..50), [20..30, 40..50]);
    assert_eq!(ranges.claim(0..60), [0..10, 50..60]);
    assert!(ranges.contains(59) && !ranges.contains(60) && ranges.claim(5..55).is_empty());
}

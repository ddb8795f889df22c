//! A program's memory, wherever its bytes really are.

use super::{Address, Directory, Ranges, Width};
use bytes::Bytes;
use std::ops::Range;

/// In fewer bytes than this, looking for blank pages takes longer than reading them.
const LEAST_SPARSE: u64 = 16 << 10;
/// How many bytes ahead a pass over the blocks loads memory into the cache.
pub(crate) const READ_AHEAD: usize = 2048;

/// The readable parts of a program's address space.
///
/// A part may be *blank*: the program has never written to it. It can be read like any other, but searches skip it, so
/// that their cost follows the memory in use and not the memory that is reserved.
#[derive(Default)]
pub struct Memory {
    /// Each region's start and bytes. They are sorted, and do not overlap.
    regions: Vec<(Address, Bytes)>,
    blank: Ranges,
    directory: Directory,
    pub(crate) width: Width,
}

impl Memory {
    /// Memory that has the given bytes at each address. The regions must not overlap.
    ///
    /// A value is read with its type only if it lies in one region, so neighbouring mappings should share one.
    pub fn new(regions: Vec<(Address, Bytes)>, blank: Ranges) -> Self {
        let mut memory = Self { blank, ..Self::default() };
        memory.extend(regions);
        memory
    }

    /// Adds `regions`. Each replaces a shorter one that starts at the same address.
    pub fn extend(&mut self, regions: impl IntoIterator<Item = (Address, Bytes)>) {
        let is_sound = |(start, bytes): &(Address, Bytes)| start.checked_add(bytes.len() as u64) > Some(*start);
        self.regions.extend(regions.into_iter().filter(is_sound));
        self.regions.sort_by_key(|(start, bytes)| (*start, std::cmp::Reverse(bytes.len())));
        self.regions.dedup_by_key(|(start, _)| *start);
        self.directory = Directory::new(self.regions.iter().map(|(start, bytes)| *start..start + bytes.len() as u64));
    }

    /// The region that `address` is in.
    #[cfg(fuzzing)]
    pub(crate) fn region_at(&self, address: Address) -> Option<(Address, Bytes)> {
        self.regions.iter().rfind(|(start, _)| *start <= address).cloned()
    }

    /// Marks `ranges` as never written to.
    pub(crate) fn add_blank(&mut self, ranges: impl IntoIterator<Item = Range<Address>>) {
        ranges.into_iter().for_each(|range| self.blank.insert(range));
    }

    /// The addresses that can be read.
    pub(crate) fn readable(&self) -> Ranges {
        self.regions.iter().map(|(start, bytes)| *start..start + bytes.len() as u64).collect()
    }

    /// All that is readable in one piece from `address` on. It is empty if `address` cannot be read.
    #[inline(always)]
    pub(crate) fn bytes_from(&self, address: Address) -> &[u8] {
        let Some(guess) = self.directory.guess(address) else { return &[] };
        self.rest_of_region(guess, address).unwrap_or_else(|| self.search(address))
    }

    #[inline(always)]
    fn rest_of_region(&self, position: usize, address: Address) -> Option<&[u8]> {
        let (start, bytes) = self.regions.get(position)?;
        bytes.get(address.wrapping_sub(*start) as usize..).filter(|rest| !rest.is_empty())
    }

    #[cold]
    fn search(&self, address: Address) -> &[u8] {
        let position = self.regions.partition_point(|(start, _)| *start <= address).wrapping_sub(1);
        self.rest_of_region(position, address).unwrap_or_default()
    }

    /// Starts loading the bytes at `address` into the cache.
    #[inline]
    pub(crate) fn prefetch(&self, address: Address) {
        crate::cpu::prefetch(self.bytes_from(address), 0);
    }

    /// For a pass over the blocks in order, which has come to `address`: starts loading what it will read soon.
    ///
    /// The processor does that by itself only within a page.
    #[inline(always)]
    pub(crate) fn read_ahead(&self, address: Address) {
        crate::cpu::prefetch(self.bytes_from(address), READ_AHEAD);
    }

    /// The `length` bytes at `address`, if all can be read in one piece.
    #[inline]
    pub(crate) fn bytes(&self, address: Address, length: u64) -> Option<&[u8]> {
        self.bytes_from(address).get(..length as usize)
    }

    /// The pointer-sized word at `address`.
    #[inline]
    pub(crate) fn word(&self, address: Address) -> Option<u64> {
        self.width.read(self.bytes_from(address))
    }

    /// The bytes at `address` up to a NUL, if there is one among the first `longest`.
    pub(crate) fn c_string(&self, address: Address, longest: usize) -> Option<&[u8]> {
        let bytes = self.bytes_from(address);
        bytes.iter().take(longest).position(|&byte| byte == 0).map(|length| &bytes[..length])
    }

    /// Whether the first or the last word of `range` can be read. One of them may be in a guard page.
    pub(crate) fn has_either_end(&self, range: &Range<Address>) -> bool {
        self.word(range.start).is_some() || self.word(range.end.wrapping_sub(8).max(range.start)).is_some()
    }

    /// The first readable piece at or after `address`.
    pub(crate) fn next_readable(&self, address: Address) -> Option<Range<Address>> {
        let start = match self.bytes_from(address) {
            [] => self.regions.get(self.regions.partition_point(|(start, _)| *start <= address))?.0,
            _ => address,
        };
        Some(start..start + self.bytes_from(start).len() as u64)
    }

    /// The pieces of `range` that are readable and not blank, in order.
    pub(crate) fn written(&self, range: Range<Address>) -> impl Iterator<Item = Range<Address>> {
        std::iter::successors(self.first_written(range.clone()), move |last| self.first_written(last.end..range.end))
    }

    fn first_written(&self, mut range: Range<Address>) -> Option<Range<Address>> {
        loop {
            let readable = self.next_readable(range.start).filter(|readable| readable.start < range.end)?;
            range.start = readable.end;
            if let Some(written) = self.blank.first_gap_in(readable.start..readable.end.min(range.end)) {
                return Some(written);
            }
        }
    }

    /// Cuts `values`, each of `stride` bytes, into the runs that are not blank. Each run comes with its offset.
    ///
    /// Bytes that are not from this memory come back whole.
    #[inline]
    pub(crate) fn written_values<'v>(&self, values: &'v [u8], stride: u64) -> impl Iterator<Item = (u64, &'v [u8])> {
        let runs = if (values.len() as u64) < LEAST_SPARSE { None } else { self.written_runs(values, stride.max(1)) };
        let whole = runs.is_none().then_some(0..values.len());
        whole.into_iter().chain(runs.into_iter().flatten()).map(|run| (run.start as u64, &values[run]))
    }

    fn written_runs(&self, values: &[u8], stride: u64) -> Option<Vec<Range<usize>>> {
        let (region, bytes) = self.regions.iter().find(|(_, bytes)| bytes.as_ptr_range().contains(&values.as_ptr()))?;
        let start = region + (values.as_ptr().addr() - bytes.as_ptr().addr()) as u64;
        let length = values.len() as u64;
        let whole_values = |piece: Range<Address>| {
            (piece.start - start) / stride * stride..(piece.end - start).next_multiple_of(stride).min(length)
        };
        let runs = Ranges::from_iter(self.written(start..start + length).map(whole_values));
        Some(runs.iter().map(|run| run.start as usize..run.end as usize).collect())
    }

    /// Visits the aligned words of `range` that can be read, each with its address. Blank ones may be left out.
    #[inline(always)]
    pub(crate) fn for_each_word(&self, range: Range<Address>, mut visit: impl FnMut(Address, u64)) {
        let size = self.width.bytes();
        let Some(mut next) = range.start.checked_add(size - 1).map(|end| end & !(size - 1)) else { return };
        while let Some(length) = range.end.checked_sub(next).filter(|&length| length >= size) {
            let mut bytes = self.bytes(next, length).filter(|_| length < LEAST_SPARSE);
            if bytes.is_none() {
                let Some(piece) = self.first_written(next..range.end) else { return };
                (next, bytes) = (piece.start, self.bytes(piece.start, piece.end - piece.start));
            }
            let (bytes, mut address) = (bytes.unwrap_or_default(), next);
            self.width.for_each_word(
                bytes,
                #[inline(always)]
                |word| {
                    visit(address, word);
                    address += size;
                },
            );
            next += (bytes.len() as u64).max(1);
        }
    }
}

#[test]
fn a_search_visits_every_written_word_and_skips_holes() {
    const PAGE: u64 = 4096;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Each page is a hole, blank, or full of words that equal their own address.
        let kinds: Vec<u8> = (0..64).map(|_| random.u8(..3)).collect();
        let word = |address: u64| if kinds[(address / PAGE) as usize] == 2 { address | 1 } else { 0 };
        let pages = |wanted: fn(u8) -> bool| -> Ranges {
            let wanted = (0..).zip(&kinds).filter(|(_, kind)| wanted(**kind));
            wanted.map(|(page, _)| page * PAGE..(page + 1) * PAGE).collect()
        };
        let bytes = |range: Range<u64>| range.step_by(8).flat_map(|address| word(address).to_le_bytes()).collect();
        let regions = pages(|kind| kind > 0).iter().map(|range| (range.start, bytes(range))).collect();
        let memory = Memory::new(regions, pages(|kind| kind == 1));

        let range = random.u64(..8 * PAGE)..random.u64(56 * PAGE..64 * PAGE);
        let mut found = Vec::new();
        memory.for_each_word(range.clone(), |address, word| found.push((address, word)));
        let addresses = (range.start.next_multiple_of(8)..range.end - 7).step_by(8);
        let expected: Vec<_> = addresses.map(|address| (address, word(address))).filter(|pair| pair.1 != 0).collect();
        let blank_words = found.extract_if(.., |pair| pair.1 == 0).count() as u64;
        assert!(expected.len() > 1000 && found == expected && blank_words < LEAST_SPARSE / 8, "seed {seed}");
    }
}

//! Which of a program's pages are in RAM.

use super::{Address, Mapping, Snapshot};
use std::ops::{AddAssign, Range};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Where a page is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageState {
    /// In RAM, and no other process is known to have it.
    Resident,
    /// In RAM, and other processes may have it too.
    Shared,
    /// Swapped out.
    Swapped,
}

/// Neighbouring pages of one mapping that have the same state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PageRun {
    /// The addresses of the pages.
    pub range: Range<Address>,
    /// Where they are.
    pub state: PageState,
}

/// What some range of addresses takes up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The bytes in RAM.
    pub resident: u64,
    /// The bytes that are swapped out.
    pub swapped: u64,
    /// The part of `resident` that counts towards other processes. A small block has a fraction of a byte.
    pub of_others: f64,
}

impl Usage {
    /// The bytes in RAM and in swap.
    pub fn bytes(&self) -> u64 {
        self.resident + self.swapped
    }

    /// This usage without a `part` of it.
    pub fn without(self, part: Self) -> Self {
        Self {
            resident: self.resident.saturating_sub(part.resident),
            swapped: self.swapped.saturating_sub(part.swapped),
            of_others: (self.of_others - part.of_others).max(0.0),
        }
    }
}

impl AddAssign for Usage {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.resident += more.resident;
        self.swapped += more.swapped;
        self.of_others += more.of_others;
    }
}

struct Run {
    range: Range<Address>,
    is_swapped: bool,
    /// The share of each page that counts towards other processes.
    share_of_others: f64,
}

/// The pages of a program that take up memory. In no mapping are they more than the kernel has counted.
#[derive(Default)]
pub struct Residency {
    /// In order of address.
    runs: Vec<Run>,
    /// The run at which the last question ended. Most questions come in order of address.
    last_used: AtomicUsize,
    /// The resident bytes that the kernel has counted, and for which no page was found.
    pub unplaced: u64,
}

impl Residency {
    /// Reconciles the pages that `snapshot` lists with the counts of its mappings.
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut all = Self::default();
        for mapping in snapshot.mappings.iter().filter(|mapping| mapping.rss > 0 || mapping.swap > 0) {
            let runs = pages_of(snapshot, mapping);
            let (own, shared) = (bytes_of(&runs, PageState::Resident), bytes_of(&runs, PageState::Shared));
            all.unplaced += mapping.rss.saturating_sub(own + shared);
            // A source that cannot tell which pages are shared leaves the mapping's average.
            let sharing = if shared > 0 { PageState::Shared } else { PageState::Resident };
            let share = mapping.rss.saturating_sub(mapping.pss) as f64 / bytes_of(&runs, sharing).max(1) as f64;
            all.runs.extend(runs.into_iter().map(|PageRun { range, state }| Run {
                range,
                is_swapped: state == PageState::Swapped,
                share_of_others: if state == sharing { share.min(1.0) } else { 0.0 },
            }));
        }
        all
    }

    /// The run of pages around `address` that take up memory, and are all alike. It is empty if `address` is in none.
    pub fn run_at(&self, address: Address) -> Range<Address> {
        let run = self.runs.get(self.runs.partition_point(|run| run.range.end <= address));
        run.map(|run| run.range.clone()).filter(|range| range.contains(&address)).unwrap_or_default()
    }

    /// What `range` takes up.
    #[inline]
    pub fn usage(&self, range: Range<Address>) -> Usage {
        let mut position = self.last_used.load(Relaxed);
        if !self.runs.get(position).is_some_and(|run| run.range.contains(&range.start)) {
            position = self.runs.partition_point(|run| run.range.end <= range.start);
        }
        let mut usage = Usage::default();
        while let Some(run) = self.runs.get(position).filter(|run| run.range.start < range.end) {
            let bytes = run.range.end.min(range.end).saturating_sub(run.range.start.max(range.start));
            *(if run.is_swapped { &mut usage.swapped } else { &mut usage.resident }) += bytes;
            usage.of_others += bytes as f64 * run.share_of_others;
            self.last_used.store(position, Relaxed);
            position += 1;
        }
        usage
    }
}

fn bytes_of(runs: &[PageRun], state: PageState) -> u64 {
    runs.iter().filter(|run| run.state == state).map(|run| run.range.end - run.range.start).sum()
}

/// The pages of `mapping`. If the source has listed none, the first ones stand for them.
fn pages_of(snapshot: &Snapshot, mapping: &Mapping) -> Vec<PageRun> {
    let first = snapshot.pages.partition_point(|run| run.range.start < mapping.start);
    let listed = snapshot.pages[first..].iter().take_while(|run| run.range.end <= mapping.end);
    let runs: Vec<PageRun> = listed.cloned().collect();
    if runs.is_empty() {
        let middle = mapping.start.saturating_add(mapping.rss).min(mapping.end);
        let end = middle.saturating_add(mapping.swap).min(mapping.end);
        let runs = [(mapping.start..middle, PageState::Resident), (middle..end, PageState::Swapped)];
        return runs
            .into_iter()
            .filter(|run| !run.0.is_empty())
            .map(|(range, state)| PageRun { range, state })
            .collect();
    }
    let in_ram = bytes_of(&runs, PageState::Resident) + bytes_of(&runs, PageState::Shared);
    let mut excess = in_ram.saturating_sub(mapping.rss);
    // A page that was only read is the kernel's page of zeros, which takes no memory.
    let is_zeros = |page| {
        let bytes = snapshot.memory.bytes(page, snapshot.page_size);
        bytes.is_some_and(|bytes| bytes.as_chunks::<32>().0.iter().all(|piece| *piece == [0; 32]))
    };
    let runs = drop_pages(runs, &mut excess, snapshot.page_size, is_zeros);
    // The program may have touched more since the kernel counted.
    drop_pages(runs, &mut excess, snapshot.page_size, |_| true)
}

/// Takes up to `excess` bytes of the pages in RAM that are `unwanted` out of `runs`, from the last one down.
fn drop_pages(runs: Vec<PageRun>, excess: &mut u64, page: u64, unwanted: impl Fn(Address) -> bool) -> Vec<PageRun> {
    let mut kept = Vec::with_capacity(runs.len());
    for PageRun { mut range, state } in runs.into_iter().rev() {
        let mut next = range.end;
        while *excess >= page && state != PageState::Swapped && next - range.start >= page {
            next -= page;
            if unwanted(next) {
                kept.push(PageRun { range: next + page..range.end, state });
                (range.end, *excess) = (next, *excess - page);
            }
        }
        kept.push(PageRun { range, state });
    }
    kept.retain(|run| !run.range.is_empty());
    kept.reverse();
    kept
}

#[test]
fn usage_agrees_with_a_table_of_pages() {
    use super::{Architecture, Memory, Ranges};
    const PAGE: u64 = 4096;
    // A page is absent, in one of the three states, or listed although it is the page of zeros.
    const STATES: [PageState; 4] = [PageState::Resident, PageState::Shared, PageState::Swapped, PageState::Shared];
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let kinds: Vec<usize> = (0..64).map(|_| random.usize(..5)).collect();
        let bytes = kinds.iter().flat_map(|&kind| [u8::from(kind < 3); PAGE as usize]).collect();
        let mut snapshot = Snapshot::new(Architecture::X86_64, Memory::new(vec![(0, bytes)], Ranges::default()));
        let count = |range: Range<u64>, kind| range.filter(|at| kinds[(at / PAGE) as usize] == kind).count() as u64;
        let [own, shared, swap] = [0, 1, 2].map(|kind| count(0..64 * PAGE, kind));
        snapshot.mappings.push(Mapping {
            end: 64 * PAGE,
            rss: own + shared,
            pss: own + shared / 4,
            swap,
            ..<_>::default()
        });
        let run = |(page, &kind): (u64, &usize)| {
            Some(PageRun { range: page * PAGE..(page + 1) * PAGE, state: *STATES.get(kind)? })
        };
        snapshot.pages = (0..).zip(&kinds).filter_map(run).collect();
        let residency = Residency::new(&snapshot);
        for _ in 0..5 {
            let range = random.u64(..32 * PAGE)..random.u64(32 * PAGE..64 * PAGE);
            let [own, shared, swapped] = [0, 1, 2].map(|kind| count(range.clone(), kind));
            let expected = Usage { resident: own + shared, swapped, of_others: shared as f64 * 0.75 };
            assert_eq!((residency.usage(range), residency.unplaced), (expected, 0), "seed {seed}");
        }
    }
}

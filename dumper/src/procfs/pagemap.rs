//! Which pages of a mapping a process has written to, and which are in RAM.
//!
//! Asking costs next to nothing for memory that is only reserved.

use crate::sys::{self, syscall};
use heapstats_inspect::{Address, Mapping, PageRun, PageState, Ranges};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

/// From this size on, a mapping is worth the `ioctl`, which some sandboxes do not expect.
const LEAST_SCANNED: u64 = 1 << 30;
/// A mapping of more than this many bytes has too many entries to read only for a finer map.
const MOST_LISTED: u64 = 64 << 30;
/// How many entries or runs one call gives.
const BATCH: usize = 4096;

/// The bits of an entry of `pagemap`.
mod entry {
    pub const EXCLUSIVE: u64 = 1 << 56;
    pub const GUARD: u64 = 1 << 58;
    pub const FILE: u64 = 1 << 61;
    pub const PRESENT: u64 = 1 << 63;
    pub const PRESENT_OR_SWAPPED: u64 = 3 << 62;
}

/// The same for `PAGEMAP_SCAN`, which Linux has from 6.7 on.
mod category {
    pub const FILE: u64 = 1 << 2;
    pub const PRESENT_OR_SWAPPED: u64 = 3 << 3;
    pub const SWAPPED: u64 = 1 << 4;
    pub const GUARD: u64 = 1 << 8;
}

const PAGEMAP_SCAN: u32 = 0xc060_6610;

/// The kernel's `pm_scan_arg`.
#[derive(Default)]
#[repr(C)]
struct Scan {
    size: u64,
    flags: u64,
    start: Address,
    end: Address,
    walk_end: Address,
    runs: u64,
    most_runs: u64,
    most_pages: u64,
    inverted: u64,
    all_of: u64,
    any_of: u64,
    reported: u64,
}

/// The `pagemap` file of one process.
pub struct Pagemap(File);

impl Pagemap {
    /// Opens that of `process`, which is a pid or `self`.
    pub fn open(process: &str) -> Option<Self> {
        File::open(format!("/proc/{process}/pagemap")).ok().map(Self)
    }

    /// The pages of `mapping` that may differ from zeros or from its file, unless the kernel does not say.
    ///
    /// Of shared memory, those are the pages that this process has touched.
    pub fn written(&self, mapping: &Mapping) -> Option<Ranges> {
        let size = mapping.end - mapping.start;
        if !mapping.shared && (mapping.resident == 0 || mapping.resident >= size) {
            return Some(Ranges::from_iter((mapping.resident > 0).then(|| mapping.range())));
        }
        let [file_entry, file_category] = if mapping.shared { [0, 0] } else { [entry::FILE, category::FILE] };
        let runs = self
            .scan_if_large(mapping, file_category)
            .or_else(|| self.read(mapping.range(), entry::GUARD | file_entry, false))?;
        Some(runs.into_iter().map(|run| run.range).collect())
    }

    /// The pages of `mapping` that are in RAM or swapped out. It lists none if they are all alike, or the kernel does not say.
    ///
    /// The pages that other processes have are told apart only if this one `is_unforked`: a fork shares them all.
    pub fn pages(&self, mapping: &Mapping, is_unforked: bool) -> Vec<PageRun> {
        let size = mapping.end - mapping.start;
        let tells_shared = is_unforked && mapping.pss < mapping.rss && size <= MOST_LISTED;
        if mapping.rss + mapping.swap == 0 || mapping.rss >= size && !tells_shared {
            return Vec::new();
        }
        let scanned = if tells_shared { None } else { self.scan_if_large(mapping, 0) };
        let listed = || {
            (size <= MOST_LISTED || mapping.is_anonymous())
                .then(|| self.read(mapping.range(), entry::GUARD, tells_shared))?
        };
        scanned.or_else(listed).unwrap_or_default()
    }

    /// Scans `mapping`, if it is worth the `ioctl`.
    fn scan_if_large(&self, mapping: &Mapping, excluded: u64) -> Option<Vec<PageRun>> {
        // A kernel that is too old to know guard regions refuses the question.
        let mut scans = [category::GUARD, 0].into_iter().filter(|_| mapping.end - mapping.start >= LEAST_SCANNED);
        scans.find_map(|guard| self.scan(mapping.range(), guard | excluded))
    }

    /// Has the kernel list the runs of pages in use that are in none of the `excluded` categories.
    fn scan(&self, range: Range<Address>, excluded: u64) -> Option<Vec<PageRun>> {
        // Each is a start, an end and the categories.
        let (mut runs, mut found) = (vec![[0u64; 3]; BATCH], Vec::<PageRun>::new());
        let mut scan = Scan {
            size: size_of::<Scan>() as u64,
            start: range.start,
            end: range.end,
            most_runs: BATCH as u64,
            inverted: excluded,
            all_of: excluded,
            any_of: category::PRESENT_OR_SWAPPED,
            reported: category::PRESENT_OR_SWAPPED,
            ..Scan::default()
        };
        while scan.start < range.end {
            scan.runs = runs.as_mut_ptr() as u64;
            // SAFETY: the kernel writes to `scan`, and to no more of `runs` than it is told that there are.
            let count = unsafe { syscall!(SYS_ioctl, self.0.as_raw_fd(), PAGEMAP_SCAN, &raw mut scan) }.ok()?;
            for &[start, end, categories] in runs.iter().take(count) {
                // The next call may begin before the end of the last run.
                let range = start.max(found.last().map_or(0, |last| last.range.end))..end;
                let state = if categories & category::SWAPPED != 0 { PageState::Swapped } else { PageState::Resident };
                found.extend((!range.is_empty()).then_some(PageRun { range, state }));
            }
            scan.start = Some(scan.walk_end).filter(|&next| next > scan.start)?;
        }
        Some(found)
    }

    /// Reads an entry for each page, and keeps those in use that have none of the `excluded` bits.
    fn read(&self, range: Range<Address>, excluded: u64, tells_shared: bool) -> Option<Vec<PageRun>> {
        let (page, mut found) = (sys::page_size() as u64, Vec::new());
        let mut buffer = vec![[0u8; 8]; BATCH.min(((range.end - range.start) / page) as usize)];
        let telling = entry::PRESENT_OR_SWAPPED | excluded | if tells_shared { entry::EXCLUSIVE } else { 0 };
        let bits = |entry: &[u8; 8]| u64::from_ne_bytes(*entry) & telling;
        let state = |bits: u64| match bits & entry::PRESENT {
            _ if bits & entry::PRESENT_OR_SWAPPED == 0 || bits & excluded != 0 => None,
            0 => Some(PageState::Swapped),
            _ if tells_shared && bits & entry::EXCLUSIVE == 0 => Some(PageState::Shared),
            _ => Some(PageState::Resident),
        };
        for mut address in range.clone().step_by(BATCH * page as usize) {
            let entries = &mut buffer[..BATCH.min(((range.end - address) / page) as usize)];
            self.0.read_exact_at(entries.as_flattened_mut(), address / page * 8).ok()?;
            for run in entries.chunk_by(|a, b| bits(a) == bits(b)) {
                let end = address + run.len() as u64 * page;
                found.extend(state(bits(&run[0])).map(|state| PageRun { range: address..end, state }));
                address = end;
            }
        }
        Some(found)
    }
}

#[test]
fn both_ways_of_asking_find_the_pages_that_were_written() {
    let (page, pagemap) = (sys::page_size() as u64, Pagemap::open("self").unwrap());
    let start = sys::map(LEAST_SCANNED as usize, libc::MAP_PRIVATE).unwrap();
    sys::advise(start, LEAST_SCANNED as usize, libc::MADV_NOHUGEPAGE);
    // More runs than one call gives, over more pages than one call reads.
    let written: Vec<_> =
        (0..2 * BATCH as u64).map(|run| start as u64 + 3 * run * page).map(|at| at..at + page).collect();
    let written = Vec::from_iter(written.into_iter().filter(|run| run.end <= start as u64 + LEAST_SCANNED));
    // SAFETY: each page is in the new mapping.
    written.iter().for_each(|run| unsafe { (run.start as *mut u8).write_volatile(1) });
    let mapping =
        Mapping { start: start as u64, end: start as u64 + LEAST_SCANNED, resident: page, ..Mapping::default() };
    let read =
        pagemap.read(mapping.range(), entry::FILE, false).map(|runs| runs.into_iter().map(|run| run.range).collect());
    for found in [pagemap.written(&mapping), read] {
        assert!(written.len() > BATCH && found.unwrap().iter().eq(written.iter().cloned()));
    }
}

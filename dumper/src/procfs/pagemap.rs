//! Which pages of a mapping a process has written to. Asking costs next to nothing for memory that is only reserved.

use crate::sys::{self, syscall};
use heapstats_inspect::{Address, Mapping, Ranges};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

/// From this size on, a mapping is worth the `ioctl`, which some sandboxes do not expect.
const LEAST_SCANNED: u64 = 1 << 30;
/// How many entries or runs one call gives.
const BATCH: usize = 4096;

/// The bits of an entry of `pagemap`.
mod entry {
    pub const GUARD: u64 = 1 << 58;
    pub const FILE: u64 = 1 << 61;
    pub const PRESENT_OR_SWAPPED: u64 = 3 << 62;
}

/// The same for `PAGEMAP_SCAN`, which Linux has from 6.7 on.
mod category {
    pub const FILE: u64 = 1 << 2;
    pub const PRESENT_OR_SWAPPED: u64 = 3 << 3;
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
        // A kernel that is too old to know guard regions refuses the question.
        let mut scans = [category::GUARD, 0].into_iter().filter(|_| size >= LEAST_SCANNED);
        let scanned = scans.find_map(|guard| self.scan(mapping.range(), guard | file_category));
        scanned.or_else(|| self.read(mapping.range(), entry::GUARD | file_entry))
    }

    /// Has the kernel list the runs of pages in use that are in none of the `excluded` categories.
    fn scan(&self, range: Range<Address>, excluded: u64) -> Option<Ranges> {
        // Each is a start, an end and the categories.
        let (mut runs, mut found) = (vec![[0u64; 3]; BATCH], Ranges::default());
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
            runs.iter().take(count).for_each(|&[start, end, _]| found.insert(start..end));
            scan.start = Some(scan.walk_end).filter(|&next| next > scan.start)?;
        }
        Some(found)
    }

    /// Reads an entry for each page, and keeps those in use that have none of the `excluded` bits.
    fn read(&self, range: Range<Address>, excluded: u64) -> Option<Ranges> {
        let (page, mut found) = (sys::page_size() as u64, Ranges::default());
        let mut buffer = vec![[0u8; 8]; BATCH.min(((range.end - range.start) / page) as usize)];
        let is_written = |entry: &[u8; 8]| {
            let entry = u64::from_ne_bytes(*entry);
            entry & entry::PRESENT_OR_SWAPPED != 0 && entry & excluded == 0
        };
        for mut address in range.clone().step_by(BATCH * page as usize) {
            let entries = &mut buffer[..BATCH.min(((range.end - address) / page) as usize)];
            self.0.read_exact_at(entries.as_flattened_mut(), address / page * 8).ok()?;
            for run in entries.chunk_by(|a, b| is_written(a) == is_written(b)) {
                let end = address + run.len() as u64 * page;
                if is_written(&run[0]) {
                    found.insert(address..end);
                }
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
    for found in [pagemap.written(&mapping), pagemap.read(mapping.range(), entry::FILE)] {
        assert!(written.len() > BATCH && found.unwrap().iter().eq(written.iter().cloned()));
    }
}

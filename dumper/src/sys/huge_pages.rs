//! Gives a program back the transparent huge pages that a fork has cost it.
//!
//! A write to a huge page that a fork shares splits it, and the kernel joins the pieces only at a few MiB a second.

use super::{RawFile, map, page_size, syscall, unmap};
use std::ffi::c_int;
use std::ops::Range;

/// Linux has this from 6.1 on.
const MADV_COLLAPSE: c_int = 25;
/// Linux has this from 6.7 on.
const PAGEMAP_SCAN: u32 = 0xc060_6610;
const PAGE_IS_HUGE: u64 = 1 << 6;
/// The bits of an entry of `pagemap` whose page is in memory, and in no other process.
const PRESENT_AND_EXCLUSIVE: u64 = 1 << 63 | 1 << 56;
/// The most runs of huge pages that are noted.
const MOST_RUNS: usize = 1 << 16;
/// The kernel gives up on a page that is busy just then.
const TRIES: usize = 4;

/// A start, an end and a word that is not used, as `PAGEMAP_SCAN` writes them.
type Run = [u64; 3];

/// The places at which a process has had huge pages. The list is in a mapping of its own.
pub struct HugePages {
    runs: *mut [Run; MOST_RUNS],
    count: usize,
}

// SAFETY: nothing else refers to the mapping.
unsafe impl Send for HugePages {}

impl HugePages {
    /// Finds those of process `pid`, if it has any. A fork that writes to none keeps all that its parent had.
    pub fn of(pid: c_int) -> Option<Self> {
        let (smaps, pagemap) = (open(pid, "smaps")?, open(pid, "pagemap"));
        let mut found = Self { runs: map(size_of::<[Run; MOST_RUNS]>(), libc::MAP_PRIVATE).ok()?.cast(), count: 0 };
        let mut mapping = 0..0;
        smaps.for_each_line(|line| {
            let mut words = line.split(|byte| b" -".contains(byte)).filter(|word| !word.is_empty());
            let [first, second] =
                [(); 2].map(|()| words.next().and_then(|word| str::from_utf8(word).ok()).unwrap_or(""));
            if let [Ok(start), Ok(end)] = [first, second].map(|word| u64::from_str_radix(word, 16)) {
                mapping = start..end;
            } else if let ("AnonHugePages:", Ok(kibibytes @ 1..)) = (first, second.parse::<u64>()) {
                found.add(&mapping, kibibytes << 10, pagemap.as_ref());
            }
        });
        (found.count > 0).then_some(found)
    }

    /// Adds the huge pages of `mapping`, which has so many `bytes` of them.
    fn add(&mut self, mapping: &Range<u64>, bytes: u64, pagemap: Option<&RawFile>) {
        // SAFETY: the mapping is ours, and zeros are valid runs.
        let room = &mut unsafe { &mut *self.runs }[self.count..];
        let scanned = pagemap.and_then(|pagemap| scan(pagemap, mapping, room));
        // An older kernel does not say where they are. If most of a mapping is huge, the rest is meant to be.
        let whole = || {
            *room.first_mut().filter(|_| bytes * 2 > mapping.end - mapping.start)? = [mapping.start, mapping.end, 0];
            Some(1)
        };
        self.count += scanned.or_else(whole).unwrap_or(0);
    }

    /// Joins those that have been split in process `pid`, once the fork is gone.
    ///
    /// Unless that is the calling process, this takes `CAP_SYS_NICE`. It leaves alone what would take more memory: a
    /// page that is partly freed, or that another process shares.
    pub fn restore(&self, pid: c_int) {
        let (Some(pagemap), size) = (open(pid, "pagemap"), (page_size() * page_size() / 8) as u64) else { return };
        // SAFETY: takes no pointers, and the descriptor is new.
        let process =
            (pid != super::pid()).then(|| RawFile(unsafe { syscall!(SYS_pidfd_open, pid) }.map_or(-1, |it| it as _)));
        // SAFETY: as in `add`.
        for &[start, end, _] in &unsafe { &*self.runs }[..self.count] {
            for page in (start.div_ceil(size)..end / size).map(|number| number * size..(number + 1) * size) {
                if is_all_own(&pagemap, &page) {
                    (0..TRIES).any(|_| !is_busy(process.as_ref(), &page));
                }
            }
        }
    }
}

impl Drop for HugePages {
    fn drop(&mut self) {
        // SAFETY: no reference to the mapping outlives a method.
        unsafe { unmap(self.runs.cast(), size_of::<[Run; MOST_RUNS]>()) };
    }
}

fn open(pid: c_int, name: &str) -> Option<RawFile> {
    RawFile::open(format_args!("/proc/{pid}/{name}")).ok()
}

/// Has the kernel write the runs of huge pages in `range` into `runs`, and returns how many they are.
fn scan(pagemap: &RawFile, range: &Range<u64>, runs: &mut [Run]) -> Option<usize> {
    // `struct pm_scan_arg`: its size and flags, the range and how far the walk got, the room for runs, a limit on pages,
    // and the categories that are inverted, required, sufficient and reported.
    let (room, length) = (runs.as_mut_ptr() as u64, runs.len() as u64);
    let mut request = [96, 0, range.start, range.end, 0, room, length, 0, 0, PAGE_IS_HUGE, 0, PAGE_IS_HUGE];
    // SAFETY: the call writes to the request, and to as many runs as it is told.
    unsafe { syscall!(SYS_ioctl, pagemap.0, PAGEMAP_SCAN, request.as_mut_ptr()) }.ok()
}

/// Whether each small page of `range` is in memory, and in no other process.
fn is_all_own(pagemap: &RawFile, range: &Range<u64>) -> bool {
    let mut buffer = [0; 4096];
    let [start, end] = [range.start, range.end].map(|address| address / page_size() as u64 * 8);
    (start..end).step_by(buffer.len()).all(|offset| {
        let entries = pagemap.read_at(offset, &mut buffer).as_chunks().0;
        let is_own = |&entry| u64::from_ne_bytes(entry) & PRESENT_AND_EXCLUSIVE == PRESENT_AND_EXCLUSIVE;
        !entries.is_empty() && entries.iter().all(is_own)
    })
}

/// Asks for `range` of `process`, or of the calling one, to be one huge page. Returns whether to ask again.
fn is_busy(process: Option<&RawFile>, range: &Range<u64>) -> bool {
    let part = libc::iovec { iov_base: range.start as _, iov_len: (range.end - range.start) as usize };
    // SAFETY: this advice changes no byte, and `part` outlives the call.
    let result = unsafe {
        match process {
            Some(process) => syscall!(SYS_process_madvise, process.0, &raw const part, 1, MADV_COLLAPSE),
            None => syscall!(SYS_madvise, part.iov_base, part.iov_len, MADV_COLLAPSE),
        }
    };
    result.is_err_and(|error| error.raw_os_error() == Some(libc::EAGAIN))
}

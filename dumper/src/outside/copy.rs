//! A copy of another process's memory. Only pages in use are read, on several threads, into room made beforehand.

use crate::process::{Address, Mapping};
use crate::sys;
use memmap2::{MmapMut, MmapOptions};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;

const PIECE: usize = 4 << 20;
const MOST_THREADS: usize = 8;
/// In `pagemap`: resident, or swapped out.
const IN_USE: u64 = 3 << 62;

pub struct Copy {
    pid: i32,
    /// Neighbouring mappings share one, since an object may lie in both.
    runs: Vec<(Range<Address>, MmapMut)>,
    /// Where to keep it if it must not be in memory.
    spill: Option<Box<Path>>,
}

/// What the program may have changed. The rest is in files.
pub fn is_needed(mapping: &Mapping) -> bool {
    mapping.is_plain_memory() && !mapping.shared && (mapping.resident > 0 || mapping.writable)
}

impl Copy {
    pub fn new(pid: i32, spill: Option<&Path>) -> Self {
        Self { pid, runs: Vec::new(), spill: spill.map(Box::from) }
    }

    /// While the program still runs: has the kernel hand out the pages, which takes longer than filling them.
    pub fn make_room(&mut self, mappings: &[Mapping]) -> io::Result<()> {
        self.for_each_used(mappings, |_, room| room.fill(0))
    }

    pub fn fill(&mut self, mappings: &[Mapping]) -> io::Result<()> {
        let pid = self.pid;
        self.for_each_used(mappings, |address, room| _ = sys::read_process(pid, address, room))
    }

    /// The copy lasts as long as this process.
    pub fn into_regions(self) -> Vec<(Address, &'static [u8])> {
        self.runs
            .into_iter()
            .map(|(range, room)| (range.start, &Box::leak(Box::new(room))[..(range.end - range.start) as usize]))
            .collect()
    }

    /// With space to grow into, which costs nothing until it is used.
    fn new_room(&self, length: u64) -> io::Result<MmapMut> {
        let length = length + (length / 8).next_multiple_of(1 << 20);
        let Some(folder) = &self.spill else {
            return MmapOptions::new().len(length as usize).no_reserve_swap().map_anon();
        };
        let file = File::options().read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(folder)?;
        file.set_len(length)?;
        // SAFETY: the file has no name, so nobody else can change it.
        unsafe { MmapMut::map_mut(&file) }
    }

    fn for_each_used(&mut self, mappings: &[Mapping], visit: impl Fn(Address, &mut [u8]) + Sync) -> io::Result<()> {
        let needed: Vec<_> = mappings.iter().filter(|mapping| is_needed(mapping)).collect();
        let (runs, mut old) =
            (Vec::from_iter(needed.chunk_by(|a, b| a.end == b.start)), std::mem::take(&mut self.runs));
        for range in runs.iter().map(|run| run[0].start..run[run.len() - 1].end) {
            // Room is all zeros, so any that is long enough will do. That of the same place has the right pages.
            let fits = |(was, room): &(Range<Address>, MmapMut)| {
                (was.start == range.start || was.end == range.end) && room.len() as u64 >= range.end - range.start
            };
            let room = match old.iter().position(fits) {
                Some(position) => old.swap_remove(position).1,
                None => self.new_room(range.end - range.start)?,
            };
            self.runs.push((range, room));
        }
        let mut pieces = Vec::new();
        for (run, (_, room)) in runs.iter().zip(&mut self.runs) {
            let mut rest = &mut room[..];
            for mapping in *run {
                let room = rest.split_off_mut(..(mapping.end - mapping.start) as usize).unwrap_or_default();
                // A module's data that was never touched still has what the file says.
                let is_whole = !mapping.is_anonymous() && room.len() <= 64 * PIECE;
                let chunks = (mapping.start..).step_by(PIECE).zip(room.chunks_mut(PIECE));
                pieces.extend(
                    chunks
                        .filter(|_| is_whole || mapping.resident > 0)
                        .map(|(address, room)| (address, room, is_whole)),
                );
            }
        }
        let (pieces, pagemap, page) =
            (Mutex::new(pieces), File::open(format!("/proc/{}/pagemap", self.pid)).ok(), sys::page_size());
        let work = || {
            while let Some((address, room, is_whole)) = pieces.lock().ok().and_then(|mut pieces| pieces.pop()) {
                let mut entries = vec![[0xff; 8]; room.len() / page];
                if let Some(pagemap) = pagemap.as_ref().filter(|_| !is_whole) {
                    let _ = pagemap.read_exact_at(entries.as_flattened_mut(), address / page as u64 * 8);
                }
                let (is_used, mut offset) = (|entry: &[u8; 8]| u64::from_ne_bytes(*entry) & IN_USE != 0, 0);
                for same in entries.chunk_by(|a, b| is_used(a) == is_used(b)) {
                    if is_used(&same[0]) {
                        visit(address + offset as u64, &mut room[offset..][..same.len() * page]);
                    }
                    offset += same.len() * page;
                }
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
            work();
        });
        Ok(())
    }
}

/// Gives back the memory of a region that is no longer wanted.
pub fn discard(region: &'static [u8]) {
    // SAFETY: the mapping stays, and nothing reads it again.
    unsafe { libc::madvise(region.as_ptr().cast_mut().cast(), region.len(), libc::MADV_DONTNEED) };
}

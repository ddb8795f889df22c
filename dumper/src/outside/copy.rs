//! A copy of another process's private memory. Only pages in use are read, on several threads, into room made beforehand.

use super::pager::{Room, WINDOW, write_in_pieces};
use crate::procfs::{self, Pagemap, ProcessMemory};
use crate::sys;
use heapstats_inspect::{Address, Bytes, Mapping, Ranges};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// More threads than this only wait for memory.
const MOST_THREADS: usize = 8;
/// What goes into a file passes through a buffer of this size.
const BUFFER: usize = 256 << 10;

/// A copy in the making.
pub struct Copy<'a> {
    /// Neighbouring mappings share one, since an object may lie in both.
    runs: Vec<Run>,
    /// The most bytes to keep in memory.
    allowance: u64,
    /// The folder for the files that take the rest.
    spill: &'a Path,
    copied: Copied,
}

/// What has been copied of a process.
#[derive(Default)]
pub struct Copied {
    /// The start and the bytes of each run of mappings.
    pub regions: Vec<(Address, Bytes)>,
    /// The parts of those that the process has never written to.
    pub blank: Vec<Range<Address>>,
    /// The parts that it has written to, and that could not be read.
    pub unreadable: Vec<Range<Address>>,
}

/// A run of mappings, and where it is copied to.
struct Run {
    range: Range<Address>,
    room: Room,
    /// For each window of the room that has any, the offsets that the process has written to.
    windows: Vec<Vec<Range<usize>>>,
    /// How many of those windows, from the first on, are in memory.
    in_memory: usize,
}

/// The work on one window.
struct Task<'a> {
    /// The address that offset 0 of the room stands for.
    base: Address,
    parts: &'a [Range<usize>],
    to: Place<'a>,
}

enum Place<'a> {
    Memory(&'a mut [u8]),
    File(&'a File),
}

/// Whether `mapping` is private and the program may have changed it. The rest is in files, or is copied later.
pub fn is_needed(mapping: &Mapping) -> bool {
    !mapping.shared && (mapping.may_hold_pointers() || mapping.writable && !mapping.is_device())
}

impl<'a> Copy<'a> {
    /// Prepares a copy of which `allowance` bytes go into memory, and the rest into files without a name in `spill`.
    pub fn new(allowance: u64, spill: &'a Path) -> Self {
        Self { runs: Vec::new(), allowance, spill, copied: Copied::default() }
    }

    /// While process `pid` still runs: has the kernel hand out the pages, which takes longer than filling them.
    pub fn make_room(&mut self, pid: i32, mappings: &[Mapping]) -> io::Result<()> {
        self.for_each_written(pid, mappings, &|| Ok(()), |_, room| {
            room.iter_mut().step_by(sys::page_size()).for_each(|byte| *byte = 0)
        })
    }

    /// While process `pid` is stopped: copies its `mappings`. `check` is asked now and then whether to go on.
    pub fn fill(
        &mut self,
        pid: i32,
        mappings: &[Mapping],
        check: &(dyn Fn() -> io::Result<()> + Sync),
    ) -> io::Result<()> {
        let (memory, lost) = (ProcessMemory::open(pid), Mutex::new(Vec::new()));
        // `process_vm_readv` pins pages, for which the kernel gives the process its own copy of those that a fork shares.
        let gentle = ProcessMemory { pid: None, ..ProcessMemory::open(pid) };
        let is_inherited =
            |mapping: &&Mapping| gentle.file.is_some() && mapping.resident > 0 && mapping.pss < mapping.rss;
        let inherited: Ranges = mappings.iter().filter(is_inherited).map(Mapping::range).collect();
        self.for_each_written(pid, mappings, check, |address, room| {
            let is_shared = inherited.overlaps(address..address + room.len() as u64);
            let holes = if is_shared { &gentle } else { &memory }.read(address, room);
            lost.lock().unwrap_or_else(PoisonError::into_inner).extend(holes);
        })?;
        // The end of a module's last page may be past the end of its file, and then never held anything.
        let modules: Ranges = procfs::module_mappings(mappings).map(Mapping::range).collect();
        let lost = lost.into_inner().unwrap_or_else(PoisonError::into_inner);
        self.copied.unreadable = lost.into_iter().flat_map(|hole| modules.gaps_in(hole)).collect();
        Ok(())
    }

    /// Adds the copy to `copied`. Its memory is given back when the last of its bytes is dropped.
    pub fn add_to(self, copied: &mut Copied) -> io::Result<()> {
        // What could not be read is a hole, and not zeros.
        let lost = Ranges::from_iter(self.copied.unreadable.iter().cloned());
        for Run { range, room, mut windows, in_memory } in self.runs {
            let in_file = windows.split_off(in_memory);
            let (bytes, offset) = (room.finish(windows, &in_file)?, |address| (address - range.start) as usize);
            let parts = lost.gaps_in(range.clone()).into_iter();
            copied.regions.extend(parts.map(|part| (part.start, bytes.slice(offset(part.start)..offset(part.end)))));
        }
        copied.blank.extend(self.copied.blank);
        copied.unreadable.extend(self.copied.unreadable);
        Ok(())
    }

    /// Finds what process `pid` has written of `mappings`, and gives each window of that a place.
    fn lay_out(&mut self, pid: i32, mappings: &[Mapping]) -> io::Result<()> {
        let needed: Vec<_> = mappings.iter().filter(|mapping| is_needed(mapping)).collect();
        let modules: Ranges = procfs::module_mappings(mappings).map(Mapping::range).collect();
        let (pagemap, mut old, mut left) =
            (Pagemap::open(&pid.to_string()), std::mem::take(&mut self.runs), self.allowance);
        self.copied.blank.clear();
        for run in needed.chunk_by(|a, b| a.end == b.start) {
            let (range, mut parts) = (run[0].start..run[run.len() - 1].end, Vec::new());
            for mapping in run {
                // A module's data that was never touched still has what the file says.
                let written = pagemap.as_ref().filter(|_| !modules.contains(mapping.start));
                let written = written.and_then(|pagemap| pagemap.written(mapping));
                let written = written.unwrap_or_else(|| Ranges::from_iter([mapping.range()]));
                self.copied.blank.extend(written.gaps_in(mapping.range()));
                parts.extend(
                    written.iter().map(|part| (part.start - range.start) as usize..(part.end - range.start) as usize),
                );
            }
            let (mut room, windows) = (room_for(&range, &mut old)?, cut_into_windows(parts));
            let mut fits = |parts: &&Vec<Range<usize>>| {
                let bytes = parts.iter().map(Range::len).sum::<usize>() as u64;
                left.checked_sub(bytes).inspect(|&rest| left = rest).is_some()
            };
            let in_memory = windows.iter().take_while(&mut fits).count();
            if in_memory < windows.len() {
                room.open_file(self.spill)?;
            }
            self.runs.push(Run { range, room, windows, in_memory });
        }
        Ok(())
    }

    /// Calls `visit`, on several threads, with the address of each written piece of `mappings` and the room for it.
    fn for_each_written(
        &mut self,
        pid: i32,
        mappings: &[Mapping],
        check: &(dyn Fn() -> io::Result<()> + Sync),
        visit: impl Fn(Address, &mut [u8]) + Sync,
    ) -> io::Result<()> {
        self.lay_out(pid, mappings)?;
        let tasks = Mutex::new(Vec::from_iter(self.runs.iter_mut().flat_map(Run::tasks)));
        let work = || {
            while let Some(task) = tasks.lock().ok().and_then(|mut tasks| tasks.pop()) {
                check()?;
                task.run(&visit)?;
            }
            Ok(())
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        std::thread::scope(|scope| {
            let others =
                Vec::from_iter((1..threads).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work)));
            work()?;
            others
                .into_iter()
                .try_for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

/// The room that `range` had among the `old` runs, if that is long enough. A new one has space to grow into.
fn room_for(range: &Range<Address>, old: &mut Vec<Run>) -> io::Result<Room> {
    let length = (range.end - range.start) as usize;
    // Any room would do, but that of the same place has the right pages.
    let fits =
        |run: &Run| (run.range.start == range.start || run.range.end == range.end) && run.room.bytes.len() >= length;
    match old.iter().position(fits) {
        Some(position) => Ok(old.swap_remove(position).room),
        None => Room::new(length + (length / 8).min(1 << 30).next_multiple_of(1 << 20)),
    }
}

/// Cuts `parts`, which are in order, at the ends of windows, and groups them by window.
fn cut_into_windows(parts: Vec<Range<usize>>) -> Vec<Vec<Range<usize>>> {
    let cut = |part: Range<usize>| {
        let windows = part.start / WINDOW..part.end.div_ceil(WINDOW);
        windows.map(move |window| part.start.max(window * WINDOW)..part.end.min((window + 1) * WINDOW))
    };
    let pieces: Vec<_> = parts.into_iter().flat_map(cut).collect();
    pieces.chunk_by(|a, b| a.start / WINDOW == b.start / WINDOW).map(Vec::from).collect()
}

impl Run {
    fn tasks(&mut self) -> Vec<Task<'_>> {
        let (in_memory, in_file) = self.windows.split_at(self.in_memory);
        let (base, mut windows) = (self.range.start, self.room.bytes.chunks_mut(WINDOW).enumerate());
        let mut tasks = Vec::new();
        for parts in in_memory {
            let window = windows.find(|&(index, _)| index == parts[0].start / WINDOW);
            tasks.extend(window.map(|(_, window)| Task { base, parts, to: Place::Memory(window) }));
        }
        if let Some(file) = &self.room.file {
            tasks.extend(in_file.iter().map(|parts| Task { base, parts, to: Place::File(file) }));
        }
        tasks
    }
}

impl Task<'_> {
    fn run(self, visit: &impl Fn(Address, &mut [u8])) -> io::Result<()> {
        match self.to {
            Place::Memory(window) => {
                // Huge pages come several times as fast, and in a full window none of their memory is wasted.
                if self.parts.iter().map(Range::len).sum::<usize>() == WINDOW {
                    sys::advise(window.as_mut_ptr(), WINDOW, libc::MADV_HUGEPAGE);
                }
                for part in self.parts {
                    visit(self.base + part.start as u64, &mut window[part.start % WINDOW..][..part.len()]);
                }
            }
            Place::File(file) => {
                let mut buffer = vec![0; BUFFER];
                for (offset, end) in
                    self.parts.iter().flat_map(|part| part.clone().step_by(BUFFER).map(|at| (at, part.end)))
                {
                    let piece = &mut buffer[..BUFFER.min(end - offset)];
                    visit(self.base + offset as u64, piece);
                    write_in_pieces(file, piece, offset)?;
                }
            }
        }
        Ok(())
    }
}

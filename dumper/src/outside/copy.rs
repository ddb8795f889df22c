//! A copy of another process's private memory. Only pages in use are read, on several threads, into room made beforehand.

use crate::procfs::{self, Pagemap, ProcessMemory};
use heapstats_inspect::{Address, Bytes, Mapping, Ranges};
use memmap2::{MmapMut, MmapOptions};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// The most bytes that one thread copies at a time.
const PIECE: usize = 4 << 20;
const MOST_THREADS: usize = 8;

/// A copy in the making.
pub struct Copy {
    pid: i32,
    /// Neighbouring mappings share one, since an object may lie in both.
    rooms: Vec<Room>,
    /// The folder in which to keep the copy if it must not be in memory.
    spill: Option<Box<Path>>,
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

/// Where a run of mappings is copied to. It starts as zeros.
struct Room {
    range: Range<Address>,
    bytes: MmapMut,
    /// The file behind `bytes`, if the copy is spilled.
    file: Option<File>,
}

/// Whether `mapping` is private and the program may have changed it. The rest is in files, or is copied later.
pub fn is_needed(mapping: &Mapping) -> bool {
    !mapping.shared && (mapping.may_hold_pointers() || mapping.writable && !mapping.is_device())
}

impl Copy {
    /// Prepares to copy process `pid`: into memory, or else into files without a name in the folder `spill`.
    pub fn new(pid: i32, spill: Option<&Path>) -> Self {
        Self { pid, rooms: Vec::new(), spill: spill.map(Box::from), copied: Copied::default() }
    }

    /// While the program still runs: has the kernel hand out the pages, which takes longer than filling them.
    pub fn make_room(&mut self, mappings: &[Mapping]) -> io::Result<()> {
        self.for_each_written(mappings, |_, room| room.fill(0))
    }

    /// While the program is stopped: copies its `mappings`.
    pub fn fill(&mut self, mappings: &[Mapping]) -> io::Result<()> {
        let (memory, lost) = (ProcessMemory::open(self.pid), Mutex::new(Vec::new()));
        // `process_vm_readv` pins pages, for which the kernel gives the process its own copy of those that a fork shares.
        let gentle = ProcessMemory { pid: None, ..ProcessMemory::open(self.pid) };
        let is_inherited =
            |mapping: &&Mapping| gentle.file.is_some() && mapping.resident > 0 && mapping.pss < mapping.rss;
        let inherited: Ranges = mappings.iter().filter(is_inherited).map(Mapping::range).collect();
        self.for_each_written(mappings, |address, room| {
            let holes = if inherited.contains(address) { &gentle } else { &memory }.read(address, room);
            lost.lock().unwrap_or_else(PoisonError::into_inner).extend(holes);
        })?;
        // The end of a module's last page may be past the end of its file, and then never held anything.
        let modules: Ranges = procfs::module_mappings(mappings).map(Mapping::range).collect();
        let lost = lost.into_inner().unwrap_or_else(PoisonError::into_inner);
        self.copied.unreadable = lost.into_iter().flat_map(|hole| modules.gaps_in(hole)).collect();
        Ok(())
    }

    /// The copy. Its memory is given back when the last of its bytes is dropped.
    pub fn finish(self) -> Copied {
        // What could not be read is a hole, and not zeros.
        let lost = Ranges::from_iter(self.copied.unreadable.iter().cloned());
        let mut regions = Vec::new();
        for Room { range, bytes, .. } in self.rooms {
            let (bytes, offset) = (Bytes::from_owner(bytes), |address| (address - range.start) as usize);
            let parts = lost.gaps_in(range.clone()).into_iter();
            regions.extend(parts.map(|part| (part.start, bytes.slice(offset(part.start)..offset(part.end)))));
        }
        Copied { regions, ..self.copied }
    }

    /// Room for `range`, with space to grow into, which costs nothing until it is used.
    fn new_room(&self, range: Range<Address>) -> io::Result<Room> {
        let length = range.end - range.start;
        let length = length + (length / 8).min(1 << 30).next_multiple_of(1 << 20);
        let Some(folder) = &self.spill else {
            let bytes = MmapOptions::new().len(length as usize).no_reserve_swap().map_anon()?;
            return Ok(Room { range, bytes, file: None });
        };
        let file = File::options().read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(folder)?;
        file.set_len(length)?;
        // SAFETY: the file has no name, so nobody else can change it.
        Ok(Room { range, bytes: unsafe { MmapMut::map_mut(&file) }?, file: Some(file) })
    }

    /// Gives each of the `runs` of mappings a room, the one that it had before if that is long enough.
    fn assign_rooms(&mut self, runs: &[&[&Mapping]]) -> io::Result<()> {
        let mut old = std::mem::take(&mut self.rooms);
        for range in runs.iter().map(|run| run[0].start..run[run.len() - 1].end) {
            // Any room would do, but that of the same place has the right pages.
            let fits = |room: &Room| {
                (room.range.start == range.start || room.range.end == range.end)
                    && room.bytes.len() as u64 >= range.end - range.start
            };
            let room = match old.iter().position(fits) {
                Some(position) => Room { range, ..old.swap_remove(position) },
                None => self.new_room(range)?,
            };
            self.rooms.push(room);
        }
        Ok(())
    }

    /// Calls `visit`, on several threads, with the address of each written piece of `mappings` and the room for it.
    fn for_each_written(&mut self, mappings: &[Mapping], visit: impl Fn(Address, &mut [u8]) + Sync) -> io::Result<()> {
        let needed: Vec<_> = mappings.iter().filter(|mapping| is_needed(mapping)).collect();
        let runs = Vec::from_iter(needed.chunk_by(|a, b| a.end == b.start));
        self.assign_rooms(&runs)?;
        let modules: Ranges = procfs::module_mappings(mappings).map(Mapping::range).collect();
        let (pagemap, mut pieces) = (Pagemap::open(&self.pid.to_string()), Vec::new());
        self.copied.blank.clear();
        for (run, Room { range, bytes, file }) in runs.iter().zip(&mut self.rooms) {
            let (mut rest, mut next) = (&mut bytes[..], range.start);
            for mapping in *run {
                // A module's data that was never touched still has what the file says.
                let written = pagemap.as_ref().filter(|_| !modules.contains(mapping.start));
                let written = written.and_then(|pagemap| pagemap.written(mapping));
                let written = written.unwrap_or_else(|| Ranges::from_iter([mapping.range()]));
                self.copied.blank.extend(written.gaps_in(mapping.range()));
                for part in written.iter() {
                    file.iter().try_for_each(|file| reserve(file, part.start - range.start..part.end - range.start))?;
                    let room = rest.split_off_mut(..(part.end - next) as usize).unwrap_or_default();
                    let room = &mut room[(part.start - next) as usize..];
                    pieces.extend((part.start..).step_by(PIECE).zip(room.chunks_mut(PIECE)));
                    next = part.end;
                }
            }
        }
        let pieces = Mutex::new(pieces);
        let work = || {
            while let Some((address, room)) = pieces.lock().ok().and_then(|mut pieces| pieces.pop()) {
                visit(address, room);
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

/// Takes the disk space for some `offsets` of a mapped `file`. On a full disk, writing to them would be a `SIGBUS`.
fn reserve(file: &File, offsets: Range<u64>) -> io::Result<()> {
    // SAFETY: takes no pointers, and changes no byte of the file.
    let result =
        unsafe { libc::fallocate(file.as_raw_fd(), 0, offsets.start as i64, (offsets.end - offsets.start) as i64) };
    match crate::sys::check(result) {
        Err(error) if error.raw_os_error() != Some(libc::EOPNOTSUPP) => Err(error),
        _ => Ok(()),
    }
}

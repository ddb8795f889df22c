//! A copy of another process's memory. Only pages in use are read, on several threads, into room made beforehand.

use crate::pager::{Room, Source, WINDOW, Window};
use crate::procfs::{self, Pagemap, ProcessMemory};
use crate::sys;
use heapstats_inspect::{Address, Bytes, Mapping, Ranges};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

/// More threads than this only wait for memory.
const MOST_THREADS: usize = 8;

/// Is asked now and then whether a copy is to go on.
pub type Check<'a> = &'a (dyn Fn() -> io::Result<()> + Sync);

/// A copy in the making.
pub struct Copy {
    runs: Vec<Run>,
    /// The memory to leave unused, while the rest of the copy goes into the pager's file.
    kept: u64,
    /// Whether the rest is read from the process again instead, whenever it is needed.
    reads_in_place: bool,
    reader: Option<Arc<Reader>>,
    /// What could not be read, and those parts of it that may have held anything.
    holes: Ranges,
    unreadable: Vec<Range<Address>>,
}

/// Reads a process's memory without making it take more.
struct Reader {
    memory: ProcessMemory,
    /// `process_vm_readv` pins pages, for which the kernel gives the process its own copy of those that a fork shares.
    gentle: ProcessMemory,
    inherited: Ranges,
}

impl Reader {
    fn new(pid: i32, mappings: &[Mapping]) -> Self {
        let (memory, gentle) = (ProcessMemory::open(pid), ProcessMemory { pid: None, ..ProcessMemory::open(pid) });
        let is_inherited = |it: &&Mapping| gentle.file.is_some() && it.resident > 0 && it.pss < it.rss;
        Self { inherited: mappings.iter().filter(is_inherited).map(Mapping::range).collect(), memory, gentle }
    }

    /// Copies from `address` on, and returns the ranges that could not be read.
    fn read(&self, address: Address, into: &mut [u8]) -> Vec<Range<Address>> {
        let is_shared = self.inherited.overlaps(address..address + into.len() as u64);
        if is_shared { &self.gentle } else { &self.memory }.read(address, into)
    }

    /// The source of a room that starts at `base`, and has zeros in its `blank` parts.
    fn into_source(self: Arc<Self>, base: Address, blank: Ranges) -> Source {
        Arc::new(move |offset, into| {
            let start = base + offset as u64;
            let parts = blank.gaps_in(start..start + into.len() as u64);
            let read = |part: Range<Address>| {
                self.read(part.start, &mut into[(part.start - start) as usize..(part.end - start) as usize]).is_empty()
            };
            // Each part could be read before.
            let is_alive = parts.into_iter().all(read);
            is_alive.then_some(()).ok_or(io::Error::from_raw_os_error(libc::ESRCH))
        })
    }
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

/// Neighbouring mappings, which share a room since an object may lie in both. The parts that are copied are `wanted`.
pub struct Span {
    pub range: Range<Address>,
    pub wanted: Ranges,
}

/// A span, and where it is copied to.
struct Run {
    span: Span,
    room: Room,
    /// For each window of the room that has any, the offsets that are wanted.
    windows: Vec<Vec<Range<usize>>>,
}

/// The work on one window.
struct Task<'a> {
    /// The address that offset 0 of the room stands for.
    base: Address,
    parts: &'a [Range<usize>],
    window: Window<'a>,
}

/// Whether `mapping` is private and the program may have changed it. The rest is in files, or is copied later.
pub fn is_needed(mapping: &Mapping) -> bool {
    !mapping.shared && (mapping.may_hold_pointers() || mapping.writable && !mapping.is_device())
}

/// The private ones among the `mappings` of process `pid`, with the pages that it has written.
fn private_spans(pid: i32, mappings: &[Mapping]) -> Vec<Span> {
    let needed: Vec<_> = mappings.iter().filter(|mapping| is_needed(mapping)).collect();
    let modules: Ranges = procfs::module_mappings(mappings).map(Mapping::range).collect();
    let pagemap = Pagemap::open(&pid.to_string());
    let written = |mapping: &&Mapping| {
        // A module's data that was never touched still has what the file says.
        let written = pagemap.as_ref().filter(|_| !modules.contains(mapping.start)).and_then(|it| it.written(mapping));
        written.map_or_else(|| vec![mapping.range()], |written| written.iter().collect())
    };
    let span = |run: &[&Mapping]| Span {
        range: run[0].start..run[run.len() - 1].end,
        wanted: run.iter().flat_map(written).collect(),
    };
    needed.chunk_by(|a, b| a.end == b.start).map(span).collect()
}

impl Copy {
    /// Prepares a copy that leaves `kept` bytes of the pager's memory unused.
    pub fn new(kept: u64) -> Self {
        Self {
            runs: Vec::new(),
            kept,
            reads_in_place: false,
            reader: None,
            holes: Ranges::default(),
            unreadable: Vec::new(),
        }
    }

    /// Leaves what does not fit in the process, which must then stand still for as long as the copy is used.
    pub fn reading_in_place(self) -> Self {
        Self { reads_in_place: true, ..self }
    }

    /// While process `pid` still runs: has the kernel hand out the pages, which takes longer than filling them.
    pub fn make_room(&mut self, pid: i32, mappings: &[Mapping]) -> io::Result<()> {
        let (kept, touch) =
            (self.kept, |_, room: &mut [u8]| room.iter_mut().step_by(sys::page_size()).for_each(|it| *it = 0));
        self.for_each_window(private_spans(pid, mappings), |mut task| {
            task.window.fill_memory(task.parts, kept, touch).map(drop)
        })
    }

    /// While process `pid` is stopped: copies the private ones among its `mappings`.
    pub fn fill(&mut self, pid: i32, mappings: &[Mapping], check: Check) -> io::Result<()> {
        self.fill_spans(pid, mappings, private_spans(pid, mappings), check)
    }

    /// Copies some `spans` of the `mappings` of process `pid`.
    pub fn fill_spans(&mut self, pid: i32, mappings: &[Mapping], spans: Vec<Span>, check: Check) -> io::Result<()> {
        let (reader, lost) = (self.reader.insert(Arc::new(Reader::new(pid, mappings))).clone(), Mutex::new(Vec::new()));
        let (kept, reads_in_place) = (self.kept, self.reads_in_place);
        self.for_each_window(spans, |Task { base, parts, mut window }| {
            check()?;
            window.fill(parts, kept, reads_in_place, |offset, room| {
                let holes = reader.read(base + offset as u64, room);
                lost.lock().unwrap_or_else(PoisonError::into_inner).extend(holes);
            })
        })?;
        // The end of a module's last page may be past the end of its file, and then never held anything.
        let modules: Ranges = procfs::module_mappings(mappings).map(Mapping::range).collect();
        let lost = lost.into_inner().unwrap_or_else(PoisonError::into_inner);
        self.holes = lost.into_iter().collect();
        self.unreadable = self.holes.iter().flat_map(|hole| modules.gaps_in(hole)).collect();
        Ok(())
    }

    /// Adds the copy to `copied`. Its memory is given back when the last of its bytes is dropped.
    pub fn add_to(self, copied: &mut Copied) {
        // What could not be read is a hole, and not zeros.
        let lost = Ranges::from_iter(self.unreadable.iter().cloned());
        for Run { span: Span { range, wanted }, room, .. } in self.runs {
            let blank = || {
                let whole = range.start..range.start + room.length() as u64;
                wanted.gaps_in(whole.clone()).into_iter().chain(self.holes.within(whole)).collect()
            };
            let source =
                self.reader.clone().filter(|_| self.reads_in_place).map(|it| it.into_source(range.start, blank()));
            let (bytes, offset) = (room.finish(source), |address| (address - range.start) as usize);
            let parts = lost.gaps_in(range.clone()).into_iter();
            copied.regions.extend(parts.map(|part| (part.start, bytes.slice(offset(part.start)..offset(part.end)))));
            copied.blank.extend(wanted.gaps_in(range));
        }
        copied.unreadable.extend(self.unreadable);
    }

    /// Gives each of the `spans` a room, and does the `work` for each window that has something wanted, on several threads.
    fn for_each_window(&mut self, spans: Vec<Span>, work: impl Fn(Task) -> io::Result<()> + Sync) -> io::Result<()> {
        let mut old = std::mem::take(&mut self.runs);
        for span in spans {
            let offset = |address| (address - span.range.start) as usize;
            let windows = cut_into_windows(span.wanted.iter().map(|part| offset(part.start)..offset(part.end)));
            self.runs.push(Run { room: room_for(&span.range, &mut old)?, span, windows });
        }
        drop(old);
        let tasks = Mutex::new(self.runs.iter_mut().flat_map(Run::tasks));
        let work = || std::iter::from_fn(|| tasks.lock().ok()?.next()).try_for_each(&work);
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
    let fits = |Run { span, room, .. }: &Run| {
        (span.range.start == range.start || span.range.end == range.end) && room.length() >= length
    };
    match old.iter().position(fits) {
        Some(position) => Ok(old.swap_remove(position).room),
        None => Room::new(length + (length / 8).min(1 << 30).next_multiple_of(1 << 20)),
    }
}

/// Cuts `parts`, which are in order, at the ends of windows, and groups them by window.
fn cut_into_windows(parts: impl Iterator<Item = Range<usize>>) -> Vec<Vec<Range<usize>>> {
    let cut = |part: Range<usize>| {
        let windows = part.start / WINDOW..part.end.div_ceil(WINDOW);
        windows.map(move |window| part.start.max(window * WINDOW)..part.end.min((window + 1) * WINDOW))
    };
    let pieces: Vec<_> = parts.flat_map(cut).collect();
    pieces.chunk_by(|a, b| a.start / WINDOW == b.start / WINDOW).map(Vec::from).collect()
}

impl Run {
    fn tasks(&mut self) -> impl Iterator<Item = Task<'_>> {
        let (base, mut windows) = (self.span.range.start, self.room.windows());
        self.windows.iter().filter_map(move |parts| {
            let window = windows.find(|window| window.offset() + WINDOW > parts[0].start)?;
            Some(Task { base, parts, window })
        })
    }
}

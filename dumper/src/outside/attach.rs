//! A running process. Its threads are stopped with ptrace only while its memory is copied, or while it forks.
//!
//! If this process dies at any moment, the kernel lets the other go on.

use super::copy::{self, Copied, Copy};
use super::fork::{self, Fork};
use super::job_control::{self, NotSuspended};
use super::{budget, pager, refusals, shared};
use crate::procfs::{self, Pagemap, ProcessMemory};
use crate::stop::{self, Hold, Method, State, Threads};
use crate::sys::{self, Deadline};
use crate::{Error, arch};
use heapstats_format::{CodeRegion, figure};
use heapstats_inspect::{
    Bytes, FileLocator, Inspection, Mapping, Memory, PageRun, Snapshot, Thread, Workers, module_files,
};
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

/// How long threads get to stop. One that is stuck in the kernel never does.
const PATIENCE: Duration = Duration::from_secs(1);
/// Room for threads that start while the others are being stopped.
const SPARE_SLOTS: usize = 1024;
/// Copies to make of a heap that is in the middle of a change.
const TRIES: usize = 3;
/// The memory that a dump must have for each of its threads.
const MEMORY_PER_THREAD: u64 = 32 << 20;
/// A fork is given up when the program has no more than this free.
const LEAST_FREE: u64 = 32 << 20;

/// How a process is dumped.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// What the user knows of the process's files.
    pub files: &'a FileLocator,
    /// What the user knows of its generated code.
    pub code: &'a [CodeRegion],
    /// The folder of the image, which is the first choice for what does not fit in memory.
    pub folder: &'a Path,
    /// Whether to have the process fork, and to read the fork.
    pub forks: bool,
    /// The most resident bytes that this process may have.
    pub max_memory: Option<u64>,
    /// Is called with the name of each stage as it starts.
    pub on_stage: &'a (dyn Fn(&'static str) + Sync),
}

/// One try at a snapshot.
struct Capture<'a> {
    pid: i32,
    options: Options<'a>,
    /// The process's mappings before it was stopped.
    earlier: Vec<Mapping>,
    /// The most bytes of the copy that go into memory, and the folder for the rest.
    allowance: u64,
    spill: &'a Path,
    /// For how long the process has been stopped so far.
    pause: Duration,
    /// Each fork that has been made. Only the last may be of use.
    forks: Vec<Fork>,
}

/// Copies process `pid`, and finds its heap. Also returns for how long the process was stopped, in all.
pub fn inspect(pid: i32, options: Options) -> Result<(Inspection, Duration), Error> {
    refusals::check(pid)?;
    // If memory runs out, the kernel should take this process and spare the program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let (mut earlier_faults, mut pause) = (Vec::new(), Duration::ZERO);
    for tries in 1.. {
        (options.on_stage)("copying");
        let earlier = procfs::mappings(&pid.to_string()).map_err(|error| refusals::explain(pid, &error))?;
        let limits = budget::plan(&earlier, options.max_memory, options.folder)?;
        let (allowance, spill) = (limits.for_copy(), limits.spill.clone().unwrap_or_default());
        let affordable = NonZeroUsize::new((limits.soft / MEMORY_PER_THREAD) as usize);
        let threads = std::thread::available_parallelism().ok().min(affordable).unwrap_or(NonZeroUsize::MIN);
        pager::start(limits);
        let mut capture = Capture { pid, options, earlier, allowance, spill: &spill, pause, forks: Vec::new() };
        let mut snapshot = capture.run_on_own_thread().map_err(|error| refusals::explain(pid, &error))?;
        (snapshot.code, snapshot.workers, pause) = (options.code.into(), Workers::new(threads), capture.pause);
        (options.on_stage)("finding blocks");
        let inspection = Inspection::new(snapshot);
        let faults = inspection.faults();
        if faults.is_empty() || faults == earlier_faults || tries == TRIES {
            return Ok((inspection, pause));
        }
        earlier_faults = faults;
    }
    unreachable!()
}

impl Capture<'_> {
    /// When that thread ends, the kernel also lets go of a thread that never stopped, and kills any fork.
    fn run_on_own_thread(&mut self) -> io::Result<Snapshot> {
        let _not_suspended = NotSuspended::begin(self.options.forks);
        let run = || {
            let snapshot = self.snapshot();
            self.remove_forks();
            snapshot
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, run)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// A table with room for the process's threads.
    fn new_table(&self) -> io::Result<Threads> {
        let count = procfs::status(self.pid, "Threads").and_then(|count| count.parse().ok()).unwrap_or(0usize);
        Threads::with_capacity(2 * count + SPARE_SLOTS)
    }

    fn hold<'t>(&self, threads: &'t Threads, expected_pause: Duration) -> io::Result<Hold<'t>> {
        let (pid, may_borrow_sockets) = (self.pid, may_borrow_sockets(self.pid));
        let hold = Hold {
            pid,
            except: 0,
            method: Method::Ptrace,
            threads,
            patience: PATIENCE,
            expected_pause,
            may_borrow_sockets,
        };
        hold.survey(stop::GLANCE).map(|()| hold)
    }

    /// Stops the process, copies it, and lets it go on.
    fn snapshot(&mut self) -> io::Result<Snapshot> {
        let (pid, process, mut info) = (self.pid, self.pid.to_string(), procfs::info(self.pid));
        let (mut copy, started) = (Copy::new(self.allowance, self.spill), Instant::now());
        match self.options.forks {
            true => fork::permission::check_mappings(&self.earlier).map_err(refusals::of_fork)?,
            false => copy.make_room(pid, &self.earlier)?,
        }
        let table = self.new_table()?;
        // Filling the room takes about as long as making it.
        let ((time, mut mappings, is_forked), pause) = self.hold(&table, started.elapsed())?.during(|| {
            let (time, is_forked) = (SystemTime::now(), self.options.forks && self.fork(&table)?);
            let mappings = if is_forked { self.left_out_of_fork()? } else { procfs::mappings(&process)? };
            copy.fill(pid, &mappings, &job_control::check).map(|()| (time, mappings, is_forked))
        })?;
        self.pause += pause;
        let slots = table.slots().iter().filter(|slot| slot.state() != State::Gone);
        let threads = slots
            .map(|slot| Thread { tid: slot.tid, name: procfs::thread_name(pid, slot.tid), registers: slot.registers() })
            .collect();
        info.figures.push((figure::PAUSE_MICROSECONDS.into(), pause.as_micros() as u64));
        info.time_ms = heapstats_notation::units::milliseconds(time);

        let (mut copied, mut pages) = (Copied::default(), pages_of(pid, &mappings, true));
        copy.add_to(&mut copied)?;
        if is_forked {
            self.read_fork(&mut copied, &mut mappings, &mut pages)?;
        }
        shared::add_to(&mut copied, pid, &mappings)?;
        let mut snapshot = Snapshot::new(arch::NATIVE, Memory::new(copied.regions, copied.blank.into_iter().collect()));
        (snapshot.info, snapshot.mappings, snapshot.threads) = (info, mappings, threads);
        (snapshot.page_size, snapshot.unreadable) = (sys::page_size() as u64, copied.unreadable);
        snapshot.pages = pages;
        snapshot.files = procfs::locate_files(&process, self.options.files.clone());
        add_modules(&mut snapshot, pid);
        if procfs::status(pid, "VmRSS").is_none() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(snapshot)
    }

    /// Has the stopped process fork. Returns false if all its threads were left asleep: then a copy is no pause either.
    fn fork(&mut self, threads: &Threads) -> io::Result<bool> {
        let Some(fork) = Fork::take(self.pid, threads).map_err(refusals::of_fork)? else { return Ok(false) };
        let isolated = fork.isolate();
        self.forks.push(fork);
        isolated.map(|()| true).map_err(refusals::of_fork)
    }

    /// The mappings of the stopped process whose bytes its fork does not have.
    fn left_out_of_fork(&self) -> io::Result<Vec<Mapping>> {
        match self.earlier.iter().any(fork::is_left_out) {
            true => Ok(procfs::mappings(&self.pid.to_string())?.into_iter().filter(fork::is_left_out).collect()),
            false => Ok(Vec::new()),
        }
    }

    /// Adds the memory, the `mappings` and the `pages` of the last fork to those that it left out.
    fn read_fork(
        &mut self,
        copied: &mut Copied,
        mappings: &mut Vec<Mapping>,
        pages: &mut Vec<PageRun>,
    ) -> io::Result<()> {
        let Some((fork, spoiled)) = self.forks.split_last_mut() else { return Ok(()) };
        spoiled.iter_mut().for_each(Fork::kill);
        let (mut own, process) = (procfs::mappings(&fork.pid.to_string())?, self.pid.to_string());
        own.retain(|it| mappings.iter().all(|left_out| left_out.start != it.start));
        // Each page that the program writes to meanwhile takes a new one.
        let check = || match budget::free_bytes(&process) {
            ..LEAST_FREE => Err(refusals::of_fork(io::Error::other("the program was about to run out of memory"))),
            _ => job_control::check(),
        };
        let left_out: u64 = mappings.iter().map(|mapping| mapping.resident).sum();
        let mut copy = Copy::new(self.allowance.saturating_sub(left_out), self.spill);
        copy.fill(fork.pid, &own, &check)?;
        copy.add_to(copied)?;
        fork::restore_sizes(&mut own, &self.earlier);
        // The fork knows which anonymous pages there were. Only the program knows those of files, and who shares them.
        let (private, others): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|it| it.is_anonymous() && !it.shared && it.pss == it.rss);
        pages.extend(pages_of(fork.pid, &private, false));
        if !fork.is_alive() {
            return Err(refusals::of_fork(io::Error::other("the fork was killed, perhaps for lack of memory")));
        }
        fork.kill();
        pages.extend(pages_of(self.pid, &others, true));
        mappings.extend(private.into_iter().chain(others));
        mappings.sort_by_key(|mapping| mapping.start);
        pages.sort_by_key(|run| run.range.start);
        Ok(())
    }

    /// Kills the forks, and stops the process once more for it to reap them.
    fn remove_forks(&mut self) {
        self.forks.iter_mut().for_each(Fork::kill);
        // Rather wait a little for a thread to wake, than interrupt one that would notice.
        let deadline = Deadline::after(PATIENCE);
        while !self.forks.is_empty() {
            let is_last_try = deadline.left().is_none();
            match self.reap_forks(is_last_try) {
                Ok(()) if !is_last_try => sys::sleep(Duration::from_millis(if self.forks.is_empty() { 0 } else { 10 })),
                Ok(()) => break,
                Err(error) => return log::warn!("the fork is left as a zombie: {error}"),
            }
        }
    }

    fn reap_forks(&mut self, may_wake: bool) -> io::Result<()> {
        let table = self.new_table()?;
        let hold = self.hold(&table, Duration::ZERO)?;
        if may_wake {
            hold.stop_one_sleeper();
        }
        let ((), pause) = hold.during(|| {
            while self.forks.last().map_or(Ok(false), |fork| fork.reap(self.pid, &table))? {
                self.forks.pop();
            }
            Ok(())
        })?;
        self.pause += if self.forks.is_empty() { pause } else { Duration::ZERO };
        Ok(())
    }
}

/// The pages that process `pid` has of `mappings`. If it `is_unforked`, those that others have too are told apart.
fn pages_of(pid: i32, mappings: &[Mapping], is_unforked: bool) -> Vec<PageRun> {
    let pagemap = Pagemap::open(&pid.to_string());
    pagemap.iter().flat_map(|pagemap| mappings.iter().flat_map(|mapping| pagemap.pages(mapping, is_unforked))).collect()
}

/// Adds the code and the constants of the modules: from their files, or else from the running process `pid`.
fn add_modules(snapshot: &mut Snapshot, pid: i32) {
    let memory = ProcessMemory::open(pid);
    let read = |mapping: &Mapping, length: u64| {
        let mut bytes = vec![0; length as usize];
        let lost = memory.read(mapping.start, &mut bytes);
        bytes.truncate(lost.first().map_or(length, |hole| hole.start - mapping.start) as usize);
        (mapping.start, Bytes::from(bytes))
    };
    // The headers say which files the modules are.
    let has_headers =
        |first: &&Mapping| first.offset == 0 && first.readable && !first.is_device() && !copy::is_needed(first);
    let firsts = procfs::module_mappings(&snapshot.mappings).filter(has_headers);
    snapshot.memory.extend(firsts.map(|first| read(first, snapshot.page_size)));
    let missing = module_files::add_to(snapshot);
    snapshot.memory.extend(missing.iter().map(|mapping| read(mapping, mapping.end - mapping.start)));
}

/// Whether borrowing a socket of `pid` leaves it as it was. Old control groups give it the borrower's traffic class.
fn may_borrow_sockets(pid: i32) -> bool {
    let traffic_groups = |process: &str| {
        let groups = std::fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
        groups.lines().filter(|line| line.contains("net_cls") || line.contains("net_prio")).collect::<String>()
    };
    traffic_groups(&pid.to_string()) == traffic_groups("self")
}

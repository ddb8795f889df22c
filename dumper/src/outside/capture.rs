//! One try at a snapshot of a running process: stops it, copies it or has it fork, and lets it go on.

use super::budget::{self, Budget};
use super::copy::{Copied, Copy};
use super::fork::{self, Fork};
use super::job_control::{self, NotSuspended};
use super::{modules, refusals, shared};
use crate::guard::{Guard, Headroom, LEAST_TO_RUN, LONGEST_HOLD, Shortage};
use crate::procfs::{self, Pagemap};
use crate::stop::{self, Hold, Method, State, Threads};
use crate::sys::{self, Deadline};
use crate::{arch, pager};
use heapstats_format::{Info, figure};
use heapstats_inspect::{FileLocator, Mapping, Memory, PageRun, Snapshot, Thread};
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

/// How long threads get to stop. One that is stuck in the kernel never does.
const PATIENCE: Duration = Duration::from_secs(1);
/// Room for threads that start while the others are being stopped.
const SPARE_SLOTS: usize = 1024;
/// The memory that a copy leaves for the work on it to begin in.
const WORKING_MEMORY: u64 = 16 << 20;

/// A snapshot, or the reason why it cannot be taken by a fork.
pub type Taken = Result<Snapshot, &'static str>;

const NO_ROOM_TO_FORK: &str = "a fork would leave the process too little memory";

/// One try at a snapshot.
pub struct Capture {
    pid: i32,
    files: FileLocator,
    /// The process's mappings before it was stopped.
    earlier: Vec<Mapping>,
    budget: Budget,
    is_to_fork: bool,
    /// For how long the process has been stopped so far.
    pause: Duration,
    /// Each fork that has been made. Only the last may be of use.
    forks: Vec<Fork>,
    /// What kills the last fork before the process runs out of memory.
    fork_guard: Option<Arc<Guard>>,
}

/// The thread that holds a process still after its snapshot. It lets go when this is ended or dropped.
pub struct Standstill {
    is_wanted: mpsc::Sender<()>,
    thread: JoinHandle<io::Result<(Option<Taken>, Duration)>>,
}

impl Standstill {
    /// Lets the process go on, and returns for how long it was held.
    pub fn end(self) -> Duration {
        drop(self.is_wanted);
        self.thread.join().ok().and_then(Result::ok).map_or(Duration::ZERO, |(_, pause)| pause)
    }
}

impl Capture {
    /// Prepares a snapshot of process `pid`, whose mappings were `earlier` just now.
    pub fn new(pid: i32, files: FileLocator, earlier: Vec<Mapping>, budget: Budget, is_to_fork: bool) -> Self {
        Self { pid, files, earlier, budget, is_to_fork, pause: Duration::ZERO, forks: Vec::new(), fork_guard: None }
    }

    /// Takes the snapshot. Also returns the pause, or the standstill if the budget asks for one.
    ///
    /// When that thread ends, the kernel also lets go of a thread that never stopped, and kills any fork.
    pub fn run_on_own_thread(mut self) -> io::Result<(Taken, Duration, Option<Standstill>)> {
        let ((is_wanted, wishes), (hand_over, handed_over)) = (mpsc::channel(), mpsc::channel());
        let thread = std::thread::Builder::new().spawn(move || {
            let _not_suspended = NotSuspended::begin();
            let taken = match self.budget.holds {
                true => self.snapshot_and_hold(&hand_over, &wishes).map(|()| None),
                false => self.snapshot().map(Some),
            };
            self.remove_forks();
            taken.map(|taken| (taken, self.pause))
        })?;
        if let Ok(snapshot) = handed_over.recv() {
            return Ok((Ok(snapshot), Duration::ZERO, Some(Standstill { is_wanted, thread })));
        }
        let (taken, pause) = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok((taken.ok_or(io::ErrorKind::NotFound)?, pause, None))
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

    /// Stops the process, copies it or has it fork, and lets it go on.
    fn snapshot(&mut self) -> io::Result<Taken> {
        let (pid, process, mut info) = (self.pid, self.pid.to_string(), procfs::info(self.pid));
        self.budget.enforce()?;
        let (mut copy, started) = (self.new_copy(), Instant::now());
        if self.is_to_fork {
            fork::permission::check_mappings(&self.earlier).map_err(refusals::of_fork)?;
            match Headroom::of(pid).map(|headroom| headroom.after_fork_of(pid)) {
                None => {
                    return Ok(Err(
                        "the process's control group cannot be seen from here, and may have no room for a fork",
                    ));
                }
                Some(..LEAST_TO_RUN) => return Ok(Err(NO_ROOM_TO_FORK)),
                Some(_) => {}
            }
        } else {
            copy.make_room(pid, &self.earlier)?;
        }
        let table = self.new_table()?;
        // Filling the room takes about as long as making it.
        let ((time, mut mappings, is_forked), pause) = self.hold(&table, started.elapsed())?.during(|| {
            let (time, is_forked) = (SystemTime::now(), self.is_to_fork && self.fork(&table)?);
            let mappings = if is_forked { self.left_out_of_fork()? } else { procfs::mappings(&process)? };
            copy.fill(pid, &mappings, &job_control::check).map(|()| (time, mappings, is_forked))
        })?;
        self.pause += pause;
        self.forks.iter_mut().rev().skip(usize::from(is_forked)).for_each(Fork::kill);
        info.figures.push((figure::PAUSE_MICROSECONDS.into(), pause.as_micros() as u64));
        let (mut copied, mut pages) = (Copied::default(), pages_of(pid, &mappings, true));
        copy.add_to(&mut copied);
        if is_forked {
            let is_read = self.read_fork(&mut copied, &mut mappings, &mut pages);
            if self.fork_guard.as_ref().is_some_and(|guard| guard.has_given_way()) || !is_read? {
                return Ok(Err(NO_ROOM_TO_FORK));
            }
        }
        self.complete(info, time, &table, copied, mappings, pages).map(Ok)
    }

    /// Stops the process, hands over a copy of it, and holds it still until the sender of `wishes` is dropped.
    fn snapshot_and_hold(&mut self, hand_over: &mpsc::Sender<Snapshot>, wishes: &mpsc::Receiver<()>) -> io::Result<()> {
        let (pid, info, table) = (self.pid, procfs::info(self.pid), self.new_table()?);
        let hold = self.hold(&table, Duration::ZERO)?;
        let deadline = Deadline::after(LONGEST_HOLD);
        let check = || match deadline.left() {
            Some(_) => job_control::check(),
            None => Err(io::Error::other("the copy took too long in the memory that is free; free some")),
        };
        // What is free is only known once the process has stopped growing.
        let held = hold.begin()?;
        let guard = self.budget.enforce()?;
        let mut copy = self.new_copy();
        // The process cannot go on before the end anyway, and is much quicker to read than a disk.
        if !guard.lets_program_run() {
            hold.stop_all_sleepers()?;
            copy = copy.reading_in_place();
        }
        let (time, mappings) = held.take(|| {
            let (time, mappings) = (SystemTime::now(), procfs::mappings(&pid.to_string())?);
            copy.fill(pid, &mappings, &check).map(|()| (time, mappings))
        })?;
        let (mut copied, pages) = (Copied::default(), pages_of(pid, &mappings, true));
        copy.add_to(&mut copied);
        let _ = hand_over.send(self.complete(info, time, &table, copied, mappings, pages)?);
        let is_over = || wishes.try_recv() == Err(mpsc::TryRecvError::Disconnected) || job_control::check().is_err();
        if !held.keep_until(deadline, is_over) && !guard.lets_program_run() {
            guard.give_way(Shortage::Time);
        }
        self.pause += held.end();
        Ok(())
    }

    /// A copy that leaves room for the work on it, and for the pages that the process takes while a fork is read.
    fn new_copy(&self) -> Copy {
        Copy::new((pager::budget() / 2).min(if self.is_to_fork { u64::MAX } else { WORKING_MEMORY }))
    }

    /// Makes a snapshot of the private memory that was `copied` at that `time`, and of the threads in `table`.
    fn complete(
        &mut self,
        mut info: Info,
        time: SystemTime,
        table: &Threads,
        mut copied: Copied,
        mappings: Vec<Mapping>,
        pages: Vec<PageRun>,
    ) -> io::Result<Snapshot> {
        let (pid, slots) = (self.pid, table.slots().iter().filter(|slot| slot.state() != State::Gone));
        let threads = slots
            .map(|slot| Thread { tid: slot.tid, name: procfs::thread_name(pid, slot.tid), registers: slot.registers() })
            .collect();
        info.time_ms = heapstats_notation::units::milliseconds(time);
        shared::add_to(&mut copied, self.new_copy(), pid, &mappings)?;
        let mut snapshot = Snapshot::new(arch::NATIVE, Memory::new(copied.regions, copied.blank.into_iter().collect()));
        (snapshot.info, snapshot.mappings, snapshot.threads) = (info, mappings, threads);
        (snapshot.page_size, snapshot.unreadable) = (sys::page_size() as u64, copied.unreadable);
        snapshot.pages = pages;
        snapshot.files = procfs::locate_files(&pid.to_string(), self.files.clone());
        modules::add_to(&mut snapshot, pid);
        procfs::status(pid, "VmRSS").map(|_| snapshot).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Has the stopped process fork. Returns false if all its threads were left asleep: then a copy is no pause either.
    fn fork(&mut self, threads: &Threads) -> io::Result<bool> {
        let Some(fork) = Fork::take(self.pid, threads).map_err(refusals::of_fork)? else { return Ok(false) };
        let (isolated, copy) = (fork.isolate(), fork.pid);
        self.forks.push(fork);
        isolated.map_err(refusals::of_fork)?;
        // Each page that the process writes to from now on takes a new one.
        let headroom = Headroom::of(self.pid).ok_or(io::ErrorKind::NotFound)?;
        let free = headroom.bytes().max(LEAST_TO_RUN);
        let guard = Arc::new(Guard::new(headroom, free).giving_way_first());
        self.fork_guard.replace(guard.clone()).inspect(|earlier| earlier.end());
        budget::start_thread(move || {
            // SAFETY: takes no pointers. The id is the fork's until the process reaps it, after the watch has ended.
            guard.watch().inspect(|_| _ = unsafe { libc::kill(copy, libc::SIGKILL) });
        })?;
        Ok(true)
    }

    /// The mappings of the stopped process whose bytes its fork does not have.
    fn left_out_of_fork(&self) -> io::Result<Vec<Mapping>> {
        match self.earlier.iter().any(fork::is_left_out) {
            true => Ok(procfs::mappings(&self.pid.to_string())?.into_iter().filter(fork::is_left_out).collect()),
            false => Ok(Vec::new()),
        }
    }

    /// Adds the memory, the `mappings` and the `pages` of the last fork to those that it left out.
    ///
    /// Returns false if the fork was killed meanwhile.
    fn read_fork(
        &mut self,
        copied: &mut Copied,
        mappings: &mut Vec<Mapping>,
        pages: &mut Vec<PageRun>,
    ) -> io::Result<bool> {
        let (mut copy, Some(fork)) = (self.new_copy(), self.forks.last_mut()) else { return Ok(false) };
        let (pid, mut own) = (fork.pid, procfs::mappings(&fork.pid.to_string())?);
        own.retain(|it| mappings.iter().all(|left_out| left_out.start != it.start));
        let has_given_way = || self.fork_guard.as_ref().is_some_and(|guard| guard.has_given_way());
        copy.fill(pid, &own, &|| {
            if has_given_way() { Err(io::ErrorKind::NotFound.into()) } else { job_control::check() }
        })?;
        copy.add_to(copied);
        fork::restore_sizes(&mut own, &self.earlier);
        // The fork knows which anonymous pages there were. Only the program knows those of files, and who shares them.
        let (private, others): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|it| it.is_anonymous() && !it.shared && it.pss == it.rss);
        pages.extend(pages_of(fork.pid, &private, false));
        if !fork.is_alive() {
            return Ok(false);
        }
        fork.kill();
        pages.extend(pages_of(self.pid, &others, true));
        mappings.extend(private.into_iter().chain(others));
        mappings.sort_by_key(|mapping| mapping.start);
        pages.sort_by_key(|run| run.range.start);
        Ok(true)
    }

    /// Kills the forks, and stops the process once more for it to reap them.
    fn remove_forks(&mut self) {
        self.fork_guard.take().inspect(|guard| guard.end());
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

/// Whether borrowing a socket of `pid` leaves it as it was. Old control groups give it the borrower's traffic class.
fn may_borrow_sockets(pid: i32) -> bool {
    let traffic_groups = |process: &str| {
        let groups = std::fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
        groups.lines().filter(|line| line.contains("net_cls") || line.contains("net_prio")).collect::<String>()
    };
    traffic_groups(&pid.to_string()) == traffic_groups("self")
}

//! Observes a running program between two dumps: who fills its new memory, and who adds to one container.
//!
//! A `session` puts `events` on the program's `threads`. Their hits become `touches`, or writes to a container's `words`.
//! In an interpreter a thread `stops` at each hit. The `meter` says what watchpoints cost. The result is raw addresses, which the next dump names.

mod events;
mod meter;
mod processor;
mod session;
mod stops;
mod threads;
mod touches;
mod words;

pub use processor::WATCHPOINTS;
pub use session::read_word;
pub use words::{Meaning, Nodes, Word};

use crate::graph::Interner;
use heapstats_dumper::internal::{ProcessMemory, job_control, kibibytes, snapshot_of_modules, status};
use heapstats_format::facts::Addition;
use heapstats_inspect::{CallStack, Observations, StackReader};
use session::{Findings, MOST_SAVED, SHARE, Session};
use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};
use touches::Batch;

/// The touches of so many intervals are kept.
const MOST_BATCHES: usize = 5;
/// So many hits on a container's words should show an addition.
const MANY_HITS: usize = 64;
/// The longest time for which a program is observed after one dump.
const LONGEST: Duration = Duration::from_secs(90);
/// The seconds that a program may lose once, beyond its share, while a watchpoint waits for a write that is rare.
const RESERVE: f64 = 0.16;
/// The bytes by which resident memory must have risen for some of that to be spent.
const RISE: u64 = 512 << 10;

/// Why a program cannot be observed, or not wholly.
pub enum Obstacle {
    /// `perf_event_open` has failed.
    Events(io::Error),
    /// It has failed only for a watchpoint.
    Watchpoints(io::Error),
    /// The program has a use for each signal that its threads could be stopped with.
    NoSignal,
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
        match self {
            Self::Events(error) if error.kind() == io::ErrorKind::PermissionDenied => write!(
                out,
                "the line is not known, since perf_event_open is not allowed (kernel.perf_event_paranoid is {}); use sudo, \
                 set that to 2 with sysctl, or give the container the capability (--cap-add PERFMON, or \
                 capabilities: {{add: [PERFMON]}})",
                level.trim()
            ),
            Self::Events(error) => write!(
                out,
                "the line is not known, since perf_event_open has failed: {error}; it needs Linux 5.13, a sandbox that allows \
                 it, and a descriptor for each thread and processor (ulimit -n)"
            ),
            Self::Watchpoints(error) => write!(
                out,
                "the line that adds is not known, since no hardware watchpoint was to be had: {error}; detach any debugger"
            ),
            Self::NoSignal => out.write_str(
                "the line is not known, since the program handles or blocks SIGURG, SIGWINCH, SIGXFSZ and SIGPIPE; \
                 an interpreter can be stopped only with one that it ignores",
            ),
        }
    }
}

/// The observer of one process.
pub struct Probe {
    pid: i32,
    /// The process's memory.
    pub memory: ProcessMemory,
    /// The latest comes last.
    batches: VecDeque<Batch>,
    /// The path of the pile whose container is watched, and the words of that.
    pile: String,
    words: Vec<Word>,
    /// Whether its words are left alone for one interval.
    is_put_off: bool,
    /// The stacks that have added to it in earlier intervals, each with its number of writes.
    additions: Vec<(CallStack, u32)>,
    /// Whether a session of the last interval has used up its allowance.
    is_costly: bool,
    /// What is left of the [`RESERVE`].
    reserve: f64,
    /// What has stood in the way last.
    pub obstacle: Option<Obstacle>,
}

impl Probe {
    /// An observer that has seen nothing of process `pid` yet.
    pub fn new(pid: i32) -> Self {
        let (batches, pile, words, is_put_off, additions, is_costly, obstacle) = Default::default();
        let memory = ProcessMemory::open(pid);
        Self { pid, memory, batches, pile, words, is_put_off, additions, is_costly, reserve: RESERVE, obstacle }
    }

    /// Has the next interval watch these `words` of the container of `pile`.
    ///
    /// If many hits have used up the allowance and shown no addition, the writes to new memory get one for themselves.
    pub fn aim(&mut self, pile: String, mut words: Vec<Word>) {
        let is_barren = self.additions.is_empty() && self.words.iter().map(|it| it.hits).sum::<usize>() >= MANY_HITS;
        self.is_put_off = is_barren && self.is_costly && pile == self.pile && !words.is_empty();
        if pile != self.pile {
            self.additions.clear();
        } else if self.is_put_off {
            words.clear();
        }
        (self.pile, self.words) = (pile, words);
    }

    /// Whether a container is being watched, or will be again, to which nothing has been seen to add yet.
    pub fn awaits_addition(&self) -> bool {
        (self.is_put_off || !self.words.is_empty()) && self.additions.is_empty() && self.obstacle.is_none()
    }

    /// Whether no container is being watched or has been seen to grow, though nothing stands in the way.
    pub fn is_unaimed(&self) -> bool {
        self.words.is_empty() && self.additions.is_empty() && self.obstacle.is_none()
    }

    /// Observes the program for one interval, until that `is_over`.
    pub fn observe(&mut self, is_over: &(dyn Fn() -> bool + Sync)) {
        let (pid, memory, started) = (self.pid, &self.memory, Instant::now());
        let Ok(modules) = snapshot_of_modules(pid) else { return };
        let reader = StackReader::new(modules, |address| read_word(memory, address));
        let mut batch = Batch::new(self.batches.back().map_or(1, |last| (last.period / 4) | 1));
        let (allowance, is_costly) = (MOST_SAVED / 2.0, self.is_costly);
        let mut found = Findings { words: &mut self.words, batch: &mut batch, allowance, is_costly };
        let reserve = if self.additions.is_empty() { &mut self.reserve } else { &mut 0.0 };
        let is_over = || is_over() || started.elapsed() > LONGEST;
        if std::mem::take(&mut self.is_costly) {
            rest(pid, memory, &mut found, reserve, &is_over);
            self.is_costly = is_over();
        }
        while !is_over() {
            // A traced thread is let go when its tracer ends. Until then this process must not be suspended.
            let not_suspended = job_control::NotSuspended::begin();
            let outcome = threads::run_apart(|| Session::run(pid, memory, &reader, &mut found, &is_over));
            let outcome = outcome.map_err(Obstacle::Events).flatten();
            drop(not_suspended);
            self.obstacle = outcome
                .err()
                .filter(|it| !matches!(it, Obstacle::Events(error) if error.raw_os_error() == Some(libc::ESRCH)));
            self.obstacle.iter().for_each(|obstacle| log::info!("{obstacle}"));
            if matches!(self.obstacle, Some(Obstacle::Events(_) | Obstacle::NoSignal)) {
                break;
            }
            if found.allowance <= 0.0 {
                log::info!("the allowance is spent");
                (self.is_costly, found.is_costly) = (true, true);
            }
            rest(pid, memory, &mut found, reserve, &is_over);
        }
        let adding = Word::most_telling(&self.words).into_iter().flat_map(Word::additions);
        self.additions.extend(adding.map(|(stack, writes)| (stack.clone(), writes)));
        log::info!(
            "observed {} writes to new memory, and {} stacks that add",
            batch.writes.len(),
            self.additions.len()
        );
        self.batches.push_back(batch);
        self.batches.drain(..self.batches.len().saturating_sub(MOST_BATCHES));
    }

    /// What has been seen, for the next dump. The process has grown by so many `bytes` in the last interval.
    pub fn observations(&mut self, bytes: u64) -> Observations {
        self.batches.back_mut().into_iter().for_each(|last| last.grown_bytes = bytes);
        let mut stacks = Interner::<&CallStack>::default();
        let writes = self.batches.iter().flat_map(|batch| &batch.writes);
        let touches =
            writes.map(|write| write.touch(&self.memory, stacks.insert_full(&write.stack).0 as u32)).collect();
        let additions = self.additions.iter();
        let additions = additions
            .map(|(stack, writes)| Addition::new(self.pile.clone(), stacks.insert_full(stack).0 as u32, *writes));
        Observations {
            touches,
            additions: additions.collect(),
            grown_bytes: self.batches.iter().map(|batch| batch.grown_bytes).sum(),
            stacks: stacks.into_iter().cloned().collect(),
        }
    }
}

/// Leaves the program alone until it can afford a session, and a watched word or else its resident memory has just changed.
///
/// Without the second, a program that is costly to observe and grows in bursts would be observed between those. A burst
/// may end in a single write to the container. So until a word is hit, rising memory starts a session from the `reserve`.
fn rest(pid: i32, memory: &ProcessMemory, found: &mut Findings, reserve: &mut f64, is_over: &dyn Fn() -> bool) {
    let started = Instant::now();
    let saved = || (found.allowance + started.elapsed().as_secs_f64() * SHARE).min(MOST_SAVED);
    let resident = || status(pid, "RssAnon").and_then(|it| kibibytes(&it)).unwrap_or(0);
    let wanted = || found.words.iter().filter(|word| !word.has_enough());
    let values = || match wanted().next() {
        Some(_) => Vec::from_iter(wanted().map(|word| session::value_of(memory, word))),
        None => vec![resident()],
    };
    let is_waiting = !found.words.is_empty() && found.words.iter().all(|word| word.hits == 0);
    let (mut earlier, mut least, mut drawn) = (values(), resident(), 0.0);
    while !is_over() {
        std::thread::sleep(Duration::from_millis(2));
        let now = values();
        if saved() >= MOST_SAVED / 4.0 && now != earlier {
            break;
        }
        earlier = now;
        let (needed, bytes) = ((MOST_SAVED / 2.0 - saved()).max(0.0), resident());
        least = least.min(bytes);
        if is_waiting && needed <= *reserve && bytes - least >= RISE {
            drawn = needed;
            break;
        }
    }
    (found.allowance, *reserve) = (saved() + drawn, *reserve - drawn);
}

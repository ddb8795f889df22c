//! The resident memory of the processes that are watched. Reading it costs them nothing.

use crate::graph::OrderedMap;
use crate::subprocess::stand_in::descendants;
use heapstats_dumper::internal::{kibibytes, status};
use std::time::{Duration, Instant};

/// How often new descendants are looked for.
const SEARCH_EVERY: Duration = Duration::from_millis(500);

/// One process.
#[derive(Clone, Copy)]
struct Process {
    resident: u64,
    /// What it had at the last [mark](Processes::mark), or when it was found; and when that was.
    marked: (u64, Instant),
}

/// A process, and perhaps its descendants.
pub struct Processes {
    root: i32,
    has_descendants: bool,
    living: OrderedMap<i32, Process>,
    searched: Option<Instant>,
}

/// The bytes that process `pid` has in RAM or in swap, unless it has ended.
pub fn resident(pid: i32) -> Option<u64> {
    let figure = |key| kibibytes(&status(pid, key)?);
    Some(figure("VmRSS")? + figure("VmSwap").unwrap_or(0))
}

impl Processes {
    /// The process `root`, and with `has_descendants` those too. Nothing has been read of them yet.
    pub fn new(root: i32, has_descendants: bool) -> Self {
        Self { root, has_descendants, living: OrderedMap::default(), searched: None }
    }

    /// Reads the figures again. Returns false once the root has ended.
    pub fn look(&mut self) -> bool {
        if self.searched.is_none_or(|time| self.has_descendants && time.elapsed() >= SEARCH_EVERY) {
            let others = if self.has_descendants { descendants(self.root) } else { Vec::new() };
            for (pid, resident) in [self.root].into_iter().chain(others).filter_map(|pid| Some((pid, resident(pid)?))) {
                self.living.entry(pid).or_insert(Process { resident, marked: (resident, Instant::now()) });
            }
            self.searched = Some(Instant::now());
        }
        self.living.retain(|&pid, process| resident(pid).inspect(|&bytes| process.resident = bytes).is_some());
        self.living.contains_key(&self.root)
    }

    /// The resident bytes of process `pid`, unless it has ended.
    pub fn resident(&self, pid: i32) -> Option<u64> {
        self.living.get(&pid).map(|process| process.resident)
    }

    /// Those of all.
    pub fn total(&self) -> u64 {
        self.living.values().map(|process| process.resident).sum()
    }

    /// Has growth count from now on.
    pub fn mark(&mut self) {
        self.living.values_mut().for_each(|process| process.marked = (process.resident, Instant::now()));
    }

    /// By how many bytes process `pid` has grown since the mark.
    pub fn growth(&self, pid: i32) -> u64 {
        self.living.get(&pid).map_or(0, |process| process.resident.saturating_sub(process.marked.0))
    }

    /// The bytes per second by which the processes that are `wanted` have grown since the mark.
    pub fn rate(&self, wanted: impl Fn(i32) -> bool) -> f64 {
        let rate =
            |(&pid, it): (&i32, &Process)| self.growth(pid) as f64 / it.marked.1.elapsed().as_secs_f64().max(1.0);
        self.living.iter().filter(|&(&pid, _)| wanted(pid)).map(rate).sum()
    }

    /// The process that has grown the most since the mark, or else the largest.
    pub fn fastest(&self) -> i32 {
        let fastest = self.living.iter().max_by_key(|&(&pid, process)| (self.growth(pid), process.resident));
        fastest.map_or(self.root, |(&pid, _)| pid)
    }
}

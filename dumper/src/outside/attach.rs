//! A running process. Its threads are stopped with ptrace only while its memory is copied, or while it forks; unless
//! memory is so short that it must stand still for the whole dump.
//!
//! If this process dies at any moment, the kernel lets the other go on.

use super::budget::Budget;
use super::capture::{Capture, Standstill};
use super::refusals;
use crate::{Error, pager, procfs, sys};
use heapstats_format::CodeRegion;
use heapstats_format::facts::Note;
use heapstats_inspect::{FileLocator, Inspection, Observations, Workers};
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

pub use super::budget::Terms;
pub use crate::guard::Attempt;

/// Copies to make of a heap that is in the middle of a change.
const TRIES: usize = 3;
/// The memory that a dump must have for each of its threads.
const MEMORY_PER_THREAD: u64 = 32 << 20;

/// How a process is dumped.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// What the user knows of the process's files.
    pub files: &'a FileLocator,
    /// What the user knows of its generated code.
    pub code: &'a [CodeRegion],
    /// What has been seen of the process while it was watched.
    pub observations: Option<&'a Observations>,
    /// The folder of the image, which is the first choice for what does not fit in memory.
    pub folder: &'a Path,
    /// Whether to have the process fork, and to read the fork.
    pub forks: bool,
    /// How much memory the dump may take, and how it gives way.
    pub terms: Terms,
    /// Is called with the name of each stage as it starts.
    pub on_stage: &'a (dyn Fn(&'static str) + Sync),
    /// Is called with a line for the user when the process is stopped for longer than was asked for.
    pub advise: fn(&str),
}

/// The time for which a process is stopped. It may go on until this is ended or dropped.
#[derive(Default)]
pub struct Pause {
    so_far: Duration,
    standstill: Option<Standstill>,
}

impl Pause {
    /// Lets the process go on, and returns for how long it has been stopped in all.
    ///
    /// The dump's memory must have been given back, since nothing watches it from here on.
    pub fn end(&mut self) -> Duration {
        pager::stop();
        self.so_far += self.standstill.take().map_or(Duration::ZERO, Standstill::end);
        self.so_far
    }
}

/// Copies process `pid`, and finds its heap. The pause must be kept until the image is written.
pub fn inspect(pid: i32, options: Options) -> Result<(Inspection, Pause), Error> {
    refusals::check(pid)?;
    // If the guard is too late, the kernel should take this process and spare the program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // The pager lives on this signal, and the mask is inherited.
    sys::set_signal_mask(libc::SIG_UNBLOCK, sys::signal_bit(libc::SIGSEGV));
    let (mut earlier_faults, mut pause, mut forks, mut tries) = (Vec::new(), Pause::default(), options.forks, 0);
    loop {
        (options.on_stage)("copying");
        let earlier = procfs::mappings(&pid.to_string()).map_err(|error| refusals::explain(pid, &error))?;
        let budget = Budget::new(pid, &earlier, options.terms, options.folder)?;
        let mut files = options.files.clone();
        if budget.holds {
            (options.advise)("memory is short, so the process stands still until the image is written");
            (forks, files.downloader) = (false, None);
        }
        let capture = Capture::new(pid, files, earlier, budget, forks);
        let (snapshot, stopped, standstill) = capture.run_on_own_thread().map_err(|it| refusals::explain(pid, &it))?;
        pause = Pause { so_far: pause.so_far + stopped, standstill };
        let mut snapshot = match snapshot {
            Ok(snapshot) => snapshot,
            Err(reason) => {
                (options.advise)(&format!("{reason}, so the process is stopped while its memory is copied"));
                forks = false;
                continue;
            }
        };
        snapshot.memory_limit = pager::budget();
        let affordable = NonZeroUsize::new((snapshot.memory_limit / MEMORY_PER_THREAD) as usize);
        let threads = std::thread::available_parallelism().ok().min(affordable).unwrap_or(NonZeroUsize::MIN);
        (snapshot.code, snapshot.workers) = (options.code.into(), Workers::new(threads));
        snapshot.observations = options.observations.cloned();
        if !options.terms.attempt.is_typed {
            snapshot.reads_debug_info = false;
            snapshot.notes.push(Note::NoMemoryForTypes);
        }
        (options.on_stage)("finding blocks");
        let inspection = Inspection::new(snapshot);
        let faults = inspection.faults();
        tries += 1;
        if faults.is_empty() || faults == earlier_faults || tries == TRIES {
            return Ok((inspection, pause));
        }
        earlier_faults = faults;
        drop(inspection);
        pause.end();
    }
}

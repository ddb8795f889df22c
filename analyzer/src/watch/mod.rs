//! Watches a running process until it is clear what grows, and where.
//!
//! `vigil` is the loop. It reads the resident memory of the `processes`, asks the `schedule` when to dump, and keeps a
//! `series` of the one that grows. Between dumps a probe observes that process, and its `container` once a pile is known.
//! The `answer` judges the dumps by their `course`.

mod answer;
mod container;
mod course;
mod processes;
mod schedule;
mod series;
mod vigil;

pub use answer::Answer;
pub use course::Course;
pub use schedule::Above;

use crate::error::Result;
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

/// Finds what grows in a running process, and the line at which it does, as `heapstats watch` does. It needs Linux.
///
/// Each dump is taken by the `heapstats` command, so that one which runs out of memory cannot end the caller. While it
/// observes the process, a watch has handlers of its own for Ctrl-C, Ctrl-Z and their like, and raises those again within
/// a few milliseconds.
///
/// ```no_run
/// use heapstats_analyzer::Watch;
/// use std::{ops::ControlFlow, time::Duration};
///
/// let answer = Watch::new(4211).folder("dumps").time_limit(Duration::from_secs(60)).run(|_| ControlFlow::Continue(()))?;
/// for trend in answer.growing() {
///     println!("{trend}: {:?}", trend.growth.grows_at);
/// }
/// # Ok::<(), heapstats_analyzer::Error>(())
/// ```
#[derive(Clone)]
pub struct Watch {
    pid: i32,
    folder: PathBuf,
    time_limit: Option<Duration>,
    gap: Option<Duration>,
    above: Option<Above>,
    has_descendants: bool,
    runtime_dumps: bool,
    keeps_values: bool,
    command: PathBuf,
    dump_options: Vec<OsString>,
}

/// What a [`Watch`] tells its caller as it goes.
#[non_exhaustive]
pub enum Status<'a> {
    /// It waits for what this line says. That comes about ten times a second.
    Waiting(&'a str),
    /// A dump has been analysed, and this is the answer so far.
    Dumped(&'a Answer),
    /// A dump has failed for this reason, or could not be analysed. The watch goes on.
    Missed(&'a crate::error::Error),
}

impl Watch {
    /// A watch of process `pid`, which leaves its dumps in the current folder.
    pub fn new(pid: i32) -> Self {
        let (time_limit, gap, above, has_descendants, runtime_dumps, keeps_values, dump_options) = Default::default();
        let (folder, command) = (".".into(), "heapstats".into());
        Self {
            pid,
            folder,
            time_limit,
            gap,
            above,
            has_descendants,
            runtime_dumps,
            keeps_values,
            command,
            dump_options,
        }
    }

    /// Sets the folder for the dumps. At most five are left there.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Ends the watch after this time at the latest. Without one, it also ends once nothing has grown for a minute.
    pub fn time_limit(self, time: Duration) -> Self {
        Self { time_limit: Some(time), ..self }
    }

    /// Sets the least time between dumps. What grows over four such intervals is a leak. By default it is five seconds.
    pub fn every(self, time: Duration) -> Self {
        Self { gap: Some(time), ..self }
    }

    /// Has the watch stay, and dump only at the start, on the way to that use of memory, and there.
    pub fn above(self, above: Above) -> Self {
        Self { above: Some(above), ..self }
    }

    /// Sets whether the process's descendants are watched too. The answer is then about the one that grows.
    pub fn tree(self, has_descendants: bool) -> Self {
        Self { has_descendants, ..self }
    }

    /// Sets whether a JVM or Node writes the dumps itself. Each stops it for seconds, and needs memory and disk.
    pub fn runtime_dumps(self, runtime_dumps: bool) -> Self {
        Self { runtime_dumps, ..self }
    }

    /// Sets whether the dumps keep the values of their objects. The answer's evidence then has some of those.
    pub fn values(self, keeps_values: bool) -> Self {
        Self { keeps_values, ..self }
    }

    /// Sets the path of the `heapstats` command, which must be of this version. By default it is found on the `PATH`.
    pub fn command(self, path: impl Into<PathBuf>) -> Self {
        Self { command: path.into(), ..self }
    }

    /// Adds one word of the options for `heapstats dump`, such as `--fork`.
    pub fn dump_option(mut self, word: impl Into<OsString>) -> Self {
        self.dump_options.push(word.into());
        self
    }

    /// Watches until there is an answer, the time is up, the process ends, or `tell` breaks off.
    ///
    /// It also ends if the memory that it takes itself is about to be needed.
    pub fn run(&self, mut tell: impl FnMut(Status) -> ControlFlow<()>) -> Result<Answer> {
        vigil::keep(self, &mut tell)
    }
}

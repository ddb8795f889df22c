//! The loop of a watch: waits while a probe observes, dumps, and decides whether to go on, and with which process.

use super::answer::Answer;
use super::course::Course;
use super::processes::Processes;
use super::schedule::{self, DUMPS_TO_TELL, Moment, Schedule};
use super::series::{self, Series};
use super::{Above, Status, Watch};
use crate::compare::growth::NOISE;
use crate::error::{Error, ErrorKind, Result};
use crate::probe::Probe;
use crate::subprocess::runtime::Runtime;
use crate::subprocess::stand_in;
use crate::words::{self, bytes};
use heapstats_dumper::internal::{Headroom, check_process};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// The least time between dumps, unless the user says otherwise.
const GAP: Duration = Duration::from_secs(5);
/// After so many of those without growth, a watch that has no time limit ends.
const QUIET_GAPS: u32 = 12;
/// How often resident memory is read.
const TICK: Duration = Duration::from_millis(100);
/// The watch ends when its own headroom is down to this, and to what the program takes in a second.
const LAST_HEADROOM: u64 = 3 << 20;

/// What comes after a wait.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Dump,
    /// The process that is followed has ended, or another grows instead.
    Switch,
    /// The watch is over, and there is still time for a dump.
    LastDump,
    /// The program has ended.
    End,
    /// The memory that this process has is about to be needed.
    GiveWay,
}

/// The state of a running watch.
struct Vigil<'a> {
    watch: &'a Watch,
    tell: &'a mut dyn FnMut(Status) -> ControlFlow<()>,
    processes: Processes,
    schedule: Schedule,
    /// The headroom of the program, and that of this process.
    headroom: Headroom,
    own_headroom: Headroom,
    started: Instant,
    /// The most that the processes have had, and when that last rose by more than noise.
    peak: (u64, Instant),
    /// The bytes a second by which they grew before the last dump.
    last_rate: f64,
    /// The bytes in use when the last dump was over.
    used_after_dump: u64,
}

/// Runs `watch`, and tells its caller how it goes.
pub fn keep(watch: &Watch, tell: &mut dyn FnMut(Status) -> ControlFlow<()>) -> Result<Answer> {
    let root = stand_in::program_behind(watch.pid);
    let refusal =
        |reason: &dyn std::fmt::Display| Error::new(ErrorKind::InvalidRequest, format!("process {root}: {reason}"));
    check_process(root).map_err(|error| refusal(&error))?;
    if watch.runtime_dumps && !watch.has_descendants && Runtime::of(root).is_none() {
        return Err(refusal(&"it is no JVM and no Node, so it writes no dumps of its own; leave out --runtime-dumps"));
    }
    let in_folder = |error| format!("cannot create {}: {error}; choose another folder", watch.folder.display());
    std::fs::create_dir_all(&watch.folder).map_err(|error| Error::new(ErrorKind::Output, in_folder(error)))?;
    let gap = watch.gap.unwrap_or(watch.time_limit.map_or(GAP, |time| GAP.min(time / (DUMPS_TO_TELL as u32 + 1))));
    let mut vigil = Vigil {
        watch,
        tell,
        processes: Processes::new(root, watch.has_descendants),
        schedule: Schedule::new(gap, watch.above, series::limit_of(root)),
        headroom: Headroom::of(root).unwrap_or_else(Headroom::own),
        own_headroom: Headroom::beside(root),
        started: Instant::now(),
        peak: (0, Instant::now()),
        last_rate: 0.0,
        used_after_dump: 0,
    };
    vigil.processes.look();
    let (mut series, last) = vigil.follow_all();
    series.add_notes();
    let Some(mut answer) = series.answer else {
        return Err(series.failure.unwrap_or_else(|| refusal(&"it has ended before its first dump")));
    };
    let is_alone = !watch.has_descendants && !stand_in::descendants(root).is_empty();
    let note = match last {
        Next::End => Some(format!("process {root} has ended")),
        Next::GiveWay => Some("memory has run short, so the watch has ended and left its own to the program".into()),
        _ if answer.course() == Course::Growing => None,
        _ if is_alone => Some(format!("process {root} has descendants; --tree watches those too")),
        _ => Some("a slower leak takes longer to show; try --for 1h".into()),
    };
    answer.notes.extend(note);
    Ok(answer)
}

impl Vigil<'_> {
    /// Follows one process after another. Returns the series that has the best answer, and how the watch has ended.
    fn follow_all(&mut self) -> (Series, Next) {
        let mut best: Option<Series> = None;
        loop {
            let pid = self.processes.fastest();
            let mut series = Series::new(self.watch, pid, self.processes.resident(pid).unwrap_or(0));
            let last = self.follow(&mut series);
            let has_ended = last == Next::Switch && self.processes.resident(pid).is_none();
            // The life of a worker may be too short for one more dump.
            let is_enough = has_ended && series.answer.as_ref().is_some_and(|it| it.is_certain(DUMPS_TO_TELL - 1));
            has_ended.then(|| self.schedule.hurry());
            let merit = |series: &Series| {
                series.answer.as_ref().map(|it| (it.course() == Course::Growing, series.dumps.min(3)))
            };
            let series = match best.take() {
                Some(earlier) if merit(&earlier) > merit(&series) => {
                    series.discard();
                    earlier
                }
                earlier => {
                    earlier.into_iter().for_each(Series::discard);
                    series
                }
            };
            if last != Next::Switch || is_enough && self.watch.above.is_none() {
                return (series, last);
            }
            best = Some(series);
        }
    }

    /// Dumps one process for as long as that is of use.
    fn follow(&mut self, series: &mut Series) -> Next {
        loop {
            let mut next = self.observe(series);
            if let (Next::Dump | Next::LastDump, Some(resident)) = (next, self.processes.resident(series.pid)) {
                // The answer so far is as good as that of a dump right after it.
                if next == Next::LastDump && series.dumps > 1 && series.dumped.elapsed() < self.schedule.gap / 2 {
                    return next;
                }
                let rates = [true, false].map(|is_own| self.processes.rate(|pid| (pid == series.pid) == is_own));
                self.last_rate = rates[0] + rates[1];
                self.processes.mark();
                series.dump(self.watch, resident, rates);
                let has_ended = !self.processes.look() || self.processes.resident(series.pid).is_none();
                series.failure.take_if(|_| has_ended);
                series.add_notes();
                if series.dumps == 1 {
                    // Only now does this process have its own memory, which counts too and is no growth.
                    self.schedule.plan(self.used());
                } else if !series.is_growing() {
                    self.schedule.try_again(self.used());
                }
                if series.needs_another(self.schedule.is_past_threshold()) {
                    self.schedule.look_again(self.used());
                }
                let told = match (&series.failure, &series.answer) {
                    // If a first dump is refused, so would the others be.
                    (Some(error), None) if series.files.is_empty() && error.kind() != ErrorKind::OutOfMemory => {
                        return Next::LastDump;
                    }
                    (Some(error), _) => (self.tell)(Status::Missed(error)),
                    (None, Some(answer)) => (self.tell)(Status::Dumped(answer)),
                    (None, None) => ControlFlow::Continue(()),
                };
                self.used_after_dump = self.used();
                if told.is_break() && series.dumps > 1 || self.watch.above.is_none() && series.is_answered() {
                    next = Next::LastDump;
                }
            }
            if next != Next::Dump {
                return next;
            }
        }
    }

    /// Has the probe of `series` observe its process, until something else is to be done.
    fn observe(&mut self, series: &mut Series) -> Next {
        let (is_over, is_probed) = (AtomicBool::new(false), series.is_probed());
        let mut probe = std::mem::replace(&mut series.probe, Probe::new(series.pid));
        let next = std::thread::scope(|scope| {
            // Without a thread for it, the answer only lacks its line.
            let _ = is_probed
                .then(|| std::thread::Builder::new().spawn_scoped(scope, || probe.observe(&|| is_over.load(SeqCst))));
            let next = self.wait(series);
            is_over.store(true, SeqCst);
            next
        });
        series.probe = probe;
        next
    }

    /// Reads resident memory until something is to be done.
    fn wait(&mut self, series: &mut Series) -> Next {
        loop {
            if !self.processes.look() {
                return Next::End;
            }
            let Some(resident) = self.processes.resident(series.pid) else { return Next::Switch };
            series.note(resident);
            let (total, rate) = (self.processes.total(), self.processes.rate(|_| true));
            if total >= self.peak.0 + NOISE {
                self.peak = (total, Instant::now());
            }
            if series.dumps > 0 && self.own_headroom.bytes() < LAST_HEADROOM + rate.max(self.last_rate) as u64 {
                return Next::GiveWay;
            }
            let now = Moment {
                dumps: series.dumps,
                since_dump: series.dumped.elapsed(),
                last_interval: series.last_interval,
                last_pause: series.last_pause,
                resident: [series.last_resident, resident],
                used: self.used(),
                used_after_dump: self.used_after_dump,
                time_left: Duration::try_from_secs_f64(self.headroom.bytes() as f64 / rate).ok(),
            };
            if self.is_outgrown(series) {
                return Next::Switch;
            }
            if self.schedule.is_due(&now) {
                return Next::Dump;
            }
            let is_over = match (self.watch.time_limit, self.watch.above) {
                (Some(time), _) => self.started.elapsed() >= time,
                (None, None) => self.peak.1.elapsed() >= self.schedule.gap * QUIET_GAPS,
                (None, Some(_)) => false,
            };
            let line = self.awaited(series, &now);
            if is_over || (self.tell)(Status::Waiting(&line)).is_break() {
                return Next::LastDump;
            }
            std::thread::sleep(self.schedule.threshold().map_or(TICK, |it| it.time_to_look(now.used).min(TICK)));
        }
    }

    /// Whether another process grows, and that of `series` hardly does.
    fn is_outgrown(&self, series: &Series) -> bool {
        let fastest = self.processes.fastest();
        let [own, other] = [series.pid, fastest].map(|pid| self.processes.growth(pid));
        !series.is_growing() && other >= (4 * own).max(schedule::enough(self.processes.resident(fastest).unwrap_or(0)))
    }

    /// The bytes in use that count towards a threshold.
    fn used(&self) -> u64 {
        let limit = self.watch.above.map(|above| (above, self.headroom.nearest_limit()));
        match limit {
            Some((above, limit)) if !limit.is_machine || matches!(above, Above::Percent(_)) => {
                limit.bytes.saturating_sub(limit.free)
            }
            _ => self.processes.total(),
        }
    }

    /// The line that says what the watch waits for `now`.
    fn awaited(&self, series: &Series, now: &Moment) -> String {
        let first = series.answer.iter().flat_map(Answer::growing).next().map(|trend| words::cell(&trend.growth.path));
        let what = match (self.schedule.threshold(), first) {
            (Some(threshold), _) => format!("the memory in use, {}, to pass {}", bytes(now.used), bytes(threshold.0)),
            (None, Some(path)) => format!("{path} to go on growing"),
            (None, None) => format!("it to change by {}", bytes(schedule::enough(now.resident[0]))),
        };
        let dumps = words::plural(series.dumps as u64, "dump");
        format!("process {} has {} resident, after {dumps}; waiting for {what}", series.pid, bytes(now.resident[1]))
    }
}

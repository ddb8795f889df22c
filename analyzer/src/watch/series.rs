//! The dumps of one process, and what has been observed between them.

use super::Watch;
use super::answer::{Answer, Circumstances};
use super::container::{Container, Reading};
use super::course::Swing;
use super::schedule::DUMPS_TO_TELL;
use crate::analysis::Analysis;
use crate::analysis::finding_kind::FindingKind;
use crate::compare::timeline::Timeline;
use crate::error::{Error, ErrorKind, Result};
use crate::heap::OpenOptions;
use crate::input::Input;
use crate::probe::Probe;
use crate::subprocess::runtime::Runtime;
use crate::subprocess::{self, observations};
use crate::summary::{Filter, Summary};
use crate::words::bytes;
use heapstats_dumper::internal::{Headroom, Limit};
use heapstats_format::{Image, figure};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// The most memory that an analysis takes: for each object, for each reference, and for any dump.
const ANALYSIS_BYTES: [u64; 3] = [112, 16, 6 << 20];
/// The values take about so many times their size in an image, with the few of them that an analysis decodes.
const VALUES_EXPANSION: u64 = 3;
/// The most time that it takes for each object, and for any dump.
const ANALYSIS_SECONDS: [f64; 2] = [1e-6, 1.0];

/// One process that is followed.
pub struct Series {
    pub pid: i32,
    pub probe: Probe,
    /// The runtime that writes the dumps, if it is to.
    runtime: Option<Runtime>,
    pub answer: Option<Answer>,
    /// The files of the dumps that are kept, and the number in the name of the last.
    pub files: Vec<PathBuf>,
    last_number: u32,
    /// How many dumps have been tried, when the last was over, and the time before that one.
    pub dumps: usize,
    pub dumped: Instant,
    pub last_interval: Duration,
    /// For how long the last has stopped the process, and its resident bytes then.
    pub last_pause: Duration,
    pub last_resident: u64,
    /// For each dump of the answer, the bytes in use then, and what resident memory did up to there.
    history: Vec<(u64, Swing)>,
    /// What they have done since the last of those, and since the start.
    swings: [Swing; 2],
    /// The container of the pile that grows most, and what was at its places after the last dump.
    container: Option<(Container, Reading)>,
    /// Why the last dump has failed, or was not analysed.
    pub failure: Option<Error>,
}

fn failed(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unreadable, message)
}

impl Series {
    /// Starts to follow process `pid`, which has so many `resident` bytes.
    pub fn new(watch: &Watch, pid: i32, resident: u64) -> Self {
        Self {
            pid,
            probe: Probe::new(pid),
            runtime: Runtime::of(pid).filter(|_| watch.runtime_dumps),
            answer: None,
            files: Vec::new(),
            last_number: 0,
            dumps: 0,
            dumped: Instant::now(),
            last_interval: Duration::ZERO,
            last_pause: Duration::ZERO,
            last_resident: resident,
            history: Vec::new(),
            swings: [Swing::new(resident); 2],
            container: None,
            failure: None,
        }
    }

    /// Whether the dumps are ours, so that they can name what a probe sees.
    pub fn is_probed(&self) -> bool {
        self.runtime.is_none() && self.dumps > 0
    }

    /// Notes that the process has so many `resident` bytes now.
    pub fn note(&mut self, resident: u64) {
        self.swings = self.swings.map(|swing| swing.then(Swing::new(resident)));
    }

    /// Takes a dump, and brings the answer up to date.
    ///
    /// The process has so many `resident` bytes. It grows by `rates[0]` bytes a second, and the others by `rates[1]`.
    pub fn dump(&mut self, watch: &Watch, resident: u64, rates: [f64; 2]) {
        self.last_interval = if self.dumps == 0 { Duration::ZERO } else { self.dumped.elapsed() };
        self.failure = self.dump_and_judge(watch, resident, rates).err();
        (self.dumps, self.dumped, self.last_resident) = (self.dumps + 1, Instant::now(), resident);
    }

    fn dump_and_judge(&mut self, watch: &Watch, resident: u64, [own, others]: [f64; 2]) -> Result<()> {
        let read = |this: &Self| this.container.as_ref().map(|(container, _)| container.read(&this.probe.memory));
        let before = read(self);
        let path = self.write_image(watch, resident)?;
        let after = read(self);
        self.files.push(path.clone());
        self.afford_analysis(&path, own + others)?;
        let analysis = OpenOptions::new().analyse(&path, Analysis::new)?;
        let summary = Summary::new(&analysis, &path, &Filter::default());
        summary
            .info
            .figure(figure::PAUSE_MICROSECONDS)
            .inspect(|&pause| self.last_pause = Duration::from_micros(pause));
        self.judge(watch, summary, resident, others)?;

        let first = self.answer.iter().flat_map(|answer| answer.growing()).next().filter(|_| self.runtime.is_none());
        let mut container = first.and_then(|trend| Container::new(&analysis, &trend.growth.ancestry));
        let (pile, words) = match (&mut container, self.container.take(), before.zip(after)) {
            (Some(now), Some((earlier, old)), Some((before, after))) if now.pile == earlier.pile => {
                (now.pile.clone(), now.words(&analysis, &earlier, [&old, &before, &after], &self.probe.memory))
            }
            _ => Default::default(),
        };
        self.probe.aim(pile, words);
        let reading = container.as_ref().map(|container| container.read(&self.probe.memory));
        self.container = container.zip(reading);
        Ok(())
    }

    /// Has the next image written, and returns its path.
    fn write_image(&mut self, watch: &Watch, resident: u64) -> Result<PathBuf> {
        let (mut command, started) = (Command::new(&watch.command), Instant::now());
        // Ctrl-C is for this process. The other one ends with it, and so lets the program go.
        command.arg0("heapstats").process_group(0);
        // SAFETY: the closure makes one system call, which takes no pointers.
        unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM))) };
        let _own_dump = match self.runtime {
            Some(runtime) => {
                let file = self.runtime_dump(runtime, &watch.folder, resident)?;
                self.last_pause = started.elapsed();
                command.arg("convert").arg(&file);
                Some(file)
            }
            None => {
                let seen = self.probe.observations(resident.saturating_sub(self.last_resident));
                let seen = observations::write(seen, &watch.folder).map_err(|error| {
                    Error::new(
                        ErrorKind::Output,
                        format!("cannot write in {}: {error}; choose another folder", watch.folder.display()),
                    )
                })?;
                command.args(["dump", &self.pid.to_string(), "--observed"]).arg(Path::new(".").join(&watch.folder));
                command.args(&watch.dump_options).stdin(seen);
                None
            }
        };
        command.args(["-o", "-"]).args(watch.keeps_values.then_some("--values"));
        let (number, path) =
            subprocess::write_image(command, &watch.folder, self.pid, self.last_number + 1).map_err(failed)?;
        self.last_number = number;
        Ok(path)
    }

    /// Has the `runtime` write its dump, if there is room for that beside its so many `resident` bytes.
    fn runtime_dump(&self, runtime: Runtime, folder: &Path, resident: u64) -> Result<tempfile::TempPath> {
        // V8 builds its snapshot in memory, and so does the conversion of either kind.
        let (free, needed) = (limit_of(self.pid).free.min(Headroom::beside(self.pid).bytes()), 4 * resident);
        if free < needed {
            let (needed, free) = (bytes(needed), bytes(free));
            return Err(failed(format!(
                "a dump by the runtime may take {needed}, and only {free} is free; watch it earlier, or raise its limit"
            )));
        }
        runtime.dump(self.pid, folder).map_err(Error::unreadable)
    }

    /// Fails unless there is memory to analyse the image at `path`, while the program grows by `rate` bytes a second.
    fn afford_analysis(&self, path: &Path, rate: f64) -> Result<()> {
        let input = Input::open(path).map_err(Error::unreadable)?.into_bytes();
        let image = Image::parse(&input).map_err(failed)?;
        let (objects, edges) = (image.objects as u64, image.edges as u64);
        let values = VALUES_EXPANSION * image.values.iter().map(|run| run.bytes()).sum::<u64>();
        let meanwhile = rate * (objects as f64 * ANALYSIS_SECONDS[0] + ANALYSIS_SECONDS[1]);
        let needed =
            objects * ANALYSIS_BYTES[0] + edges * ANALYSIS_BYTES[1] + ANALYSIS_BYTES[2] + values + meanwhile as u64;
        if Headroom::beside(self.pid).bytes() >= needed {
            return Ok(());
        }
        let (path, needed) = (path.display(), bytes(needed));
        let message = format!(
            "{path} was not analysed, which may take {needed}; run `heapstats` on the dumps where that is free"
        );
        Err(Error::new(ErrorKind::OutOfMemory, message))
    }

    /// Makes the answer that has the `newest` dump too, at which the process had so many `resident` bytes.
    fn judge(&mut self, watch: &Watch, newest: Summary, resident: u64, others: f64) -> Result<()> {
        let earlier = self.answer.iter().flat_map(|it| it.growing().first().into_iter().chain(&it.levelled));
        let earlier = earlier.max_by_key(|trend| trend.growth.bytes).cloned();
        let mut dumps = self.answer.take().map_or(Vec::new(), |answer| answer.timeline.dumps);
        // A runtime's own dump swells it.
        let used = if self.runtime.is_some() { newest.bytes } else { resident };
        dumps.push(newest);
        self.history.push((used, std::mem::replace(&mut self.swings[0], Swing::new(resident))));
        if dumps.len() > DUMPS_TO_TELL {
            // A watch that stays keeps its early dump.
            let oldest = usize::from(watch.above.is_some());
            let (dropped, (_, swing)) = (dumps.remove(oldest), self.history.remove(oldest));
            self.history[oldest].1 = swing.then(self.history[oldest].1);
            self.files.retain(|file| file != dropped.path() || std::fs::remove_file(file).is_err());
        }
        let (used, intervals): (Vec<_>, Vec<_>) = self.history.iter().copied().unzip();
        let (swing, limit) = (self.swings[1], limit_of(self.pid));
        let known = Circumstances { intervals: &intervals[1..], swing, used: &used, limit, others, earlier };
        self.answer = Some(Answer::new(self.pid, Timeline::new(dumps)?, known));
        Ok(())
    }

    /// Whether something grows steadily, by the dumps so far.
    pub fn is_growing(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| !answer.growing().is_empty())
    }

    /// Whether one more dump may lead to the line that adds. If the last `was_final`, none is to come that would name it.
    pub fn needs_another(&self, was_final: bool) -> bool {
        let is_unseen = self.probe.is_unaimed() || was_final && self.probe.awaits_addition();
        let may_have_container = self.container.is_some() || !self.is_growing();
        self.is_probed() && is_unseen && may_have_container
    }

    /// Whether the answer is a leak, with its line if that is to be had soon.
    pub fn is_answered(&self) -> bool {
        let may_wait = self.probe.awaits_addition() && self.dumps < DUMPS_TO_TELL + 2;
        self.answer.as_ref().is_some_and(|answer| answer.is_certain(DUMPS_TO_TELL)) && !may_wait
    }

    /// Gives the answer the notes on what it lacks.
    pub fn add_notes(&mut self) {
        let Some(answer) = &mut self.answer else { return };
        let first = answer.growing().first().map(|trend| &trend.growth);
        let lacks_line =
            first.is_some_and(|it| it.kind.is_none() && it.grows_at.as_ref().is_none_or(|it| !it.is_addition));
        let obstacle = self.probe.obstacle.as_ref().filter(|_| lacks_line).map(ToString::to_string);
        let is_in_runtime = first.map(|growth| growth.kind == Some(FindingKind::RuntimeHeap));
        let runtime = is_in_runtime.filter(|_| answer.timeline.last().runtime_heap.is_some()).map(|is_in_runtime| {
            match is_in_runtime {
                true => "what grows is the runtime's own heap. --runtime-dumps finds what holds that, at the cost of long pauses",
                false => "what grows is native memory, and not the runtime's own heap",
            }
        });
        let failure = self.failure.as_ref().map(|error| format!("the last dump is not in this answer: {error}"));
        answer.notes = obstacle.into_iter().chain(runtime.map(String::from)).chain(failure).collect();
    }

    /// Removes the dumps, which no answer needs.
    pub fn discard(self) {
        self.files.iter().for_each(|file| _ = std::fs::remove_file(file));
    }
}

/// The limit on the memory of process `pid` that leaves the least room.
pub fn limit_of(pid: i32) -> Limit {
    Headroom::of(pid).unwrap_or_else(Headroom::own).nearest_limit()
}

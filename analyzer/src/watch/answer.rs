//! What a watch has found, and its report.

use super::course::{self, Course, Swing};
use crate::analysis::finding_kind::FindingKind;
use crate::compare::growth::NOISE;
use crate::compare::timeline::{self, Timeline, Trend};
use crate::report::sentences::{self, Statement};
use crate::report::{self, Report, json};
use crate::summary::Filter;
use crate::words::{self, bytes};
use heapstats_dumper::internal::Limit;
use serde_json::json;
use std::io::{self, Write};
use std::time::Duration;

/// What a [`Watch`](crate::Watch) has found. As a [`Report`] it is that of `heapstats watch`.
pub struct Answer {
    pid: i32,
    pub(super) timeline: Timeline,
    course: Course,
    growing: Vec<Trend>,
    /// What had grown, and has stopped.
    pub(super) levelled: Option<Trend>,
    /// Whether resident memory bears the growth out, and the last interval has its part of that.
    is_borne_out: bool,
    /// What resident memory has done since the first dump.
    swing: Swing,
    limit: Limit,
    /// By how many bytes a second the memory in use grows.
    rate: f64,
    pub(super) notes: Vec<String>,
}

/// What is known beside the dumps.
pub struct Circumstances<'a> {
    /// What resident memory has done from each of the dumps to the next, and since the first that was ever taken.
    pub intervals: &'a [Swing],
    pub swing: Swing,
    /// The bytes in use at each of the dumps.
    pub used: &'a [u64],
    pub limit: Limit,
    /// The bytes a second by which the other processes that are watched grow.
    pub others: f64,
    /// What an earlier answer has found to grow or to level off.
    pub earlier: Option<Trend>,
}

impl Answer {
    /// Judges the `timeline` of process `pid`.
    pub(super) fn new(pid: i32, timeline: Timeline, known: Circumstances) -> Self {
        let times = timeline.seconds();
        let trends = if times.len() > 1 { timeline.trends() } else { Vec::new() };
        let peaks_rise = |trend: &Trend| course::peaks_rise(known.intervals, trend.growth.bytes);
        let steps = |trend: &Trend| Vec::from_iter(trend.growth.history.windows(2).map(|pair| pair[1] > pair[0]));
        let is_sawtooth = known.intervals.iter().copied().reduce(Swing::then).is_some_and(Swing::is_sawtooth);
        // A pile may grow into memory that was free, but then no dump may contradict it.
        let fills_free = |trend: &Trend| trend.growth.kind.is_none() && !is_sawtooth && times.len() > 3;
        let is_real = |trend: &Trend| peaks_rise(trend) || fills_free(trend) && !steps(trend).contains(&false);
        let (growing, stopped): (Vec<_>, Vec<_>) =
            trends.into_iter().partition(|trend| course::keeps_pace(&times, &trend.growth.history) && is_real(trend));
        let levelled = stopped.into_iter().find(|it| !course::keeps_pace(&times, &it.growth.history));
        let levelled = known.earlier.into_iter().chain(levelled).max_by_key(|trend| trend.growth.bytes);
        let levelled = levelled.filter(|it| growing.iter().all(|trend| trend.growth.path != it.growth.path));
        let course = match () {
            _ if !growing.is_empty() => Course::Growing,
            _ if known.swing.is_sawtooth() => Course::Sawtooth,
            _ if known.swing.highest - known.swing.lowest >= 4 * NOISE => Course::Levelled,
            _ => Course::Flat,
        };
        let is_borne_out = growing.first().is_some_and(|first| {
            first.growth.kind != Some(FindingKind::Garbage) && peaks_rise(first) && steps(first).pop() == Some(true)
        });
        let rate = timeline::slope(&times, known.used).unwrap_or(0.0) + known.others;
        let (swing, limit, notes) = (known.swing, known.limit, Vec::new());
        Self { pid, timeline, course, growing, levelled, is_borne_out, swing, limit, rate, notes }
    }

    /// The process that the answer is about.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// The dumps that it rests on.
    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// What the process's memory does.
    pub fn course(&self) -> Course {
        self.course
    }

    /// The places that grow steadily and have not slowed down, largest first.
    pub fn growing(&self) -> &[Trend] {
        &self.growing
    }

    /// How long it is from the last dump until the control group's limit or the machine's, if resident memory grows.
    pub fn time_left(&self) -> Option<Duration> {
        let is_growing = self.course == Course::Growing && self.rate > 0.0;
        is_growing.then(|| Duration::try_from_secs_f64(self.limit.free as f64 / self.rate).ok())?
    }

    /// Whether so many `dumps` or more agree on a leak, and resident memory does too.
    pub(super) fn is_certain(&self, dumps: usize) -> bool {
        self.is_borne_out && self.timeline.dumps().len() >= dumps
    }

    /// The first line of the report.
    fn verdict(&self) -> String {
        let Swing { lowest, highest, .. } = self.swing;
        let limit = match self.limit.is_machine {
            true => format!("the machine's {} are used up", bytes(self.limit.bytes)),
            false => format!("the limit of {} is reached", bytes(self.limit.bytes)),
        };
        let (pid, range) = (self.pid, format!("{} and {}", bytes(lowest), bytes(highest)));
        match (self.course, self.time_left()) {
            _ if self.timeline.dumps().len() == 1 => {
                format!("There is only one dump of process {pid}, so no growth can be told.")
            }
            (_, Some(left)) => {
                let (rate, left) =
                    (words::signed_bytes((self.rate * 60.0) as i64), words::duration(left.as_secs() as f64));
                format!("{rate} a minute; {limit} in {left}")
            }
            (Course::Growing, None) => "Resident memory does not grow, but this does inside it:".into(),
            (Course::Levelled, _) => {
                format!("Nothing grows steadily. Resident memory has levelled off, at {}.", bytes(highest))
            }
            (Course::Sawtooth, _) => {
                format!("Nothing grows steadily. Resident memory rises and falls, between {range}.")
            }
            (Course::Flat, _) => format!("Nothing grows. Resident memory stays at {}.", bytes(highest)),
        }
    }

    /// What has stopped growing, unless that is only a tooth of a sawtooth.
    fn levelled(&self) -> Option<&Trend> {
        self.levelled.as_ref().filter(|_| self.course != Course::Sawtooth)
    }
}

impl report::sealed::Sealed for Answer {}

impl Report for Answer {
    fn write_text(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        writeln!(out, "{}\n", self.verdict())?;
        let growing = self.growing.iter().map(|trend| Statement::new(trend, &trend.growth.evidence));
        let levelled = self.levelled().map(|it| Statement::plain(format!("Levelled off: {}", it.growth)));
        let statements = Vec::from_iter(growing.chain(levelled).filter(|it| filter.matches(&it.sentence)));
        sentences::write(out, &statements)?;
        let (gap, last) = (if statements.is_empty() { "" } else { "\n" }, self.timeline.last());
        match self.timeline.dumps().len() {
            1 => report::write_answer(out, &sentences::headline(last), last, filter)?,
            _ => writeln!(out, "{gap}process {}: {}", self.pid, sentences::timeline_headline(&self.timeline))?,
        }
        let incomplete = last.notes().iter().filter(|note| note.is_incomplete()).map(ToString::to_string);
        incomplete.chain(self.notes.clone()).try_for_each(|note| writeln!(out, "\nnote: {}", words::printable(&note)))
    }

    fn write_json(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let mut report = json::of_timeline(&self.timeline, &self.growing, filter);
        report["pid"] = self.pid.into();
        report["growing"] = self.growing.iter().map(json::of_trend).collect();
        report["levelled"] = self.levelled().into_iter().map(json::of_trend).collect();
        report["course"] = self.course.keyword().into();
        report["verdict"] = self.verdict().into();
        report["limit_bytes"] = self.limit.bytes.into();
        report["seconds_left"] = json!(self.time_left().map(|left| left.as_secs()));
        report["notes"]
            .as_array_mut()
            .into_iter()
            .for_each(|notes| notes.extend(self.notes.iter().map(|it| json!(it))));
        writeln!(out, "{report:#}")
    }
}

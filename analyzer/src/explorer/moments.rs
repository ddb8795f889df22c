//! What some dumps are to each other: one process over time, the processes of a service, or runs of one program.

use crate::compare::timeline::{self, Timeline};
use crate::error::Result;
use crate::graph::OrderedMap;
use crate::summary::{Service, Summary};
use heapstats_format::figure;
use std::ops::Range;

/// The dumps of a page, by the moment that they are of. At each moment there is one process, or a service.
pub struct Moments {
    /// All the dumps, those of the last moment last. It is a true timeline only if they are of one process.
    all: Timeline,
    /// The positions of the dumps of the first moment, and of the last.
    pub ends: [Range<usize>; 2],
    /// The sum of the last moment, if it has several processes.
    pub service: Option<Service>,
    /// The sum of each moment, if there are several and any has several processes.
    sums: Option<Timeline>,
    /// Whether the moments are of the same processes, so that what changes between them has a rate.
    is_continuous: bool,
}

impl Moments {
    /// Arranges `groups` of dumps, each of which is one file or a folder.
    pub fn new(groups: Vec<Vec<Summary>>) -> Result<Self> {
        let is_folder = groups.iter().any(|group| group.len() > 1);
        if is_folder && groups.len() > 1 {
            return Self::of_services(groups);
        }
        let mut dumps = Vec::from_iter(groups.into_iter().flatten());
        if timeline::different_processes(&dumps).is_none() {
            return Ok(Self::of_singles(Timeline::new(dumps)?, true));
        }
        let mut by_process = OrderedMap::<u64, Vec<&Summary>>::default();
        dumps
            .iter()
            .filter(|dump| dump.info.pid != 0)
            .for_each(|dump| by_process.entry(dump.info.pid).or_default().push(dump));
        by_process.values_mut().for_each(|own| own.sort_by_key(|dump| dump.file.time_ms));
        let [first, last] = [<[_]>::first, <[_]>::last]
            .map(|end| Vec::from_iter(by_process.values().filter_map(|own| end(own).copied())));
        if are_one_service(&last, is_folder) {
            let has_history = first.iter().zip(&last).any(|(first, last)| first.info != last.info);
            let moments = has_history.then_some(first).into_iter().chain([last]);
            return Self::of_services(moments.map(|moment| moment.into_iter().cloned().collect()).collect());
        }
        // Two runs are compared in the order given, as by `diff`.
        if dumps.len() > 2 {
            dumps.sort_by_key(|dump| dump.file.time_ms);
            dumps.dedup_by(|one, other| one.info == other.info);
        }
        Ok(Self::of_singles(Timeline { dumps }, false))
    }

    fn of_singles(all: Timeline, is_continuous: bool) -> Self {
        let count = all.dumps.len();
        Self { all, ends: [0..1, count - 1..count], service: None, sums: None, is_continuous }
    }

    fn of_services(mut moments: Vec<Vec<Summary>>) -> Result<Self> {
        let has = |moment: &[Summary], pid| moment.iter().any(|dump| dump.info.pid == pid);
        let is_continuous = moments[0].iter().any(|dump| moments.iter().all(|moment| has(moment, dump.info.pid)));
        let time = |moment: &[Summary]| moment.iter().map(|dump| dump.file.time_ms).max().unwrap_or(0);
        if is_continuous {
            moments.sort_by_key(|moment| time(moment));
        }
        let mut services = moments.iter().map(|moment| Service::new(moment.clone())).collect::<Result<Vec<_>>>()?;
        let sum = |(service, moment): (&Service, &Vec<Summary>)| {
            let mut sum = service.whole().clone();
            sum.file.time_ms = time(moment);
            sum
        };
        let sums = (moments.len() > 1).then(|| Timeline { dumps: services.iter().zip(&moments).map(sum).collect() });
        let last = moments.pop().unwrap_or_default();
        // A process that was dumped only once is in both moments.
        moments.iter_mut().for_each(|moment| moment.retain(|dump| last.iter().all(|it| it.path() != dump.path())));
        let (first, earlier) = (moments.first().map_or(0, Vec::len), moments.concat());
        let ends = [0..first, earlier.len()..earlier.len() + last.len()];
        let service = services.pop().filter(|_| last.len() > 1);
        Ok(Self { all: Timeline { dumps: [earlier, last].concat() }, ends, service, sums, is_continuous })
    }

    /// All the dumps.
    pub fn dumps(&self) -> &[Summary] {
        &self.all.dumps
    }

    /// The position of the dump that the page starts with.
    pub fn last(&self) -> usize {
        self.dumps().len() - 1
    }

    /// One summary for each moment, if there are several.
    pub fn series(&self) -> Option<&Timeline> {
        self.sums.as_ref().or(Some(&self.all).filter(|all| self.service.is_none() && all.dumps.len() > 1))
    }

    /// The same, if the moments are of the same processes.
    pub fn timeline(&self) -> Option<&Timeline> {
        self.series().filter(|_| self.is_continuous)
    }

    /// The dumps in order of time, if they are all of one process.
    pub fn of_one_process(&self) -> Option<&Timeline> {
        Some(&self.all).filter(|_| self.is_continuous && self.service.is_none() && self.sums.is_none())
    }

    /// The name of the file of `dump`, and before that its folder if not all dumps are in one.
    pub fn name(&self, dump: &Summary) -> String {
        let is_needed = self.dumps().iter().any(|other| other.path().parent() != dump.path().parent());
        let folder = dump.path().parent().and_then(|folder| folder.file_name()).filter(|_| is_needed);
        folder.map_or_else(|| dump.file.name.clone(), |folder| format!("{}/{}", folder.display(), dump.file.name))
    }

    /// What the page calls one `summary` of the [series](Self::series).
    pub fn title(&self, summary: &Summary) -> String {
        self.name(summary) + if self.sums.is_some() { " and the other processes" } else { "" }
    }
}

/// Whether the last dumps of some `processes` are of one service, and not of several runs of one program.
fn are_one_service(processes: &[&Summary], is_folder: bool) -> bool {
    let any_pair =
        |test: &dyn Fn(&Summary, &Summary) -> bool| processes.iter().any(|a| processes.iter().any(|b| test(a, b)));
    let is_child = |child: &Summary, parent: &Summary| child.info.figure(figure::PARENT) == Some(parent.info.pid);
    let started_after = |later: &Summary, earlier: &Summary| {
        let age = later.info.figure(figure::AGE_MILLISECONDS);
        age.is_some_and(|age| later.info.time_ms.saturating_sub(age) > earlier.info.time_ms)
    };
    // Each run gets its stack at a random address, and a fork keeps that.
    let stack = |dump: &Summary| dump.facts.mappings.iter().find(|it| it.name == "[stack]").map(|it| it.addresses.end);
    let are_forks = !any_pair(&|one, other| stack(one) != stack(other));
    any_pair(&|one, other| one.info.program != other.info.program || is_child(one, other))
        || !any_pair(&started_after) && (are_forks || is_folder || processes.len() > 2)
}

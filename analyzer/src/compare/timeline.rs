//! Several dumps of one process, in order of time.

use super::comparison::Comparison;
use super::growth::{self, Growth};
use super::resident;
use super::sites::SiteChanges;
use crate::error::{Error, ErrorKind, Result};
use crate::summary::Filter;
use crate::summary::Summary;
use crate::words;
use rustc_hash::FxHashMap;

const MAX_TRENDS: usize = 3;
/// Less growth than this, or than a hundredth of the heap, is no trend.
const MIN_TREND: u64 = 64 << 10;

/// One or more dumps of one process, in order of time. As a [`Report`](crate::Report) it is that of `heapstats DUMP…`.
pub struct Timeline {
    /// Never empty.
    pub(crate) dumps: Vec<Summary>,
}

/// Named values over time, for a chart.
pub struct Series {
    /// The time of each sample, in seconds since the first. It never decreases.
    pub times: Vec<f64>,
    /// Each name, with its value at each time. The largest comes first.
    pub bands: Vec<(String, Vec<u64>)>,
}

/// A place that grows steadily. It is displayed as a sentence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trend {
    /// The place, and its growth from the first dump to the last.
    pub growth: Growth,
    /// How fast it grows. That is unknown if the dumps all have one time.
    pub bytes_per_minute: Option<f64>,
}

impl std::fmt::Display for Trend {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(rate) = self.bytes_per_minute else { return self.growth.fmt(out) };
        let (rate, total) = (words::signed_bytes(rate as i64), words::bytes(self.growth.bytes));
        self.growth.write(out, &format!("{rate} per minute (+{total} so far) "))
    }
}

/// The ids of the first two processes that `dumps` are of, unless they are all of one.
pub fn different_processes<'a>(dumps: impl IntoIterator<Item = &'a Summary>) -> Option<(u64, u64)> {
    let mut pids = dumps.into_iter().map(|dump| dump.info.pid).filter(|&pid| pid != 0);
    pids.next().and_then(|first| Some((first, pids.find(|&pid| pid != first)?)))
}

impl Timeline {
    /// Puts `dumps` in order of time, and drops any that is there twice. There must be at least one, all of one process.
    ///
    /// Dumps that record no time stay in the order given, unless their names differ only in their numbers.
    pub fn new(mut dumps: Vec<Summary>) -> Result<Self> {
        if dumps.is_empty() {
            return Err(Error::new(ErrorKind::InvalidRequest, "a timeline needs a dump"));
        }
        if let Some((first, other)) = different_processes(&dumps) {
            let advice = format!("pass heap.dump.{first}.* for a timeline, or compare two with `heapstats diff`");
            let message = format!("these dumps are of different processes ({first} and {other}); {advice}");
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        if dumps.iter().all(|dump| dump.info.time_ms > 0) {
            dumps.sort_by_cached_key(|dump| (dump.file.time_ms, dump.file.numbers()));
        } else {
            // A shell puts `heap10` before `heap9`.
            if dumps.iter().all(|dump| dump.file.is_sibling_of(&dumps[0].file) && !dump.file.numbers().is_empty()) {
                dumps.sort_by_cached_key(|dump| dump.file.numbers());
            }
            // Copying files shuffles their times, so those only space the dumps out.
            let mut times: Vec<u64> = dumps.iter().map(|dump| dump.file.time_ms).collect();
            times.sort_unstable();
            dumps.iter_mut().zip(times).for_each(|(dump, time)| dump.file.time_ms = time);
        }
        // dump.bin is one of the others again.
        dumps.dedup_by(|a, b| {
            (&a.info, a.file.time_ms, a.bytes, a.edges) == (&b.info, b.file.time_ms, b.bytes, b.edges)
        });
        Ok(Self { dumps })
    }

    /// The dumps, in order of time.
    pub fn dumps(&self) -> &[Summary] {
        &self.dumps
    }

    /// The few places that grow steadily, largest first: in at least two intervals of three, and without giving much
    /// back.
    pub fn trends(&self) -> Vec<Trend> {
        let (dumps, times): (Vec<_>, Vec<_>) =
            self.dumps.iter().zip(self.seconds()).filter(|(it, _)| it.has_paths()).unzip();
        let comparison = Comparison::new(dumps);
        let trend = |growth: Growth| {
            let bytes = &growth.history;
            let steps = || bytes.windows(2).map(|pair| pair[1] as i64 - pair[0] as i64);
            let is_steady = 3 * steps().filter(|&step| step > 0).count() >= 2 * steps().len()
                && steps().all(|step| step >= -(growth.bytes as i64) / 2)
                && growth.bytes >= MIN_TREND.max(self.last().bytes / 100);
            let bytes_per_minute = slope(&times, bytes).map(|rate| rate * 60.0);
            is_steady.then_some(Trend { growth, bytes_per_minute })
        };
        let growth = resident::add_growth(&comparison.dumps, growth::find(&comparison, &SiteChanges::new(&comparison)));
        growth.into_iter().filter_map(trend).take(MAX_TRENDS).collect()
    }

    /// Each holder's retained bytes over time.
    pub(crate) fn by_root(&self, filter: &Filter) -> Series {
        self.series(filter, |dump| dump.holder_bands().map(|(name, bytes, _)| (name, bytes, bytes)).collect())
    }

    /// Each kind of resident memory over time, if every dump has a map of it.
    pub(crate) fn by_kind_of_memory(&self, filter: &Filter) -> Option<Series> {
        let rows = |dump: &Summary| {
            dump.map.iter().flat_map(|map| map.by_heading()).map(|(name, bytes)| (name, bytes, bytes)).collect()
        };
        self.dumps.iter().all(|dump| dump.map.is_some()).then(|| self.series(filter, |dump| rows(dump)))
    }

    /// Each type's shallow bytes over time.
    pub(crate) fn by_type(&self, filter: &Filter) -> Series {
        self.series(filter, |dump| dump.type_bands().map(|(name, bytes, _)| (name, bytes, bytes)).collect())
    }

    /// Each type's number of objects over time.
    pub(crate) fn blocks_by_type(&self, filter: &Filter) -> Series {
        self.series(filter, |dump| dump.type_bands().collect())
    }

    /// The latest dump.
    pub(crate) fn last(&self) -> &Summary {
        &self.dumps[self.dumps.len() - 1]
    }

    /// The time of each dump, in seconds since the first.
    pub(crate) fn seconds(&self) -> Vec<f64> {
        self.dumps.iter().map(|dump| (dump.file.time_ms - self.dumps[0].file.time_ms) as f64 / 1000.0).collect()
    }

    /// Merges the `rows` of the dumps by name. Each row is a name, its bytes, which `filter` looks at, and the value to
    /// plot.
    fn series(&self, filter: &Filter, rows: impl Fn(&Summary) -> Vec<(&str, u64, u64)>) -> Series {
        let mut by_name: FxHashMap<&str, (u64, Vec<u64>)> = FxHashMap::default();
        for (sample, dump) in self.dumps.iter().enumerate() {
            for (name, bytes, value) in rows(dump).into_iter().filter(|row| filter.matches(row.0)) {
                let (most_bytes, values) = by_name.entry(name).or_insert_with(|| (0, vec![0; self.dumps.len()]));
                (*most_bytes, values[sample]) = (bytes.max(*most_bytes), values[sample] + value);
            }
        }
        let mut bands: Vec<_> = by_name.into_iter().collect();
        bands.sort_by_cached_key(|(name, (_, values))| (std::cmp::Reverse(values.iter().copied().max()), *name));
        let (mut shown, mut rest) = (Vec::new(), vec![0; self.dumps.len()]);
        for (name, (most_bytes, values)) in bands {
            if most_bytes >= filter.min_size && shown.len() < filter.top.unwrap_or(usize::MAX) {
                shown.push((name.to_owned(), values));
            } else {
                rest.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
            }
        }
        shown.extend(rest.iter().any(|&sum| sum > 0).then(|| ("(smaller)".into(), rest)));
        Series { times: self.seconds(), bands: shown }
    }
}

/// The slope of the line that fits `values` at `times` best, by least squares. There is none if all times are the same.
pub fn slope(times: &[f64], values: &[u64]) -> Option<f64> {
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    let spread: f64 = times.iter().map(|time| (time - mean).powi(2)).sum();
    let product: f64 = times.iter().zip(values).map(|(time, &value)| (time - mean) * value as f64).sum();
    (spread > 0.0).then(|| product / spread)
}

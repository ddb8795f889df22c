//! Several dumps of one process, in order of time.

use super::growth::{self, Growth};
use super::merged::Merged;
use crate::summary::Summary;
use crate::summary::filter::Filter;
use crate::words;
use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

const MOST_TRENDS: usize = 3;
/// Less growth than this, or than a hundredth of the heap, is no trend.
const LEAST_TREND: u64 = 64 << 10;

/// Never empty.
pub struct Timeline {
    pub dumps: Vec<Summary>,
}

/// Named values over time.
pub struct Series {
    /// Seconds since the first sample; never decreasing.
    pub times: Vec<f64>,
    /// Each name, with its value at each time. The largest first.
    pub bands: Vec<(String, Vec<u64>)>,
}

/// A place that grows steadily.
pub struct Trend {
    pub growth: Growth,
    /// Missing if the dumps all have one time.
    pub bytes_per_minute: Option<f64>,
}

impl Trend {
    pub fn sentence(&self) -> String {
        let total = words::signed_bytes(self.growth.bytes);
        self.growth.sentence(&match self.bytes_per_minute {
            Some(rate) => format!("{} per minute ({total} so far)", words::signed_bytes(rate as i64)),
            None => total,
        })
    }
}

/// The first two processes, if the dumps are not all of one.
pub fn different_processes(dumps: &[Summary]) -> Option<(u64, u64)> {
    let mut pids = dumps.iter().map(|dump| dump.info.pid).filter(|&pid| pid != 0);
    pids.next().and_then(|first| Some((first, pids.find(|&pid| pid != first)?)))
}

impl Timeline {
    pub fn new(mut dumps: Vec<Summary>) -> Result<Self> {
        if let Some((first, other)) = different_processes(&dumps) {
            bail!(
                "these dumps are of different processes ({first} and {other}); pass heap.dump.{first}.* for a \
                 timeline, or compare two with `heapstats diff`"
            );
        }
        dumps.sort_by_cached_key(|dump| (dump.origin.time_ms, dump.origin.numbers()));
        // Copying files shuffles their times. If those are all that there is, numbered names know better.
        let is_numbered = |dump: &Summary| dump.info.time_ms == 0 && dump.origin.is_sibling_of(&dumps[0].origin);
        if dumps.iter().all(is_numbered) {
            let times: Vec<u64> = dumps.iter().map(|dump| dump.origin.time_ms).collect();
            dumps.sort_by_cached_key(|dump| dump.origin.numbers());
            dumps.iter_mut().zip(times).for_each(|(dump, time)| dump.origin.time_ms = time);
        }
        // dump.bin is one of the others again.
        dumps.dedup_by(|a, b| {
            (&a.info, a.origin.time_ms, a.bytes, a.edges) == (&b.info, b.origin.time_ms, b.bytes, b.edges)
        });
        Ok(Self { dumps })
    }

    /// What grew in at least two of three intervals, and never gave back much.
    pub fn trends(&self) -> Vec<Trend> {
        let (merged, times) =
            (Merged::new(&Vec::from_iter(self.dumps.iter().map(|dump| &dump.outline))), self.seconds());
        let trend = |growth: Growth| {
            let bytes = &merged.paths[growth.id].bytes;
            let steps = || bytes.windows(2).map(|pair| pair[1] as i64 - pair[0] as i64);
            let is_steady = 3 * steps().filter(|&step| step > 0).count() >= 2 * steps().len()
                && steps().all(|step| step >= -growth.bytes / 2)
                && growth.bytes as u64 >= LEAST_TREND.max(self.last().bytes / 100);
            is_steady.then(|| Trend { growth, bytes_per_minute: slope(&times, bytes).map(|rate| rate * 60.0) })
        };
        growth::find(&merged).into_iter().filter_map(trend).take(MOST_TRENDS).collect()
    }

    pub fn by_root(&self, filter: &Filter) -> Series {
        self.series(filter, |dump| dump.holders.iter().map(|row| (&*row.name, row.retained, row.retained)).collect())
    }

    pub fn by_type(&self, filter: &Filter) -> Series {
        self.series(filter, |dump| dump.types.iter().map(|row| (&*row.name, row.shallow, row.shallow)).collect())
    }

    pub fn blocks_by_type(&self, filter: &Filter) -> Series {
        self.series(filter, |dump| dump.types.iter().map(|row| (&*row.name, row.shallow, row.count)).collect())
    }

    pub fn last(&self) -> &Summary {
        &self.dumps[self.dumps.len() - 1]
    }

    pub fn seconds(&self) -> Vec<f64> {
        self.dumps.iter().map(|dump| (dump.origin.time_ms - self.dumps[0].origin.time_ms) as f64 / 1000.0).collect()
    }

    /// `rows` gives each dump's names, each with its bytes, which the filter looks at, and the value to plot.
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

/// By least squares.
fn slope(times: &[f64], values: &[u64]) -> Option<f64> {
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    let spread: f64 = times.iter().map(|time| (time - mean).powi(2)).sum();
    let product: f64 = times.iter().zip(values).map(|(time, &value)| (time - mean) * value as f64).sum();
    (spread > 0.0).then(|| product / spread)
}

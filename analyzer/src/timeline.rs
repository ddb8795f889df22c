//! Several dumps of one process, in order of time.

use crate::report::hp::Series;
use crate::summary::Summary;
use crate::summary::filter::Filter;
use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

/// Never empty.
pub struct Timeline {
    pub dumps: Vec<Summary>,
}

impl Timeline {
    pub fn new(mut dumps: Vec<Summary>) -> Result<Self> {
        let mut pids = dumps.iter().map(|dump| dump.info.pid).filter(|&pid| pid != 0);
        if let Some((first, other)) = pids.next().and_then(|first| Some((first, pids.find(|&pid| pid != first)?))) {
            bail!(
                "these dumps are of different processes ({first} and {other}); pass heap.dump.{first}.* for a \
                 timeline, or compare two with `heapstats diff`"
            );
        }
        dumps.sort_by_key(|dump| dump.info.time_ms);
        // dump.bin is one of the others again.
        dumps.dedup_by(|a, b| (&a.info, a.bytes, a.edges) == (&b.info, b.bytes, b.edges));
        Ok(Self { dumps })
    }

    pub fn last(&self) -> &Summary {
        &self.dumps[self.dumps.len() - 1]
    }

    pub fn seconds(&self) -> Vec<f64> {
        self.dumps.iter().map(|dump| (dump.info.time_ms - self.dumps[0].info.time_ms) as f64 / 1000.0).collect()
    }

    /// `rows` gives each dump's names, each with its bytes, which the filter looks at, and the value to plot.
    pub fn series(&self, filter: &Filter, rows: impl Fn(&Summary) -> Vec<(&str, u64, u64)>) -> Series {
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

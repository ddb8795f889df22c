//! Which sites made what is new from one dump to another.

use super::comparison::Comparison;
use crate::analysis::paths::PathId;
use crate::graph::OrderedMap;
use crate::summary::Summary;
use crate::summary::sites::stacks::Place;
use crate::summary::sites::{Makers, Sample, Site, shares};
use rustc_hash::FxHashSet;

/// The samples of two dumps, without those of the objects that both have.
pub struct SiteChanges<'a> {
    /// Each sample comes with its path in the comparison.
    gone: Vec<(PathId, &'a Sample)>,
    come: Vec<(PathId, &'a Sample)>,
    /// All the samples of the last dump.
    all: Vec<(PathId, &'a Sample)>,
    /// Whether lines and addresses mean the same in both dumps.
    is_same_build: bool,
}

impl<'a> SiteChanges<'a> {
    /// Compares the samples of the first and the last dump. If only one of them has any, they can show no change.
    pub fn new(Comparison { dumps, ids, .. }: &Comparison<'a>) -> Self {
        let (old, new) = (dumps[0], dumps[dumps.len() - 1]);
        let build = |dump: &'a Summary| {
            dump.facts.modules.iter().find(|it| it.name == dump.info.program).map(|it| &it.build_id)
        };
        let identity =
            |sample: &'a Sample| (sample.address, sample.size, sample.stack.own_site.as_ref().map(|site| &*site.name));
        let only_in = |dump: &'a Summary, ids: &[PathId], other: &'a Summary| {
            let known: FxHashSet<_> =
                other.samples.0.iter().map(identity).filter(|_| old.info.pid == new.info.pid).collect();
            let samples = dump.samples.0.iter().filter(|_| other.may_be_sampled());
            samples
                .filter(|sample| !known.contains(&identity(sample)))
                .map(|sample| (ids[sample.at.index()], sample))
                .collect()
        };
        Self {
            // Of sampled writes only the latest are kept, so one that is missing need not have been freed.
            gone: if new.samples_are_writes() { Vec::new() } else { only_in(old, &ids[0], new) },
            come: only_in(new, &ids[ids.len() - 1], old),
            all: new.samples.0.iter().map(|sample| (ids[ids.len() - 1][sample.at.index()], sample)).collect(),
            is_same_build: build(old) == build(new),
        }
    }

    /// The makers of the new `bytes` at the paths that are `wanted`.
    pub fn makers(&self, wanted: impl Fn(PathId) -> bool, bytes: u64) -> Makers {
        let others = self.all.iter().filter(|&&(path, _)| !wanted(path)).map(|&(_, sample)| sample);
        let gained = self.gained(&wanted);
        Makers::new(&Vec::from_iter(&gained), others, bytes)
    }

    /// The sites that have more live bytes than before, each with its gain; largest first.
    pub fn grown_sites(&self) -> Vec<Site> {
        let gained = self.gained(|_| true);
        shares::sites(&Vec::from_iter(&gained), gained.iter().map(|sample| sample.bytes).sum())
    }

    /// The new samples at the paths that are `wanted`, each cut down by what its site has lost.
    fn gained(&self, wanted: impl Fn(PathId) -> bool) -> Vec<Sample> {
        let mut by_site = OrderedMap::<_, [Vec<&Sample>; 2]>::default();
        for (side, samples) in [&self.gone, &self.come].into_iter().enumerate() {
            for &(_, sample) in samples.iter().filter(|&&(path, _)| wanted(path)) {
                by_site.entry(sample.stack.own_site.as_ref().map(|site| self.key(site))).or_default()[side]
                    .push(sample);
            }
        }
        let mut gained = Vec::new();
        for [gone, come] in by_site.into_values() {
            let [lost, made] =
                [&gone, &come].map(|samples| samples.iter().map(|sample| sample.bytes as f64).sum::<f64>());
            // A site that only replaces its objects gains or loses some samples by chance.
            let variance: f64 =
                gone.iter().map(|sample| sample.bytes as f64 * (sample.bytes - sample.size) as f64).sum();
            if made - lost > 3.0 * (2.0 * variance).sqrt() {
                let cut = |bytes: u64| (bytes as f64 * (made - lost) / made) as u64;
                gained.extend(come.into_iter().map(|sample| sample.with_bytes(cut(sample.size), cut(sample.bytes))));
            }
        }
        gained
    }

    /// What identifies a site in both dumps.
    fn key<'p>(&self, site: &'p Place) -> (&'p str, u32) {
        (&site.name, if self.is_same_build { site.line } else { 0 })
    }
}

//! Which sites made what is new from one dump to another.

use super::growth::Growth;
use crate::graph::OrderedMap;
use crate::summary::Summary;
use crate::summary::sites::stacks::Place;
use crate::summary::sites::{Sample, Site, shares};
use rustc_hash::FxHashSet;

/// The samples of two dumps, without those of the objects that both have.
pub struct SiteChanges<'a> {
    gone: Vec<&'a Sample>,
    come: Vec<&'a Sample>,
    /// Whether lines and addresses mean the same in both dumps.
    is_same_build: bool,
}

impl<'a> SiteChanges<'a> {
    /// Compares the samples of `old` and `new`. If only one of them has any, nothing has changed that they could show.
    pub fn new(old: &'a Summary, new: &'a Summary) -> Self {
        let build = |dump: &'a Summary| {
            dump.facts.modules.iter().find(|it| it.name == dump.info.program).map(|it| &it.build_id)
        };
        let identity =
            |sample: &'a Sample| (sample.address, sample.bytes, sample.stack.site.as_ref().map(|site| &*site.name));
        let only_in = |dump: &'a Summary, other: &'a Summary| {
            let known: FxHashSet<_> =
                other.samples.0.iter().map(identity).filter(|_| old.info.pid == new.info.pid).collect();
            let samples = dump.samples.0.iter().filter(|_| other.may_be_sampled());
            samples.filter(|sample| !known.contains(&identity(sample))).collect()
        };
        Self { gone: only_in(old, new), come: only_in(new, old), is_same_build: build(old) == build(new) }
    }

    /// Tells `growth` the sites that made its bytes.
    pub fn explain(&self, growth: &mut Growth) {
        let is_at_or_below = |rest: &str| rest.is_empty() || rest.starts_with(" → ");
        let gained = self.gained(|sample| sample.path.strip_prefix(&growth.path).is_some_and(is_at_or_below));
        growth.set_sites(shares::sites(&Vec::from_iter(&gained), growth.bytes));
    }

    /// The sites that have more live bytes than before, each with its gain; largest first.
    pub fn grown_sites(&self) -> Vec<Site> {
        let gained = self.gained(|_| true);
        shares::sites(&Vec::from_iter(&gained), gained.iter().map(|sample| sample.bytes).sum())
    }

    /// The new samples that are `wanted`, each cut down by what its site has lost.
    fn gained(&self, wanted: impl Fn(&Sample) -> bool) -> Vec<Sample> {
        let mut by_site = OrderedMap::<_, [Vec<&Sample>; 2]>::default();
        for (side, samples) in [&self.gone, &self.come].into_iter().enumerate() {
            for &sample in samples.iter().filter(|sample| wanted(sample)) {
                by_site.entry(sample.stack.site.as_ref().map(|site| self.key(site))).or_default()[side].push(sample);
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

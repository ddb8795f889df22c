//! The findings of a service. Each has the bytes of all its processes, also of those in which it does not stand out.

use super::findings::{self, Details, Finding, MAX_FINDINGS, MAX_SUSPECTS, MIN_BYTES};
use super::sites::Samples;
use super::{Summary, places};
use crate::analysis::finding_kind::FindingKind;
use crate::analysis::measures::Tally;
use crate::analysis::paths::{PathId, Paths};
use crate::analysis::piles::{self, Pile, Scales};
use crate::analysis::waste::{self, Waste};
use crate::graph::OrderedMap;
use crate::name_key::NameKey;
use crate::words;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// What stands out in one process must be one part in so many of the service, unless nothing is larger.
const LEAST_SHARE: u64 = 50;
/// Waste that stands out in no process must be one part in so many of the service's heap.
const LEAST_WASTED_SHARE: u64 = 10;
/// Less waste than this at one path of one process is not added up.
const LEAST_WASTE: u64 = 4 << 10;

/// The dumps of a service, and the sum of their paths.
struct Sum<'a> {
    dumps: &'a [Summary],
    scales: Scales<'a>,
    /// For each dump, the id in the sum of each of its own paths.
    ids: &'a [Vec<PathId>],
    /// For each dump, the id of each of its paths by key.
    by_key: Vec<FxHashMap<NameKey, PathId>>,
}

/// Those of `all` the waste at the `paths` of one dump that a service adds up.
pub fn worth_adding(paths: &Paths, all: &[Waste]) -> Vec<(NameKey, FindingKind, Tally)> {
    let large = all.iter().filter(|waste| waste.kind.is_waste() && waste.tally.bytes >= LEAST_WASTE);
    large.map(|waste| (paths.key(waste.path), waste.kind, waste.tally)).collect()
}

/// The resident memory that is in no object, summed over `dumps`, largest first.
pub fn places(dumps: &[Summary]) -> Vec<Finding> {
    let mut sums = by_key(dumps, |dump| dump.places.iter().collect(), |_, _| (0, 0));
    sums.sort_by_key(|sum| Reverse(sum.bytes));
    sums
}

/// What stands out among `all_bytes` of the `dumps`.
///
/// `paths` and `places` are their sums. `ids` has, for each dump, the id in `paths` of each of its own paths.
pub fn findings(
    dumps: &[Summary],
    paths: &Paths,
    ids: &[Vec<PathId>],
    places: &[Finding],
    all_bytes: u64,
) -> Vec<Finding> {
    let weights = piles::weigh(paths, |own| own.bytes);
    let keys = |dump: &Summary| dump.paths.keys().into_iter().zip((0..).map(PathId)).collect();
    let sum = Sum { dumps, scales: Scales::of_dump(paths, &weights), ids, by_key: dumps.iter().map(keys).collect() };
    let is_summed = |it: &&Finding| {
        it.kind == FindingKind::Accumulation || it.kind.is_waste() || places.iter().any(|place| place.kind == it.kind)
    };
    let mut all = by_key(
        dumps,
        |dump| dump.findings.iter().filter(|it| !is_summed(it)).collect(),
        |index, finding| sum.unreported(index, finding),
    );
    let piles = sum.scales.piles(paths.tops(), (all_bytes / LEAST_SHARE).max(MIN_BYTES));
    all.extend(piles.iter().take(MAX_FINDINGS).filter_map(|pile| sum.held(pile)));
    all.extend(sum.wasted());
    all.extend(places::standing_out(places, all_bytes, &dumps[0].facts));
    all.sort_by_key(|finding| Reverse(finding.bytes));
    all.truncate(all.partition_point(|finding| finding.bytes >= all_bytes / LEAST_SHARE).max(1));
    findings::first_lines(all, all_bytes)
}

impl Sum<'_> {
    /// The finding that `describe` makes of so many `bytes`, of which each process has one of the `shares`.
    ///
    /// It gets the words on how many processes those are, and the details of the one that has the most.
    fn finding(&self, shares: &[u64], bytes: u64, describe: impl FnOnce(Details, &str) -> Finding) -> Option<Finding> {
        let most = (0..self.dumps.len()).min_by_key(|&index| Reverse(shares[index]))?;
        let lead = match shares.iter().filter(|&&bytes| bytes > 0).count() {
            1 => format!("in process {}, ", self.dumps[most].info.pid),
            processes => format!("in {processes} processes, "),
        };
        let mut samples = Samples::clone(&self.dumps[most].samples);
        for sample in &mut samples.0 {
            // Each stands for its like in the other processes too.
            let scale = bytes as f64 / shares[most].max(1) as f64;
            *sample = sample.with_bytes(sample.size, (sample.bytes as f64 * scale) as u64);
            sample.at = self.ids[most][sample.at.index()];
        }
        let (pid, examples) = (self.dumps[most].info.pid, &self.dumps[most].examples);
        let finding = describe(Details { samples: &samples, examples: &examples.in_process(pid) }, &lead);
        Some(Finding { process: Some(pid), ..finding })
    }

    /// The finding about a `pile` of the whole service.
    fn held(&self, pile: &Pile) -> Option<Finding> {
        let is_inside = pile.extent(self.scales.paths);
        let share = |(dump, ids): (&Summary, &Vec<PathId>)| -> u64 {
            dump.paths
                .iter()
                .zip(ids)
                .filter(|(_, id)| is_inside[id.index()])
                .map(|((_, path), _)| path.own.bytes)
                .sum()
        };
        self.finding(&Vec::from_iter(self.dumps.iter().zip(self.ids).map(share)), pile.bytes as u64, |details, lead| {
            Finding::of_pile(FindingKind::Accumulation, &self.scales, pile, details, |it| it.predicate().after(lead))
        })
    }

    /// The findings about the largest waste of the whole service.
    fn wasted(&self) -> Vec<Finding> {
        let mut sums = OrderedMap::<(PathId, &str), (Waste, Vec<u64>)>::default();
        let mut is_reported = vec![false; self.scales.paths.iter().len()];
        for (index, dump) in self.dumps.iter().enumerate() {
            for &(key, kind, tally) in &dump.all_waste {
                let Some(&own_id) = self.by_key[index].get(&key) else { continue };
                let (path, own) = (self.ids[index][own_id.index()], dump.paths[own_id].own);
                let share = 1.0 - own.elsewhere as f64 / (own.bytes - own.untouched).max(1) as f64;
                let bytes = (tally.bytes as f64 * share) as u64;
                // Containers that are empty in one process may be only sparse in another.
                let class = if kind == FindingKind::EmptyContainers { FindingKind::SpareCapacity } else { kind };
                let empty = || (Waste { kind, path, tally: Tally::default() }, vec![0; self.dumps.len()]);
                let (sum, shares) = sums.entry((path, class.keyword())).or_insert_with(empty);
                sum.kind = if sum.kind == kind { kind } else { class };
                sum.tally = Tally { objects: sum.tally.objects + tally.objects, bytes: sum.tally.bytes + bytes };
                shares[index] += bytes;
                is_reported[path.index()] |=
                    dump.findings.iter().any(|it| it.kind == kind && it.objects.first() == Some(&key));
            }
        }
        sums.sort_by(|one, _, other, _| one.0.cmp(&other.0));
        let least = (self.scales.paths.bytes() / LEAST_WASTED_SHARE).max(MIN_BYTES);
        let largest = waste::largest(&Vec::from_iter(sums.values().map(|(waste, _)| *waste)));
        let large = largest.iter().filter(|waste| is_reported[waste.path.index()] || waste.tally.bytes >= least);
        let finding = |waste: &Waste| {
            let (_, shares) = sums.values().find(|(sum, _)| (sum.path, sum.kind) == (waste.path, waste.kind))?;
            let describe = |details: Details, lead: &str| {
                findings::of_waste(&self.scales, details, &self.dumps[0].facts, waste, lead)
            };
            self.finding(shares, waste.tally.bytes, describe)
        };
        large.take(MAX_SUSPECTS).filter_map(finding).collect()
    }

    /// The bytes and the members that the dump at `index` has at the paths of another's `finding`, and has not reported.
    fn unreported(&self, index: usize, finding: &Finding) -> (u64, u64) {
        let (dump, by_key) = (&self.dumps[index], &self.by_key[index]);
        let is_told =
            |key: &&NameKey| dump.findings.iter().any(|it| it.kind == finding.kind && it.objects.contains(key));
        let ids = Vec::from_iter(
            finding.objects.iter().filter(|key| !is_told(key)).filter_map(|key| by_key.get(key).copied()),
        );
        let (is_shallow, count) = match finding.kind {
            // These are a measure of some of the objects, which the paths do not have.
            FindingKind::DirectBuffers | FindingKind::LostReferences => return (0, 0),
            FindingKind::ManySmall => (true, ids.iter().map(|&id| dump.paths[id].own.count).sum()),
            _ => (false, ids.first().map_or(0, |&id| dump.paths[id].own.count)),
        };
        let is_inside =
            Pile { paths: ids, bytes: 0, container: None, is_shallow, is_population: false }.extent(&dump.paths);
        let inside = dump.paths.iter().filter(|(id, _)| is_inside[id.index()]).map(|(_, path)| path.own);
        (inside.map(|own| own.bytes - own.untouched - own.elsewhere).sum(), count)
    }
}

/// Sums the findings that `list` gives of each of the `dumps` by their kind and key, in the words of the largest.
///
/// For a dump that lacks one of them, `unreported` gives the bytes and the objects that it has all the same.
fn by_key<'a>(
    dumps: &'a [Summary],
    list: impl Fn(&'a Summary) -> Vec<&'a Finding>,
    unreported: impl Fn(usize, &Finding) -> (u64, u64),
) -> Vec<Finding> {
    let mut groups = OrderedMap::<_, Vec<(usize, &Finding)>>::default();
    for (index, dump) in dumps.iter().enumerate() {
        for finding in list(dump) {
            groups.entry((finding.kind.keyword(), &finding.key)).or_default().push((index, finding));
        }
    }
    let sum = |same: Vec<(usize, &Finding)>| {
        let &(most, largest) = same.iter().min_by_key(|(_, finding)| Reverse(finding.bytes))?;
        let others = (0..dumps.len()).filter(|&index| same.iter().all(|&(other, _)| other != index));
        let others = others.map(|index| unreported(index, largest)).filter(|&(bytes, _)| bytes > 0);
        let amounts = Vec::from_iter(same.iter().map(|(_, it)| (it.proportional, it.count)).chain(others));
        let pid = dumps[most].info.pid;
        let lead = match amounts.len() {
            1 => format!("in process {pid}, "),
            processes => format!("in {processes} processes; in {pid}, {} is ", words::bytes(largest.bytes)),
        };
        let (bytes, count) = amounts.iter().fold((0, 0), |sum, amount| (sum.0 + amount.0, sum.1 + amount.1));
        let predicate = largest.predicate.clone().after(lead);
        Some(Finding { bytes, proportional: bytes, count, predicate, process: Some(pid), ..largest.clone() })
    };
    groups.into_values().filter_map(sum).collect()
}

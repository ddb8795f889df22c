//! The findings of a service. Each has the bytes of all its processes, also of those in which it does not stand out.

use super::findings::{self, Finding, MAX_FINDINGS, MIN_BYTES};
use super::sites::Samples;
use super::{Summary, places};
use crate::analysis::finding_kind::FindingKind;
use crate::analysis::paths::{PathId, Paths};
use crate::analysis::piles::{self, Pile, Scales};
use crate::graph::OrderedMap;
use crate::words;
use std::cmp::Reverse;

/// What stands out in one process must be one part in so many of the service, unless nothing is larger.
const LEAST_SHARE: u64 = 50;

/// The resident memory that is in no object, summed over `dumps`, largest first.
pub fn places(dumps: &[Summary]) -> Vec<Finding> {
    let mut sums = by_key(dumps, |dump| dump.places.iter().collect());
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
    let is_summed =
        |it: &&Finding| it.kind == FindingKind::Accumulation || places.iter().any(|place| place.kind == it.kind);
    let mut all = by_key(dumps, |dump| dump.findings.iter().filter(|it| !is_summed(it)).collect());
    let weights = piles::weigh(paths, |own| own.bytes);
    let scales = Scales::of_dump(paths, &weights);
    let piles = scales.piles(paths.tops(), (all_bytes / LEAST_SHARE).max(MIN_BYTES));
    all.extend(piles.iter().take(MAX_FINDINGS).filter_map(|pile| held(dumps, ids, &scales, pile)));
    all.extend(places::standing_out(places, all_bytes, &dumps[0].facts));
    all.sort_by_key(|finding| Reverse(finding.bytes));
    all.truncate(all.partition_point(|finding| finding.bytes >= all_bytes / LEAST_SHARE).max(1));
    findings::first_lines(all, all_bytes)
}

/// The finding about a `pile` of the whole service. Its sites are those in the process that has the most of it.
fn held(dumps: &[Summary], ids: &[Vec<PathId>], scales: &Scales, pile: &Pile) -> Option<Finding> {
    let is_inside = pile.extent(scales.paths);
    let share = |(dump, ids): (&Summary, &Vec<PathId>)| -> u64 {
        dump.paths.iter().zip(ids).filter(|(_, id)| is_inside[id.index()]).map(|((_, path), _)| path.own.bytes).sum()
    };
    let shares = Vec::from_iter(dumps.iter().zip(ids).map(share));
    let most = (0..dumps.len()).min_by_key(|&index| Reverse(shares[index]))?;
    let lead = match shares.iter().filter(|&&bytes| bytes > 0).count() {
        1 => format!("in process {}, ", dumps[most].info.pid),
        processes => format!("in {processes} processes, "),
    };
    let mut samples = Samples::clone(&dumps[most].samples);
    for sample in &mut samples.0 {
        // Each stands for its like in the other processes too.
        let scale = pile.bytes as f64 / shares[most].max(1) as f64;
        *sample = sample.with_bytes(sample.size, (sample.bytes as f64 * scale) as u64);
        sample.at = ids[most][sample.at.index()];
    }
    let finding = Finding::of_pile(FindingKind::Accumulation, scales, pile, &samples, |it| it.predicate().after(lead));
    Some(Finding { objects: None, ..finding })
}

/// Sums the findings that `list` gives of each of the `dumps` by their kind and key, in the words of the largest.
fn by_key<'a>(dumps: &'a [Summary], list: impl Fn(&'a Summary) -> Vec<&'a Finding>) -> Vec<Finding> {
    let mut groups = OrderedMap::<_, Vec<(u64, &Finding)>>::default();
    for dump in dumps {
        for finding in list(dump) {
            groups.entry((finding.kind.keyword(), &finding.key)).or_default().push((dump.info.pid, finding));
        }
    }
    let sum = |same: Vec<(u64, &Finding)>| {
        let &(pid, largest) = same.iter().min_by_key(|(_, finding)| Reverse(finding.bytes))?;
        let lead = match same.len() {
            1 => format!("in process {pid}, "),
            processes => format!("in {processes} processes; in {pid}, {} is ", words::bytes(largest.bytes)),
        };
        let bytes = same.iter().map(|(_, finding)| finding.proportional).sum();
        let (count, predicate) =
            (same.iter().map(|(_, finding)| finding.count).sum(), largest.predicate.clone().after(lead));
        Some(Finding { bytes, proportional: bytes, count, predicate, objects: None, ..largest.clone() })
    };
    groups.into_values().filter_map(sum).collect()
}

//! The findings of a service. Each has the bytes of all its processes, also of those in which it does not stand out.

use super::path_tree::PathTree;
use super::{Finding, Summary, places};
use crate::graph::OrderedMap;
use crate::words;
use std::cmp::Reverse;

/// What stands out in one process must be one part in so many of the service, unless nothing is larger.
const LEAST_SHARE: u64 = 50;

/// The same finding in several processes, each with its pid.
type Same<'a> = Vec<(u64, &'a Finding)>;

/// The resident memory that is in no object, summed over `dumps`, largest first.
pub fn places(dumps: &[Summary]) -> Vec<Finding> {
    let mut sums = by_key(dumps, |dump| dump.places.iter().collect());
    sums.sort_by_key(|sum| Reverse(sum.bytes));
    sums
}

/// What stands out among `all_bytes` of the `dumps`, largest first.
///
/// `paths` and `places` are their sums. `branch_ids` has, for each dump, the index in `paths` of each of its branches.
pub fn findings(
    dumps: &[Summary],
    paths: &PathTree,
    branch_ids: &[Vec<usize>],
    places: &[Finding],
    all_bytes: u64,
) -> Vec<Finding> {
    let is_place = |finding: &Finding| places.iter().any(|place| place.kind == finding.kind);
    let mut all =
        by_key(dumps, |dump| dump.findings.iter().filter(|it| it.branch.is_none() && !is_place(it)).collect());
    all.extend(accumulations(dumps, paths, branch_ids));
    all.extend(places::standing_out(places, all_bytes));
    all.sort_by_key(|finding| Reverse(finding.bytes));
    all.truncate(all.partition_point(|finding| finding.bytes >= all_bytes / LEAST_SHARE).max(1));
    all
}

/// Sums the findings that `list` gives of each of the `dumps` by their kind and key.
fn by_key<'a>(dumps: &'a [Summary], list: impl Fn(&'a Summary) -> Vec<&'a Finding>) -> Vec<Finding> {
    let mut groups = OrderedMap::<_, Same>::default();
    for dump in dumps {
        for finding in list(dump) {
            groups.entry((finding.kind.keyword(), &finding.key)).or_default().push((dump.info.pid, finding));
        }
    }
    let sum = |same: Same| {
        let bytes = same.iter().map(|(_, finding)| finding.proportional).sum();
        let count = same.iter().map(|(_, finding)| finding.count).sum();
        stand_for(&same, same.len(), bytes, count)
    };
    groups.into_values().filter_map(sum).collect()
}

/// A finding for each branch of `paths` that holds much in one of the `dumps`. None is below another.
fn accumulations(dumps: &[Summary], paths: &PathTree, branch_ids: &[Vec<usize>]) -> Vec<Finding> {
    let (mut groups, mut processes) = (OrderedMap::<usize, Same>::default(), vec![0; paths.branches.len()]);
    for (dump, ids) in dumps.iter().zip(branch_ids) {
        ids.iter().for_each(|&id| processes[id] += 1);
        for finding in &dump.findings {
            if let Some(branch) = finding.branch {
                groups.entry(ids[branch]).or_default().push((dump.info.pid, finding));
            }
        }
    }
    // Of two on one path, the lower is the better answer if it has most of the upper.
    let beats = |winner: usize, loser: usize| {
        let has_most = |lower: usize, upper: usize| 3 * paths.branches[lower].bytes >= 2 * paths.branches[upper].bytes;
        let is_below = |lower: usize, upper: usize| lower != upper && paths.ancestry(lower).contains(&upper);
        is_below(winner, loser) && has_most(winner, loser) || is_below(loser, winner) && !has_most(loser, winner)
    };
    let kept = groups.iter().filter(|&(&id, _)| !groups.keys().any(|&other| beats(other, id)));
    kept.filter_map(|(&id, same)| stand_for(same, processes[id], paths.branches[id].bytes, paths.branches[id].count))
        .collect()
}

/// A finding of so many `bytes` and objects in so many `processes`, in the words of the largest of the `same`.
fn stand_for(same: &Same, processes: usize, bytes: u64, count: u64) -> Option<Finding> {
    let &(pid, largest) = same.iter().min_by_key(|(_, finding)| Reverse(finding.bytes))?;
    let lead = match processes {
        1 => format!("in process {pid}, "),
        _ => format!("in {processes} processes; in {pid}, {} is ", words::bytes(largest.bytes)),
    };
    let predicate = largest.predicate.clone().after(lead);
    Some(Finding { bytes, proportional: bytes, count, predicate, branch: None, frame: None, ..largest.clone() })
}

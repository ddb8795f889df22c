//! Where a heap grew: the places at which more objects explain the more bytes.

use super::merged::{Merged, Path, change};
use crate::summary::path_tree::BranchKind;
use crate::words;
use rustc_hash::FxHashMap;

/// A place must have this share of all growth to be named.
const MIN_SHARE: f64 = 0.03;

/// One place where a heap grew. It is displayed as a sentence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Growth {
    /// The place: a root, and the fields that lead on from it.
    pub path: String,
    /// By how many bytes it grew.
    pub bytes: u64,
    pub(super) id: usize,
    /// The sentence after its amount: `in SESSIONS → [values]: 2,000 more Session, mostly in .inbox`.
    pub(super) predicate: String,
}

impl std::fmt::Display for Growth {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "+{} {}", words::bytes(self.bytes), words::printable(&self.predicate))
    }
}

/// From the first dump to the last, largest first.
pub fn find(merged: &Merged) -> Vec<Growth> {
    let (paths, gains) = (&merged.paths, gains(merged));
    let least = (paths[0].children.iter().map(|&id| gains[id].max(0.0)).sum::<f64>() * MIN_SHARE).max(1.0);
    let grown =
        |id: usize| paths[id].children.iter().copied().filter(|&child| gains[child] >= least).collect::<Vec<_>>();
    let (mut pending, mut found) = (grown(0), Vec::new());
    while let Some(id) = pending.pop() {
        let below = grown(id);
        if has_multiplied(&paths[id], gains[id])
            || below.iter().map(|&child| gains[child]).sum::<f64>() < gains[id] / 2.0
        {
            found.push(id);
        } else {
            pending.extend(below);
        }
    }
    found.sort_by(|&a, &b| gains[b].total_cmp(&gains[a]).then(a.cmp(&b)));
    let describe = |id: usize| Growth {
        id,
        path: merged.text(id),
        bytes: change(&paths[id].bytes).max(0) as u64,
        predicate: {
            let is_shared = paths[merged.ancestry(id)[0]].kind == BranchKind::Shared;
            format!("{}{}{}", if is_shared { "" } else { "in " }, merged.text(id), detail(merged, &gains, id))
        },
    };
    found.into_iter().map(describe).filter(|growth| growth.bytes > 0).collect()
}

/// Whether the new objects, at the average size, make half of the gain.
fn has_multiplied(path: &Path, gain: f64) -> bool {
    let last = path.bytes.len() - 1;
    let [old, new] = [0, last].map(|dump| path.types.iter().map(|(_, counts)| counts[dump]).sum::<u64>() as f64);
    new >= old + 2.0 && (new - old) / new * path.bytes[last] as f64 >= gain / 2.0
}

fn detail(merged: &Merged, gains: &[f64], id: usize) -> String {
    let main_child = |&id: &usize| {
        let largest = merged.paths[id].children.iter().copied().max_by(|&a, &b| gains[a].total_cmp(&gains[b]));
        largest.filter(|&child| gains[child] >= gains[id] * 2.0 / 3.0)
    };
    let chain: Vec<usize> = std::iter::successors(Some(id), main_child).skip(1).take(6).collect();
    let most = merged.paths[id].types.iter().map(|(name, counts)| (change(counts), *name)).max();
    let objects = most.map(|(more, name)| match more {
        1.. => format!(": {} more {name}", words::count(more as u64)),
        _ if merged.paths[id].name == name => String::new(),
        _ => format!(": larger {name}"),
    });
    let inside = (!chain.is_empty()).then(|| format!(", mostly in {}", merged.join(&chain)));
    objects.into_iter().chain(inside).collect()
}

/// Each path's change, without what only moved. A structure moves to or from a shared holder whenever one more or one
/// fewer variable happens to point into it, and then its paths end as they did before.
fn gains(merged: &Merged) -> Vec<f64> {
    let paths = &merged.paths;
    let mut is_shared = vec![false; paths.len()];
    for (id, path) in paths.iter().enumerate().skip(1) {
        is_shared[id] = is_shared[path.parent] || path.kind == BranchKind::Shared;
    }
    let ending = |path: &Path<'_>| (path.name.to_owned(), path.types.first().map(|(name, _)| name.to_string()));
    let changed = || paths.iter().enumerate().filter(|(_, path)| change(&path.own_bytes) != 0);
    // By ending, and by whether shared: the bytes that came, and those that went.
    let mut flows = FxHashMap::<_, [[f64; 2]; 2]>::default();
    for (id, path) in changed() {
        let change = change(&path.own_bytes);
        flows.entry(ending(path)).or_default()[usize::from(is_shared[id])][usize::from(change < 0)] +=
            change.abs() as f64;
    }
    let mut gains = vec![0.0; paths.len()];
    for (id, path) in changed() {
        let ([alone, shared], change) = (flows[&ending(path)], change(&path.own_bytes) as f64);
        let (this, opposite) = (usize::from(change < 0.0), usize::from(change > 0.0));
        let moved = match is_shared[id] {
            true => (shared[opposite] + alone[opposite]) / shared[this],
            false => (shared[opposite] - shared[this]).max(0.0) / alone[this],
        };
        gains[id] = change * (1.0 - moved.min(1.0));
    }
    (1..paths.len()).rev().for_each(|id| gains[paths[id].parent] += gains[id]);
    gains
}

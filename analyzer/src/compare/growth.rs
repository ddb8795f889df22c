//! Where a heap grew: the places at which more objects explain the more bytes.

use super::merged::{Merged, Objects, Path, change};
use crate::analysis::findings::{FindingKind, MANY_GOROUTINES};
use crate::sentence::Sentence;
use crate::summary::Summary;
use crate::summary::path_tree::{BranchKind, TOP};
use crate::summary::sites::{Site, shares};
use crate::words;
use heapstats_format::GARBAGE_TYPE;
use std::cmp::Reverse;

/// A place must have this share of all growth, in percent, to be named.
pub const MIN_PERCENT: i64 = 3;
/// A sentence follows the growth for at most so many steps below its place.
const MAX_INNER_STEPS: usize = 6;

/// One place where a program's memory grew. It is displayed as a sentence of at most 200 characters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Growth {
    /// The place: a root or one of the user's types, and the fields that lead on from it.
    pub path: String,
    /// By how many bytes it grew. Bytes that came from another place do not count.
    pub bytes: u64,
    /// Where the new bytes were allocated, largest first. It is empty if none was sampled.
    pub sites: Vec<Site>,
    /// The kind of memory that grew, if it is not the heap.
    pub(crate) kind: Option<FindingKind>,
    /// The place's bytes in each of the dumps.
    pub(super) history: Vec<u64>,
    /// The sentence after its amount: `in SESSIONS → [values]: 2,000 more Session, mostly in .inbox`.
    pub(super) predicate: Sentence,
}

impl Growth {
    /// Sets the sites, and has the sentence name the one that made most.
    pub(super) fn set_sites(&mut self, sites: Vec<Site>) {
        self.predicate = std::mem::take(&mut self.predicate).origin(shares::origin(&sites, self.bytes));
        self.sites = sites;
    }

    /// Writes the sentence, with `amount` as its first words.
    pub(super) fn write(&self, out: &mut std::fmt::Formatter<'_>, amount: &str) -> std::fmt::Result {
        out.write_str(&words::printable(&self.predicate.text(amount)))
    }
}

impl std::fmt::Display for Growth {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.write(out, &format!("+{} ", words::bytes(self.bytes)))
    }
}

/// The places that grew from the `first` of the `merged` dumps to the `last`, largest first. None is below another.
pub fn find(merged: &Merged, first: &Summary, last: &Summary) -> Vec<Growth> {
    let paths = &merged.paths;
    // Garbage comes and goes with each collection. It is right below its holder.
    let is_garbage = |path: &Path| path.name == GARBAGE_TYPE && paths[path.parent].kind == BranchKind::Unreachable;
    let garbage = paths.iter().position(is_garbage);
    let new_goroutines = |id: usize| {
        let count =
            |dump: &Summary| dump.holders.iter().find(|row| row.name == paths[id].name).map_or(0, |it| it.goroutines);
        Some(id)
            .filter(|&id| paths[id].parent == TOP)
            .and_then(|_| count(last).checked_sub(count(first)))
            .filter(|&more| more >= MANY_GOROUTINES)
    };
    let gain = |id: usize| match garbage.filter(|&it| it == id || paths[it].parent == id) {
        Some(garbage) => change(&paths[id].bytes) - change(&paths[garbage].bytes),
        None => change(&paths[id].bytes),
    };
    // What has grown at or below each path, which a loss beside it must not hide.
    let mut gross = vec![0; paths.len()];
    for id in (1..paths.len()).rev() {
        gross[id] = gain(id).max(gross[id]);
        gross[paths[id].parent] += gross[id];
    }
    let least = (gross[TOP] / 100 * MIN_PERCENT).max(1);
    let grown = |id: usize| paths[id].children.iter().copied().filter(|&child| gross[child] >= least);
    let (mut pending, mut found) = (Vec::from_iter(grown(TOP)), Vec::new());
    while let Some(id) = pending.pop() {
        let is_explained_here = (has_multiplied(&paths[id]) || is_spread_over_untyped_blocks(merged, id, &gross))
            && 2 * gain(id) >= gross[id];
        if is_explained_here
            || new_goroutines(id).is_some()
            || 2 * grown(id).map(|child| gross[child]).sum::<i64>() < gain(id)
        {
            found.push(id);
        } else {
            pending.extend(grown(id));
        }
    }
    found.sort_by_key(|&id| (Reverse(gain(id)), id));
    let describe = |id: usize| Growth {
        kind: None,
        history: paths[id].bytes.clone(),
        path: merged.text(id),
        bytes: gain(id) as u64,
        sites: Vec::new(),
        predicate: predicate(merged, id, new_goroutines(id)),
    };
    found.into_iter().map(describe).collect()
}

/// Whether the growth below a field goes on into several kinds of untyped block. Their sizes are no names to report it by.
fn is_spread_over_untyped_blocks(merged: &Merged, id: usize, gross: &[i64]) -> bool {
    let paths = &merged.paths;
    let untyped =
        paths[id].children.iter().filter(|&&child| paths[child].is_untyped_block()).map(|&child| gross[child]);
    let (all, most) = (untyped.clone().sum::<i64>(), untyped.max().unwrap_or(0));
    let is_below_field = || merged.ancestry(id).into_iter().any(|above| paths[above].kind == BranchKind::Step);
    all > gross[id] / 2 && most < all / 10 * 9 && is_below_field()
}

/// Whether the new objects at `path`, at the average size, make half of its gain.
///
/// The average leaves out the largest object. One session that grows is no reason to blame those that come and go.
fn has_multiplied(path: &Path) -> bool {
    let last = path.bytes.len() - 1;
    let [old, new] = [0, last].map(|dump| path.types.iter().map(|objects| objects.counts[dump]).sum::<u64>() as f64);
    let average =
        path.bytes[last].saturating_sub(path.largest_bytes) as f64 / (new - f64::from(path.largest_bytes > 0));
    new >= old + 2.0 && (new - old) * average >= change(&path.bytes) as f64 / 2.0
}

/// Says where the path `id` is, which objects it has gained, and where below it most of the new bytes are.
fn predicate(merged: &Merged, id: usize, new_goroutines: Option<u64>) -> Sentence {
    let (paths, ancestry) = (&merged.paths, merged.ancestry(id));
    let start = Sentence::default().words(if paths[ancestry[0]].kind == BranchKind::Shared { "" } else { "in " });
    let place = start.clone().path(merged.items(&ancestry));
    let more = |count: i64| format!("{} more ", words::count(count as u64));
    let most = paths[id].types.iter().max_by_key(|objects| change(&objects.bytes));
    let named = |before: Sentence, objects: &Objects| before.name(objects.name).words(objects.certainty.suffix());
    let sentence = match most.map(|objects| (change(&objects.counts), objects)) {
        _ if new_goroutines.is_some() => start.words(more(new_goroutines.unwrap_or(0) as i64)).name(paths[id].name),
        Some((count @ 1.., objects)) if ancestry.len() == 1 => named(start.words(more(count)), objects),
        Some((count @ 1.., objects)) => named(place.words(": ").words(more(count)), objects),
        Some((_, objects)) if objects.name != paths[id].name => named(place.words(": larger "), objects),
        _ => place,
    };
    let gain = |id: usize| change(&paths[id].bytes);
    let main_child = |&id: &usize| {
        let largest = paths[id].children.iter().copied().max_by_key(|&child| gain(child));
        largest.filter(|&child| 3 * gain(child) >= 2 * gain(id))
    };
    let inner: Vec<usize> = std::iter::successors(Some(id), main_child).skip(1).take(MAX_INNER_STEPS).collect();
    if inner.is_empty() { sentence } else { sentence.words(", mostly in ").path(merged.items(&inner)) }
}

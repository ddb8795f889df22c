//! Bytes that only changed their holder are no growth. This puts them where they are later, before dumps are compared.
//!
//! A move takes bytes from a path that has lost some to one that has gained some, and never more than either has. So the
//! total stays as it is, and no path grows or shrinks by more than it seemed to. Three things show a move:
//!
//! 1. In one native process, the same blocks are at both paths.
//! 2. The paths end alike, from an [anchor](Branch::is_anchor) on.
//! 3. The paths differ only in the sizes of untyped blocks, as when an array has been replaced by a larger one.

use crate::graph::{Interner, OrderedMap};
use crate::summary::Summary;
use crate::summary::path_tree::{Branch, Builder, PathTree, TOP};
use heapstats_format::GARBAGE_TYPE;
use std::cmp::Reverse;

/// By how many standard deviations the landmarks may understate a move.
const SAMPLING_SLACK: f64 = 3.0;

/// The paths of the `earlier` dump, with what has moved by the `later` one at its later path.
pub fn apply(earlier: &Summary, later: &Summary) -> PathTree {
    let mut union = Builder::new();
    let [earlier_ids, later_ids] = [earlier, later].map(|dump| union.add_branches(&dump.paths));
    let mut ledger = Ledger { branches: union.branches(), rows: vec![Row::default(); union.branches().len()] };
    for (branch, &id) in earlier.paths.branches.iter().zip(&earlier_ids) {
        (ledger.rows[id].bytes, ledger.rows[id].count) = (branch.own_bytes, branch.count);
    }
    for (branch, &id) in later.paths.branches.iter().zip(&later_ids) {
        (ledger.rows[id].later_bytes, ledger.rows[id].later_count) = (branch.own_bytes, branch.count);
    }
    if (earlier.info.pid, &earlier.info.program) == (later.info.pid, &later.info.program) {
        for ((from, to), bytes) in moves_by_address(&earlier.paths, &later.paths) {
            ledger.transfer(earlier_ids[from], later_ids[to], bytes);
        }
    }
    ledger.match_endings();
    ledger.match_resized();
    let rows = ledger.rows;
    rows.iter().enumerate().for_each(|(id, row)| union.add(id, row.count, row.bytes));
    union.finish()
}

/// The most bytes that may have gone from a branch of `earlier` to one of `later`, by their landmarks. Largest first.
fn moves_by_address(earlier: &PathTree, later: &PathTree) -> Vec<((usize, usize), u64)> {
    let spacing = earlier.landmarks.spacing.max(later.landmarks.spacing);
    // For each pair of branches: the bytes of the large landmarks, and the number of those that stand for `spacing`.
    let mut found = OrderedMap::<(usize, usize), (u64, u64)>::default();
    for old in &earlier.landmarks.list {
        let Some(new) = later.landmarks.at(old.address).filter(|new| new.size == old.size) else { continue };
        let (from, to) = (&earlier.branches[old.branch], &later.branches[new.branch]);
        // Otherwise the block was freed, and its address was used again.
        if from.name != GARBAGE_TYPE && (from.name == to.name || from.is_untyped() || to.is_untyped()) {
            let (exact, sampled) = found.entry((old.branch, new.branch)).or_default();
            if old.size >= spacing { *exact += old.size } else { *sampled += 1 }
        }
    }
    let at_most = |count: f64| ((count + SAMPLING_SLACK * count.sqrt()) * spacing as f64) as u64;
    let moves = found.into_iter().map(|(pair, (exact, sampled))| (pair, exact.saturating_add(at_most(sampled as f64))));
    let mut moves: Vec<_> = moves.collect();
    moves.sort_by_key(|&(_, bytes)| Reverse(bytes));
    moves
}

/// One branch's own bytes and objects: in the earlier dump after the moves so far, and in the later one.
#[derive(Clone, Copy, Default)]
struct Row {
    bytes: u64,
    count: u64,
    later_bytes: u64,
    later_count: u64,
}

impl Row {
    fn lost(&self) -> u64 {
        self.bytes.saturating_sub(self.later_bytes)
    }

    fn gained(&self) -> u64 {
        self.later_bytes.saturating_sub(self.bytes)
    }
}

/// The branches of both dumps, and a row for each.
struct Ledger<'a> {
    branches: &'a [Branch],
    rows: Vec<Row>,
}

/// The last few branches of a path that has changed.
#[derive(Clone, Copy)]
struct Ending {
    /// The path's last branch.
    last: usize,
    /// The first branch of the ending.
    first: usize,
    /// Whether an anchor is among its branches.
    has_anchor: bool,
}

impl Ledger<'_> {
    /// Moves what `from` has lost and `to` has gained, up to `limit` bytes, with a like share of the objects.
    fn transfer(&mut self, from: usize, to: usize, limit: u64) {
        let source = self.rows[from];
        let bytes = limit.min(source.lost()).min(self.rows[to].gained());
        if bytes > 0 {
            let lost_objects = u128::from(source.count.saturating_sub(source.later_count));
            let count = (lost_objects * u128::from(bytes) / u128::from(source.lost())) as u64;
            self.rows[from] = Row { bytes: source.bytes - bytes, count: source.count - count, ..source };
            self.rows[to].bytes += bytes;
            self.rows[to].count += count;
        }
    }

    /// Moves bytes between paths that end alike. Those that are alike for longest come first.
    fn match_endings(&mut self) {
        let changed = (0..self.rows.len()).filter(|&id| self.rows[id].bytes != self.rows[id].later_bytes);
        let changed = changed.map(|id| Ending { last: id, first: id, has_anchor: self.branches[id].is_anchor });
        // Each group is split by the branch before its endings, so a later group has longer endings than its origin.
        let mut groups = self.group_by_first(changed);
        let mut next = 0;
        while let Some(group) = groups.get(next) {
            let longer = group.iter().filter(|ending| ending.first != TOP).map(|ending| {
                let first = self.branches[ending.first].parent;
                Ending { first, has_anchor: ending.has_anchor || self.branches[first].is_anchor, ..*ending }
            });
            let split = self.group_by_first(longer);
            groups.extend(split);
            next += 1;
        }
        for group in groups.iter().rev() {
            self.match_up(group, |lost| lost.has_anchor, |_| true);
            self.match_up(group, |_| true, |gained| gained.has_anchor);
        }
    }

    /// Moves bytes between paths that are the same but for the sizes of their untyped blocks.
    fn match_resized(&mut self) {
        let (mut shapes, mut shape_of) = (Interner::default(), vec![usize::MAX]);
        let mut groups = OrderedMap::<usize, Vec<Ending>>::default();
        for (id, branch) in self.branches.iter().enumerate().skip(1) {
            let name = (!branch.is_untyped()).then_some(&branch.name);
            shape_of.push(shapes.insert_full((shape_of[branch.parent], name)).0);
            if self.rows[id].bytes != self.rows[id].later_bytes {
                groups.entry(shape_of[id]).or_default().push(Ending { last: id, first: TOP, has_anchor: true });
            }
        }
        groups.values().for_each(|group| self.match_up(group, |_| true, |_| true));
    }

    /// Groups `endings` by the name of their first branch, and keeps the groups that have both a loss and a gain.
    fn group_by_first(&self, endings: impl Iterator<Item = Ending>) -> Vec<Vec<Ending>> {
        let mut groups = OrderedMap::<&str, Vec<Ending>>::default();
        endings.for_each(|ending| groups.entry(&self.branches[ending.first].name).or_default().push(ending));
        let has = |group: &[Ending], amount: fn(&Row) -> u64| group.iter().any(|it| amount(&self.rows[it.last]) > 0);
        groups.into_values().filter(|group| has(group, Row::lost) && has(group, Row::gained)).collect()
    }

    /// Sets the largest losses in `group` that `may_give` against the largest gains that `may_take`.
    fn match_up(&mut self, group: &[Ending], may_give: fn(&Ending) -> bool, may_take: fn(&Ending) -> bool) {
        let ascending = |is_allowed: fn(&Ending) -> bool, amount: fn(&Row) -> u64| {
            let mut ids: Vec<usize> = group.iter().filter(|ending| is_allowed(ending)).map(|it| it.last).collect();
            ids.retain(|&id| amount(&self.rows[id]) > 0);
            ids.sort_by_key(|&id| amount(&self.rows[id]));
            ids
        };
        let (mut losers, mut gainers) = (ascending(may_give, Row::lost), ascending(may_take, Row::gained));
        while let (Some(&from), Some(&to)) = (losers.last(), gainers.last()) {
            self.transfer(from, to, u64::MAX);
            losers.pop_if(|id| self.rows[*id].lost() == 0);
            gainers.pop_if(|id| self.rows[*id].gained() == 0);
        }
    }
}

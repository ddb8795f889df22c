//! Bytes that only changed their holder are no growth. This puts them where they are later, before dumps are compared.
//!
//! A move takes bytes from a path that has lost some to one that has gained some, and never more than either has. So the
//! total stays as it is, and no path grows or shrinks by more than it seemed to. Three things show a move:
//!
//! 1. In one process whose objects stay in place, the same blocks are at both paths.
//! 2. The paths end alike, from an [anchor](Ledger::is_anchor) on.
//! 3. The paths take the same steps, as when an untyped array has been replaced by a larger one.

use super::comparison::Amount;
use crate::analysis::paths::{PathId, Paths, Role};
use crate::analysis::roots::Lifetime;
use crate::graph::{Interner, OrderedMap};
use crate::summary::Summary;
use std::cmp::Reverse;

/// By how many standard deviations the landmarks may understate a move.
const SAMPLING_SLACK: f64 = 3.0;

/// Moves the `amounts` of an earlier dump to where they are in a later one, whose objects `paths` has.
///
/// Each of the two `dumps` comes with the id in `paths` of each of its own paths.
pub fn apply(paths: &Paths, amounts: &mut [Amount], dumps: [(&Summary, &[PathId]); 2]) {
    let (mut ledger, [(earlier, _), (later, _)]) = (Ledger { paths, amounts }, dumps);
    if (earlier.info.pid, &earlier.info.program) == (later.info.pid, &later.info.program) {
        moves_by_address(paths, dumps).into_iter().for_each(|((from, to), bytes)| ledger.transfer(from, to, bytes));
    }
    ledger.match_endings();
    ledger.match_steps();
}

/// The most bytes that may have gone from one of `paths` to another, by the landmarks of the `dumps`. Largest first.
fn moves_by_address(
    paths: &Paths,
    [(earlier, old_ids), (later, new_ids)]: [(&Summary, &[PathId]); 2],
) -> Vec<((PathId, PathId), u64)> {
    let spacing = earlier.landmarks.spacing.max(later.landmarks.spacing);
    // For each pair of paths: the bytes of the large landmarks, and the number of those that stand for `spacing`.
    let mut found = OrderedMap::<(PathId, PathId), (u64, u64)>::default();
    for old in &earlier.landmarks.list {
        let Some(new) = later.landmarks.at(old.address).filter(|new| new.size == old.size) else { continue };
        let (from, to) = (old_ids[old.path.index()], new_ids[new.path.index()]);
        // Otherwise the block was freed, and its address was used again.
        let is_same =
            paths[from].kind.name == paths[to].kind.name || paths[from].is_untyped() || paths[to].is_untyped();
        if is_same && paths.root_of(from).role != Role::Garbage {
            let (exact, sampled) = found.entry((from, to)).or_default();
            if old.size >= spacing { *exact += old.size } else { *sampled += 1 }
        }
    }
    let at_most = |count: f64| ((count + SAMPLING_SLACK * count.sqrt()) * spacing as f64) as u64;
    let moves = found.into_iter().map(|(pair, (exact, sampled))| (pair, exact.saturating_add(at_most(sampled as f64))));
    let mut moves: Vec<_> = moves.collect();
    moves.sort_by_key(|&(_, bytes)| Reverse(bytes));
    moves
}

/// The paths with the later dump's objects, and what the earlier dump has at each after the moves so far.
struct Ledger<'a> {
    paths: &'a Paths,
    amounts: &'a mut [Amount],
}

/// The last few types and steps of a path that has changed.
#[derive(Clone, Copy)]
struct Ending {
    /// The path.
    last: PathId,
    /// The path whose type starts the ending, and whether its step is in the ending too.
    first: PathId,
    has_step: bool,
    /// Whether an anchor is among its paths, and whether it has a field or a telling type. Each is needed for a move.
    has_anchor: bool,
    has_name: bool,
}

impl Ledger<'_> {
    fn lost(&self, id: PathId) -> u64 {
        self.amounts[id.index()].bytes.saturating_sub(self.paths[id].own.bytes)
    }

    fn gained(&self, id: PathId) -> u64 {
        self.paths[id].own.bytes.saturating_sub(self.amounts[id.index()].bytes)
    }

    /// The paths that have lost or gained, without the garbage, which comes and goes.
    fn changed(&self) -> impl Iterator<Item = PathId> {
        let is_garbage = self.paths.below(self.paths.top_with(Role::Garbage));
        self.paths
            .iter()
            .map(|(id, _)| id)
            .filter(move |&id| self.lost(id) + self.gained(id) > 0 && !is_garbage[id.index()])
    }

    /// Moves what `from` has lost and `to` has gained, up to `limit` bytes, with a like share of the objects.
    fn transfer(&mut self, from: PathId, to: PathId, limit: u64) {
        let (source, later, bytes) =
            (self.amounts[from.index()], &self.paths[from].own, limit.min(self.lost(from)).min(self.gained(to)));
        if bytes > 0 {
            let share = |lost: u64| (u128::from(lost) * u128::from(bytes) / u128::from(self.lost(from))) as u64;
            let count = share(source.count.saturating_sub(later.count));
            let untouched = share(source.untouched.saturating_sub(later.untouched)).min(bytes);
            let left = source.bytes - bytes;
            self.amounts[from.index()] = Amount {
                count: source.count - count,
                bytes: left,
                untouched: (source.untouched - untouched).min(left),
            };
            self.amounts[to.index()].add(Amount { count, bytes, untouched });
        }
    }

    /// Whether the path from `id` on says what its objects are, whatever leads there.
    ///
    /// That is so at one of the user's types, at a join, and right below a root that is no global variable.
    fn is_anchor(&self, id: PathId) -> bool {
        let path = &self.paths[id];
        let above = path.parent.map(|parent| &self.paths[parent]).filter(|above| above.parent.is_none());
        let is_loose =
            above.is_some_and(|top| top.kind.lifetime != Lifetime::Program || top.kind.role != Role::Variable);
        path.own.joins > 0 || path.parent.is_some() && path.kind.is_users || is_loose
    }

    /// `ending`, with the type of the path `first` before it.
    fn with_type(&self, ending: Ending, first: PathId) -> Ending {
        let kind = &self.paths[first].kind;
        let has_name = ending.has_name || kind.is_telling() || self.paths[first].is_untyped();
        Ending { first, has_step: false, has_anchor: ending.has_anchor || self.is_anchor(first), has_name, ..ending }
    }

    /// Moves bytes between paths that end alike. Those that are alike for longest come first.
    fn match_endings(&mut self) {
        let empty = |id| Ending { last: id, first: id, has_step: false, has_anchor: false, has_name: false };
        // Each group is split by what comes before its endings, so a later group has longer endings than its origin.
        let mut groups = self.group_by_first(self.changed().map(|id| self.with_type(empty(id), id)));
        let mut next = 0;
        while let Some(group) = groups.get(next) {
            let longer = group.iter().filter_map(|&ending| {
                let (step, parent) = (&self.paths[ending.first].step, self.paths[ending.first].parent?);
                let with_step = Ending { has_step: true, has_name: ending.has_name || step.is_field(), ..ending };
                Some(if ending.has_step { self.with_type(ending, parent) } else { with_step })
            });
            let split = self.group_by_first(longer);
            groups.extend(split);
            next += 1;
        }
        for group in groups.iter().rev() {
            let ids = |is_wanted: fn(&Ending) -> bool| {
                Vec::from_iter(group.iter().filter(|it| it.has_name && is_wanted(it)).map(|it| it.last))
            };
            let (all, anchored) = (ids(|_| true), ids(|ending| ending.has_anchor));
            self.match_up(anchored.clone(), all.clone());
            self.match_up(all, anchored);
        }
    }

    /// Moves bytes between paths that take the same steps. Only where a step has no name must the types be the same.
    fn match_steps(&mut self) {
        let (mut shapes, mut shape_of) = (Interner::default(), Vec::<usize>::new());
        for (_, path) in self.paths.iter() {
            let name = (path.step.name.is_empty() && !path.is_untyped()).then_some(&path.kind.name);
            shape_of.push(
                shapes.insert_full((path.parent.map(|parent| shape_of[parent.index()]), &path.step.name, name)).0,
            );
        }
        let mut groups = OrderedMap::<usize, Vec<PathId>>::default();
        self.changed().for_each(|id| groups.entry(shape_of[id.index()]).or_default().push(id));
        groups.into_values().for_each(|group| self.match_up(group.clone(), group));
    }

    /// Groups `endings` by their first name, and keeps the groups that have both a loss and a gain.
    fn group_by_first(&self, endings: impl Iterator<Item = Ending>) -> Vec<Vec<Ending>> {
        let mut groups = OrderedMap::<&str, Vec<Ending>>::default();
        for ending in endings {
            let path = &self.paths[ending.first];
            groups.entry(if ending.has_step { &path.step.name } else { &path.kind.name }).or_default().push(ending);
        }
        let is_mixed = |group: &Vec<Ending>| {
            group.iter().any(|it| self.lost(it.last) > 0) && group.iter().any(|it| self.gained(it.last) > 0)
        };
        groups.into_values().filter(is_mixed).collect()
    }

    /// Sets the largest losses among the `losers` against the largest gains among the `gainers`.
    fn match_up(&mut self, mut losers: Vec<PathId>, mut gainers: Vec<PathId>) {
        losers.retain(|&id| self.lost(id) > 0);
        losers.sort_by_key(|&id| self.lost(id));
        gainers.retain(|&id| self.gained(id) > 0);
        gainers.sort_by_key(|&id| self.gained(id));
        while let (Some(&from), Some(&to)) = (losers.last(), gainers.last()) {
            self.transfer(from, to, u64::MAX);
            losers.pop_if(|id| self.lost(*id) == 0);
            gainers.pop_if(|id| self.gained(*id) == 0);
        }
    }
}

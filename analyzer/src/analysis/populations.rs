//! Joins the piles that are one population of objects, which untyped words have spread over several paths.
//!
//! A connection is reached from its worker's list, from a table of descriptors and from a timer. Without types none of
//! those is known to own it, so chance decides where each connection, and each of its parts, is put. Two signs show that
//! such piles are one: their objects have the same type, or types of which the heap has equally many.

use super::paths::{PathId, Role};
use super::piles::{Pile, Scales};
use crate::graph::OrderedMap;
use std::cmp::Reverse;

/// A population has at least so many members. Smaller numbers are equal by chance.
const FEWEST_MEMBERS: i64 = 50;
/// Two numbers are equal if they differ by at most one part in so many.
const EQUAL_WITHIN: i64 = 50;
/// A pile may be part of a population if it has one part in so many of the weight that a finding needs.
pub(super) const SMALLEST_PART: u64 = 8;

/// A pile that may be a part of a population.
struct Part<'a> {
    head: PathId,
    /// The type of the objects that the pile is about.
    type_name: &'a str,
    origin: Origin<'a>,
}

/// Where the untyped words on a chain begin. Piles of different origins are never joined.
#[derive(Clone, Copy, PartialEq)]
enum Origin<'a> {
    /// At a root of many variables, which says nothing of typed objects.
    Anywhere,
    /// After the step, and at the type or root, that have these names.
    Holder(&'a str, &'a str),
    /// At this very word. Untyped blocks have no more in common than a size, so nothing less joins them.
    Word(PathId),
}

impl Scales<'_> {
    /// The path of the objects that the pile at `head` is about.
    ///
    /// Where untyped words lead one to one from its members to nearly all of their bytes, the small objects on the way are
    /// handles and callbacks. The largest type is the thing itself.
    pub fn main_objects(&self, head: PathId) -> PathId {
        let (paths, mut above) = (self.paths, self[head].count);
        // Some of the handles lead to nothing any more.
        let is_one_to_one = |&id: &PathId| {
            let handles = std::mem::replace(&mut above, self[id].count);
            paths[id].is_guessed() && (handles / 2..=handles + handles / 8).contains(&self[id].count)
        };
        let below = self.heaviest_below(head, self[head].gross / 5 * 4).take_while(is_one_to_one);
        let typed = std::iter::once(head).chain(below).filter(|&id| paths[id].kind.is_telling());
        let largest = typed.min_by_key(|&id| Reverse(paths[id].own.widest));
        largest.filter(|_| paths[head].is_guessed() && self[head].count >= FEWEST_MEMBERS).unwrap_or(head)
    }

    /// `piles`, in which each population takes the place of its parts. `small` are the piles at a lower threshold.
    pub(super) fn join_populations(&self, mut piles: Vec<Pile>, small: &[Pile]) -> Vec<Pile> {
        let mut parts = Vec::from_iter(small.iter().filter_map(|pile| self.part(pile.head())));
        if parts.is_empty() {
            return piles;
        }
        let mut by_type = OrderedMap::<&str, Vec<PathId>>::from_iter(parts.iter().map(|it| (it.type_name, Vec::new())));
        for (id, path) in self.paths.iter() {
            by_type.get_mut(&*path.kind.name).into_iter().for_each(|paths| paths.push(id));
        }
        let total = |part: &Part| by_type[part.type_name].iter().map(|&id| self[id].count).sum::<i64>();
        while let Some(&Part { head, type_name, origin }) = parts.first() {
            let count = total(&parts[0]);
            let is_as_many =
                |it: &Part| !matches!(origin, Origin::Word(_)) && (total(it) - count).abs() <= count / EQUAL_WITHIN;
            let is_alike = |it: &mut Part| it.origin == origin && (it.type_name == type_name || is_as_many(it));
            let alike = Vec::from_iter(parts.extract_if(.., is_alike));
            let others = alike.iter().flat_map(|part| &by_type[part.type_name]).copied();
            let others = others.filter(|&id| self.origin(id, id) == Some(origin));
            let ids = alike.iter().map(|part| part.head).chain(others).collect();
            let Some(whole) = self.population(ids, head, &piles) else { continue };
            let is_inside = whole.extent(self.paths);
            // A pile that has nearly all of the population says the same, and more of its holder.
            let members =
                by_type[type_name].iter().filter(|id| is_inside[id.index()]).map(|&id| self[id].count).sum::<i64>();
            let has_most = |pile: &Pile| {
                (is_inside[pile.head().index()] || self.has(pile, whole.head()))
                    && pile.bytes >= whole.bytes / 10 * 9
                    && (matches!(origin, Origin::Word(_))
                        || self[self.main_objects(pile.head())].count >= members / 20 * 19)
            };
            if members >= FEWEST_MEMBERS && !piles.iter().any(has_most) {
                piles.retain(|pile| {
                    !is_inside[pile.head().index()] && !whole.paths.iter().any(|&id| self.has(pile, id))
                });
                parts.retain(|part| !is_inside[part.head.index()]);
                piles.push(whole);
            }
        }
        piles
    }

    /// Whether the objects at `id` count towards `pile`.
    fn has(&self, pile: &Pile, id: PathId) -> bool {
        !pile.is_shallow && self.paths.ancestry(id).any(|it| pile.paths.contains(&it))
    }

    /// The part whose members are at `head`, if an untyped word leads there, and they are many and not of a generic type.
    fn part(&self, head: PathId) -> Option<Part<'_>> {
        let main = self.main_objects(head);
        let (kind, is_many) = (&self.paths[main].kind, self[main].count >= FEWEST_MEMBERS);
        let origin = self.origin(head, main).filter(|_| is_many && (kind.is_telling() || kind.is_size))?;
        Some(Part { head, type_name: &kind.name, origin })
    }

    /// The origin of the chain to `id`, for objects like those at `main`, unless it has no root, or no untyped word after
    /// its last field.
    fn origin(&self, id: PathId, main: PathId) -> Option<Origin<'_>> {
        let after_fields = self.paths.ancestry(id).take_while(|&it| !self.paths[it].step.is_field());
        let first = after_fields.filter(|&it| self.paths[it].is_guessed()).last()?;
        let holder = &self.paths[self.paths[first].parent.filter(|_| !self.paths.root_of(id).is_unreachable())?];
        Some(match holder.kind.role {
            _ if self.paths[main].is_untyped() => Origin::Word(first),
            Role::Region | Role::Scope | Role::Unexplained => Origin::Anywhere,
            _ => Origin::Holder(&holder.step.name, &holder.kind.name),
        })
    }

    /// The pile of `ids`, and of those of `piles` that start below them. Any other pile keeps the `ids` that lie in it,
    /// unless those have half of its weight.
    ///
    /// Its head is `head`, or the path above it. `None` means that there is nothing to join with that.
    fn population(&self, mut ids: Vec<PathId>, head: PathId, piles: &[Pile]) -> Option<Pile> {
        let is_below = self.paths.below(ids.iter().copied());
        let (joined, others): (Vec<_>, Vec<_>) =
            piles.iter().filter(|pile| !pile.is_shallow).partition(|pile| is_below[pile.head().index()]);
        ids.extend(joined.iter().flat_map(|pile| &pile.paths));
        let is_below = self.paths.below(ids.iter().copied());
        ids.retain(|&id| self.paths[id].parent.is_none_or(|parent| !is_below[parent.index()]));
        ids.sort_unstable();
        ids.dedup();
        for pile in others {
            if 2 * ids.iter().filter(|&&id| self.has(pile, id)).map(|&id| self[id].bytes).sum::<i64>() < pile.bytes {
                ids.retain(|&id| !self.has(pile, id));
            }
        }
        let is_head = |id: PathId| self.paths.ancestry(head).any(|it| it == id);
        ids.sort_by_key(|&id| (!is_head(id), Reverse(self[id].bytes)));
        (ids.len() > 1 && is_head(ids[0])).then(|| Pile { is_population: true, ..self.pile(ids) })
    }
}

//! What can be said of who holds a pile, and no more than that.
//!
//! A pile's path is one true chain to it, but its start may be a bystander. A claim names the start of the chain that the
//! evidence supports, and says whether dropping that would free the pile.

use super::paths::{CrossReference, PathId, Paths, Role};
use super::piles::{MANY, Pile};
use super::spelling::Start;
use crate::evidence::Basis;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// A name says nothing of a shared object that is more steps away from it than this.
const MOST_STEPS_TO_SHARED: usize = 2;
/// Nor of a pile that lies beyond more shared objects than this: at each, the chain is only one of several.
const MOST_JOINS: usize = 3;
/// Nor of a pile that is more untyped words away than this.
const MOST_GUESSES: usize = 4;
/// Nor does one root, if more than so many others point into the same linked blocks above the pile. A list has two ends.
const MOST_ROOTS_INTO_WEB: usize = 2;
/// A holder retains a pile if at most one part in so many of it may have other holders.
const SHARED_SHARE: u64 = 10;

/// Who holds a pile.
pub struct Claim {
    /// Where the holder's name starts on the chain to the pile's head.
    pub start: Start,
    /// How firm the claim is.
    pub basis: Basis,
    /// The other references that lead to a shared pile, the most direct first. All of them must let go too.
    pub others: Vec<CrossReference>,
    /// Whether what is shared is only the collection, so that it alone holds its members.
    pub is_only_collection_shared: bool,
}

impl Claim {
    /// The claim for `pile`, unless its holder is not known, or it has none.
    pub fn new(paths: &Paths, pile: &Pile) -> Option<Self> {
        let chain = paths.chain(pile.head());
        let question = Question { paths, pile, is_inside: paths.below(pile.paths.iter().copied()), chain };
        let start = question.start().filter(|start| !pile.is_population || question.leads_to_all(start.index))?;
        let guessed = Some(Self { start, basis: Basis::Guessed, others: Vec::new(), is_only_collection_shared: false });
        if question.guesses_after(start.index) > 0 {
            return guessed;
        }
        // A scope cannot be dropped, so the last field on the chain must be what frees the pile.
        let is_scope = paths[question.chain[start.index]].kind.role == Role::Scope;
        let last_field = question.chain.iter().rposition(|&id| paths[id].step.is_field()).filter(|_| is_scope);
        let cut = question.deepest_shared(last_field.map_or(start.index, |index| index - 1));
        let mut others = question.others(cut.unwrap_or(question.chain.len() - 1));
        if cut.is_none() {
            // The start retains the pile. But a second index of it must let go too, unlike the other end of a list.
            let members = paths[pile.head()].own.count;
            let is_index = |other: &CrossReference| 2 * other.count >= paths[other.target].own.count.max(members / 2);
            others.retain(|other| is_index(other) && other.count > 1);
        }
        // A word that only looks like a pointer keeps nothing alive, but it does leave the claim unproved.
        let has_doubts = cut.is_some() && !others.is_empty();
        others.retain(|other| !other.step.is_guessed);
        if has_doubts && others.is_empty() {
            return guessed;
        }
        let basis = if cut.is_some() || !others.is_empty() { Basis::Shared } else { Basis::Retained };
        let is_only_collection_shared =
            cut.is_some() && question.deepest_shared(question.chain.len().saturating_sub(2)).is_none();
        Some(Self { start, basis, others, is_only_collection_shared })
    }
}

/// The question of who holds one pile.
struct Question<'a> {
    paths: &'a Paths,
    pile: &'a Pile,
    /// The paths from a root to the pile's head.
    chain: Vec<PathId>,
    /// For each path, whether it is one of the pile's or lies below one.
    is_inside: Vec<bool>,
}

impl Question<'_> {
    /// The first thing on the chain that is no bystander, as far as the evidence goes.
    fn start(&self) -> Option<Start> {
        let (paths, chain) = (self.paths, &self.chain);
        let (root, above) = (&paths[chain[0]].kind, (chain.len() - 1).max(1));
        let start = Some(paths.start(chain, above)).filter(|_| !root.is_unreachable())?;
        let is_users =
            |&index: &usize| paths[chain[index]].step.is_users() || index < above && paths[chain[index]].kind.is_users;
        let name = (start.index..chain.len()).rfind(is_users);
        // Whoever has one pointer into a web reaches all of it.
        let joins = Vec::from_iter((start.index + 1..above).filter(|&it| paths[chain[it]].own.joins > 0));
        let is_far = |index: usize| name.is_none_or(|name| index > name + MOST_STEPS_TO_SHARED);
        let web = (joins.last().copied())
            .filter(|&last| joins.len() > MOST_JOINS || is_far(last) && self.deepest_shared(start.index).is_some());
        let is_nameless = name.is_none() && matches!(root.role, Role::Region | Role::Unexplained);
        // A single untyped word may be stale. It names the block that others lead to as well, but nothing beyond that.
        let singles =
            chain[1..above].iter().filter(|&&id| paths[id].is_guessed() && paths[id].own.count < MANY).count();
        let is_too_far = self.guesses_after(0) > MOST_GUESSES
            || self.roots_into_web(above) > MOST_ROOTS_INTO_WEB
            || singles > 1 && !joins.is_empty() && self.deepest_shared(0).is_some();
        let is_lost = is_nameless || name.is_none_or(|it| it == 0) && is_too_far;
        if web.is_none() && !is_lost && (name.is_some() || root.role != Role::Runtime) {
            return Some(start);
        }
        let last = web.filter(|_| !is_lost).unwrap_or(above - 1);
        let telling = (start.index + 1..above).filter(|&index| paths[chain[index]].kind.is_telling());
        let nearer = telling.min_by_key(|&index| index.abs_diff(last));
        let nearer = nearer.filter(|&index| self.guesses_after(index) <= MOST_GUESSES);
        // A variable that is proved to hold that type is no bystander, however far the pile lies beyond.
        let is_proved = |index: usize| {
            name.is_some() && chain[1..=index].iter().all(|&id| !paths[id].is_guessed() && paths[id].own.joins == 0)
        };
        nearer.map(|index| if is_proved(index) { start } else { Start::at(index) }).or((!is_lost).then_some(start))
    }

    /// Whether nearly all of the pile lies below roots or types that have the name of the one at `index` on the chain.
    fn leads_to_all(&self, index: usize) -> bool {
        let (paths, name) = (self.paths, &self.paths[self.chain[index]].kind.name);
        let is_led_to = |id: PathId| paths.ancestry(id).any(|it| paths[it].kind.name == *name);
        let bytes = |is_in: bool| -> u64 {
            self.pile.paths.iter().filter(|&&id| is_led_to(id) == is_in).map(|&id| paths[id].bytes).sum()
        };
        bytes(false) <= bytes(true) / SHARED_SHARE
    }

    /// The number of other roots that point at the untyped blocks that are linked to each other, among the first so many
    /// `steps` of the chain.
    fn roots_into_web(&self, steps: usize) -> usize {
        let (paths, root) = (self.paths, self.chain[0]);
        let web =
            Vec::from_iter(self.chain[..steps].iter().filter(|&&id| paths[id].is_untyped() && paths[id].is_linked));
        let into_web = paths.cross_references.iter().filter(|it| web.contains(&&it.target)).map(|it| it.source);
        FxHashSet::from_iter(into_web.filter(|&source| source != root && paths[source].parent.is_none())).len()
    }

    /// The number of steps after `index` on the chain that are untyped words.
    fn guesses_after(&self, index: usize) -> usize {
        self.chain[index + 1..].iter().filter(|&&id| self.paths[id].is_guessed()).count()
    }

    /// The last position on the chain at which much of the pile has holders that do not lie below `start`.
    ///
    /// If there is none, the dominator tree proves that the objects at `start` retain the pile.
    fn deepest_shared(&self, start: usize) -> Option<usize> {
        let (paths, last) = (self.paths, self.chain.len() - 1);
        let is_below_start = paths.below([self.chain[start]]);
        let mut shared = vec![0; self.chain.len()];
        for joins in paths.dominations.iter().filter(|it| it.dominator.is_none_or(|at| !is_below_start[at.index()])) {
            let on_chain = || Some(self.chain.iter().position(|&id| id == joins.path)? + usize::from(joins.are_parts));
            let index =
                if self.is_inside[joins.path.index()] { Some(last) } else { on_chain().filter(|&it| it > start) };
            // A join beside the chain may be a node of one of its lists or trees, and lead on to more of that.
            let folded = |index: usize| {
                let list = Some(&paths[self.chain[index]]).filter(|list| list.is_linked)?;
                let branch = paths.ancestry(joins.path).find(|&id| paths[id].parent == list.parent)?;
                let is_node = branch != self.chain[index] && paths[branch].step.name == list.step.name;
                let bytes = joins.bytes.saturating_sub(if is_node { 0 } else { paths[joins.path].bytes });
                (bytes > 0).then_some((index, bytes))
            };
            let found = index.map(|index| (index, joins.bytes)).or_else(|| (start + 1..=last).rev().find_map(folded));
            found.inspect(|&(index, bytes)| shared[index] += bytes);
        }
        let bytes: u64 = self.pile.paths.iter().map(|&id| paths[id].bytes).sum();
        let mut sum = 0;
        (start..=last).rfind(|&index| {
            sum += shared[index];
            sum > bytes / SHARED_SHARE
        })
    }

    /// The references that still lead to much of the pile once the chain has been cut at the step to `cut`.
    fn others(&self, cut: usize) -> Vec<CrossReference> {
        let (paths, path) = (self.paths, &self.paths[self.chain[cut]]);
        let siblings = path.parent.iter().flat_map(|&parent| &paths[parent].children).copied();
        let alike = siblings.filter(|&id| paths[id].step.name == path.step.name);
        let is_cut_off = paths.below(alike.chain(self.pile.paths.iter().copied()));
        let mut sources = FxHashMap::<PathId, Vec<&CrossReference>>::default();
        let into_cut = paths.cross_references.iter().filter(|it| is_cut_off[it.target.index()]);
        into_cut.for_each(|reference| sources.entry(reference.target).or_default().push(reference));
        // The search goes backwards from where the bytes are. Whatever is not cut off can be reached along its own path.
        let is_heavy =
            |id: PathId| self.is_inside[id.index()] && paths[id].bytes > paths[self.pile.head()].bytes / SHARED_SHARE;
        let mut queue = Vec::from_iter(
            self.pile.paths[..1].iter().copied().chain(paths.iter().map(|(id, _)| id).filter(|&id| is_heavy(id))),
        );
        let (mut is_seen, mut others, mut next) = (vec![false; is_cut_off.len()], Vec::new(), 0);
        while let Some(&id) = queue.get(next) {
            next += 1;
            if !is_cut_off[id.index()] || std::mem::replace(&mut is_seen[id.index()], true) {
                continue;
            }
            let (inner, mut outer): (Vec<_>, Vec<_>) =
                sources.remove(&id).into_iter().flatten().partition(|it| is_cut_off[it.source.index()]);
            queue.extend(paths[id].parent.into_iter().chain(inner.iter().map(|it| it.source)));
            outer.sort_by_key(|reference| Reverse(reference.count));
            others.extend(outer.into_iter().cloned());
        }
        others
    }
}

//! Gives each join one home: the reference to it for which there is the most evidence.
//!
//! It is one best-first search, in rounds. The references from what has a home already compete by their [`Cost`], and all
//! the cheapest give their joins a home, with all that those dominate. It follows from this that a chain of homes has no
//! cycle, and that a variable which reaches many objects through one pointer into a web loses them to whatever is nearer to
//! each. The search visits only the joins, the objects that refer to them, and their dominators. No size changes.

use super::Sources;
use super::joins::{AHEAD, Joins, Reference};
use super::paths::Role;
use super::roots::Lifetime;
use super::steps::StepId;
use super::tree::Position;
use super::types::TypeId;
use crate::graph::raw;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The doubt that a chain starts with if its root has no name.
const DOUBT_OF_REGION: u8 = 4;
/// The same if its root is a runtime's own, or no holder at all. Any chain from the program's variables should win.
const DOUBT_OF_RUNTIME: u8 = 24;
/// A source has a reference for each of its kind of target if it has one for each so many of them.
const COVERAGE: u64 = 16;
/// The number of new homes whose offers one task makes, and the number of tasks whose offers are in memory at once.
const HOMES_PER_TASK: usize = 512;
const TASKS_AT_ONCE: usize = 64;
/// The positions below one home that one task visits, and how far below that home the first of them may lie.
const POSITIONS_PER_TASK: usize = 1 << 15;
const MOST_STEPS_TO_TASK: usize = 256;

/// What is known of the chain from a root to one object.
#[derive(Clone, Copy)]
struct Chain {
    /// How long the start of the chain lives.
    lifetime: Lifetime,
    /// The joins on the chain since the user's last field or type.
    doubt: u8,
    /// Whether nothing but containers has come since then, so that the user would call the object by that name.
    is_named: bool,
    /// Whether anything on the chain is the user's.
    is_users: bool,
    /// Whether the object is one of many in a collection, and whether the chain leads through such an object.
    is_member: bool,
    is_below_member: bool,
    /// The number of steps, without links. A step to an untyped block counts twice, since its words may be stale.
    depth: u8,
    last_step: Option<StepId>,
}

/// How a reference leads to a join, the most telling way first.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Its source has one for each member of a collection.
    Each,
    /// It leads from one member to the next.
    Link,
    /// It is a single pointer.
    Single,
}

/// The evidence against a home, as one number. These are compared in order, and the least wins:
///
/// 1. The lifetime and the doubt of the chain, added up. A pointer into a list that has other `links` counts one more.
/// 2. Whether the join is other than the only object of one of the user's types, whose fields should compete soon.
/// 3. Whether the chain leads through one of many, such as a request.
/// 4. The [`Form`] of the reference.
/// 5. Whether nothing on the chain is the user's.
/// 6. The number of those links.
/// 7. The length of the chain, and whether its last step has no name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost(u32);

impl Cost {
    fn new(chain: Chain, is_state: bool, form: Form, links: u8, is_nameless: bool) -> Self {
        let doubt = chain.lifetime as u32 + u32::from(chain.doubt) + u32::from(links > 0);
        let fields = [
            ((!is_state).into(), 1),
            (chain.is_below_member.into(), 1),
            (form as u8, 2),
            ((!chain.is_users).into(), 1),
            (links.min(3), 2),
            (chain.depth, 8),
            (is_nameless.into(), 1),
        ];
        // It is never 0, which stands for a join that has no offer yet.
        Self(fields.into_iter().fold(1 + doubt, |cost, (value, bits)| cost << bits | u32::from(value)))
    }

    /// Whether the cost is less than a join's `best` so far, or is its first.
    #[inline]
    fn beats(self, best: u32) -> bool {
        best == 0 || self.0 < best
    }
}

/// The best offer of a join that has its home. No other is less.
const SETTLED: u32 = 1;

/// A [`Bid`], and what decides the round in which it competes.
#[derive(Clone, Copy)]
struct Offer {
    bid: Bid,
    cost: Cost,
    /// Whether the reference is a single pointer into a list.
    is_cursor: bool,
}

/// A reference that may become the home of its join, and the [`Chain`] that the join would have. Millions may wait at once.
#[derive(Clone, Copy)]
struct Bid {
    reference: Reference,
    lifetime: Lifetime,
    doubt: u8,
    depth: u8,
    flags: u8,
}

impl Bid {
    #[inline]
    fn new(reference: Reference, chain: Chain) -> Self {
        let flags = [chain.is_named, chain.is_users, chain.is_member, chain.is_below_member];
        let Chain { lifetime, doubt, depth, .. } = chain;
        Self { reference, lifetime, doubt, depth, flags: flags.iter().rfold(0, |bits, &it| bits << 1 | u8::from(it)) }
    }

    #[inline]
    fn chain(self) -> Chain {
        let Self { reference, lifetime, doubt, depth, flags } = self;
        let [is_named, is_users, is_member, is_below_member] = [0, 1, 2, 3].map(|bit| flags >> bit & 1 != 0);
        Chain {
            lifetime,
            doubt,
            is_named,
            is_users,
            is_member,
            is_below_member,
            depth,
            last_step: Some(reference.step()),
        }
    }
}

/// The offers that wait, by their round. That is their cost, and for a cursor also its step and its source's type or root.
///
/// So one end of a list gets all of it, and does not meet the other in the middle.
type Waiting = BTreeMap<(Cost, Option<(StepId, Option<Result<TypeId, Position>>)>), Vec<Bid>>;

/// What the tasks of the search share.
struct Search<'a> {
    from: Sources<'a>,
    joins: &'a Joins,
    /// The cost of each join's best offer so far. It does not change while several tasks run.
    best: &'a [AtomicU32],
}

/// The dominators of the object that is being visited, each with its chain.
type Stack = Vec<(Position, Chain)>;

/// The home of each join.
pub struct Homes {
    /// The homes. Each comes after the home of the join that its source lies below.
    pub list: Vec<Reference>,
    /// Where in the list those rounds are that were worth sharing out among tasks.
    large_rounds: Vec<Range<usize>>,
}

impl Homes {
    /// The list in pieces. Unless a piece has few homes, none of its sources lies below a join of the same piece.
    pub fn rounds(&self) -> impl Iterator<Item = &[Reference]> {
        let ends = self.large_rounds.iter().flat_map(|round| [round.start, round.end]).chain([self.list.len()]);
        let pieces = ends.scan(0, |start, end| Some(&self.list[std::mem::replace(start, end)..end]));
        pieces.zip([HOMES_PER_TASK, usize::MAX].into_iter().cycle()).flat_map(|(piece, most)| piece.chunks(most))
    }
}

/// Gives each of the `joins` its home.
pub fn find(from: Sources, joins: &Joins) -> Homes {
    let mut best = raw::zeroed(joins.count());
    let search = Search { from, joins, best: raw::atomic_u32(&mut best) };
    let (mut homes, mut round, mut stack) = (Vec::with_capacity(joins.count()), Vec::new(), Stack::new());
    let (mut waiting, mut large_rounds) = (Waiting::new(), Vec::new());
    for &(head, _) in from.holders.heads().iter().filter(|&&(head, _)| !joins.contains(head)) {
        search.spread_and_enter(head, search.start_at(head), &mut stack, &mut waiting);
    }
    while let Some(mut cheapest) = waiting.first_entry() {
        // An empty list goes only now, because along a linked list the next offer has the same cost.
        if cheapest.get().is_empty() {
            cheapest.remove();
            continue;
        }
        round.clear();
        round.shrink_to(HOMES_PER_TASK);
        std::mem::swap(&mut round, cheapest.get_mut());
        // In the order of their positions, the joins share what is in the cache.
        round.par_sort_unstable_by_key(|bid| bid.reference.target);
        round.retain(|bid| search.best_of(bid.reference.target).load(Relaxed) != SETTLED);
        round.iter().for_each(|bid| search.best_of(bid.reference.target).store(SETTLED, Relaxed));
        homes.extend(round.iter().map(|bid| bid.reference));
        if round.len() <= HOMES_PER_TASK {
            for homes in round.split_inclusive(|home| search.is_large(home.reference.target)) {
                let (last, others) = homes.split_last().expect("no piece is empty");
                search.spread_from_homes(others, &mut stack, &mut |offer| search.enter(offer, &mut waiting));
                let join = last.reference.target;
                search.spread_and_enter(join, search.arrive(last.chain(), join), &mut stack, &mut waiting);
            }
            continue;
        }
        large_rounds.push(homes.len() - round.len()..homes.len());
        for part in round.chunks(HOMES_PER_TASK * TASKS_AT_ONCE) {
            let task = |homes| {
                let mut offers = Vec::new();
                search.spread_from_homes(homes, &mut Stack::new(), &mut |offer| offers.push(offer));
                offers
            };
            search.enter_all(part.par_chunks(HOMES_PER_TASK).map(task).collect(), &mut waiting);
        }
    }
    Homes { list: homes, large_rounds }
}

impl Search<'_> {
    #[inline]
    fn number(&self, join: Position) -> usize {
        self.joins.number(join).expect("a reference leads to a join")
    }

    #[inline]
    fn best_of(&self, join: Position) -> &AtomicU32 {
        &self.best[self.number(join)]
    }

    #[inline]
    fn prefetch_best(&self, join: Position) {
        raw::prefetch(self.best, self.number(join));
    }

    /// Adds `offer` to those that are `waiting`, if it is the best so far for its join.
    #[inline]
    fn enter(&self, offer: Offer, waiting: &mut Waiting) {
        let best = self.best_of(offer.bid.reference.target);
        if offer.cost.beats(best.load(Relaxed)) {
            best.store(offer.cost.0, Relaxed);
            let (step, source) = (offer.bid.reference.step(), offer.bid.reference.source);
            // A field's name tells its source well enough, and a few large rounds are faster than many.
            let source = || Some(self.from.types.of(source).ok_or(source));
            let cursor = || (step, source().filter(|source| source.is_err() || !self.from.steps[step].is_field()));
            waiting.entry((offer.cost, offer.is_cursor.then(cursor))).or_default().push(offer.bid);
        }
    }

    /// Enters the offers that some tasks have made, in order.
    fn enter_all(&self, parts: Vec<Vec<Offer>>, waiting: &mut Waiting) {
        for offers in parts {
            for (index, &offer) in offers.iter().enumerate() {
                offers.get(index + 2 * AHEAD).inspect(|ahead| self.prefetch_best(ahead.bid.reference.target));
                self.enter(offer, waiting);
            }
        }
    }

    /// Whether what `position` dominates is worth several tasks.
    #[inline]
    fn is_large(&self, position: Position) -> bool {
        self.from.tree.descendant_count(position) > 2 * POSITIONS_PER_TASK
    }

    /// Enters what [`Self::spread`] offers. A large subtree is shared out among tasks.
    #[inline]
    fn spread_and_enter(&self, start: Position, chain: Chain, stack: &mut Stack, waiting: &mut Waiting) {
        let (tree, end) = (self.from.tree, self.from.tree.end(start));
        if !self.is_large(start) {
            return self.spread(start, chain, stack, &mut |offer| self.enter(offer, waiting));
        }
        self.offer_from(start, chain, &mut |offer| self.enter(offer, waiting));
        // A task follows the chain down to its first position, so that must not lie deep, or below a join.
        let is_bound = |&bound: &Position| {
            let mut above = tree.ancestry(bound).take(MOST_STEPS_TO_TASK);
            above.find(|&at| at == start || self.joins.contains(at)) == Some(start)
        };
        let inner = (start.0 + 1..end.0).step_by(POSITIONS_PER_TASK).skip(1).map(Position).filter(is_bound);
        let bounds = Vec::from_iter([Position(start.0 + 1)].into_iter().chain(inner).chain([end]));
        let ranges = Vec::from_iter(bounds.windows(2).map(|pair| pair[0]..pair[1]));
        for ranges in ranges.chunks(TASKS_AT_ONCE / 4) {
            let task = |range: &Range<Position>| {
                let mut offers = Vec::new();
                self.spread_within(start, chain, range.clone(), &mut Stack::new(), &mut |offer| offers.push(offer));
                offers
            };
            self.enter_all(ranges.par_iter().map(task).collect(), waiting);
        }
    }

    /// Passes `sink` the offers of the joins that have just got these `homes`, and of what they dominate.
    fn spread_from_homes(&self, homes: &[Bid], stack: &mut Stack, sink: &mut impl FnMut(Offer)) {
        let join_at = |index: usize| homes.get(index).map(|it| it.reference.target);
        for (index, home) in homes.iter().enumerate() {
            if let Some(join) = join_at(index + 3 * AHEAD) {
                self.joins.prefetch_start(join);
                self.from.tree.prefetch_end(join);
                self.from.types.prefetch(join);
            }
            join_at(index + 2 * AHEAD).inspect(|&join| self.joins.prefetch_references(join));
            let ahead = join_at(index + AHEAD).map_or(&[][..], |join| self.joins.references_from(join));
            for reference in ahead.iter().take(AHEAD) {
                self.prefetch_best(reference.target);
                self.from.types.prefetch(reference.target);
            }
            self.spread(home.reference.target, self.arrive(home.chain(), home.reference.target), stack, sink);
        }
    }

    /// The chain of the root at `head`, or of the node above everything unreachable.
    fn start_at(&self, head: Position) -> Chain {
        let root = self.from.nodes.root_index(self.from.tree.node(head)).map(|index| &self.from.roots[index]);
        let is_users = root.is_some_and(|root| root.is_users);
        Chain {
            lifetime: root.map_or(Lifetime::Program, |root| root.lifetime),
            doubt: match root.map(|root| root.role) {
                Some(Role::Region) => DOUBT_OF_REGION,
                Some(Role::Runtime | Role::Unexplained) => DOUBT_OF_RUNTIME,
                _ => 0,
            },
            is_named: is_users,
            is_users,
            is_member: false,
            is_below_member: false,
            depth: 0,
            last_step: None,
        }
    }

    /// `chain`, continued by one step. It `is_link` if it leads to the next node of a list or a tree.
    #[inline]
    fn take(&self, mut chain: Chain, id: StepId, is_link: bool) -> Chain {
        let step = &self.from.steps[id];
        chain.last_step = Some(id);
        if is_link {
            return Chain { is_member: true, ..chain };
        }
        if step.is_users() && !step.is_vague() {
            (chain.doubt, chain.is_named, chain.is_users) = (0, true, true);
        }
        // A slot of a runtime, which has a name but is no field, is no more the user's than a library's field is.
        let is_slot = !step.name.is_empty() && !step.is_element();
        let has_others_field = step.has_librarys_field() || (step.is_field() || is_slot) && !step.is_users();
        Chain {
            is_named: chain.is_named && !(has_others_field || step.is_vague() || step.is_guessed),
            is_member: step.is_element() || step.is_part && chain.is_member,
            is_below_member: chain.is_below_member || chain.is_member && !step.is_part,
            depth: chain.depth.saturating_add(1),
            ..chain
        }
    }

    /// `chain`, with what the type of the object that it has arrived at says. One of the user's is a name in itself.
    #[inline]
    fn arrive(&self, chain: Chain, position: Position) -> Chain {
        let Some(kind) = self.from.kind_at(position) else { return chain };
        if !kind.is_users {
            return Chain { depth: chain.depth.saturating_add(u8::from(kind.is_size && !chain.is_member)), ..chain };
        }
        let named = Chain { doubt: 0, is_named: true, is_users: true, ..chain };
        match kind.role {
            Role::Task => Chain { lifetime: chain.lifetime.max(Lifetime::Job), is_member: !kind.is_sole, ..named },
            // The state of a service stays, whichever of its tasks hold it.
            _ if kind.is_sole => {
                let lifetime = if chain.is_named { chain.lifetime.min(Lifetime::Lasting) } else { Lifetime::Lasting };
                Chain { lifetime, is_member: false, is_below_member: false, ..named }
            }
            _ => named,
        }
    }

    /// Whether `step` is a link because `chain` has just taken it, whatever the types on the way are.
    #[inline]
    fn repeats(&self, chain: Chain, step: StepId) -> bool {
        chain.last_step == Some(step) && (self.from.steps[step].is_field() || self.from.steps[step].is_part)
    }

    /// Passes `sink` the offers of the node at `start`, which has `chain`, and of all that it dominates as far as the next joins.
    fn spread(&self, start: Position, chain: Chain, stack: &mut Stack, sink: &mut impl FnMut(Offer)) {
        self.offer_from(start, chain, sink);
        self.spread_within(start, chain, Position(start.0 + 1)..self.from.tree.end(start), stack, sink);
    }

    /// The part of [`Self::spread`] that is about a `range` of positions below `start`. No join lies above its first.
    fn spread_within(
        &self,
        start: Position,
        chain: Chain,
        Range { start: mut next, end }: Range<Position>,
        stack: &mut Stack,
        sink: &mut impl FnMut(Offer),
    ) {
        let Sources { tree, steps, types, .. } = self.from;
        stack.clear();
        stack.push((start, chain));
        while let Some(source) = self.joins.next_stop(next..end) {
            if self.joins.contains(source) {
                next = tree.end(source);
                continue;
            }
            self.joins.prefetch_later_references(source);
            while stack.pop_if(|(above, _)| !tree.is_below(source, *above)).is_some() {}
            let (known, (mut above, mut chain)) = (stack.len(), stack[stack.len() - 1]);
            stack.extend(tree.ancestry(source).take_while(|&at| at != above).map(|at| (at, chain)));
            stack[known..].reverse();
            for entry in &mut stack[known..] {
                let (position, step) = (entry.0, steps.to(entry.0));
                let is_alike =
                    types.of(position) == types.of(above) && self.from.kind_at(above).is_some_and(|it| !it.is_generic);
                chain = self.arrive(self.take(chain, step, is_alike || self.repeats(chain, step)), position);
                (entry.1, above) = (chain, position);
            }
            self.offer_from(source, chain, sink);
            next = Position(source.0 + 1);
        }
    }

    /// Offers a home to each join that `source`, which has `chain`, refers to.
    fn offer_from(&self, source: Position, chain: Chain, sink: &mut impl FnMut(Offer)) {
        let Sources { steps, types, type_totals, .. } = self.from;
        let references = self.joins.references_from(source);
        let count_of = |position| types.of(position).map_or(0, |id| type_totals[id.index()].count);
        for (index, &reference) in references.iter().enumerate() {
            references.get(index + AHEAD).inspect(|ahead| self.prefetch_best(ahead.target));
            let number = self.number(reference.target);
            let best = self.best[number].load(Relaxed);
            if best == SETTLED {
                continue;
            }
            let (step, links) = (&steps[reference.step()], self.joins.link_count(number));
            let is_link = reference.is_link() || self.repeats(chain, reference.step());
            let mut next = self.take(chain, reference.step(), is_link);
            // A root is a name for what it points at, unless it is the user's and the pointer is a library's.
            let is_own =
                chain.last_step.is_none() && !step.is_vague() && !(chain.is_users && step.has_librarys_field());
            next.doubt = next.doubt.saturating_add(u8::from(!(is_link || next.is_named || is_own)));
            let (peers, alike) = (count_of(source), count_of(reference.target));
            let has_many = references.len() as u64 * COVERAGE >= alike && references.len() as u64 >= COVERAGE;
            // Or the source is a member of a collection that has one such reference in each.
            let has_each = has_many || links > 0 && chain.is_member && peers >= COVERAGE && 2 * peers >= alike;
            // A pointer into a list may be only a cursor, so it waits until the list's own links have had their turn.
            let is_cursor = links > 0 && !is_link && !has_each;
            let form = match is_link {
                true => Form::Link,
                false if has_each || step.is_element() && !is_cursor => Form::Each,
                false => Form::Single,
            };
            let is_nameless = !step.is_field() && !step.is_element();
            let is_state = self.from.kind_at(reference.target).is_some_and(|kind| kind.is_users && kind.is_sole);
            let cost = Cost::new(next, is_state, form, if is_cursor { links } else { 0 }, is_nameless);
            if cost.beats(best) {
                sink(Offer { bid: Bid::new(reference, next), cost, is_cursor });
            }
        }
    }
}

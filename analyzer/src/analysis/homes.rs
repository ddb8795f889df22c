//! Gives each join one home: the reference to it for which there is the most evidence.
//!
//! It is one best-first search. The references from what has a home already compete by their [`Cost`], and the cheapest
//! gives its join a home, with all that the join dominates. It follows from this that a chain of homes has no cycle,
//! and that a variable which reaches many objects through one pointer into a web loses them to whatever is nearer to
//! each. The search visits only the joins, the objects that refer to them, and their dominators. No size changes.

use super::Sources;
use super::joins::{Joins, Reference};
use super::paths::Role;
use super::roots::Lifetime;
use super::steps::StepId;
use super::tree::Position;
use crate::graph::raw;
use std::collections::BTreeMap;

/// The doubt that a chain starts with if its root has no name.
const DOUBT_OF_REGION: u8 = 4;
/// The same if its root is a runtime's own, or no holder at all. Any chain from the program's variables should win.
const DOUBT_OF_RUNTIME: u8 = 24;
/// A source has a reference for each of its kind of target if it has one for each so many of them.
const COVERAGE: u64 = 16;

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
}

/// The best offer of a join that has its home. No other is less.
const SETTLED: u32 = 1;

struct Search<'a> {
    from: Sources<'a>,
    joins: &'a Joins,
    /// The cost of each join's best offer so far.
    best: Vec<u32>,
    /// The offers that wait, by cost. Millions of them have the same few.
    offers: BTreeMap<Cost, Vec<(&'a Reference, Chain)>>,
    /// The dominators of the object that is being visited, each with its chain.
    stack: Vec<(Position, Chain)>,
}

/// The home of each join. Each comes after the home of the join that its source lies below.
pub fn find(from: Sources, joins: &Joins) -> Vec<Reference> {
    let mut search = Search { from, joins, best: raw::zeroed(joins.count()), offers: BTreeMap::new(), stack: vec![] };
    let mut homes = Vec::with_capacity(joins.count());
    for &(head, _) in from.holders.heads().iter().filter(|&&(head, _)| joins.number(head).is_none()) {
        search.spread(head, search.start_at(head));
    }
    while let Some(mut cheapest) = search.offers.first_entry() {
        // An empty list goes only now, because along a linked list the next offer has the same cost.
        let Some((&home, chain)) = cheapest.get_mut().pop() else {
            cheapest.remove();
            continue;
        };
        let best = &mut search.best[joins.number(home.target).expect("a reference leads to a join")];
        if std::mem::replace(best, SETTLED) != SETTLED {
            homes.push(home);
            search.spread(home.target, search.arrive(chain, home.target));
        }
    }
    homes
}

impl<'a> Search<'a> {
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
        let has_others_field = step.has_librarys_field() || step.is_field() && !step.is_users();
        Chain {
            is_named: chain.is_named && !(has_others_field || step.is_vague() || step.is_guessed),
            is_member: step.container().is_some() || step.is_part && chain.is_member,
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

    /// Makes the offers of the node at `start`, which has `chain`, and of all that it dominates as far as the next joins.
    fn spread(&mut self, start: Position, chain: Chain) {
        let Sources { tree, steps, types, .. } = self.from;
        self.offer_from(start, chain);
        self.stack.clear();
        self.stack.push((start, chain));
        let (mut next, end) = (Position(start.0 + 1), tree.end(start));
        while let Some(source) = self.joins.next_stop(next..end) {
            if self.joins.number(source).is_some() {
                next = tree.end(source);
                continue;
            }
            while self.stack.pop_if(|(above, _)| !tree.is_below(source, *above)).is_some() {}
            let (known, (mut above, mut chain)) = (self.stack.len(), self.stack[self.stack.len() - 1]);
            self.stack.extend(tree.ancestry(source).take_while(|&at| at != above).map(|at| (at, chain)));
            self.stack[known..].reverse();
            for index in known..self.stack.len() {
                let (position, step) = (self.stack[index].0, steps.to(self.stack[index].0));
                let is_alike =
                    types.of(position) == types.of(above) && self.from.kind_at(above).is_some_and(|it| !it.is_generic);
                chain = self.arrive(self.take(chain, step, is_alike || self.repeats(chain, step)), position);
                (self.stack[index].1, above) = (chain, position);
            }
            self.offer_from(source, chain);
            next = Position(source.0 + 1);
        }
    }

    /// Offers a home to each join that `source`, which has `chain`, refers to.
    fn offer_from(&mut self, source: Position, chain: Chain) {
        let Sources { tree, steps, types, type_totals, .. } = self.from;
        let references = self.joins.references_from(source, tree.node(source));
        // The last offer of one cost is taken first.
        for reference in references.iter().rev() {
            let number = self.joins.number(reference.target).expect("a reference leads to a join");
            if self.best[number] == SETTLED {
                continue;
            }
            let (step, links) = (&steps[reference.step], self.joins.link_count(number));
            let is_link = reference.is_link || self.repeats(chain, reference.step);
            let mut next = self.take(chain, reference.step, is_link);
            // A root is a name for what it points at, unless it is the user's and the pointer is a library's.
            let is_own =
                chain.last_step.is_none() && !step.is_vague() && !(chain.is_users && step.has_librarys_field());
            next.doubt = next.doubt.saturating_add(u8::from(!(is_link || next.is_named || is_own)));
            let [peers, alike] =
                [source, reference.target].map(|at| types.of(at).map_or(0, |id| type_totals[id.index()].count));
            let has_many = references.len() as u64 * COVERAGE >= alike && references.len() as u64 >= COVERAGE;
            // Or the source is a member of a collection that has one such reference in each.
            let has_each = has_many || links > 0 && chain.is_member && peers >= COVERAGE && 2 * peers >= alike;
            // A pointer into a list may be only a cursor, so it waits until the list's own links have had their turn.
            let is_cursor = links > 0 && !is_link && !has_each;
            let form = match is_link {
                true => Form::Link,
                false if has_each || step.container().is_some() && !is_cursor => Form::Each,
                false => Form::Single,
            };
            let is_nameless = !step.is_field() && step.container().is_none();
            let is_state = self.from.kind_at(reference.target).is_some_and(|kind| kind.is_users && kind.is_sole);
            let cost = Cost::new(next, is_state, form, if is_cursor { links } else { 0 }, is_nameless);
            if self.best[number] == 0 || cost.0 < self.best[number] {
                self.best[number] = cost.0;
                self.offers.entry(cost).or_default().push((reference, next));
            }
        }
    }
}

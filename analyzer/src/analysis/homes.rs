//! Gives each shared object one home: the reference to it that its programmer would name.
//!
//! It is a best-first search over the [`Joins`]. Whenever objects have been placed, their references to joins become
//! [`Claim`]s, and the best claim that is left places its join with all that the join dominates. No retained size changes.

use super::joins::{Joins, Reference};
use super::path_builder::{Detail, PathBuilder, Sources};
use super::paths::{FrameId, Paths, Subject, Tenure};
use super::steps::StepId;
use super::tree::Position;
use super::types::{Role, TypeId};
use crate::graph::{BitSet, OrderedMap};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How many dominators above a reference are searched for the object that it is a field of.
const OWNER_DEPTH: usize = 8;
/// From this distance between two ids on, it says nothing that one is nearer than another.
const FAR: u64 = 1 << 16;
/// A path with one in so many of a type's objects is a main place for them.
const MAIN_SHARE: u64 = 10;

/// The kinds of home, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Rank {
    /// One of the user's global variables.
    Variable,
    /// A library's global, for an object of a library. A scheduler is not the socket's that has a handle to it.
    LibraryGlobal,
    /// A field below a global variable.
    GlobalField,
    /// A variable that lasts, or a field below one.
    LastingField,
    /// The object's own name, if it is the only one of its type: the state of a service, which all its tasks hold.
    SoleObject,
    /// The same if another such object refers to it, and so should have its turn first.
    HeldSoleObject,
    /// A task's own name, if there is one such task. A channel's receiver usually is one, and its senders are many.
    SoleTask,
    /// A library's structure in a field that lasts.
    InLastingField,
    /// A variable of a task, or a field below one.
    TaskField,
    /// A variable of a thread that has a job of its own, or a field below one.
    ThreadField,
    /// A variable that may be gone by the next dump, or a field below one.
    PassingField,
    /// A task's own name. This and the next outrank a task's timer, which is linked to those of other tasks.
    Task,
    /// A structure below a library's global, for a library's object that none of the user's fields refers to.
    LibraryStructure,
    /// A library's structure in a field that may not last.
    InPassingField,
    /// A library's structure in a local variable, such as a runtime.
    InVariable,
    /// A library's structure in a field of an object that is itself in such a runtime. A socket has a way back to it.
    InTenantsField,
    /// A path with nothing of the user's on it.
    Library,
}

/// How good a home is. The least claim wins; its fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Claim {
    rank: Rank,
    /// Whether the reference is a single pointer into a list or a tree. It may be only a cursor, so it waits until the
    /// structure's own links have had their turn.
    is_into_structure: bool,
    /// Whether the source is one of many of its type, like a request.
    is_from_many: bool,
    /// It is false for a link between objects that are at a main place for their type. So a hash table keeps the objects
    /// in its chains, though the ends of a list lead to them too.
    is_aside: bool,
    /// For a pointer into a structure, how many kinds of link lead to its target. The ends of a list have the fewest.
    link_kinds: u8,
    /// For the only object of its type, how far its id is from the source's. An owner is made along with what it owns,
    /// and a borrower at any time.
    distance: u64,
    depth: u32,
    /// The source's frame. It makes the objects of one path all choose the same home.
    frame: Option<FrameId>,
    /// Whether the step is neither a field nor an element. V8 holds a global both by its name and by a cell's `(value)`.
    is_nameless: bool,
}

/// A place where a join could go.
#[derive(Clone, Copy)]
enum Home {
    /// Below the source of the reference that has this index.
    Below(u32),
    /// At the start of a path.
    Start(Position, TypeId),
}

/// The homes that wait for their turn. Millions of them have the same few claims, so they are kept by claim.
#[derive(Default)]
struct Queue {
    homes: FxHashMap<Claim, Vec<Home>>,
    /// Each key of `homes`, once.
    claims: BinaryHeap<Reverse<Claim>>,
}

impl Queue {
    fn push(&mut self, claim: Claim, home: Home) {
        let add_claim = || {
            self.claims.push(Reverse(claim));
            Vec::new()
        };
        self.homes.entry(claim).or_insert_with(add_claim).push(home);
    }

    /// Takes the latest of the homes that have the best claim.
    fn pop(&mut self) -> Option<Home> {
        loop {
            let &Reverse(best) = self.claims.peek()?;
            // An empty list goes only now, because along a linked list the next push has the same claim.
            if let Some(home) = self.homes.get_mut(&best).and_then(Vec::pop) {
                return Some(home);
            }
            self.homes.remove(&best);
            self.claims.pop();
        }
    }
}

/// The paths of a heap as reports show them: from the user's source on, and with each shared object at its home.
pub fn find(from: Sources, joins: &Joins) -> Paths {
    let mut search = Search {
        from,
        joins,
        builder: PathBuilder::new(from, Detail::UsersSource),
        claims: Queue::default(),
        in_fields: targets_of_fields(from, joins),
        placed: BitSet::new(from.tree.len()),
        fresh: Vec::new(),
    };
    for &(head, holder) in from.holders.heads().iter().filter(|&&(head, _)| !joins.contains(head)) {
        search.builder.place_head(head, holder);
        search.spread(head);
    }
    search.offer_own_names();
    // Every join is reachable, so each gets a claim in the end.
    while let Some(home) = search.claims.pop() {
        search.settle(home);
    }
    search.builder.finish()
}

/// The joins that one of the user's fields refers to.
fn targets_of_fields(from: Sources, joins: &Joins) -> BitSet {
    let mut targets = BitSet::new(from.tree.len());
    for reference in joins.references() {
        targets.insert_if(reference.target.0, from.steps.declarer(reference.step).is_some() && !reference.is_link);
    }
    targets
}

struct Search<'a> {
    from: Sources<'a>,
    joins: &'a Joins,
    builder: PathBuilder<'a>,
    claims: Queue,
    /// The result of [`targets_of_fields`].
    in_fields: BitSet,
    /// The joins that have a home.
    placed: BitSet,
    /// The indexes of the references whose sources have just been placed.
    fresh: Vec<usize>,
}

impl Search<'_> {
    /// Places a join at `home`, unless it has a better one already.
    fn settle(&mut self, home: Home) {
        match home {
            Home::Below(index) => {
                let reference @ Reference { source, target, step, .. } = self.joins.references()[index as usize];
                if !self.placed.insert(target.0) {
                    return self.note_sharer(reference);
                }
                self.builder.place_shared(source, step, target);
                self.spread(target);
            }
            Home::Start(position, type_id) if self.placed.insert(position.0) => {
                self.builder.place_at_start(position, type_id);
                self.spread(position);
            }
            Home::Start(..) => {}
        }
    }

    /// Places what the placed node at `start` dominates, as far as the next joins, and makes the claims of all that.
    fn spread(&mut self, start: Position) {
        let (joins, mut fresh) = (self.joins, std::mem::take(&mut self.fresh));
        fresh.extend(joins.references_from(start));
        self.builder.place_descendants(start, |position| {
            let enters = !joins.contains(position);
            fresh.extend(if enters { joins.references_from(position) } else { 0..0 });
            enters
        });
        for index in fresh.drain(..) {
            let reference = joins.references()[index];
            if self.placed.contains(reference.target.0) {
                self.note_sharer(reference);
            } else {
                let claim = self.claim_of(reference);
                self.claims.push(claim, Home::Below(index as u32));
            }
        }
        self.fresh = fresh;
    }

    fn claim_of(&self, reference: Reference) -> Claim {
        let Sources { nodes, tree, types, steps, .. } = self.from;
        let frame = self.builder.paths().frame_of(reference.source);
        let [source_type, target_type] = [reference.source, reference.target].map(|position| types.of(position));
        let id = |position| nodes.objects.ids.get(tree.node(position));
        let has_distance = source_type.is_some() && target_type.is_some_and(|type_id| self.from.is_sole(type_id));
        let (rank, link_kinds) = (self.rank_of(reference), self.link_kinds(reference));
        // A root's own parts, such as the global object of a realm, are one of a kind whatever their type.
        let is_from_root = matches!(self.builder.paths()[frame].subject, Subject::Holder(_));
        let is_roots_part = is_from_root && rank == Rank::GlobalField && reference.step == StepId::INTERNAL;
        let rank = if is_roots_part { Rank::Variable } else { rank };
        let is_main_place = |type_id: TypeId| {
            self.builder.paths()[frame].count * MAIN_SHARE >= self.from.type_totals[type_id.index()].count
        };
        Claim {
            rank: if link_kinds > 0 { rank.max(Rank::GlobalField) } else { rank },
            is_into_structure: link_kinds > 0,
            link_kinds,
            is_from_many: !is_from_root && source_type.is_some_and(|type_id| !self.from.is_sole(type_id)),
            is_aside: !(reference.is_recursive && source_type.is_some_and(is_main_place)),
            distance: if has_distance { id(reference.source).abs_diff(id(reference.target)).min(FAR) } else { 0 },
            depth: self.builder.paths()[frame].depth,
            frame: Some(frame),
            is_nameless: !steps.is_field(reference.step) && !steps.has_elements(reference.step),
        }
    }

    /// How many kinds of link lead to the target of `reference`, if that is a single pointer into a list or a tree.
    fn link_kinds(&self, Reference { target, step, is_recursive, .. }: Reference) -> u8 {
        let kinds = self.joins.link_kinds(target);
        if kinds == 0 || is_recursive || self.from.steps.has_elements(step) { 0 } else { kinds }
    }

    /// Whether the user would call `reference` by a name: it is a variable, a field, or an element of their container.
    fn is_named(&self, Reference { source, step, is_link, .. }: Reference) -> bool {
        let (Sources { types, steps, .. }, paths) = (self.from, self.builder.paths());
        let is_element = || !paths[paths.frame_of(source)].is_in_library() && steps.folded(step) != StepId::LIBRARY;
        !is_link && (types.of(source).is_none() || steps.declarer(step).is_some() || is_element())
    }

    /// Records a `reference` that has lost its claim, if it is worth a remark.
    fn note_sharer(&mut self, reference: Reference) {
        if self.is_named(reference) {
            self.builder.note_sharer(reference.source, reference.target);
        }
    }

    /// The kind of home that `reference` would be. Its source has been placed.
    fn rank_of(&self, reference: Reference) -> Rank {
        let (Sources { types, steps, .. }, paths) = (self.from, self.builder.paths());
        let frame = paths.frame_of(reference.source);
        let (standing, is_named) = (paths[frame].standing, self.is_named(reference));
        let (is_root, is_field) = (types.of(reference.source).is_none(), steps.declarer(reference.step).is_some());
        if !standing.is_users && !is_field {
            let is_librarys = types.of(reference.target).is_some_and(|id| types[id].role == Role::Library);
            return match is_librarys && paths[paths.top_of(frame)].standing.tenure == Tenure::Global {
                true if is_root => Rank::LibraryGlobal,
                true if !self.in_fields.contains(reference.target.0) => Rank::LibraryStructure,
                _ => Rank::Library,
            };
        }
        match standing.tenure {
            Tenure::Global if is_named && is_root && !is_field => Rank::Variable,
            Tenure::Global if is_named => Rank::GlobalField,
            Tenure::Lasting if is_named => Rank::LastingField,
            Tenure::Task if is_named => Rank::TaskField,
            Tenure::OwnThread if is_named => Rank::ThreadField,
            Tenure::Passing if is_named => Rank::PassingField,
            _ if !standing.has_field => Rank::InVariable,
            _ if standing.is_tenant => Rank::InTenantsField,
            Tenure::Global | Tenure::Lasting => Rank::InLastingField,
            Tenure::Task | Tenure::OwnThread | Tenure::Passing => Rank::InPassingField,
        }
    }

    /// Makes the claims of the joins that could go by their own name: tasks, and the only objects of the user's types.
    fn offer_own_names(&mut self) {
        let Sources { tree, types, .. } = self.from;
        let is_sole_object = |position: Position| {
            let is_sole = |id: TypeId| types[id].role == Role::Data && self.from.is_sole(id);
            self.joins.contains(position) && types.of(position).is_some_and(is_sole)
        };
        let mut ranks = OrderedMap::<Position, (Rank, TypeId)>::default();
        for &Reference { source, target, .. } in self.joins.references() {
            let Some(type_id) = types.of(target) else { continue };
            let rank = match (types[type_id].role, self.from.is_sole(type_id)) {
                (Role::Task, true) => Rank::SoleTask,
                (Role::Task, false) => Rank::Task,
                (Role::Data, true) if tree.ancestry(source).take(OWNER_DEPTH).any(is_sole_object) => {
                    Rank::HeldSoleObject
                }
                (Role::Data, true) => Rank::SoleObject,
                _ => continue,
            };
            let (known, _) = ranks.entry(target).or_insert((rank, type_id));
            *known = rank.max(*known);
        }
        for (position, (rank, type_id)) in ranks {
            // Of objects that refer to each other, the one with the lowest id is likely to have been made first.
            let id = || self.from.nodes.objects.ids.get(tree.node(position));
            let distance = if rank == Rank::HeldSoleObject { id() } else { 0 };
            let claim = Claim {
                rank,
                is_into_structure: false,
                is_from_many: false,
                is_aside: true,
                link_kinds: 0,
                distance,
                depth: 0,
                frame: None,
                is_nameless: false,
            };
            self.claims.push(claim, Home::Start(position, type_id));
        }
    }
}

//! Gives each object its path.
//!
//! Making a new path is serial, and rare. So tasks place the objects whose way is known, in waves, and leave the others
//! to be placed after the wave, in order. The paths come out as they would from one thread.

use super::ways::{Key, Tally, Way, Ways};
use super::{Placement, add_up, large_bytes};
use crate::analysis::Sources;
use crate::analysis::holders::{HolderId, HolderKind, UNREACHABLE};
use crate::analysis::joins::{AHEAD, Joins, Reference};
use crate::analysis::path_builder::PathBuilder;
use crate::analysis::paths::{Figures, Kind, Path, PathId, Paths, Role};
use crate::analysis::steps::{StepId, Traits};
use crate::analysis::tree::Position;
use crate::graph::{BATCH, CompactFill, raw};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Past this many paths, objects get a new one only once they have added up to much. The rest count as other types.
const ENOUGH_PATHS: usize = 200_000;
/// They do from this depth on too, whatever they add up to.
const MAX_DEPTH: usize = 100;
/// An object of a generic type with more edges than this is taken for a dictionary.
pub const DICTIONARY_EDGES: usize = 128;
/// So many positions make one task, or so many joins. A wave has up to so many tasks.
const POSITIONS_PER_TASK: u32 = 1 << 14;
const JOINS_PER_TASK: usize = 1 << 11;
const TASKS_PER_WAVE: usize = 32;
/// So many positions before each wave are placed by one thread, which finds the ways that the wave will need.
const SCOUTED: u32 = 1 << 10;

/// An object that is to be placed where `step` leads from `source`.
#[derive(Clone, Copy)]
struct Arrival {
    position: Position,
    source: Position,
    step: StepId,
    is_join: bool,
}

impl From<&Reference> for Arrival {
    #[inline]
    fn from(home: &Reference) -> Self {
        Self { position: home.target, source: home.source, step: home.step(), is_join: true }
    }
}

/// What all tasks share.
#[derive(Clone, Copy)]
struct Shared<'a> {
    from: Sources<'a>,
    /// The objects that are not placed below their dominator, if any.
    joins: Option<&'a Joins>,
    /// The path of each position that has been placed.
    by_position: &'a [AtomicU32],
}

/// What places objects: one of the tasks, or the [`Placer`] itself.
trait Places<'a> {
    fn parts(&mut self) -> (&Shared<'a>, &mut Ways);

    /// Deals with an object whose `key` has no way yet. Returns whether it is placed, so that what it dominates can be.
    fn place_first(&mut self, key: Key, arrival: Arrival) -> bool;

    /// Places one object, and returns whether what it dominates can be.
    #[inline(always)]
    fn place(&mut self, arrival: Arrival) -> bool {
        let (shared, ways) = self.parts();
        let key = shared.key(arrival);
        let Some(index) = ways.find(key) else { return self.place_first(key, arrival) };
        shared.count(&mut ways.list[index], arrival);
        true
    }

    /// Places the subtrees that start in `range`, as far as they lie in it. Returns the position at which to go on.
    #[inline]
    fn place_range(&mut self, Range { start: mut next, end }: Range<Position>) -> Position {
        let shared = *self.parts().0;
        while next < end {
            let is_placed = !shared.is_skipped(next) && self.place(shared.below_dominator(next));
            next = if is_placed { Position(next.0 + 1) } else { shared.from.tree.end(next) };
        }
        next
    }
}

impl Shared<'_> {
    #[inline]
    fn is_skipped(&self, position: Position) -> bool {
        self.joins.is_some_and(|joins| joins.contains(position))
    }

    #[inline]
    fn below_dominator(&self, position: Position) -> Arrival {
        Arrival {
            position,
            source: self.from.tree.parent(position),
            step: self.from.steps.to(position),
            is_join: false,
        }
    }

    #[inline]
    fn set(&self, position: Position, id: PathId) {
        self.by_position[position.index()].store(id.0, Relaxed);
    }

    #[inline(always)]
    fn key(&self, arrival @ Arrival { position, source, step, .. }: Arrival) -> Key {
        let Traits { is_part, is_field, .. } = self.from.steps.traits(step);
        let type_id = self.from.types.of(position).expect("only the children of the top can be other than objects");
        let is_key = (is_field & self.from.wide_nodes.contains(source.0)) && self.is_key(arrival);
        Key {
            parent: PathId(self.by_position[source.index()].load(Relaxed)),
            step: if is_key { StepId::ANY_KEY } else { step },
            type_id: if is_part { Key::PART } else { type_id },
        }
    }

    /// Whether a field of a wide node is one of the keys of a dictionary, which are many and mean little.
    fn is_key(&self, Arrival { position, source, .. }: Arrival) -> bool {
        let tree = self.from.tree;
        (tree.descendant_count(source) >= DICTIONARY_EDGES || tree.parent(position) != source)
            && self.from.kind_at(source).is_some_and(|kind| kind.is_generic)
            && tree.retained(position) < tree.retained(tree.parent(position)) / 32
    }

    /// Sends an object along `way`.
    #[inline(always)]
    fn count(&self, Way { target, tally, .. }: &mut Way, Arrival { position, source, step, is_join }: Arrival) {
        let Sources { tree, steps, types, .. } = self.from;
        let (retained, shallow) = (tree.retained(position), tree.shallow(position));
        tally.objects += 1;
        tally.holders += u32::from(std::mem::replace(&mut tally.last_source, source) != source);
        tally.guessed += u32::from(steps.traits(step).is_guessed);
        tally.joins += u32::from(is_join);
        tally.inferred += u32::from(types.is_inferred(position));
        tally.bytes += shallow;
        (tally.largest, tally.widest) = (tally.largest.max(retained), tally.widest.max(shallow));
        self.set(position, *target);
    }

    /// Starts loading what is needed to place the join that has this `home`.
    #[inline]
    fn prefetch(&self, home: &Reference) {
        [home.source, home.target].iter().for_each(|at| raw::prefetch(self.by_position, at.index()));
        self.from.types.prefetch(home.target);
        self.from.tree.prefetch_sizes(home.target);
    }
}

/// One task of a wave.
struct Task<'a> {
    shared: Shared<'a>,
    known: &'a Ways,
    /// Copies of the known ways that the task has met, with tallies of its own.
    ways: Ways,
    /// The objects that it has left to the placer, each with all that it dominates.
    left: Vec<Arrival>,
}

impl<'a> Places<'a> for Task<'a> {
    #[inline(always)]
    fn parts(&mut self) -> (&Shared<'a>, &mut Ways) {
        (&self.shared, &mut self.ways)
    }

    #[cold]
    fn place_first(&mut self, key: Key, arrival: Arrival) -> bool {
        let Some(&way) = self.known.get(key) else {
            self.left.push(arrival);
            return false;
        };
        let index = self.ways.add(Way { tally: Tally::new(arrival.source), ..way });
        self.shared.count(&mut self.ways.list[index], arrival);
        true
    }
}

/// The paths of a heap while they are made. Each object must be placed once, and after what holds it.
pub struct Placer<'a> {
    shared: Shared<'a>,
    builder: PathBuilder,
    ways: Ways,
    /// The ways of the objects that count as other types, each with what those have retained so far.
    overflows: FxHashMap<Key, (PathId, bool, u64)>,
    other_types: Arc<Kind>,
}

impl<'a> Places<'a> for Placer<'a> {
    #[inline(always)]
    fn parts(&mut self) -> (&Shared<'a>, &mut Ways) {
        (&self.shared, &mut self.ways)
    }

    #[cold]
    fn place_first(&mut self, key: Key, arrival: Arrival) -> bool {
        let (target, is_entry, has_room) = match key.type_id {
            Key::PART => (key.parent, false, true),
            _ => self.find_path(key, self.shared.from.tree.retained(arrival.position)),
        };
        let mut way = Way { key, target, is_entry, tally: Tally::new(arrival.source) };
        self.shared.count(&mut way, arrival);
        if has_room {
            _ = self.ways.add(way)
        } else {
            self.add_to_path(&way)
        }
        true
    }
}

impl<'a> Placer<'a> {
    /// Has `work` place all objects, and returns their paths. Below a dominator, the `joins` are left out.
    pub fn run(from: Sources, joins: Option<&Joins>, work: impl FnOnce(&mut Placer)) -> (Paths, Placement) {
        let mut first_ids = raw::zeroed(from.tree.len());
        let mut placer = Placer {
            shared: Shared { from, joins, by_position: raw::atomic_u32(&mut first_ids) },
            builder: PathBuilder::default(),
            ways: Ways::default(),
            overflows: FxHashMap::default(),
            other_types: Arc::new(Kind { name: "(other types)".into(), is_generic: true, ..Kind::default() }),
        };
        work(&mut placer);
        std::mem::take(&mut placer.ways.list).iter().for_each(|way| placer.add_to_path(way));
        placer.add_fills();
        // This folds the paths that were made before their recursion was known.
        let mut folded = PathBuilder::for_trees([placer.builder.paths()]);
        let ids = folded.add_tree(placer.builder.paths(), 0, |path| path.own);
        (folded.finish(), Placement { first_ids, ids })
    }

    /// Places a child of the dominator tree's top, which belongs to `holder`, and what it dominates.
    pub fn place_head(&mut self, head: Position, holder: HolderId) {
        let shared @ Shared { from: Sources { nodes, tree, holders, roots, steps, types, .. }, .. } = self.shared;
        let mut top =
            |name: &str, role| self.builder.top(&Arc::new(Kind { name: name.into(), role, ..Kind::default() }));
        let id = match holders[holder].kind {
            HolderKind::Root { index, .. } => self.builder.top(&roots[index]),
            HolderKind::Shared(_) => top(&holders[holder].name, Role::Shared),
            HolderKind::Unreachable => {
                let mut tops = [None; 2];
                for entry in tree.children(head).filter(|&entry| !shared.is_skipped(entry)) {
                    let is_garbage = nodes.is_collected(tree.node(entry));
                    let role = if is_garbage { Role::Garbage } else { Role::Leaked };
                    let kind = || Arc::new(Kind { name: UNREACHABLE.into(), role, ..Kind::default() });
                    shared.set(head, *tops[usize::from(is_garbage)].get_or_insert_with(|| self.builder.top(&kind())));
                    self.place_subtree(shared.below_dominator(entry));
                }
                return;
            }
        };
        if types.of(head).is_some() {
            shared.set(Position::TOP, id);
            return self.place_subtree(shared.below_dominator(head));
        }
        shared.set(head, id);
        let Path { own, kind, .. } = self.builder.path_mut(id);
        let mut add = |at| own.add(&Figures { count: 1, entries: 1, largest: tree.retained(at), ..<_>::default() });
        if kind.role == Role::Tasks {
            tree.children(head).filter(|&at| !steps.is_indirect(at)).for_each(add)
        } else {
            add(head)
        }
        own.holders = 1;
        self.place_descendants(head);
    }

    /// Places the joins that have these `homes`, and what they dominate. The sources must all have been placed.
    pub fn place_round(&mut self, homes: &[Reference]) {
        let (shared, tree) = (self.shared, self.shared.from.tree);
        let (scouted, rest) = homes.split_at(homes.len().min(JOINS_PER_TASK));
        for (index, home) in scouted.iter().enumerate() {
            homes.get(index + 2 * AHEAD).inspect(|ahead| shared.prefetch(ahead));
            self.place_subtree(home.into());
        }
        for wave in rest.chunks(JOINS_PER_TASK * TASKS_PER_WAVE) {
            self.run_wave(wave.par_chunks(JOINS_PER_TASK), |task, homes| {
                for (index, home) in homes.iter().enumerate() {
                    homes.get(index + 2 * AHEAD).inspect(|ahead| shared.prefetch(ahead));
                    if tree.descendant_count(home.target) > POSITIONS_PER_TASK as usize {
                        task.left.push(home.into());
                    } else if task.place(home.into()) {
                        task.place_range(Position(home.target.0 + 1)..tree.end(home.target));
                    }
                }
            });
        }
    }

    /// Places an object, and what it dominates.
    #[inline]
    fn place_subtree(&mut self, arrival: Arrival) {
        self.place(arrival);
        self.place_descendants(arrival.position);
    }

    /// Places what `above` dominates, each below its dominator.
    #[inline]
    fn place_descendants(&mut self, above: Position) {
        let (mut next, end) = (Position(above.0 + 1), self.shared.from.tree.end(above));
        while end.0 - next.0 > 2 * POSITIONS_PER_TASK {
            next = self.place_range(next..Position(next.0 + SCOUTED));
            let ranges = self.plan_wave(next..end);
            next = ranges.last().map_or(next, |range| range.end);
            self.run_wave(ranges.into_par_iter(), |task, range| _ = task.place_range(range));
        }
        self.place_range(next..end);
    }

    /// Splits the start of `range` among tasks, and gives a path to the dominators of where each of them starts.
    ///
    /// So a subtree that a task leaves to the placer lies wholly within its range.
    fn plan_wave(&mut self, Range { mut start, end }: Range<Position>) -> Vec<Range<Position>> {
        let (shared, tree) = (self.shared, self.shared.from.tree);
        let (mut ranges, mut dominators) = (Vec::new(), Vec::new());
        while start < end && ranges.len() < TASKS_PER_WAVE {
            let mut stop = end.min(Position(start.0 + POSITIONS_PER_TASK));
            if stop < end {
                dominators.extend(tree.ancestry(stop).skip(1).take_while(|&above| above >= start));
            }
            for above in dominators.drain(..).rev() {
                if shared.is_skipped(above) {
                    stop = tree.end(above);
                    break;
                }
                let Some(index) = self.ways.find(shared.key(shared.below_dominator(above))) else {
                    ranges.push(start..above);
                    return ranges;
                };
                shared.set(above, self.ways.list[index].target);
            }
            ranges.push(std::mem::replace(&mut start, stop)..stop);
        }
        ranges
    }

    /// Has a task do the `work` for each of the `pieces`, and then places what those have left.
    fn run_wave<T>(&mut self, pieces: impl IndexedParallelIterator<Item = T>, work: impl Fn(&mut Task, T) + Sync) {
        let run = |piece| {
            let mut task = Task { shared: self.shared, known: &self.ways, ways: Ways::default(), left: Vec::new() };
            work(&mut task, piece);
            (task.ways.list, task.left)
        };
        let (ways, left): (Vec<_>, Vec<_>) = pieces.with_max_len(1).map(run).unzip();
        for way in ways.iter().flatten() {
            let index = self.ways.find(way.key).expect("a task has only known ways");
            self.ways.list[index].tally.add(&way.tally);
        }
        left.into_iter().flatten().for_each(|arrival| self.place_subtree(arrival));
    }

    /// The path for an object of a new `key` that retains so many `bytes`, whether it is an entry, and whether there is room.
    fn find_path(&mut self, key @ Key { parent, step, type_id }: Key, bytes: u64) -> (PathId, bool, bool) {
        let (paths, from @ Sources { steps, kinds, .. }) = (self.builder.paths(), self.shared.from);
        let earlier = self.overflows.get(&key).copied();
        let bytes = bytes + earlier.map_or(0, |(.., bytes)| bytes);
        let has_room = (paths.iter().len() < ENOUGH_PATHS || bytes >= large_bytes(from))
            && paths.ancestry(parent).nth(MAX_DEPTH).is_none();
        let (target, is_entry) = match earlier {
            _ if has_room => self.builder.follow(parent, &steps[step], &kinds[type_id.index()]),
            Some((target, is_entry, _)) => (target, is_entry),
            None if Arc::ptr_eq(&paths[parent].kind, &self.other_types) => (parent, false),
            None => self.builder.follow(parent, &steps[StepId::LEFT_OUT], &self.other_types),
        };
        match has_room {
            true => _ = self.builder.path_mut(target).type_id.get_or_insert(type_id),
            false => _ = self.overflows.insert(key, (target, is_entry, bytes)),
        }
        (target, is_entry, has_room)
    }

    /// Adds the objects that have taken `way` to its path.
    fn add_to_path(&mut self, &Way { key, target, is_entry, tally }: &Way) {
        let Tally { bytes, largest, widest, .. } = tally;
        let [objects, joins, inferred] = [tally.objects, tally.joins, tally.inferred].map(u64::from);
        let [entries, holders, guessed] =
            [tally.objects, tally.holders, tally.guessed].map(|it| u64::from(it * u32::from(is_entry)));
        let of_part = Figures { objects, bytes, joins, ..Figures::default() };
        self.builder.path_mut(target).own.add(&match key.type_id {
            Key::PART => of_part,
            _ => Figures { count: objects, entries, holders, guessed, inferred, largest, widest, ..of_part },
        });
    }

    /// Adds what is known of containers.
    fn add_fills(&mut self) {
        let Shared { from: Sources { nodes, tree, .. }, by_position, .. } = self.shared;
        let entry = |&fill: &CompactFill| {
            let id = PathId(by_position[tree.position(fill.node).index()].load(Relaxed));
            let spare = nodes.spare_bytes(fill);
            Some((id, [fill.length.into(), spare, (spare > 0).into()]))
        };
        for (id, [items, spare, with_spare]) in add_up(nodes.objects.fills.par_chunks(BATCH), usize::MAX, entry) {
            self.builder.path_mut(id).own.add(&Figures { items, spare, with_spare, ..Figures::default() });
        }
    }
}

//! Sorts the objects of a heap into [`Paths`], one subtree of the dominator tree at a time.

use super::Sources;
use super::holders::{HolderId, HolderKind, UNREACHABLE};
use super::joins::{AHEAD, Joins, Reference};
use super::path_builder::PathBuilder;
use super::paths::{CrossReference, Domination, Figures, Kind, Path, PathId, Paths, Role};
use super::steps::StepId;
use super::tree::{Position, Tree};
use super::types::TypeId;
use crate::graph::{BATCH, BitSet, Edges, batches, raw};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::sync::Arc;

/// Past this many paths, objects get a new one only once they have added up to much. The rest count as other types.
const ENOUGH_PATHS: usize = 200_000;
/// They do from this depth on too, whatever they add up to.
const MAX_DEPTH: usize = 100;
/// Objects are much if they have one part in so many of the heap. Only such paths keep their cross references.
const LARGE_SHARE: u64 = 10_000;
/// An object of a generic type with more edges than this is taken for a dictionary.
const DICTIONARY_EDGES: usize = 128;
/// One batch of nodes adds at most so many different cross references. More of them are a web, and explain nothing.
const MOST_CROSS_REFERENCES: usize = 1 << 14;

/// The positions of the nodes that have enough edges to be a dictionary.
pub fn find_wide_nodes<Labels: Sync>(edges: &Edges<Labels>, tree: &Tree<()>) -> BitSet {
    let mut positions = BitSet::new(tree.len());
    let (shared, nodes) = (positions.shared(), batches(edges.node_count()).into_par_iter().flatten_iter());
    nodes.filter(|&node| edges.of(node).len() > DICTIONARY_EDGES).for_each(|it| _ = shared.insert(tree.position(it).0));
    positions
}

/// The path of each position of a dominator tree.
pub struct Placement {
    /// By position, the id that its path had before recursion was folded.
    first_ids: Vec<u32>,
    /// For each of those, the final one.
    ids: Vec<PathId>,
}

impl Placement {
    /// The path that the object or the root at `position` counts towards.
    #[inline]
    pub fn of(&self, position: Position) -> PathId {
        self.ids[self.first_ids[position.index()] as usize]
    }
}

/// The paths that reports show, on which each join is below the source of its home.
pub fn by_homes(from: Sources, joins: &Joins, homes: &[Reference]) -> (Paths, Placement) {
    let mut placer = Placer::new(from);
    let is_join = |position| joins.number(position).is_some();
    let mut top_of_holder = FxHashMap::default();
    for &(head, holder) in from.holders.heads().iter().filter(|&&(head, _)| !is_join(head)) {
        top_of_holder.insert(holder, head);
        placer.place_head(head, holder, is_join);
    }
    for (index, home) in homes.iter().enumerate() {
        homes.get(index + 2 * AHEAD).inspect(|ahead| placer.prefetch(ahead));
        let id = placer.place(home.target, home.source, home.step());
        placer.builder.path_mut(id).own.joins += 1;
        placer.place_descendants(home.target, is_join);
    }
    let (mut paths, placement) = placer.finish();
    let domination = |home: &Reference| {
        // What a root shares only with its engine counts as that root's.
        let dominator = match from.tree.parent(home.target) {
            Position::TOP => top_of_holder.get(&from.holders.of(home.target)).copied(),
            dominator => Some(dominator),
        };
        let key = (placement.of(home.target), dominator.map(|at| placement.of(at)), from.steps[home.step()].is_part);
        Some((key, from.tree.retained(home.target).max(1)))
    };
    let dominations = add_up(homes.par_chunks(BATCH), usize::MAX, domination);
    paths.dominations = dominations
        .map(|((path, dominator, are_parts), bytes)| Domination { path, dominator, are_parts, bytes })
        .collect();
    paths.cross_references = cross_references(from, joins, &paths, &placement);
    (paths, placement)
}

/// The paths of the dominator tree itself, on which each holder has exactly what it retains.
pub fn by_dominators(from: Sources) -> (Paths, Placement) {
    let mut placer = Placer::new(from);
    from.holders.heads().iter().for_each(|&(head, holder)| placer.place_head(head, holder, |_| false));
    placer.finish()
}

/// The references to joins that are not the step of their path, added up by path.
fn cross_references(from: Sources, joins: &Joins, paths: &Paths, placement: &Placement) -> Vec<CrossReference> {
    let is_large = Vec::from_iter(paths.iter().map(|(_, path)| path.bytes >= large_bytes(from)));
    let count = |reference: &Reference| {
        let (source, target) = (placement.of(reference.source), placement.of(reference.target));
        (source != target && is_large[target.index()]).then_some(((source, reference.step(), target), 1))
    };
    let added = add_up(joins.references().par_iter().map(Vec::as_slice), MOST_CROSS_REFERENCES, count).map(
        |((source, step, target), count)| CrossReference { source, step: from.steps[step].clone(), target, count },
    );
    let is_own_step =
        |it: &CrossReference| paths[it.target].parent == Some(it.source) && paths[it.target].step.name == it.step.name;
    added.filter(|it| !is_own_step(it)).collect()
}

/// The sum of the amounts that `entry` gives for each key, over all `pieces` of references, in the order of the keys.
///
/// Only so many `keys` of each piece count, from its end on, which is where the references from roots are.
fn add_up<'a, Key: Copy + Ord + Hash + Send>(
    pieces: impl ParallelIterator<Item = &'a [Reference]>,
    keys: usize,
    entry: impl Fn(&Reference) -> Option<(Key, u64)> + Sync,
) -> impl Iterator<Item = (Key, u64)> {
    let add_piece = |piece: &[Reference]| {
        let mut sums = FxHashMap::<Key, u64>::default();
        // The entries are made first, so that their loads from memory overlap.
        for (key, amount) in Vec::from_iter(piece.iter().rev().filter_map(&entry)) {
            if let Some(sum) = sums.get_mut(&key) {
                *sum += amount;
            } else if sums.len() < keys {
                sums.insert(key, amount);
            }
        }
        sums
    };
    let mut sums: Vec<_> = pieces.flat_map_iter(add_piece).collect();
    sums.par_sort_unstable();
    sums.dedup_by(|(key, amount), (earlier, sum)| (key == earlier).then(|| *sum += *amount).is_some());
    sums.into_iter()
}

/// The bytes from which some objects are much.
fn large_bytes(from: Sources) -> u64 {
    from.tree.retained(Position::TOP) / LARGE_SHARE
}

/// Where the objects go that one step and one type lead to from one path.
struct Way {
    target: PathId,
    is_entry: bool,
    last_source: Position,
    /// What they have added up to so far, as long as they count as other types.
    overflow: Option<u64>,
}

/// The paths of a heap while they are made. Each object must be placed once, and after what holds it.
struct Placer<'a> {
    from: Sources<'a>,
    builder: PathBuilder,
    ways: FxHashMap<(PathId, StepId, TypeId), Way>,
    by_position: Vec<u32>,
    other_types: Arc<Kind>,
}

impl<'a> Placer<'a> {
    fn new(from: Sources<'a>) -> Self {
        let other_types = Arc::new(Kind { name: "(other types)".into(), is_generic: true, ..Kind::default() });
        let by_position = raw::zeroed(from.tree.len());
        Self { from, builder: PathBuilder::default(), ways: FxHashMap::default(), by_position, other_types }
    }

    /// Places a child of the dominator tree's top, which belongs to `holder`, and what it dominates but for what is `skipped`.
    fn place_head(&mut self, head: Position, holder: HolderId, is_skipped: impl Fn(Position) -> bool + Copy) {
        let Sources { nodes, tree, holders, roots, steps, types, .. } = self.from;
        let mut top =
            |name: &str, role| self.builder.top(&Arc::new(Kind { name: name.into(), role, ..Kind::default() }));
        let id = match holders[holder].kind {
            HolderKind::Root { index, .. } => self.builder.top(&roots[index]),
            HolderKind::Shared(_) => top(&holders[holder].name, Role::Shared),
            HolderKind::Unreachable => {
                let mut tops = [None; 2];
                for entry in tree.children(head).filter(|&entry| !is_skipped(entry)) {
                    let is_garbage = nodes.is_collected(tree.node(entry));
                    let role = if is_garbage { Role::Garbage } else { Role::Leaked };
                    let kind = || Arc::new(Kind { name: UNREACHABLE.into(), role, ..Kind::default() });
                    let top = *tops[usize::from(is_garbage)].get_or_insert_with(|| self.builder.top(&kind()));
                    self.by_position[head.index()] = top.0;
                    self.place(entry, head, steps.to(entry));
                    self.place_descendants(entry, is_skipped);
                }
                return;
            }
        };
        if types.of(head).is_some() {
            self.by_position[Position::TOP.index()] = id.0;
            self.place(head, Position::TOP, steps.to(head));
        } else {
            self.by_position[head.index()] = id.0;
            let Path { own, kind, .. } = self.builder.path_mut(id);
            let mut add = |at| own.add(&Figures { count: 1, entries: 1, largest: tree.retained(at), ..<_>::default() });
            if kind.role == Role::Tasks {
                tree.children(head).filter(|&at| !steps.is_indirect(at)).for_each(add)
            } else {
                add(head)
            }
            own.holders = 1;
        }
        self.place_descendants(head, is_skipped);
    }

    /// Starts loading what is needed to place the join that has this `home`.
    #[inline]
    fn prefetch(&self, home: &Reference) {
        [home.source, home.target].iter().for_each(|at| raw::prefetch(&self.by_position, at.index()));
        self.from.types.prefetch(home.target);
        self.from.tree.prefetch_sizes(home.target);
    }

    /// Places what `above` dominates, each below its dominator. What is `skipped` is left out, with all below it.
    #[inline]
    fn place_descendants(&mut self, above: Position, is_skipped: impl Fn(Position) -> bool) {
        let Sources { tree, steps, .. } = self.from;
        let (mut position, end) = (Position(above.0 + 1), tree.end(above));
        while position < end {
            if is_skipped(position) {
                position = tree.end(position);
                continue;
            }
            self.place(position, tree.parent(position), steps.to(position));
            position.0 += 1;
        }
    }

    /// Places the object at `position` where `step` leads from `source`, and returns that path.
    #[inline(always)]
    fn place(&mut self, position: Position, source: Position, step: StepId) -> PathId {
        let Sources { tree, steps, types, .. } = self.from;
        let mut id = PathId(self.by_position[source.index()]);
        if !steps[step].is_part {
            let type_id = types.of(position).expect("only the children of the top can be other than objects");
            let (key, retained) = ((id, self.merge_keys(source, step, position), type_id), tree.retained(position));
            let way = match self.ways.get_mut(&key) {
                Some(way) if way.overflow.is_none() => way,
                _ => self.find_way(key, retained),
            };
            let (is_entry, is_new_source) = (way.is_entry, std::mem::replace(&mut way.last_source, source) != source);
            id = way.target;
            let own = &mut self.builder.path_mut(id).own;
            own.count += 1;
            own.entries += u64::from(is_entry);
            own.holders += u64::from(is_entry & is_new_source);
            own.guessed += u64::from(is_entry & steps[step].is_guessed);
            own.inferred += u64::from(types.is_inferred(position));
            (own.largest, own.widest) = (own.largest.max(retained), own.widest.max(tree.shallow(position)));
        }
        self.by_position[position.index()] = id.0;
        let own = &mut self.builder.path_mut(id).own;
        own.objects += 1;
        own.bytes += tree.shallow(position);
        id
    }

    /// The `step` from `source` to `target`, with the keys of a dictionary, which are many and mean little, as one.
    #[inline]
    fn merge_keys(&self, source: Position, step: StepId, target: Position) -> StepId {
        let Sources { tree, steps, wide_nodes, .. } = self.from;
        let is_key = wide_nodes.contains(source.0)
            && (tree.descendant_count(source) >= DICTIONARY_EDGES || tree.parent(target) != source)
            && self.from.kind_at(source).is_some_and(|kind| kind.is_generic)
            && steps[step].is_field()
            && tree.retained(target) < tree.retained(tree.parent(target)) / 32;
        if is_key { StepId::ANY_KEY } else { step }
    }

    /// The way for an object that retains so many `bytes`, if it is the first of its `key`, or those had no room.
    #[cold]
    fn find_way(&mut self, key @ (parent, step, type_id): (PathId, StepId, TypeId), bytes: u64) -> &mut Way {
        let (paths, steps) = (self.builder.paths(), self.from.steps);
        let bytes = bytes + self.ways.get(&key).and_then(|way| way.overflow).unwrap_or(0);
        let has_room = (paths.iter().len() < ENOUGH_PATHS || bytes >= large_bytes(self.from))
            && paths.ancestry(parent).nth(MAX_DEPTH).is_none();
        let (target, is_entry) = match self.ways.get(&key) {
            _ if has_room => self.builder.follow(parent, &steps[step], &self.from.kinds[type_id.index()]),
            Some(way) => (way.target, way.is_entry),
            None if Arc::ptr_eq(&paths[parent].kind, &self.other_types) => (parent, false),
            None => self.builder.follow(parent, &steps[StepId::LEFT_OUT], &self.other_types),
        };
        let path = self.builder.path_mut(target);
        path.type_id = path.type_id.or(has_room.then_some(type_id));
        let way = Way { target, is_entry, last_source: Position(u32::MAX), overflow: (!has_room).then_some(bytes) };
        self.ways.entry(key).insert_entry(way).into_mut()
    }

    /// Adds what is known of containers, and folds the paths that were made before their recursion was known.
    fn finish(mut self) -> (Paths, Placement) {
        let Sources { nodes, tree, .. } = self.from;
        for &fill in &nodes.objects.fills {
            let own = &mut self.builder.path_mut(PathId(self.by_position[tree.position(fill.node).index()])).own;
            own.items += u64::from(fill.length);
            own.spare += if fill.length < fill.capacity { nodes.spare_bytes(fill) } else { 0 };
        }
        let mut folded = PathBuilder::for_trees([self.builder.paths()]);
        let ids = folded.add_tree(self.builder.paths(), 0, |path| path.own);
        (folded.finish(), Placement { first_ids: self.by_position, ids })
    }
}

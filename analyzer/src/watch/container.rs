//! Finds the words in a running program that a pile's container changes as it grows.
//!
//! No container's layout is known here. One dump says where the container is. The bytes there are read before and after
//! the next, which says how many members there were by then, and where. A word is the length if it had that number, and
//! an end if it led to one of them.

use crate::analysis::Analysis;
use crate::analysis::paths::{Figures, PathId, Paths, Role};
use crate::analysis::piles::MANY;
use crate::analysis::roots::Lifetime;
use crate::graph::{Node, OrderedMap};
use crate::probe::{Meaning, Nodes, WATCHPOINTS, Word, read_word};
use heapstats_dumper::internal::ProcessMemory;
use heapstats_inspect::{Address, Ranges};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

/// How many paths, from the members' own upwards, may have the container's words.
const LEVELS: usize = 4;
/// The most bytes of one object that are searched, and the most places of one level.
const LARGEST_HOLDER: u64 = 16 << 10;
const MOST_PLACES: usize = 128;
/// A larger object that has elements is their storage alone.
const LARGEST_HEADER: u64 = 256;
/// How many paths, from the members' own downwards, may have what the container counts. A table may be made of tables.
const DEPTH: usize = 3;
/// The most lengths, and the most pointers, that are watched.
const MOST_LENGTHS: usize = 2;
const MOST_POINTERS: usize = 32;
/// An object in which more pointers have moved is a storage. A `std::deque` has nine.
const MOST_ENDS: usize = 12;
/// Objects that are at most so far apart are taken for one range of addresses.
const GAP: u64 = 16;

/// The container of a pile, as one dump has it.
pub struct Container {
    /// The path of the pile.
    pub pile: String,
    /// The paths from the members upwards.
    levels: Vec<PathId>,
    /// Where its words may be, the likeliest first.
    places: Vec<Place>,
    /// What its length may be, by each way of counting.
    lengths: Vec<Option<RangeInclusive<u64>>>,
    /// The words that have been taken for its length.
    watched_lengths: Vec<Address>,
    /// Its members, and its own blocks.
    nodes: Arc<Nodes>,
}

/// Some addresses that may have a container's words.
#[derive(Clone, PartialEq)]
struct Place {
    range: Range<Address>,
    /// Whether a pointer there may be an end. One on a stack may be any call's saved register, unless it is a known variable.
    may_have_ends: bool,
}

/// The bytes at the places of a container, at one moment.
pub struct Reading(Vec<(Address, Vec<u8>)>);

/// The address of a word, and its value in each of three readings.
type History = (Address, [u64; 3]);

impl Container {
    /// The container of the objects that have this `ancestry` among the paths of `analysis`, if they have one.
    pub fn new(analysis: &Analysis, ancestry: &[PathId]) -> Option<Self> {
        let Analysis { nodes, tree, paths, .. } = analysis;
        let members = &paths[*ancestry.first().filter(|&&id| has_container(paths, id))?];
        let levels = &ancestry[..ancestry.len().min(LEVELS)];
        let weight = |node: Option<Node>| node.map(|node| tree.retained(tree.position(node)));
        // Of several containers, the largest is watched.
        let (mut largest, mut filled, mut addresses) = ([None; LEVELS], [None; LEVELS], Vec::new());
        for (node, level) in
            (0..nodes.object_count() as Node).filter_map(|it| Some((it, level_of(analysis, levels, it)?)))
        {
            largest[level] = std::cmp::max_by_key(Some(node), largest[level], |&it| weight(it));
            (level <= 1).then(|| append(&mut addresses, range_of(analysis, node)));
        }
        for (fill, level) in
            nodes.objects.fills.iter().filter_map(|it| Some((it, level_of(analysis, levels, it.node)?)))
        {
            filled[level] = filled[level].max(Some(u64::from(fill.length)));
        }
        let holder = members.parent.map(|parent| &paths[parent]).filter(|it| it.own.count > 1 && !it.is_linked);
        let share = holder.zip(weight(largest[1])).map(|(holder, bytes)| bytes as f64 / holder.bytes.max(1) as f64);
        let filled = filled.into_iter().map(|length| length.map(|length| length..=length));
        let heaviest = |&id: &PathId| paths[id].children.iter().copied().max_by_key(|&child| paths[child].bytes);
        let counted = std::iter::successors(Some(levels[0]), heaviest).take(DEPTH);
        Some(Self {
            pile: paths.text(levels[0]),
            levels: levels.into(),
            places: places(analysis, levels, largest),
            lengths: filled.chain(counted.flat_map(|id| counts(paths, id, share))).collect(),
            watched_lengths: Vec::new(),
            nodes: Arc::new(Nodes { addresses: Ranges::from_iter(addresses), size: members.own.widest }),
        })
    }

    /// The bytes at its places in `memory`.
    pub fn read(&self, memory: &ProcessMemory) -> Reading {
        let read = |Place { range: place, .. }: &Place| {
            let (start, mut bytes) =
                (place.start & !7, vec![0; (place.end - place.start).min(LARGEST_HOLDER) as usize]);
            memory.read(start, &mut bytes);
            (start, bytes)
        };
        Reading(self.places.iter().map(read).collect())
    }

    /// The words to watch, by the `analysis` of this dump and the container of the one before.
    ///
    /// The `readings` of the `earlier` places are from after that dump, and from just before and after this one.
    pub fn words(
        &mut self,
        analysis: &Analysis,
        earlier: &Self,
        readings: [&Reading; 3],
        memory: &ProcessMemory,
    ) -> Vec<Word> {
        let (mut risen, mut still, mut moved) = (Vec::new(), Vec::new(), OrderedMap::default());
        for (index, place) in earlier.places.iter().enumerate() {
            let leads_inside = |(_, [_, before, after]): &History| {
                [before, after].iter().any(|&&it| self.nodes.addresses.contains(it))
            };
            let inward = Vec::from_iter(values(readings, index, 8).filter(leads_inside));
            let mut found = Vec::from_iter(values(readings, index, 4).filter(|it| self.is_length(earlier, it.1)));
            // A capacity is a little more. A counter of requests may be the same, but a length is nearer to the pointer.
            let distance = |length: Address| inward.iter().map(|&(at, _)| (at.abs_diff(length), length < at)).min();
            found.sort_by_key(|&(address, values)| (!self.has_had_length(values), distance(address)));
            for (places, has_risen) in [(&mut risen, true), (&mut still, false)] {
                let own = found.iter().filter(|(_, [old, _, after])| (old < after) == has_risen);
                places.push(Vec::from_iter(own.map(|&(address, _)| address)));
            }
            let own = Vec::from_iter(inward.into_iter().filter(|(_, [old, _, after])| old != after));
            // The ends are in an object that stays, and are few. The slots of a storage are not.
            if own.len() <= MOST_ENDS && place.may_have_ends && self.places.contains(place) {
                moved.extend(own.into_iter().map(|(address, [_, before, after])| (address, [before, after])));
            }
        }
        let mut lengths = likeliest(&risen, &earlier.watched_lengths);
        // Any constant may be about as large as the length. That stands still only if all growth came during the last dump.
        if lengths.is_empty() && moved.is_empty() {
            lengths = likeliest(&still, &[]);
        }
        log::info!(
            "{}: a length of {:?} is at {lengths:x?}, and {} pointers have moved",
            self.pile,
            self.lengths,
            moved.len()
        );
        if lengths.is_empty() {
            return self.ends(analysis, earlier, moved, memory);
        }
        self.watched_lengths = lengths.iter().copied().take(MOST_LENGTHS).collect();
        self.watched_lengths.iter().map(|&address| Word::new(address, Meaning::Length)).collect()
    }

    /// The ends and links among the pointers that have `moved`. Each has its values from just before and after this dump.
    fn ends(
        &self,
        analysis: &Analysis,
        earlier: &Self,
        moved: OrderedMap<Address, [u64; 2]>,
        memory: &ProcessMemory,
    ) -> Vec<Word> {
        // The back of a deque is at the start of a block now and then. Without it, the front would be the busiest end.
        let ended = |value: &u64| analysis.find_object(value.checked_sub(1)?);
        let storages = Vec::from_iter(moved.values().flatten().filter_map(ended));
        let starts_storage = |value| analysis.find_object(value).is_some_and(|node| storages.contains(&node));
        let word = |(address, values): (Address, [u64; 2])| {
            let meaning = values.into_iter().find_map(|value| self.meaning_of_pointer(analysis, value));
            let meaning = meaning.or_else(|| values.into_iter().any(starts_storage).then_some(Meaning::End))?;
            (!matches!(meaning, Meaning::End) || !self.heads_free_list(memory, address))
                .then(|| Word::new(address, meaning))
        };
        // The end at which a list grows leads to a new member. Its other end and other lists would use up the allowance.
        let is_new = |value: u64| self.nodes.addresses.contains(value) && !earlier.nodes.addresses.contains(value);
        let words = Vec::from_iter(moved.into_iter().filter_map(|it| Some((it.1.into_iter().any(is_new), word(it)?))));
        let is_choosy = words.len() > WATCHPOINTS && words.iter().any(|(is_new, word)| *is_new && word.is_link());
        let words = words.into_iter().filter(|(is_new, word)| !is_choosy || *is_new || !word.is_link());
        words.map(|(_, word)| word).take(MOST_POINTERS).collect()
    }

    /// Whether a word that has had these three values has kept up with the length, from the `earlier` dump to this one.
    fn is_length(&self, earlier: &Self, [old, before, after]: [u64; 3]) -> bool {
        let at_most = |one: u64, other: u64| one <= other + other / 32 + 1;
        let fits = |(then, now): (&RangeInclusive<u64>, &RangeInclusive<u64>)| {
            let rising = [
                [*then.start(), old],
                [old, before],
                [before, *now.end()],
                [*now.start(), after],
                [after, 2 * now.end()],
            ];
            then.end() < now.end() && rising.into_iter().all(|[one, other]| at_most(one, other))
        };
        earlier.lengths.iter().zip(&self.lengths).filter_map(|(then, now)| then.as_ref().zip(now.as_ref())).any(fits)
    }

    /// Whether a word has passed exactly through the length, from just `before` this dump to just `after` it.
    fn has_had_length(&self, [_, before, after]: [u64; 3]) -> bool {
        self.lengths.iter().flatten().any(|length| before <= *length.end() && *length.start() <= after)
    }

    /// Whether the word at `address` leads to a chain of the storage's own slots. Then it is a pool's list of free ones.
    ///
    /// That moves both ways at a release too, and whoever takes a slot is only an allocator.
    fn heads_free_list(&self, memory: &ProcessMemory, address: Address) -> bool {
        let chain = std::iter::successors(Some(address), |&link| Some(read_word(memory, link)));
        chain.skip(1).take(4).all(|link| self.nodes.addresses.contains(link))
    }

    /// What a word is that had this `value`. One that leads to the start of a storage is not known to be an end.
    fn meaning_of_pointer(&self, analysis: &Analysis, value: u64) -> Option<Meaning> {
        let level_at = |address| level_of(analysis, &self.levels, analysis.find_object(address)?);
        let is_node = |level: usize| level == 0 && analysis.paths[self.levels[0]].own.count > 1;
        if level_at(value).is_some_and(is_node) {
            return Some(Meaning::Link(self.nodes.clone()));
        }
        level_at(value.checked_sub(1)?).filter(|&level| !is_node(level)).map(|_| Meaning::End)
    }
}

/// The words of the one of these `places` that most likely has the length. The places are ordered from the nearest.
///
/// A small count is met by many words, but seldom twice. So a place with a word that was `watched` before comes first.
fn likeliest<'a>(places: &'a [Vec<Address>], watched: &[Address]) -> &'a [Address] {
    let confirmed = places.iter().find(|words| words.iter().any(|word| watched.contains(word)));
    confirmed.or(places.iter().find(|words| !words.is_empty())).map_or(&[], Vec::as_slice)
}

/// Whether the objects at the path `id` may be in a container. Roots and tasks are in none, and neither is what is leaked.
fn has_container(paths: &Paths, id: PathId) -> bool {
    paths[id].parent.is_some_and(|parent| paths[parent].kind.role != Role::Tasks) && !paths.root_of(id).is_unreachable()
}

/// Which of the paths of `levels` the object `node` is on.
fn level_of(Analysis { placement, tree, .. }: &Analysis, levels: &[PathId], node: Node) -> Option<usize> {
    levels.iter().position(|&id| id == placement.of(tree.position(node)))
}

fn range_of(Analysis { nodes, .. }: &Analysis, node: Node) -> Range<Address> {
    nodes.objects.ids.get(node)..nodes.objects.ids.get(node).saturating_add(nodes.size(node))
}

/// The lengths that the numbers of objects at the path `id` allow, if the largest of their containers has this `share` of them.
fn counts(paths: &Paths, id: PathId, share: Option<f64>) -> [Option<RangeInclusive<u64>>; 3] {
    let Figures { count, entries, .. } = paths[id].own;
    let siblings = paths[id].parent.iter().flat_map(|&parent| &paths[parent].children).map(|&other| &paths[other]);
    let alike: u64 = siblings.filter(|it| it.step.name == paths[id].step.name).map(|it| it.own.count).sum();
    let part = |count: u64, times: f64| share.map_or(count, |share| (count as f64 * share * times) as u64);
    // A table of chains has more members than entries, and its members may have such tables of their own.
    let of_table = (entries >= count / 8 && entries >= MANY).then_some([entries, count]);
    [Some([count; 2]), Some([alike; 2]), of_table].map(|it| it.map(|[least, most]| part(least, 0.8)..=part(most, 1.25)))
}

/// The places that may have a container's words, the nearest first: the `largest` object on each of its `levels`, and the
/// surroundings of the variables that point at any there.
fn places(analysis: &Analysis, levels: &[PathId], largest: [Option<Node>; LEVELS]) -> Vec<Place> {
    let Analysis { nodes, paths, .. } = analysis;
    let root = paths.root_of(levels[0]);
    let is_local = root.lifetime != Lifetime::Program;
    let anchors = nodes.facts.watching.anchors.iter().filter(|anchor| is_local || !anchor.is_local);
    let anchors = anchors.filter_map(|it| {
        let place = Place { range: it.addresses.clone(), may_have_ends: !it.is_local || root.role == Role::Variable };
        Some((2 * level_of(analysis, levels, it.object.0)? + 1, place))
    });
    let is_holder = |&node: &Node| {
        let has_elements = nodes.objects.fills.binary_search_by_key(&node, |fill| fill.node).is_ok();
        nodes.size(node) <= if has_elements { LARGEST_HEADER } else { LARGEST_HOLDER }
    };
    let holders = (0..).zip(largest).skip(usize::from(paths[levels[0]].own.count > 1));
    let holders = holders.filter_map(|(level, node)| {
        Some((2 * level, Place { range: range_of(analysis, node.filter(is_holder)?), may_have_ends: true }))
    });
    let mut places = Vec::from_iter(holders.chain(anchors));
    places.sort_by_key(|(nearness, _)| *nearness);
    // Numbers that look like pointers to members must not crowd out the places that are further up.
    let levels = places.chunk_by(|one, other| one.0 == other.0);
    levels.flat_map(|level| level.iter().take(MOST_PLACES)).map(|(_, place)| place.clone()).collect()
}

/// Each word of so many `bytes` at one `place`, with its value in each of the `readings`.
fn values(readings: [&Reading; 3], place: usize, bytes: usize) -> impl Iterator<Item = History> {
    let (start, length) = (readings[0].0[place].0, readings[0].0[place].1.len());
    let value = move |it: &Reading, at: usize| {
        it.0[place].1[at..at + bytes].iter().rfold(0, |high, &low| high << 8 | u64::from(low))
    };
    (0..length / bytes).map(move |index| (start + (index * bytes) as u64, readings.map(|it| value(it, index * bytes))))
}

/// Adds `range` to `ranges`, as a part of the last if it follows that closely.
fn append(ranges: &mut Vec<Range<Address>>, range: Range<Address>) {
    // The end of a full vector is one past its last byte.
    let end = range.end.saturating_add(1);
    match ranges.last_mut() {
        Some(last) if range.start.wrapping_sub(last.end - 1) <= GAP => last.end = end,
        _ => ranges.push(range.start..end),
    }
}

#[test]
fn a_length_that_is_met_twice_comes_before_a_nearer_one() {
    let places = [vec![], vec![8], vec![16, 24]];
    assert_eq!([&[][..], &[24], &[32]].map(|watched| likeliest(&places, watched)), [&[8][..], &[16, 24], &[8]]);
}

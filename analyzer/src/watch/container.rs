//! Finds the words in a running program that a pile's container changes as it grows.
//!
//! No container's layout is known here. One dump says where the container is. The bytes there are read before and after
//! the next, which says how many members there were by then, and where. A word is the length if it had that number, and
//! an end if it led to one of them.

use crate::analysis::Analysis;
use crate::analysis::paths::PathId;
use crate::analysis::roots::Lifetime;
use crate::graph::Node;
use crate::probe::{Contents, Meaning, Word};
use heapstats_dumper::internal::ProcessMemory;
use heapstats_inspect::{Address, Ranges};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

/// How many paths, from the members' own upwards, may have the container's words.
const LEVELS: usize = 4;
/// The most bytes of one object that are searched, and the most places.
const LARGEST_HOLDER: u64 = 16 << 10;
const MOST_PLACES: usize = 32;
/// A larger object that has elements is their storage alone.
const LARGEST_HEADER: u64 = 256;
/// The most lengths, and the most pointers, that are watched.
const MOST_LENGTHS: usize = 2;
const MOST_POINTERS: usize = 3;
/// Objects that are at most so far apart are taken for one range of addresses.
const GAP: u64 = 16;

/// The container of a pile, as one dump has it.
pub struct Container {
    /// The path of the pile.
    pub pile: String,
    /// Where its words may be, the likeliest first.
    places: Vec<Range<Address>>,
    /// What its length may be.
    lengths: Vec<RangeInclusive<u64>>,
    contents: Arc<Contents>,
}

/// The bytes at the places of a container, at one moment.
pub struct Reading(Vec<(Address, Vec<u8>)>);

impl Container {
    /// The container of the pile that has this `ancestry` among the paths of `analysis`.
    pub fn new(analysis: &Analysis, ancestry: &[PathId]) -> Option<Self> {
        let Analysis { nodes, tree, paths, placement, .. } = analysis;
        let (levels, members) = (&ancestry[..ancestry.len().min(LEVELS)], &paths[*ancestry.first()?]);
        let level_of = |node: Node| levels.iter().position(|&id| id == placement.of(tree.position(node)));
        let range =
            |node: Node| nodes.objects.ids.get(node)..nodes.objects.ids.get(node).saturating_add(nodes.size(node));
        let weight = |node: Option<Node>| node.map(|node| tree.retained(tree.position(node)));
        // Of several containers, the largest is watched.
        let (mut largest, mut filled) = ([None; LEVELS], [None; LEVELS]);
        let (mut all, mut storage) = (Vec::new(), Vec::new());
        for (node, level) in (0..nodes.object_count() as Node).filter_map(|node| Some((node, level_of(node)?))) {
            largest[level] = std::cmp::max_by_key(Some(node), largest[level], |&it| weight(it));
            (level <= 1).then(|| append(&mut all, range(node)));
            (level == 1 || level == 0 && members.own.count == 1).then(|| append(&mut storage, range(node)));
        }
        for (fill, level) in nodes.objects.fills.iter().filter_map(|fill| Some((fill, level_of(fill.node)?))) {
            filled[level] = filled[level].max(Some(u64::from(fill.length)));
        }

        let mut lengths = Vec::from_iter(filled.into_iter().flatten().map(|length| length..=length));
        let holder =
            members.parent.map(|parent| &paths[parent]).filter(|holder| holder.own.count > 1 && !holder.is_linked);
        let share = holder.zip(weight(largest[1])).map(|(holder, bytes)| bytes as f64 / holder.bytes.max(1) as f64);
        let siblings = members.parent.iter().flat_map(|&parent| &paths[parent].children).map(|&id| &paths[id]);
        let alike: u64 = siblings.filter(|it| it.step.name == members.step.name).map(|it| it.own.count).sum();
        for count in [members.own.count, alike] {
            let part = |times: f64| share.map_or(count, |share| (count as f64 * share * times) as u64);
            lengths.push(part(0.8)..=part(1.25));
        }

        let is_local = paths.root_of(levels[0]).lifetime != Lifetime::Program;
        let anchors = nodes.facts.watching.anchors.iter().filter(|anchor| is_local || !anchor.is_local);
        let anchors = anchors.filter_map(|anchor| Some((2 * level_of(anchor.object.0)? + 1, anchor.addresses.clone())));
        let is_storage = |node: Node| {
            nodes.size(node) > LARGEST_HEADER
                && nodes.objects.fills.binary_search_by_key(&node, |fill| fill.node).is_ok()
        };
        let holders = (0..).zip(largest).skip(usize::from(members.own.count > 1)).filter_map(|(level, node)| {
            node.filter(|&node| nodes.size(node) <= LARGEST_HOLDER && !is_storage(node))
                .map(|node| (2 * level, range(node)))
        });
        let mut places = Vec::from_iter(holders.chain(anchors));
        places.sort_by_key(|(nearness, _)| *nearness);
        let places = places.into_iter().map(|(_, place)| place).take(MOST_PLACES).collect();
        let contents = Arc::new(Contents { all: Ranges::from_iter(all), storage: Ranges::from_iter(storage) });
        let is_held = !paths.root_of(levels[0]).is_unreachable();
        is_held.then(|| Self { pile: paths.text(levels[0]), places, lengths, contents })
    }

    /// The bytes at its places in `memory`.
    pub fn read(&self, memory: &ProcessMemory) -> Reading {
        let read = |place: &Range<Address>| {
            let (start, mut bytes) =
                (place.start & !7, vec![0; (place.end - place.start).min(LARGEST_HOLDER) as usize]);
            memory.read(start, &mut bytes);
            (start, bytes)
        };
        Reading(self.places.iter().map(read).collect())
    }

    /// The words to watch. Of the three `readings` of the same places, the last two are from just before and after this dump.
    pub fn words(&self, readings: [&Reading; 3]) -> Vec<Word> {
        let leads_inside = |value: u64| self.contents.all.contains(value);
        let (mut lengths, mut pointers) = (Vec::new(), Vec::new());
        for (place, (start, _)) in readings[0].0.iter().enumerate() {
            let [old, before, after] = readings.map(|reading| &reading.0[place].1[..]);
            let values = |size: usize| {
                let value = move |bytes: &[u8], at: usize| {
                    bytes[at..at + size].iter().rfold(0, |high, &low| high << 8 | u64::from(low))
                };
                (0..old.len() / size).map(move |index| {
                    (start + (index * size) as u64, [old, before, after].map(|it| value(it, index * size)))
                })
            };
            let inward = Vec::from_iter(
                values(8).filter(|(_, [_, before, after])| leads_inside(*before) || leads_inside(*after)),
            );
            if lengths.is_empty() {
                let is_length = |[old, before, after]: [u64; 3]| {
                    let (low, high) = (before.min(after), before.max(after));
                    old < high
                        && self
                            .lengths
                            .iter()
                            .any(|it| *it.start() <= high + high / 32 + 1 && low - low / 32 <= it.end() + 1)
                };
                lengths.extend(values(4).filter(|&(_, values)| is_length(values)).map(|(address, _)| address));
                // A counter of requests may have the same value. A length is nearer to the container's pointer.
                lengths.sort_by_key(|length| inward.iter().map(|(address, _)| address.abs_diff(*length)).min());
            }
            let moved = inward.iter().filter(|(_, [old, _, after])| old != after).map(|&(address, _)| address);
            pointers.extend(Vec::from_iter(moved.filter(|address| !pointers.contains(address))));
        }
        log::info!("{}: lengths of {:?} at {lengths:x?}, ends at {pointers:x?}", self.pile, self.lengths);
        match lengths.is_empty() {
            false => {
                lengths.into_iter().take(MOST_LENGTHS).map(|address| Word::new(address, Meaning::Length)).collect()
            }
            true => {
                let pointer = |address| Word::new(address, Meaning::Pointer(self.contents.clone()));
                pointers.into_iter().take(MOST_POINTERS).map(pointer).collect()
            }
        }
    }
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

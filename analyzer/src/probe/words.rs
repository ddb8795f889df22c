//! A word that a container changes as it grows, and which of the writes to it have added.
//!
//! A hit does not carry the word's value. That is read once the hits have paused, so several writes may share one reading.
//! If the word has then risen, an instruction that made most of those writes is certain to add.

use crate::graph::OrderedMap;
use heapstats_inspect::{Address, CallStack, Ranges};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The most hits that a word gets between two dumps.
const MOST_HITS: usize = 256;
/// The time and the hits for which a word keeps its watchpoint, if others wait for one.
const TURN: (Duration, usize) = (Duration::from_millis(200), 24);
/// So many writes may have been made for each that has got through a full buffer.
const MOST_LOST: usize = 16;
/// So many words of a node are tried as its link.
const MOST_LINKS: usize = 8;
/// The most bytes by which the end of a vector moves between two readings, and that are searched of a node.
const LONGEST_STEP: u64 = 64 << 10;
/// So many bytes beyond the end of a container are compared from one reading to the next.
const AHEAD: u64 = 512;
/// The end of an empty list is null, or leads to the list's own header, which is at most so many bytes away.
const HEADER: u64 = 16;

/// What a word is to its container.
#[derive(Clone)]
pub enum Meaning {
    /// The number of its elements, or the low half of that.
    Length,
    /// The address of the end of its elements.
    End,
    /// The address of its first or its last node.
    Link(Arc<Nodes>),
}

/// The nodes of a list, as the last dump had them.
#[derive(Default)]
pub struct Nodes {
    pub addresses: Ranges,
    /// The most bytes that one has.
    pub size: u64,
}

/// Gives the words in a range of the program's memory.
pub type Read<'a> = &'a dyn Fn(Range<Address>) -> Vec<u64>;

impl Nodes {
    /// The words of the node at `address`.
    fn words(&self, address: Address, read: Read) -> Vec<u64> {
        read(address..address.saturating_add(self.size.min(LONGEST_STEP)))
    }

    /// Whether the node at `new` has been linked to that at `old`, by at most so many `writes`.
    ///
    /// Both are addresses of nodes, or of their links.
    fn has_joined(&self, old: Address, new: Address, writes: usize, read: Read) -> bool {
        let [of_old, of_new] = [old, new].map(|node| self.words(node, read));
        // A tail may be the address of the last link, which is then inside its node.
        let is_inside = of_old.first().is_some_and(|&link| new.wrapping_sub(link) < self.size);
        let forward = of_old.iter().position(|&link| link == new).or(is_inside.then_some(0));
        let leads_back = |offset: u64| {
            let next = |&node: &Address| {
                read(node.checked_add(offset)?..node.checked_add(offset + 8)?).pop().filter(|&it| it != 0)
            };
            std::iter::successors(Some(new), next).skip(1).take(writes).any(|node| node == old)
        };
        let links = (0..).step_by(8).zip(&of_new).filter(|(_, link)| **link != 0).take(MOST_LINKS);
        // The front of a queue moves forward too, but to a node that has another after it.
        of_new.contains(&old)
            || links.map(|(offset, _)| offset).any(leads_back)
            || forward.is_some_and(|at| of_new.get(at) == Some(&0))
    }
}

/// Whether an end that has made this `step` is the front of a queue, by the words that were there `then` and are `now`.
///
/// The back has stored something new. A removal at most clears an element, or has it point into itself.
fn has_passed_elements(step: Range<Address>, then: &[u64], now: &[u64]) -> bool {
    // An end may also be the address of the last element.
    let passed = || then.iter().zip(now).take(step.end.saturating_sub(step.start) as usize / 8 + 1);
    let is_new = |(then, now): (&u64, &u64)| then != now && *now != 0 && now.wrapping_sub(step.start) > AHEAD;
    !step.is_empty() && passed().any(|(&then, _)| then != 0) && !passed().any(is_new)
}

/// One write: its instruction, and its stack if that could be read.
type Write = (Address, Option<CallStack>);

/// Some writes, and the word's value after them.
struct Reading {
    writes: Vec<Write>,
    value: u64,
    /// Whether the value is known to be that after exactly these writes.
    is_exact: bool,
    /// Whether the value is a new node that has joined the one before.
    has_joined: bool,
    /// Whether something has been taken out: the node before already led to this one, or an end has passed old elements.
    has_left: bool,
}

/// A word that is watched.
pub struct Word {
    pub address: Address,
    meaning: Meaning,
    /// The readings since the watchpoint was set. The first has no writes.
    readings: Vec<Reading>,
    unread: Vec<Write>,
    /// Whether a full buffer may have lost some writes since the last reading.
    pub has_lost_writes: bool,
    pub hits: usize,
    /// For how long it has been watched, and when the watchpoint was last set.
    watched: Duration,
    since: Instant,
    /// How often it has been set, and the number of hits when it last was.
    pub turns: usize,
    earlier_hits: usize,
    /// The values that it is known to have had.
    seen: FxHashSet<u64>,
    /// The words that it led to at the last reading.
    links: Vec<u64>,
    /// For each stack, how many of its writes there were, and how many of them seem to have added, and to have removed.
    tally: OrderedMap<CallStack, [u32; 3]>,
}

impl Word {
    /// The word at `address`, which has had no hit yet.
    pub fn new(address: Address, meaning: Meaning) -> Self {
        let (readings, unread, hits, watched, seen, links, tally) = Default::default();
        Self {
            address,
            meaning,
            readings,
            unread,
            has_lost_writes: false,
            hits,
            watched,
            since: Instant::now(),
            turns: 0,
            earlier_hits: 0,
            seen,
            links,
            tally,
        }
    }

    /// The size of the word.
    pub fn bytes(&self) -> u64 {
        if matches!(self.meaning, Meaning::Length) { 4 } else { 8 }
    }

    /// Whether it leads to a node of a list.
    pub fn is_link(&self) -> bool {
        matches!(self.meaning, Meaning::Link(_))
    }

    /// Whether its watchpoint has been hit often enough.
    pub fn has_enough(&self) -> bool {
        self.hits >= MOST_HITS
    }

    /// Whether its watchpoint may go to a word that waits for one.
    pub fn has_had_turn(&self) -> bool {
        self.since.elapsed() > TURN.0 || self.hits - self.earlier_hits >= TURN.1
    }

    /// Whether a write has come since the last reading.
    pub fn is_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Notes a write by the instruction at `pc`.
    pub fn hit(&mut self, pc: Address, stack: Option<CallStack>) {
        self.hits += 1;
        self.unread.push((pc, stack));
    }

    /// Notes the `value` after the writes so far. It `is_exact` unless more may have been under way.
    pub fn read(&mut self, value: u64, is_exact: bool, memory: Read) {
        if self.readings.is_empty() {
            (self.since, self.turns, self.earlier_hits) = (Instant::now(), self.turns + 1, self.hits);
        }
        let (writes, earlier) = (std::mem::take(&mut self.unread), self.readings.last().map_or(0, |last| last.value));
        let (mut has_joined, mut has_left) = (false, false);
        let is_exact = !std::mem::take(&mut self.has_lost_writes) && is_exact;
        if let Meaning::Link(nodes) = &self.meaning {
            let links = std::mem::replace(&mut self.links, nodes.words(value, memory));
            has_left = value != earlier && value != 0 && links.contains(&value);
            let most = if is_exact { writes.len() } else { (MOST_LOST * writes.len()).min(MOST_LOST * MOST_HITS) };
            has_joined =
                !has_left && !nodes.addresses.contains(value) && nodes.has_joined(earlier, value, most, memory);
        } else if let Meaning::End = self.meaning {
            let ahead = |end: Address| memory(end..end.saturating_add(AHEAD));
            let then = std::mem::replace(&mut self.links, ahead(value));
            has_left = !writes.is_empty() && has_passed_elements(earlier..value, &then, &ahead(earlier));
        }
        self.readings.push(Reading { writes, value, is_exact, has_joined, has_left });
    }

    /// Judges the readings so far, since the watchpoint has been taken off.
    pub fn settle(&mut self) {
        self.watched += self.since.elapsed();
        let readings = std::mem::take(&mut self.readings);
        for (index, pair) in readings.windows(2).enumerate() {
            let [before, Reading { writes, value, is_exact, has_joined, has_left }] = pair else { continue };
            self.seen.insert(before.value);
            // What is taken out again is no growth, and neither is a place that is used again.
            let has_added = match &self.meaning {
                Meaning::Length => *value > before.value && readings[index + 1..].iter().all(|it| it.value >= *value),
                Meaning::End => {
                    !has_left && !self.seen.contains(value) && value.wrapping_sub(before.value) < LONGEST_STEP
                }
                Meaning::Link(_) => !self.seen.contains(value) && *has_joined,
            };
            for (pc, stack) in writes {
                let own = writes.iter().filter(|(other, _)| other == pc).count();
                let others = writes.len() - own;
                let is_most = if *is_exact { own > others } else { own >= 2 * others + 3 };
                if let Some(stack) = stack {
                    let counts = self.tally.entry(stack.clone()).or_default();
                    let more = [true, has_added && is_most, *has_left && is_most];
                    counts.iter_mut().zip(more).for_each(|(count, more)| *count += u32::from(more));
                }
            }
        }
    }

    /// The stacks that have added, each with its number of writes. That is cut down if its other writes did not add.
    pub fn additions(&self) -> impl Iterator<Item = (&CallStack, u32)> {
        self.adders().map(|(stack, &[all, adding, _])| (stack, (adding * adding).div_ceil(all)))
    }

    /// The tally of the stacks that add. A removal that is caught half-way may look like an addition.
    fn adders(&self) -> impl Iterator<Item = (&CallStack, &[u32; 3])> {
        // A list that has been empty is one that the pile's members only pass through.
        let is_empty = |value: &u64| *value == 0 || value.abs_diff(self.address) <= HEADER;
        let grows = matches!(self.meaning, Meaning::Length) || !self.seen.iter().any(is_empty);
        self.tally.iter().filter(move |(_, [_, adding, removing])| grows && *adding > 2 * removing)
    }

    /// The one of a container's `words` that says best who adds to it. Lengths are in order of preference.
    ///
    /// A capacity is written far less often than its length. The front of a queue may seem to add when it leaps to another
    /// block, but in a queue that grows, it does so less often than the back.
    pub fn most_telling(words: &[Self]) -> Option<&Self> {
        if let [first @ Self { meaning: Meaning::Length, .. }, ..] = words {
            return words.iter().find(|word| word.hits > 2 * first.hits).or(Some(first));
        }
        let rate = |word: &Self| {
            f64::from(word.adders().map(|(_, [all, ..])| all).sum::<u32>()) / word.watched.as_secs_f64().max(1e-6)
        };
        words.iter().max_by(|one, other| rate(one).total_cmp(&rate(other)))
    }
}

#[test]
fn only_the_writes_that_add_for_good_count() {
    let link = Meaning::Link(Arc::new(Nodes { size: 8, ..Nodes::default() }));
    for (seed, meaning) in (0..60).zip([Meaning::Length, Meaning::End, link].into_iter().cycle()) {
        let (mut random, mut word) = (fastrand::Rng::with_seed(seed), Word::new(1 << 40, meaning.clone()));
        let [leaks, lends, removes] = [1, 2, 3];
        // A stack of nodes, whose allocator hands out what was freed last.
        let (mut nodes, mut free, mut next) = (vec![64], Vec::new(), 128);
        let read = |word: &mut Word, nodes: &[u64]| {
            let below =
                |node: Range<u64>| Vec::from_iter(nodes.windows(2).filter(|it| it[1] == node.start).map(|it| it[0]));
            let value =
                if matches!(meaning, Meaning::Link(_)) { nodes[nodes.len() - 1] } else { 8 * nodes.len() as u64 };
            word.read(value, true, &below);
        };
        read(&mut word, &nodes);
        for _ in 0..60 {
            for pc in if random.u8(..3) == 0 { vec![leaks] } else { vec![lends, removes] } {
                next += 64;
                if pc == removes {
                    free.extend(nodes.pop())
                } else {
                    nodes.push(free.pop().unwrap_or(next))
                }
                word.hit(pc, Some(CallStack { native: vec![pc], interpreted: Vec::new() }));
                (random.u8(..4) > 0).then(|| read(&mut word, &nodes));
            }
        }
        word.settle();
        let first = word.additions().max_by_key(|&(_, writes)| writes).unwrap().0.native[0];
        assert!(word.additions().all(|(stack, _)| stack.native != [removes]), "seed {seed}");
        assert!(first == leaks || !matches!(meaning, Meaning::Length), "seed {seed}");
    }
}

#[test]
fn a_removal_that_is_caught_half_way_is_no_addition() {
    // The tail of a doubly linked list retreats, and each node still leads to both of its neighbours.
    let mut word = Word::new(8, Meaning::Link(Arc::new(Nodes { size: 16, ..Nodes::default() })));
    let neighbours = |node: Range<u64>| vec![node.start.saturating_sub(64), node.start + 64];
    for node in (2..20).rev() {
        word.hit(1, Some(CallStack::default()));
        word.read(64 * node, true, &neighbours);
    }
    word.settle();
    assert_eq!((word.tally.len(), word.additions().count()), (1, 0));
}

#[test]
fn a_list_that_has_been_empty_is_not_what_grows() {
    // Its nodes are the slots of an array, and are used one after the other.
    for (last, expected) in [(0x9300, 1), (0, 0), (0x1008, 0)] {
        let mut word = Word::new(0x1000, Meaning::End);
        for value in [0x9000, 0x9100, 0x9200, last, 0x9400] {
            word.hit(1, Some(CallStack::default()));
            word.read(value, true, &|_| Vec::new());
        }
        word.settle();
        assert_eq!(word.additions().count(), expected, "{last:#x}");
    }
}

#[test]
fn a_majority_of_the_writes_is_enough_unless_some_were_lost() {
    for (has_lost_writes, expected) in [(false, vec![vec![1]]), (true, vec![])] {
        let mut word = Word::new(8, Meaning::Length);
        word.read(0, true, &|_| Vec::new());
        for round in 1..20 {
            for pc in [2, 1, 1, 1, 1] {
                word.hit(pc, Some(CallStack { native: vec![pc], interpreted: Vec::new() }));
            }
            word.has_lost_writes = has_lost_writes;
            word.read(3 * round, true, &|_| Vec::new());
        }
        word.settle();
        assert_eq!(Vec::from_iter(word.additions().map(|(stack, _)| stack.native.clone())), expected);
    }
}

#[test]
fn the_front_of_a_queue_is_told_from_its_back() {
    // What a slot has before an end passes it, and afterwards.
    for (then, now, expected) in [(0, 7, 1), (5, 7, 1), (0, 0, 1), (7, 7, 0), (7, 0, 0), (7, 0x9010, 0)] {
        let mut word = Word::new(0x1000, Meaning::End);
        for end in [0x9000, 0x9008] {
            let slot = |address| if address < end { now } else { then };
            word.read(end, true, &|range| range.step_by(8).map(slot).collect());
            word.hit(1, Some(CallStack::default()));
        }
        word.settle();
        assert_eq!(word.additions().count(), expected, "{then} {now}");
    }
}

//! A word that a container changes as it grows, and which of the writes to it have added.
//!
//! A hit does not carry the word's value. That is read once the hits have paused, so several writes may share one reading.
//! If the word has then risen, an instruction that made most of those writes is certain to add.

use crate::graph::OrderedMap;
use heapstats_inspect::{Address, CallStack, Ranges};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// The most hits that a word gets between two dumps.
const MOST_HITS: usize = 256;
/// Of more writes than this in a row, a buffer may have lost some.
const MOST_EXACT: usize = 4;
/// The most bytes by which one write moves the end of a vector.
const LONGEST_STEP: u64 = 64 << 10;

/// What a word is to its container.
#[derive(Clone)]
pub enum Meaning {
    /// The number of its elements, or the low half of that.
    Length,
    /// The address of its first or last node, or of the end of its elements.
    Pointer(Arc<Contents>),
}

/// What a container had in the last dump.
#[derive(Default)]
pub struct Contents {
    /// The addresses of its members and of its own blocks.
    pub all: Ranges,
    /// Those of its own blocks alone.
    pub storage: Ranges,
}

/// One write: its instruction, and its stack if that could be read.
type Write = (Address, Option<CallStack>);

/// Some writes, and the word's value after them.
struct Reading {
    writes: Vec<Write>,
    value: u64,
    /// Whether the value is known to be that after exactly these writes.
    is_exact: bool,
}

/// A word that is watched.
pub struct Word {
    pub address: Address,
    meaning: Meaning,
    /// The readings since the watchpoint was set. The first has no writes.
    readings: Vec<Reading>,
    unread: Vec<Write>,
    hits: usize,
    /// The values that it is known to have had.
    seen: FxHashSet<u64>,
    /// For each stack, how many of its writes there were, and how many of them are known to have added.
    tally: OrderedMap<CallStack, [u32; 2]>,
}

impl Word {
    /// The word at `address`, which has had no hit yet.
    pub fn new(address: Address, meaning: Meaning) -> Self {
        let (readings, unread, hits, seen, tally) = Default::default();
        Self { address, meaning, readings, unread, hits, seen, tally }
    }

    /// The size of the word.
    pub fn bytes(&self) -> u64 {
        if matches!(self.meaning, Meaning::Length) { 4 } else { 8 }
    }

    /// Whether its watchpoint has been hit often enough.
    pub fn has_enough(&self) -> bool {
        self.hits >= MOST_HITS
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
    pub fn read(&mut self, value: u64, is_exact: bool) {
        let writes = std::mem::take(&mut self.unread);
        self.readings.push(Reading { is_exact: is_exact && writes.len() <= MOST_EXACT, writes, value });
    }

    /// Judges the readings so far, since the watchpoint has been taken off.
    pub fn settle(&mut self) {
        let readings = std::mem::take(&mut self.readings);
        for (index, pair) in readings.windows(2).enumerate() {
            let [before, Reading { writes, value, is_exact }] = pair else { continue };
            self.seen.insert(before.value);
            let has_added = match &self.meaning {
                // What is taken out again is no growth.
                Meaning::Length => *value > before.value && readings[index + 1..].iter().all(|it| it.value >= *value),
                // A removal leads to a node that was there before.
                Meaning::Pointer(contents) => {
                    let is_step =
                        contents.storage.contains(before.value) && value.wrapping_sub(before.value) < LONGEST_STEP;
                    *value != 0 && !self.seen.contains(value) && (is_step || !contents.all.contains(*value))
                }
            };
            for (pc, stack) in writes {
                let own = writes.iter().filter(|(other, _)| other == pc).count();
                let others = writes.len() - own;
                let is_most = if *is_exact { own > others } else { own >= 2 * others + 3 };
                if let Some(stack) = stack {
                    let [all, adding] = self.tally.entry(stack.clone()).or_default();
                    (*all, *adding) = (*all + 1, *adding + u32::from(has_added && is_most));
                }
            }
        }
    }

    /// The stacks that have added, each with its number of writes. That is cut down if its other writes did not add.
    pub fn additions(&self) -> impl Iterator<Item = (&CallStack, u32)> {
        let adding = self.tally.iter().filter(|(_, [_, adding])| *adding > 0);
        adding.map(|(stack, &[all, adding])| (stack, (adding * adding).div_ceil(all)))
    }

    /// The one of a container's `words` that says best who adds to it. Lengths are in order of preference.
    ///
    /// The front of a queue moves on too. But in a queue that grows, it is written less often than the back.
    pub fn most_telling(words: &[Self]) -> Option<&Self> {
        let writes =
            |word: &Self| word.tally.values().filter(|[_, adding]| *adding > 0).map(|[all, _]| all).sum::<u32>();
        let enough = |word: &Self| if matches!(word.meaning, Meaning::Length) { 3 } else { u32::MAX };
        words.iter().rev().max_by_key(|word| writes(word).min(enough(word)))
    }
}

#[test]
fn only_the_writes_that_add_for_good_count() {
    for (seed, is_length) in (0..40).zip([true, false].into_iter().cycle()) {
        let (mut random, contents) = (fastrand::Rng::with_seed(seed), Arc::default());
        let mut word = Word::new(8, if is_length { Meaning::Length } else { Meaning::Pointer(contents) });
        let [leaks, lends, removes] = [1, 2, 3];
        // A stack of nodes, whose allocator hands out what was freed last.
        let (mut nodes, mut free, mut next) = (vec![64], Vec::new(), 128);
        word.read(if is_length { 1 } else { 64 }, true);
        for _ in 0..60 {
            for pc in if random.u8(..3) == 0 { vec![leaks] } else { vec![lends, removes] } {
                next += 64;
                if pc == removes {
                    free.extend(nodes.pop())
                } else {
                    nodes.push(free.pop().unwrap_or(next))
                }
                word.hit(pc, Some(CallStack { native: vec![pc], interpreted: Vec::new() }));
                if random.u8(..4) > 0 {
                    word.read(if is_length { nodes.len() as u64 } else { nodes[nodes.len() - 1] }, true);
                }
            }
        }
        word.settle();
        let first = word.additions().max_by_key(|&(_, writes)| writes).unwrap().0.native[0];
        assert!(word.additions().all(|(stack, _)| stack.native != [removes]), "seed {seed}");
        assert!(first == leaks || !is_length, "seed {seed}");
    }
}

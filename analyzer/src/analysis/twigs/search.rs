//! Finds the twigs from their leaves up, in rounds that each read the graph in order.

use crate::graph::{BATCH, BitSet, Edges, Graph, Node, batches, raw};
use heapstats_format::Strength;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The weight of a node that leads to one whose weight is not known yet. After the last round it is of the trunk.
const UNKNOWN: u8 = 0;
/// The weight of a node of the trunk. A twig has fewer objects.
const TRUNK: u8 = 127;
/// Marks a weight of the current round. Other nodes do not see it yet, so the result is the same for any threads.
const FRESH: u8 = 128;
/// No twig is higher than this.
const ROUNDS: usize = 12;
/// Another round pays if the last one has found one in so many of all nodes.
const LEAST_SHARE: usize = 64;
/// So many tasks count references, each into sets of its own.
const MOST_COUNTERS: usize = 8;
/// How many edges ahead the loads of a loop start.
const AHEAD: usize = 32;

/// For each object of a twig, the number of objects in its subtree.
pub struct Weights(Vec<u8>);

impl Weights {
    /// Finds the twigs of `graph`, unless they have too few of its edges to be worth cutting off.
    pub fn find(graph: &Graph) -> Option<Self> {
        let (edges, count) = (&graph.edges, graph.nodes.count());
        let is_enough = |twigs: usize| twigs * 5 >= edges.count() * 2 && twigs * 5 >= count * 2;
        let singles = is_enough(count).then(|| singly_held(graph)).filter(|it| is_enough(it.len()))?;
        let mut weights = raw::zeroed(count);
        let start = |(weights, nodes): (&mut [u8], Range<Node>)| {
            for (weight, degree) in weights.iter_mut().zip(edges.degrees(nodes.clone())) {
                *weight = if degree >= TRUNK.into() { TRUNK } else { u8::from(degree == 0) };
            }
            for (weights, word) in weights.chunks_mut(64).zip(nodes.start as usize / 64..) {
                let others = !singles.word(word) & u64::MAX >> (64 - weights.len());
                raw::bits(others).for_each(|bit| weights[bit as usize] = TRUNK);
            }
            weights.iter().map(|&weight| u32::from(weight == 1)).sum::<u32>() as usize
        };
        let mut found: usize = weights.par_chunks_mut(BATCH).zip(batches(count)).map(start).sum();
        let mut open = batches(count);
        for _ in 1..ROUNDS {
            let slots = raw::atomic_u8(&mut weights);
            let results: Vec<_> = open.par_iter().map(|nodes| weigh(edges, slots, nodes.clone())).collect();
            weights.par_chunks_mut(BATCH).for_each(|weights| weights.iter_mut().for_each(|weight| *weight &= !FRESH));
            open = open.into_iter().zip(&results).filter(|(_, it)| it.is_open).map(|(nodes, _)| nodes).collect();
            let new: usize = results.iter().map(|result| result.twigs).sum();
            found += new;
            if new * LEAST_SHARE < count {
                break;
            }
        }
        is_enough(found).then_some(Self(weights))
    }

    /// The number of objects in the subtree of `node`, or 0 if it is of the trunk.
    #[inline]
    pub fn of_twig(&self, node: Node) -> u32 {
        let weight = self.0[node as usize];
        if weight == TRUNK { 0 } else { weight.into() }
    }

    /// Starts loading the weight of `node` into the cache.
    #[inline]
    pub fn prefetch(&self, node: Node) {
        raw::prefetch(&self.0, node as usize);
    }

    /// Starts loading the weight of the target of an edge that comes a little after `edge`.
    #[inline]
    pub fn prefetch_beyond(&self, edges: &Edges, edge: usize) {
        self.prefetch(edges.targets.get(edge + AHEAD).copied().unwrap_or(0));
    }

    /// The nodes of the trunk.
    pub fn trunk(&self) -> BitSet {
        BitSet::from_bytes(&self.0, |weight| (weight == UNKNOWN) | (weight == TRUNK))
    }
}

/// The nodes that have exactly one reference to them, which is not weak.
fn singly_held(Graph { nodes, edges }: &Graph) -> BitSet {
    let is_weak = Vec::from_iter(nodes.catalog.labels.iter().map(|label| label.strength == Strength::Weak));
    let has_weak = is_weak.contains(&true);
    // For each 64 nodes, those that have been seen, and those that have been seen again.
    let count = |range: Range<usize>| {
        let mut words = raw::zeroed::<[u64; 2]>(nodes.count().div_ceil(64));
        for edge in range {
            raw::prefetch(&words, edges.targets.get(edge + AHEAD).map_or(0, |&target| target as usize / 64));
            let target = edges.targets[edge];
            let ([seen, again], bit) = (&mut words[target as usize / 64], 1 << (target % 64));
            *again |= if has_weak && is_weak[edges.labels.get(edge) as usize] { bit } else { *seen & bit };
            *seen |= bit;
        }
        words
    };
    let length = edges.count().div_ceil(rayon::current_num_threads().min(MOST_COUNTERS)).max(BATCH);
    let starts = (0..edges.count()).into_par_iter().step_by(length);
    let parts: Vec<_> = starts.map(|first| count(first..edges.count().min(first + length))).collect();
    BitSet::from_words(nodes.count(), |word| {
        let add = |[seen, again]: [u64; 2], [more, twice]: [u64; 2]| [seen | more, again | twice | seen & more];
        let [seen, again] = parts.iter().map(|words| words[word]).fold([0; 2], add);
        seen & !again
    })
}

/// What one round has made of a batch of nodes.
#[derive(Default)]
struct Round {
    /// How many of them it has found to be in twigs.
    twigs: usize,
    /// Whether any weight is still unknown.
    is_open: bool,
}

/// Gives a weight to those of `nodes` whose targets all have theirs.
fn weigh(edges: &Edges, weights: &[AtomicU8], nodes: Range<Node>) -> Round {
    let mut round = Round::default();
    for first in nodes.clone().step_by(64) {
        let own = &weights[first as usize..nodes.end.min(first + 64) as usize];
        let unknown = own.iter().rfold(0, |bits, weight| bits << 1 | u64::from(weight.load(Relaxed) == UNKNOWN));
        for node in raw::bits(unknown).map(|bit| first + bit) {
            let (mut sum, mut is_known) = (1, true);
            for edge in edges.of(node) {
                raw::prefetch(weights, edges.targets.get(edge + AHEAD).copied().unwrap_or(0) as usize);
                let weight = weights[edges.targets[edge] as usize].load(Relaxed);
                let weight = if weight < FRESH { weight } else { UNKNOWN };
                (sum, is_known) = (sum + u32::from(weight), is_known & (weight != UNKNOWN));
            }
            let is_trunk = sum >= TRUNK.into();
            let weight = if is_trunk | is_known { sum.min(TRUNK.into()) as u8 | FRESH } else { UNKNOWN };
            weights[node as usize].store(weight, Relaxed);
            round.twigs += usize::from(is_known & !is_trunk);
            round.is_open |= weight == UNKNOWN;
        }
    }
    round
}

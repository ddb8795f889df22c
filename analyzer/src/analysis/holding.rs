//! Which edges hold their target, and where the leaked parts of the heap begin.
//!
//! A flood from the roots always takes the strongest edge that is left. It gives each object a rank: the
//! strength of the edge that reached it, and how much guessing the flood had needed by then. An edge holds
//! if it is at least that strong and its source needed no more guessing than its target.

use crate::graph::{Bits, Frontier, Graph, HOLDS_NOTHING, Node, batches, edge_batches, raw};
use heapstats_format::Strength;
use rayon::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

/// The objects from which everything unreachable hangs.
#[derive(Default)]
pub struct Leaks {
    /// Nothing owns these.
    pub orphans: Vec<Node>,
    /// One member of each cycle that only its own members own.
    pub cycles: Vec<Node>,
}

/// Marks the edges that hold nothing with `HOLDS_NOTHING`. If every edge is owning or weak, as in a collected heap,
/// that takes no flood; and then the leaks are left for `resolve_unreached`.
pub fn resolve(graph: &mut Graph) -> Option<Leaks> {
    let strengths = strengths(graph);
    if strengths.iter().all(|&strength| strength == 0 || strength == WEAK) {
        let (_, targets, labels) = graph.adjacency_mut();
        targets.par_chunks_mut(1 << 18).enumerate().filter(|_| strengths.contains(&WEAK)).for_each(
            |(chunk, targets)| {
                for (edge, target) in (chunk << 18..).zip(targets) {
                    *target |= u32::from(strengths[labels.get(edge) as usize] != 0) * HOLDS_NOTHING;
                }
            },
        );
        return None;
    }
    let nothing = Bits::new(graph.node_count());
    Some(resolve_unreached(graph, &nothing))
}

/// Leaves the edges of the nodes that are `settled` as they are.
pub fn resolve_unreached(graph: &mut Graph, settled: &Bits) -> Leaks {
    let strengths = strengths(graph);
    let mut flood = Flood::new(graph, &strengths, settled);
    graph.roots().for_each(|root| flood.accept(root, 0));
    flood.run();
    let leaks = flood.find_leaks();
    let ranks = flood.ranks;
    mark_idle_edges(graph, &strengths, &ranks, settled);
    leaks
}

fn strengths(graph: &Graph) -> Vec<u8> {
    graph.catalog.labels.iter().map(|label| label.strength as u8).collect()
}

const WEAK: u8 = Strength::Weak as u8;
const STRENGTH_MASK: u8 = 7;
/// The doubt that passing an edge of each strength leaves, in the bits of a rank above the strength.
const DOUBT: [u8; WEAK as usize] = [0, 0, 0, 8, 16];
const LEAKED: u8 = 24;

struct Flood<'a> {
    graph: &'a Graph,
    strengths: &'a [u8],
    /// A reached node's rank; for any other, the strongest edge that leads to it.
    ranks: Vec<u8>,
    reached: Bits,
    queue: Frontier,
    batch: Vec<Node>,
    /// Targets that must wait, by strength; at odd positions those that a stronger edge might still reach.
    waiting: [Vec<Node>; 2 * WEAK as usize],
    doubt: u8,
}

impl<'a> Flood<'a> {
    fn new(graph: &'a Graph, strengths: &'a [u8], settled: &Bits) -> Self {
        let mut ranks = raw::zeroed(graph.node_count());
        ranks.fill(WEAK);
        let strongest = raw::atomic_u8(&mut ranks);
        let nodes = batches(graph.node_count()).into_par_iter().flatten_iter().filter(|&node| !settled.contains(node));
        nodes.flat_map_iter(|node| graph.edges(node)).for_each(|edge| {
            let strength = strengths[graph.labels.get(edge) as usize];
            let slot = &strongest[graph.target(edge) as usize];
            if strength < slot.load(Relaxed) {
                slot.fetch_min(strength, Relaxed);
            }
        });
        let (reached, queue) = (settled.clone(), Frontier::new(graph.node_count()));
        Self { graph, strengths, ranks, reached, queue, batch: Vec::new(), waiting: Default::default(), doubt: 0 }
    }

    #[inline]
    fn accept(&mut self, node: Node, strength: u8) {
        if self.reached.insert(node) {
            self.ranks[node as usize] = self.doubt | strength;
            self.queue.push(node);
        }
    }

    fn run(&mut self) {
        loop {
            self.drain_queue();
            let Some(level) = self.waiting.iter().position(|nodes| !nodes.is_empty()) else { return };
            let strength = (level / 2) as u8;
            self.doubt = self.doubt.max(DOUBT[strength as usize]);
            if level % 2 == 0 {
                std::mem::take(&mut self.waiting[level]).into_iter().for_each(|node| self.accept(node, strength));
            } else if let Some(node) = self.waiting[level].pop() {
                // One at a time: it may lead to a stronger edge to the next.
                self.accept(node, strength);
            }
        }
    }

    fn drain_queue(&mut self) {
        let (graph, mut batch) = (self.graph, std::mem::take(&mut self.batch));
        while graph.take_batch(&mut self.queue, &mut batch) {
            batch.iter().for_each(|&node| graph.edges(node).for_each(|edge| self.follow(edge)));
        }
        self.batch = batch;
    }

    #[inline]
    fn follow(&mut self, edge: usize) {
        let target = self.graph.target(edge);
        if self.reached.contains(target) {
            return;
        }
        let strength = self.strengths[self.graph.labels.get(edge) as usize];
        let outranked = strength > 0 && strength > self.ranks[target as usize];
        match DOUBT.get(strength as usize) {
            None => {}
            Some(&doubt) if !outranked && doubt <= self.doubt => self.accept(target, strength),
            Some(_) => self.waiting[2 * strength as usize + usize::from(outranked)].push(target),
        }
    }

    fn find_leaks(&mut self) -> Leaks {
        self.doubt = LEAKED;
        let mut leaks = Leaks::default();
        let mut left: Vec<Node> = (0..self.graph.roots().start).filter(|&node| !self.reached.contains(node)).collect();
        leaks.orphans = left.iter().copied().filter(|&node| self.ranks[node as usize] == WEAK).collect();
        leaks.orphans.iter().for_each(|&node| self.accept(node, 0));
        self.run();
        left.retain(|&node| !self.reached.contains(node));
        // What is only borrowed is the top of a leaked structure, not a member of a cycle: try it first.
        let borrowed = |ranks: &[u8], node: Node| ranks[node as usize] == Strength::Borrowed as u8;
        left.sort_by_key(|&node| !borrowed(&self.ranks, node));
        // No start is reached from an earlier one, so in reverse only those on a cycle at the top are needed.
        for node in self.search_starts(&left).into_iter().rev() {
            if !self.reached.contains(node) {
                if borrowed(&self.ranks, node) { &mut leaks.orphans } else { &mut leaks.cycles }.push(node);
                self.accept(node, 0);
                self.run();
            }
        }
        leaks.cycles.sort_unstable();
        leaks
    }

    /// The candidates from which searches, made in order, have to start to see them all.
    fn search_starts(&self, candidates: &[Node]) -> Vec<Node> {
        let (mut seen, mut starts, mut stack) = (self.reached.clone(), Vec::new(), Vec::new());
        for &start in candidates {
            if seen.insert(start) {
                starts.push(start);
                stack.push(start);
            }
            while let Some(node) = stack.pop() {
                let retains = |&edge: &usize| self.strengths[self.graph.labels.get(edge) as usize] != WEAK;
                let targets = self.graph.edges(node).filter(retains).map(|edge| self.graph.target(edge));
                stack.extend(targets.filter(|&target| seen.insert(target)));
            }
        }
        starts
    }
}

fn mark_idle_edges(graph: &mut Graph, strengths: &[u8], ranks: &[u8], settled: &Bits) {
    let (offsets, targets, labels) = graph.adjacency_mut();
    edge_batches(offsets, targets).into_par_iter().for_each(|(nodes, targets, first)| {
        for node in nodes.filter(|&node| !settled.contains(node)) {
            let doubt = ranks[node as usize] & !STRENGTH_MASK;
            for edge in offsets[node as usize] as usize..offsets[node as usize + 1] as usize {
                let target = &mut targets[edge - first];
                let (rank, strength) =
                    (ranks[(*target & !HOLDS_NOTHING) as usize], strengths[labels.get(edge) as usize]);
                let idle = (strength > rank & STRENGTH_MASK) | (doubt > rank) | (*target == node);
                *target |= u32::from(idle) * HOLDS_NOTHING;
            }
        }
    });
}

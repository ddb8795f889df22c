//! Decides which edges hold their target, and where the unreachable parts of the heap begin.
//!
//! A search from the roots always takes the strongest edge that is left. It gives each object a rank: the strength of
//! the edge that reached it, and the uncertainty of the search by then, which rises when it has to follow a guessed
//! edge. An edge holds if it is at least as strong as its target's rank, and its source is no more uncertain.

use crate::graph::{BitSet, Frontier, Graph, NON_HOLDING, Node, Nodes, batches, edge_batches, raw};
use heapstats_format::Strength;
use rayon::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

/// The objects from which everything unreachable can be reached.
#[derive(Default)]
pub struct UnreachableEntries {
    /// The unreachable objects that nothing owns.
    pub orphans: Vec<Node>,
    /// One member of each unreachable cycle that only its own members own.
    pub cycles: Vec<Node>,
}

/// Marks the edges that do not hold with [`NON_HOLDING`], and returns where the unreachable parts begin.
///
/// If every edge is owning or weak, as in a collected heap, the marking needs no search. Then this returns nothing, and
/// the caller must run [`resolve_unreached`] once it knows what the roots reach.
pub fn resolve(graph: &mut Graph) -> Option<UnreachableEntries> {
    let strengths = strengths(graph);
    if strengths.iter().all(|&strength| strength == 0 || strength == WEAK) {
        let (_, targets, labels) = graph.edges.parts_mut();
        targets.par_chunks_mut(1 << 18).enumerate().filter(|_| strengths.contains(&WEAK)).for_each(
            |(chunk, targets)| {
                for (edge, target) in (chunk << 18..).zip(targets) {
                    *target |= u32::from(strengths[labels.get(edge) as usize] != 0) * NON_HOLDING;
                }
            },
        );
        return None;
    }
    let nothing = BitSet::new(graph.nodes.count());
    Some(resolve_unreached(graph, &nothing))
}

/// Does the work of [`resolve`] for the nodes that are not `settled`. The edges of the others stay as they are.
pub fn resolve_unreached(graph: &mut Graph, settled: &BitSet) -> UnreachableEntries {
    let strengths = strengths(graph);
    let mut search = RankSearch::new(graph, &strengths, settled);
    graph.nodes.roots().for_each(|root| search.accept(root, 0));
    search.run();
    let entries = search.find_unreachable_entries();
    let ranks = search.ranks;
    mark_non_holding_edges(graph, &strengths, &ranks, settled);
    entries
}

/// The strength of each label, as a number. 0 is the strongest.
fn strengths(graph: &Graph) -> Vec<u8> {
    graph.nodes.catalog.labels.iter().map(|label| label.strength as u8).collect()
}

/// A number for each type of the catalog. A leaked cycle is entered at the member whose type has the least.
///
/// The user's types come first, and by name. So alike cycles get one path, in every dump.
fn entry_preference(nodes: &Nodes) -> Vec<u32> {
    let name = |index: usize| nodes.catalog.types[index].name.as_str();
    let mut users: Vec<&str> = nodes.facts.authorship.types.iter().map(|entry| name(entry.id.0 as usize)).collect();
    users.sort_unstable();
    users.dedup();
    (0..nodes.catalog.types.len())
        .map(|index| users.binary_search(&name(index)).map_or(u32::MAX, |at| at as u32))
        .collect()
}

const WEAK: u8 = Strength::Weak as u8;
/// The bits of a rank that hold a strength. The bits above them hold the uncertainty.
const STRENGTH_MASK: u8 = 7;
/// The uncertainty of the search after it has followed an edge of each strength.
const UNCERTAINTY: [u8; WEAK as usize] = [0, 0, 0, 8, 16];
/// The uncertainty of what no root reaches.
const UNREACHABLE: u8 = 24;

/// The search that gives each object its rank.
struct RankSearch<'a> {
    graph: &'a Graph,
    strengths: &'a [u8],
    /// The rank of each node that has been reached. For any other node, the strength of the strongest edge that leads
    /// to it.
    ranks: Vec<u8>,
    reached: BitSet,
    queue: Frontier,
    batch: Vec<Node>,
    /// The targets that must wait, in two lists for each strength. The second has those that a stronger edge might
    /// still reach.
    waiting: [Vec<Node>; 2 * WEAK as usize],
    /// The uncertainty so far, which never falls.
    uncertainty: u8,
}

impl<'a> RankSearch<'a> {
    fn new(graph: &'a Graph, strengths: &'a [u8], settled: &BitSet) -> Self {
        let mut ranks = raw::zeroed(graph.nodes.count());
        ranks.fill(WEAK);
        let strongest = raw::atomic_u8(&mut ranks);
        let nodes = batches(graph.nodes.count()).into_par_iter().flatten_iter().filter(|&node| !settled.contains(node));
        nodes.flat_map_iter(|node| graph.edges.of(node)).for_each(|edge| {
            let strength = strengths[graph.edges.labels.get(edge) as usize];
            let slot = &strongest[graph.edges.target(edge) as usize];
            if strength < slot.load(Relaxed) {
                slot.fetch_min(strength, Relaxed);
            }
        });
        let (reached, queue) = (settled.clone(), Frontier::new(graph.nodes.count()));
        Self { graph, strengths, ranks, reached, queue, batch: Vec::new(), waiting: Default::default(), uncertainty: 0 }
    }

    /// Ranks `node` as reached by an edge of that `strength`, unless it has a rank already.
    #[inline]
    fn accept(&mut self, node: Node, strength: u8) {
        if self.reached.insert(node) {
            self.ranks[node as usize] = self.uncertainty | strength;
            self.queue.push(node);
        }
    }

    /// Searches until nothing is queued or waiting.
    fn run(&mut self) {
        loop {
            self.drain_queue();
            let Some(level) = self.waiting.iter().position(|nodes| !nodes.is_empty()) else { return };
            let strength = (level / 2) as u8;
            self.uncertainty = self.uncertainty.max(UNCERTAINTY[strength as usize]);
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
        while graph.edges.take_batch(&mut self.queue, &mut batch) {
            batch.iter().for_each(|&node| graph.edges.of(node).for_each(|edge| self.follow(edge)));
        }
        self.batch = batch;
    }

    /// Accepts the target of `edge`, or lets it wait until no stronger edge is left.
    #[inline]
    fn follow(&mut self, edge: usize) {
        let target = self.graph.edges.target(edge);
        if self.reached.contains(target) {
            return;
        }
        let strength = self.strengths[self.graph.edges.labels.get(edge) as usize];
        let outranked = strength > 0 && strength > self.ranks[target as usize];
        match UNCERTAINTY.get(strength as usize) {
            None => {}
            Some(&uncertainty) if !outranked && uncertainty <= self.uncertainty => self.accept(target, strength),
            Some(_) => self.waiting[2 * strength as usize + usize::from(outranked)].push(target),
        }
    }

    /// Goes on with the objects that the roots do not reach, and returns those that it had to start from.
    fn find_unreachable_entries(&mut self) -> UnreachableEntries {
        self.uncertainty = UNREACHABLE;
        let mut entries = UnreachableEntries::default();
        let mut left: Vec<Node> =
            (0..self.graph.nodes.roots().start).filter(|&node| !self.reached.contains(node)).collect();
        entries.orphans = left.iter().copied().filter(|&node| self.ranks[node as usize] == WEAK).collect();
        entries.orphans.iter().for_each(|&node| self.accept(node, 0));
        self.run();
        left.retain(|&node| !self.reached.contains(node));
        // What is only borrowed is the top of a leaked structure, not a member of a cycle: try it first.
        let borrowed = |ranks: &[u8], node: Node| ranks[node as usize] == Strength::Borrowed as u8;
        let (preference, types) = (entry_preference(&self.graph.nodes), &self.graph.nodes.objects.types);
        left.sort_by_key(|&node| (!borrowed(&self.ranks, node), preference[types.get(node as usize) as usize]));
        // No start is reached from an earlier one, so in reverse only those on a cycle at the top are needed.
        for node in self.search_starts(&left).into_iter().rev() {
            if !self.reached.contains(node) {
                if borrowed(&self.ranks, node) { &mut entries.orphans } else { &mut entries.cycles }.push(node);
                self.accept(node, 0);
                self.run();
            }
        }
        entries.cycles.sort_unstable();
        entries
    }

    /// Those of the `candidates` from which searches, made in their order, have to start in order to see them all.
    fn search_starts(&self, candidates: &[Node]) -> Vec<Node> {
        let (mut seen, mut starts, mut stack) = (self.reached.clone(), Vec::new(), Vec::new());
        for &start in candidates {
            if seen.insert(start) {
                starts.push(start);
                stack.push(start);
            }
            while let Some(node) = stack.pop() {
                let retains = |&edge: &usize| self.strengths[self.graph.edges.labels.get(edge) as usize] != WEAK;
                let targets = self.graph.edges.of(node).filter(retains).map(|edge| self.graph.edges.target(edge));
                stack.extend(targets.filter(|&target| seen.insert(target)));
            }
        }
        starts
    }
}

/// Sets [`NON_HOLDING`] on each edge that is weaker or more uncertain than the rank of its target, or that is a loop.
fn mark_non_holding_edges(graph: &mut Graph, strengths: &[u8], ranks: &[u8], settled: &BitSet) {
    let (offsets, targets, labels) = graph.edges.parts_mut();
    edge_batches(offsets, targets).into_par_iter().for_each(|(nodes, targets, first)| {
        for node in nodes.filter(|&node| !settled.contains(node)) {
            let uncertainty = ranks[node as usize] & !STRENGTH_MASK;
            for edge in offsets[node as usize] as usize..offsets[node as usize + 1] as usize {
                let target = &mut targets[edge - first];
                let (rank, strength) = (ranks[(*target & !NON_HOLDING) as usize], strengths[labels.get(edge) as usize]);
                let is_non_holding = (strength > rank & STRENGTH_MASK) | (uncertainty > rank) | (*target == node);
                *target |= u32::from(is_non_holding) * NON_HOLDING;
            }
        }
    });
}

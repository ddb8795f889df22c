//! Decides which edges hold their target, and where the unreachable parts of the heap begin.
//!
//! A search from the roots always takes the strongest edge that is left. It gives each object a rank: the strength of
//! the edge that reached it, and the uncertainty of the search by then, which rises when it has to follow a guessed
//! edge. An edge holds if it is at least as strong as its target's rank, and its source is no more uncertain.

use crate::graph::{BitSet, Flood, Graph, NON_HOLDING, Node, Nodes, Verdict, batches, edge_batches, raw};
use heapstats_format::Strength;
use rayon::prelude::*;
use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

/// The objects from which everything unreachable can be reached.
#[derive(Default)]
pub struct UnreachableEntries {
    /// The unreachable objects that nothing owns.
    pub orphans: Vec<Node>,
    /// One member of each unreachable cycle that only its own members own.
    pub cycles: Vec<Node>,
}

/// A tree of edges that hold, over all nodes and two made-up ones: one above everything unreachable, and last the top.
pub struct SpanningTree {
    /// Every node after its parent, and what is unreachable after all else.
    pub order: Vec<Node>,
    /// Each node's parent. The top is its own.
    pub parents: Vec<Node>,
    /// The number of edges that hold, and are not the tree's.
    pub edges_beside: usize,
}

/// Marks the edges that do not hold with [`NON_HOLDING`]. Returns a tree of the others, and where the unreachable parts
/// begin.
pub fn resolve(graph: &mut Graph) -> (SpanningTree, UnreachableEntries) {
    let strengths = strengths(graph);
    let mut search = RankSearch::new(graph, &strengths);
    search.run_from_roots();
    let entries = search.find_unreachable_entries();
    let RankSearch { mut ranks, flood, rises, .. } = search;
    add_uncertainties(&mut ranks, &rises);
    let holding = mark_non_holding_edges(graph, &strengths, &ranks);
    let tree_edges = graph.nodes.object_count() - entries.orphans.len() - entries.cycles.len();
    (SpanningTree { order: flood.order, parents: flood.parents, edges_beside: holding - tree_edges }, entries)
}

/// The strength of each label, as a number. 0 is the strongest.
fn strengths(graph: &Graph) -> Vec<u8> {
    graph.nodes.catalog.labels.iter().map(|label| label.strength as u8).collect()
}

/// A number for each type of the catalog. Of equal members of a leaked cycle, the entry is the one with the least.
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
    /// For a node that has been reached, the strength of the edge that did so. For any other, that of the strongest edge
    /// that leads to it. It is empty for as long as no edge that is neither owning nor weak can matter.
    ranks: Vec<u8>,
    flood: Flood,
    /// The targets and the sources of the edges that must wait, in two lists for each strength. The second has those
    /// whose target a stronger edge might still reach.
    waiting: [Vec<(Node, Node)>; 2 * WEAK as usize],
    /// Each rise of the uncertainty, which never falls: the nodes that had been reached before it, and its new value.
    rises: Vec<(BitSet, u8)>,
}

impl<'a> RankSearch<'a> {
    fn new(graph: &'a Graph, strengths: &'a [u8]) -> Self {
        let flood = Flood::new(graph.nodes.count());
        Self { graph, strengths, ranks: Vec::new(), flood, waiting: Default::default(), rises: Vec::new() }
    }

    /// Lowers the rank of each node that is not reached yet to the strongest edge from another such node.
    fn find_strongest_edges(&mut self) {
        let Self { graph, strengths, ranks, flood: Flood { reached, .. }, .. } = self;
        *ranks = raw::zeroed(graph.nodes.count());
        let (unreached, strongest) = (reached.complement(graph.nodes.count()), raw::atomic_u8(ranks));
        let in_batches = || batches(graph.nodes.count()).into_par_iter();
        in_batches()
            .for_each(|nodes| unreached.within(nodes).for_each(|it| strongest[it as usize].store(WEAK, Relaxed)));
        let lower = |edge: usize| {
            let ahead = graph.edges.targets.get(edge + 16).copied().unwrap_or(0);
            raw::prefetch(strongest, ahead as usize);
            let slot = &strongest[graph.edges.target(edge) as usize];
            match strengths[graph.edges.labels.get(edge) as usize] {
                strength if strength >= slot.load(Relaxed) => {}
                // Nothing is stronger, so no other task's write can be lost.
                0 => slot.store(0, Relaxed),
                strength => _ = slot.fetch_min(strength, Relaxed),
            }
        };
        in_batches().for_each(|nodes| unreached.within(nodes).for_each(|node| graph.edges.of(node).for_each(lower)));
    }

    fn uncertainty(&self) -> u8 {
        self.rises.last().map_or(0, |&(_, uncertainty)| uncertainty)
    }

    fn raise_uncertainty(&mut self, uncertainty: u8) {
        if uncertainty > self.uncertainty() {
            self.rises.push((self.flood.reached.clone(), uncertainty));
        }
    }

    /// Ranks `node` as reached from `parent` by an edge of that `strength`, unless it has a rank already.
    #[inline]
    fn accept(&mut self, node: Node, parent: Node, strength: u8) {
        if self.flood.start_at(node, parent) {
            self.ranks[node as usize] = strength;
        }
    }

    /// Ranks all that the roots lead to.
    fn run_from_roots(&mut self) {
        let top = self.graph.nodes.count() as Node + 1;
        // In a collected heap every edge is owning or weak, and none outranks another.
        let is_collected = self.strengths.iter().all(|&strength| strength == 0 || strength == WEAK);
        if !is_collected {
            self.find_strongest_edges();
            self.graph.nodes.roots().for_each(|root| self.ranks[root as usize] = 0);
        }
        self.flood.add_made_up(top, top);
        self.graph.nodes.roots().for_each(|root| _ = self.flood.start_at(root, top));
        self.run();
        self.flood.add_made_up(top - 1, top);
        if is_collected {
            self.find_strongest_edges();
        }
    }

    /// Searches until nothing is queued or waiting.
    fn run(&mut self) {
        loop {
            self.follow_edges();
            let Some(level) = self.waiting.iter().position(|edges| !edges.is_empty()) else { return };
            let strength = (level / 2) as u8;
            self.raise_uncertainty(UNCERTAINTY[strength as usize]);
            if level % 2 == 0 {
                let edges = std::mem::take(&mut self.waiting[level]);
                edges.into_iter().for_each(|(target, source)| self.accept(target, source, strength));
            } else if let Some((target, source)) = self.waiting[level].pop() {
                // One at a time: it may lead to a stronger edge to the next.
                self.accept(target, source, strength);
            }
        }
    }

    /// Follows the edges of the accepted nodes, or lets them wait until no stronger edge is left.
    fn follow_edges(&mut self) {
        let (so_far, Self { graph, strengths, ranks, flood, waiting, .. }) = (self.uncertainty(), self);
        let mut deferred = flood.run(&graph.edges, |source, edge| {
            let (target, strength) = (graph.edges.target(edge), strengths[graph.edges.labels.get(edge) as usize]);
            let Some(&uncertainty) = UNCERTAINTY.get(strength as usize) else { return Verdict::Ignore };
            match strength > 0 && strength > ranks[target as usize] {
                false if uncertainty <= so_far => Verdict::Follow,
                is_outranked => Verdict::Defer((2 * strength + u8::from(is_outranked), target, source)),
            }
        });
        // What is left, and its order, does not depend on which thread was first.
        deferred.retain(|&(_, target, _)| !flood.reached.contains(target));
        deferred.par_sort_unstable_by_key(|&(_, target, source)| (source, target));
        deferred.into_iter().for_each(|(level, target, source)| waiting[level as usize].push((target, source)));
    }

    /// Goes on with the objects that the roots do not reach, and returns those that it had to start from.
    fn find_unreachable_entries(&mut self) -> UnreachableEntries {
        self.raise_uncertainty(UNREACHABLE);
        let above = self.graph.nodes.count() as Node;
        let mut entries = UnreachableEntries::default();
        let count = self.graph.nodes.object_count();
        let mut left = Vec::from_iter(self.flood.reached.complement(count).within(0..count as Node));
        entries.orphans = left.iter().copied().filter(|&node| self.ranks[node as usize] == WEAK).collect();
        entries.orphans.iter().for_each(|&node| self.accept(node, above, 0));
        self.run();
        left.retain(|&node| !self.flood.reached.contains(node));
        // What is only borrowed is the top of a leaked structure, not a member of a cycle: try it first.
        let borrowed = |ranks: &[u8], node: Node| ranks[node as usize] == Strength::Borrowed as u8;
        let (preference, types) = (entry_preference(&self.graph.nodes), &self.graph.nodes.objects.types);
        let back_pointers = self.count_references_from_other_types(&left);
        left.sort_by_key(|&node| {
            let by_name = preference[types.get(node as usize) as usize];
            (!borrowed(&self.ranks, node), by_name == u32::MAX, Reverse(back_pointers[node as usize]), by_name)
        });
        // No start is reached from an earlier one, so in reverse only those on a cycle at the top are needed.
        for node in self.search_starts(&left).into_iter().rev() {
            if !self.flood.reached.contains(node) {
                if borrowed(&self.ranks, node) { &mut entries.orphans } else { &mut entries.cycles }.push(node);
                self.accept(node, above, 0);
                self.run();
            }
        }
        entries.cycles.sort_unstable();
        entries
    }

    /// By node, the number of references to it from those `sources` that have another type or size.
    ///
    /// The parts of an object point back at it, so the member of a cycle that has the most is the owner of the others.
    fn count_references_from_other_types(&self, sources: &[Node]) -> Vec<u16> {
        let Graph { nodes, edges } = self.graph;
        let likeness = |node: Node| (nodes.objects.types.get(node as usize), nodes.size(node));
        let mut counts = raw::zeroed::<u16>(if sources.is_empty() { 0 } else { nodes.count() });
        for &source in sources {
            for target in edges.of(source).map(|edge| edges.target(edge)).filter(|&it| likeness(it) != likeness(source))
            {
                counts[target as usize] = counts[target as usize].saturating_add(1);
            }
        }
        counts
    }

    /// Those of the `candidates` from which searches, made in their order, have to start in order to see them all.
    fn search_starts(&self, candidates: &[Node]) -> Vec<Node> {
        let (mut seen, mut starts, mut stack) = (self.flood.reached.clone(), Vec::new(), Vec::new());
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

/// Adds to each of the `ranks` the uncertainty that the search had when it reached the node.
fn add_uncertainties(ranks: &mut [u8], rises: &[(BitSet, u8)]) {
    ranks.par_chunks_mut(64).enumerate().with_min_len(1024).for_each(|(word, ranks)| {
        let mut before = 0;
        for (reached, uncertainty) in rises {
            let (later, rise) = (!reached.word(word), uncertainty - std::mem::replace(&mut before, *uncertainty));
            match later {
                0 => break,
                u64::MAX => ranks.iter_mut().for_each(|rank| *rank += rise),
                _ => ranks.iter_mut().enumerate().for_each(|(bit, rank)| *rank += rise * (later >> bit & 1) as u8),
            }
        }
    });
}

/// Sets [`NON_HOLDING`] on each edge that is weaker or more uncertain than the rank of its target, or that is a loop.
///
/// Returns the number of the other edges.
fn mark_non_holding_edges(graph: &mut Graph, strengths: &[u8], ranks: &[u8]) -> usize {
    let (offsets, targets, labels) = graph.edges.parts_mut();
    let mark_batch = |(nodes, targets, first): (std::ops::Range<Node>, &mut [u32], usize)| {
        let mut holding = 0;
        for node in nodes {
            let uncertainty = ranks[node as usize] & !STRENGTH_MASK;
            for edge in offsets[node as usize] as usize..offsets[node as usize + 1] as usize {
                let (target, strength) = (&mut targets[edge - first], strengths[labels.get(edge) as usize]);
                // A certain source's owning edge holds any target. That saves the load that misses the cache.
                let rank = if strength | uncertainty == 0 { 0 } else { ranks[(*target & !NON_HOLDING) as usize] };
                let is_non_holding = (strength > rank & STRENGTH_MASK) | (uncertainty > rank) | (*target == node);
                *target |= u32::from(is_non_holding) * NON_HOLDING;
                holding += usize::from(!is_non_holding);
            }
        }
        holding
    };
    edge_batches(offsets, targets).into_par_iter().map(mark_batch).sum()
}

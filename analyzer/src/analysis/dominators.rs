//! Immediate dominators, by Semi-NCA in O(m log n) for any shape of graph.
//!
//! Everything after the depth-first search works on preorder numbers. No predecessor lists are built:
//! only the edges that run against the order need a query, and they are sorted a cache-sized range at a time.

use super::holding::Leaks;
use super::knot::Cycle;
use super::surprises::Surprises;
use crate::graph::{Bits, Graph, HOLDS_NOTHING, Node, batches, raw};
use rayon::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

/// The number of the imaginary node above the roots.
pub const TOP: u32 = 0;

pub struct Dominators {
    /// Each node's preorder number. One more node, after the roots, stands above everything leaked.
    pub number_of: Vec<u32>,
    /// By number: the number of the immediate dominator, which is always smaller.
    pub dominator: Vec<u32>,
}

pub fn compute(graph: &Graph, mut search: Search, leaks: &Leaks) -> (Dominators, Cycle) {
    let leaked = search.number(graph.node_count() as Node, TOP);
    leaks.orphans.iter().chain(&leaks.cycles).for_each(|&node| search.descend(graph, node, leaked));
    let Search { number_of, mut links, .. } = { search };
    let backward = sort_edges(graph, leaks, &number_of, &mut links);
    let (mut found, (first, last)) = semidominators(links, backward);
    let mut parents = raw::with_capacity(number_of.len() + 1);
    parents.extend((0..=number_of.len() as u32).map(|number| found.parents.pop(number, number.wrapping_sub(1))));
    let cycle = Cycle::new(first, last, &parents);
    let dominator = nearest_common_ancestors(parents, found.semidominators);
    (Dominators { number_of, dominator }, cycle)
}

/// `[ancestor, least]`: at first a node's parent in the search, and its least predecessor so far.
type Link = [u32; 2];

/// A depth-first search.
pub struct Search {
    pub seen: Bits,
    number_of: Vec<u32>,
    links: Vec<Link>,
    /// Nodes to visit, each with the number of the node that pushed it. The last push of a node wins.
    stack: Vec<(Node, u32)>,
}

impl Search {
    pub fn from_roots(graph: &Graph) -> Self {
        let nodes = graph.node_count();
        let (number_of, links) = (raw::zeroed(nodes + 1), raw::with_capacity(nodes + 2));
        let mut search = Self { seen: Bits::new(nodes), number_of, links, stack: Vec::new() };
        search.links.push([TOP, TOP]);
        graph.roots().for_each(|root| search.descend(graph, root, TOP));
        search
    }

    #[inline]
    fn number(&mut self, node: Node, parent: u32) -> u32 {
        let number = self.links.len() as u32;
        self.number_of[node as usize] = number;
        self.links.push([parent, parent]);
        number
    }

    fn descend(&mut self, graph: &Graph, start: Node, parent: u32) {
        self.stack.push((start, parent));
        let mut tidy_at = graph.node_count() / 2 + 1024;
        while let Some((node, parent)) = self.stack.pop() {
            if let Some(&[(further, _), .., (nearer, _)]) = self.stack.last_chunk::<8>() {
                graph.prefetch_offset(further);
                if !self.seen.contains(nearer) {
                    graph.prefetch_edges(nearer);
                }
            }
            if !self.seen.insert(node) {
                continue;
            }
            let number = self.number(node, parent);
            let pushed = self.stack.len();
            for &target in graph.targets[graph.edges(node)].iter().rev() {
                if target & HOLDS_NOTHING == 0 && !self.seen.contains(target) {
                    graph.prefetch_offset(target);
                    raw::prefetch(&self.number_of, target as usize);
                    self.stack.push((target, number));
                }
            }
            // Any order will do, so go on with the nearest: it is likely to be in the cache.
            if let [others @ .., next] = &mut self.stack[pushed..] {
                for other in others.iter_mut().take(4) {
                    if other.0.abs_diff(node) < next.0.abs_diff(node) {
                        std::mem::swap(other, next);
                    }
                }
            }
            if self.stack.len() > tidy_at {
                self.tidy();
                tidy_at = tidy_at.max(2 * self.stack.len());
            }
        }
    }

    /// Drops the pushes that can no longer win, which in a dense graph would outgrow everything else.
    fn tidy(&mut self) {
        let mut taken = self.seen.clone();
        self.stack.reverse();
        self.stack.retain(|&(node, _)| taken.insert(node));
        self.stack.reverse();
    }
}

const RANGE_BITS: u32 = 16;

/// An edge to a smaller number: the low half of its target, then its source.
type Backward = [u16; 3];

/// The backward edges of a batch of sources, grouped by the range of numbers that their target is in.
struct BackwardBatch {
    edges: Vec<Backward>,
    starts: Vec<u32>,
}

/// Applies each forward edge to its target's link, and returns the others.
fn sort_edges(graph: &Graph, leaks: &Leaks, number_of: &[u32], links: &mut [Link]) -> Vec<BackwardBatch> {
    let ranges = (links.len() >> RANGE_BITS) + 1;
    let links = raw::atomic_u32(links.as_flattened_mut());
    let lower = |target: u32, source: u32| {
        let least = &links[2 * target as usize + 1];
        if source < least.load(Relaxed) {
            least.fetch_min(source, Relaxed);
        }
    };
    for &node in leaks.orphans.iter().chain(&leaks.cycles) {
        lower(number_of[node as usize], number_of[graph.node_count()]);
    }
    let sort_batch = |pairs: &mut Vec<(u32, u32)>, nodes: std::ops::Range<Node>| {
        pairs.clear();
        for node in nodes {
            let source = number_of[node as usize];
            pairs.extend(graph.held_by(node).map(|target| (source, target)));
        }
        // A loop of its own, with no branch on what it loads, keeps many cache misses in flight.
        pairs.iter_mut().for_each(|(_, target)| *target = number_of[*target as usize]);
        let mut backward = 0;
        for index in 0..pairs.len() {
            if let Some(&(source, target)) = pairs.get(index + 16) {
                raw::prefetch(links, if target > source { 2 * target as usize } else { 0 });
            }
            let (source, target) = pairs[index];
            if target > source + 1 {
                lower(target, source);
            }
            pairs[backward] = (source, target);
            backward += usize::from(target < source);
        }
        let edges = pairs[..backward].iter().map(|&(source, target)| {
            ((target >> RANGE_BITS) as usize, [target as u16, source as u16, (source >> 16) as u16])
        });
        let (edges, starts) = counting_sort(edges, ranges);
        BackwardBatch { edges, starts }
    };
    batches(graph.node_count()).into_par_iter().map_init(Vec::new, sort_batch).collect()
}

/// The values in order of their keys, which are below `keys`, and where each key's values start.
fn counting_sort<T: Copy + Default>(
    items: impl Iterator<Item = (usize, T)> + Clone,
    keys: usize,
) -> (Vec<T>, Vec<u32>) {
    let mut starts = vec![0u32; keys + 2];
    items.clone().for_each(|(key, _)| starts[key + 2] += 1);
    (2..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
    let mut sorted = vec![T::default(); starts[keys + 1] as usize];
    items.for_each(|(key, value)| {
        sorted[starts[key + 1] as usize] = value;
        starts[key + 1] += 1;
    });
    (sorted, starts)
}

/// What is known of each number, pushed from the last to the first.
struct Found {
    /// Often the number before.
    parents: Surprises,
    /// Often the parent.
    semidominators: Surprises,
}

/// Also returns the ends of the longest edge back to an ancestor.
fn semidominators(mut links: Vec<Link>, mut backward: Vec<BackwardBatch>) -> (Found, (u32, u32)) {
    let mut take_range = |range: usize| {
        let edges = backward.iter().flat_map(|batch| &batch.edges[batch.starts[range] as usize..]);
        let sources = edges.map(|&[target, low, high]| (target as usize, u32::from(low) | u32::from(high) << 16));
        let sorted = counting_sort(sources, 1 << RANGE_BITS);
        for batch in &mut backward {
            batch.edges.truncate(batch.starts[range] as usize);
            if batch.edges.len() < batch.edges.capacity() / 4 * 3 {
                batch.edges.shrink_to_fit();
            }
        }
        sorted
    };
    let mut found = Found { parents: Surprises::new(links.len()), semidominators: Surprises::new(links.len()) };
    let mut longest = (0, 0);
    let last = links.len() >> RANGE_BITS;
    let mut next = Some(take_range(last));
    for range in (0..=last).rev() {
        let (sources, starts) = next.take().unwrap_or_default();
        let process = || {
            let first = range << RANGE_BITS;
            for number in (first..links.len().min(first + (1 << RANGE_BITS))).rev() {
                let [parent, mut least] = links[number];
                for edge in (starts[number - first] as usize..starts[number - first + 1] as usize).rev() {
                    raw::prefetch(&links, sources[edge.saturating_sub(24)] as usize);
                    raw::prefetch(&links, links[sources[edge.saturating_sub(12)] as usize][0] as usize);
                    let [ancestor, above] = least_above(&mut links, sources[edge], number as u32);
                    least = least.min(above);
                    if sources[edge] - number as u32 > longest.1 - longest.0 && ancestor == number as u32 {
                        longest = (ancestor, sources[edge]);
                    }
                }
                links[number][1] = least;
                found.parents.push(number as u32, parent, (number as u32).wrapping_sub(1));
                found.semidominators.push(number as u32, least, parent);
            }
            // While the range is in the cache, shorten its paths for the queries that will come from afar.
            for number in first..links.len().min(first + (1 << RANGE_BITS)) {
                let [ancestor, least] = links[number];
                if ancestor as usize >= first {
                    links[number] = [links[ancestor as usize][0], least.min(links[ancestor as usize][1])];
                }
            }
        };
        next = rayon::join(process, || range.checked_sub(1).map(&mut take_range)).1;
    }
    (found, longest)
}

/// The first ancestor that is not past `limit`, and the least semidominator on the way. Halves the path as it goes.
#[inline]
fn least_above(links: &mut [Link], mut node: u32, limit: u32) -> Link {
    let mut result = u32::MAX;
    while node > limit {
        let [mut ancestor, mut least] = links[node as usize];
        if ancestor > limit {
            let above = links[ancestor as usize];
            (ancestor, least) = (above[0], least.min(above[1]));
            links[node as usize] = [ancestor, least];
        }
        (node, result) = (ancestor, result.min(least));
    }
    [node, result]
}

/// A node's dominator is the last of its parent's dominators that is not past its semidominator. Climbing to it
/// is what makes plain Semi-NCA quadratic, so the parent's dominators are kept in an array and bisected.
fn nearest_common_ancestors(parents: Vec<u32>, mut semidominators: Surprises) -> Vec<u32> {
    struct Visit {
        number: u32,
        depth: u32,
        overwritten: u32,
    }
    let mut dominator = parents;
    let (mut path, mut visits) = (vec![TOP], Vec::<Visit>::new());
    for (number, slot) in (0..).zip(&mut dominator).skip(1) {
        let (parent, semidominator) = (*slot, semidominators.pop(number, *slot));
        while let Some(left) = visits.pop_if(|visit| visit.number != parent) {
            path[left.depth as usize] = left.overwritten;
        }
        let mut depth = visits.last().map_or(0, |visit| visit.depth as usize) + 1;
        if semidominator != parent {
            depth = path[..depth].partition_point(|&above| above <= semidominator);
        }
        *slot = path[depth - 1];
        if depth == path.len() {
            path.push(TOP);
        }
        let overwritten = std::mem::replace(&mut path[depth], number);
        visits.push(Visit { number, depth: depth as u32, overwritten });
    }
    dominator
}

//! Immediate dominators, by Semi-NCA in O(m log n) for any shape of graph.
//!
//! Everything after the depth-first search works on preorder numbers. No predecessor lists are built:
//! only the edges that run against the order need a query, and they are sorted a cache-sized range at a time.

use super::sparse_stack::SparseStack;
use crate::graph::{BitSet, Edges, Node, batches, raw};
use rayon::prelude::*;
use std::borrow::Borrow;
use std::sync::atomic::Ordering::Relaxed;

/// The preorder number of the made-up node above the starts.
const TOP: u32 = 0;

/// Returns each node's preorder number, and for each number that of its immediate dominator.
///
/// The `starts` lead to every node, and only the top dominates them. `edges` that are owned are freed early.
pub fn compute<Labels: Sync>(edges: impl Borrow<Edges<Labels>>, starts: &[Node]) -> (Vec<u32>, Vec<u32>) {
    let mut search = Search::new(edges.borrow().node_count(), starts);
    starts.iter().for_each(|&start| search.descend(edges.borrow(), start));
    let Search { number_of, mut links, .. } = { search };
    let backward = sort_edges(edges.borrow(), &number_of, &mut links);
    drop(edges);
    let mut tree = semidominators(links, backward);
    let mut parents = raw::with_capacity(number_of.len() + 1);
    parents.extend((0..=number_of.len() as u32).map(|number| tree.parents.pop(number, number.wrapping_sub(1))));
    (number_of, nearest_common_ancestors(parents, tree.semidominators))
}

/// A node's entry in the forest of the link-eval structure: `[ancestor, least]`.
///
/// At first `ancestor` is the node's parent in the search, and `least` its least predecessor so far.
type Link = [u32; 2];

/// A depth-first search, which numbers the nodes in preorder.
struct Search {
    seen: BitSet,
    number_of: Vec<u32>,
    links: Vec<Link>,
    /// Nodes to visit, each with the number of the node that pushed it. The last push of a node wins.
    stack: Vec<(Node, u32)>,
}

impl Search {
    /// Each of the `starts` counts as seen until its turn, so that no edge is followed to it.
    fn new(nodes: usize, starts: &[Node]) -> Self {
        let (number_of, mut links) = (raw::zeroed(nodes), raw::with_capacity(nodes + 1));
        links.push([TOP, TOP]);
        let mut seen = BitSet::new(nodes);
        starts.iter().for_each(|&start| _ = seen.insert(start));
        Self { seen, number_of, links, stack: Vec::new() }
    }

    /// Gives `node` the next number, and returns it.
    #[inline]
    fn number(&mut self, node: Node, parent: u32) -> u32 {
        let number = self.links.len() as u32;
        self.number_of[node as usize] = number;
        self.links.push([parent, parent]);
        number
    }

    /// Visits `start`, and all that it leads to and that has not been seen.
    fn descend<Labels>(&mut self, edges: &Edges<Labels>, start: Node) {
        self.seen.remove(start);
        self.stack.push((start, TOP));
        let mut compact_at = edges.node_count() / 2 + 1024;
        while let Some((node, parent)) = self.stack.pop() {
            if let Some(&[(further, _), .., (nearer, _)]) = self.stack.last_chunk::<8>() {
                edges.prefetch_offset(further);
                if !self.seen.contains(nearer) {
                    edges.prefetch_edges(nearer);
                }
            }
            if !self.seen.insert(node) {
                continue;
            }
            let number = self.number(node, parent);
            let pushed = self.stack.len();
            for target in edges.held_by(node).rev() {
                if !self.seen.contains(target) {
                    edges.prefetch_offset(target);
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
            if self.stack.len() > compact_at {
                self.compact_stack();
                compact_at = compact_at.max(2 * self.stack.len());
            }
        }
    }

    /// Drops the pushes that can no longer win. In a dense graph they would outgrow everything else.
    fn compact_stack(&mut self) {
        let mut taken = self.seen.clone();
        self.stack.reverse();
        self.stack.retain(|&(node, _)| taken.insert(node));
        self.stack.reverse();
    }
}

/// Backward edges are sorted for 2 to the power of this many targets at a time, which fit in the cache.
const RANGE_BITS: u32 = 16;

/// An edge to a smaller number, in six bytes: the low half of its target, then the two halves of its source.
type BackwardEdge = [u16; 3];

/// The backward edges of a batch of sources, grouped by the range of numbers that their target is in.
struct BackwardBatch {
    edges: Vec<BackwardEdge>,
    starts: Vec<u32>,
}

/// Lowers each link's `least` by the forward edges that lead to it, and returns the backward edges.
fn sort_edges<Labels: Sync>(edges: &Edges<Labels>, number_of: &[u32], links: &mut [Link]) -> Vec<BackwardBatch> {
    let ranges = (links.len() >> RANGE_BITS) + 1;
    let links = raw::atomic_u32(links.as_flattened_mut());
    let lower = |target: u32, source: u32| {
        let least = &links[2 * target as usize + 1];
        if source < least.load(Relaxed) {
            least.fetch_min(source, Relaxed);
        }
    };
    let sort_batch = |pairs: &mut Vec<(u32, u32)>, nodes: std::ops::Range<Node>| {
        pairs.clear();
        edges.for_each_run(nodes, |run| {
            let first = pairs.len();
            // A loop of its own, with no branch on what it loads, keeps many cache misses in flight.
            for (index, &source) in run.sources.iter().enumerate() {
                let pair = (number_of[source as usize], number_of[run.target(index) as usize]);
                raw::push_if(pairs, pair, run.holds(index));
            }
            let mut backward = first;
            for index in first..pairs.len() {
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
            pairs.truncate(backward);
        });
        let edges = pairs.iter().map(|&(source, target)| {
            ((target >> RANGE_BITS) as usize, [target as u16, source as u16, (source >> 16) as u16])
        });
        let (edges, starts) = counting_sort(edges, ranges);
        BackwardBatch { edges, starts }
    };
    let all = batches(edges.node_count());
    let length = all.len().div_ceil(4 * rayon::current_num_threads());
    all.into_par_iter().with_min_len(length).map_init(Vec::new, sort_batch).collect()
}

/// Sorts `items` by their keys, which are below `keys`. Returns the values, and where those of each key start.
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

/// Each number's parent in the search and its semidominator, pushed from the last number to the first.
struct SearchTree {
    /// The parents. The expected value is the number before.
    parents: SparseStack,
    /// The semidominators. The expected value is the parent.
    semidominators: SparseStack,
}

/// Computes each number's semidominator, from the last number to the first.
fn semidominators(mut links: Vec<Link>, mut backward: Vec<BackwardBatch>) -> SearchTree {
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
    let mut tree = SearchTree { parents: SparseStack::new(links.len()), semidominators: SparseStack::new(links.len()) };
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
                    least = least.min(evaluate(&mut links, sources[edge], number as u32));
                }
                links[number][1] = least;
                tree.parents.push(number as u32, parent, (number as u32).wrapping_sub(1));
                tree.semidominators.push(number as u32, least, parent);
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
    tree
}

/// Returns the least semidominator on the way from `node` to its first ancestor that is not past `limit`.
///
/// This is the "eval" of Lengauer and Tarjan. It halves the path as it goes.
#[inline]
fn evaluate(links: &mut [Link], mut node: u32, limit: u32) -> u32 {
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
    result
}

/// Turns each number's parent into its immediate dominator.
///
/// That is the last of the parent's dominators that is not past the node's semidominator. Climbing to it is what makes
/// plain Semi-NCA quadratic, so the parent's dominators are kept in an array and bisected.
fn nearest_common_ancestors(parents: Vec<u32>, mut semidominators: SparseStack) -> Vec<u32> {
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

//! Traces any number of roots at once, as long as what each reaches is a few ranges of one numbering.
//!
//! The components are numbered in the preorder of a spanning forest. In chains and trees, whichever way their edges
//! point, few ranges are needed, and so the work is nearly linear.

use super::{Groups, Trace};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The most ranges that are merged for each component and each edge, before the graph is taken to be too tangled.
const RANGES_PER_ITEM: usize = 16;
const NONE: u32 = u32::MAX;

/// The groups of roots, each known by one number that exactly those roots reach.
struct Stabbed {
    /// Each root's rank with each of its ranges, in order of rank.
    ranges: Vec<(u32, Range<u32>)>,
    number_of_group: Vec<u32>,
}

impl Groups for Stabbed {
    fn count(&self) -> usize {
        self.number_of_group.len()
    }

    fn ranks(&self, group: u32) -> Vec<usize> {
        let number = self.number_of_group[group as usize];
        self.ranges.iter().filter(|(_, range)| range.contains(&number)).map(|&(rank, _)| rank as usize).collect()
    }
}

/// Traces the roots, whose components are `sources`, over `edges` in topological order. `bytes` is by component.
///
/// Returns nothing if the graph is too tangled.
pub fn trace(edges: &[(u32, u32)], sources: &[u32], bytes: &[u64]) -> Option<Trace> {
    let subtrees = number_forest(edges, sources, bytes.len());
    let ranges = reach_of_roots(edges, sources, &subtrees)?;
    let mut bytes_before = vec![0; bytes.len() + 1];
    subtrees.iter().zip(bytes).for_each(|(subtree, &bytes)| bytes_before[subtree.start as usize + 1] = bytes);
    (1..bytes_before.len()).for_each(|number| bytes_before[number] += bytes_before[number - 1]);

    // A set of roots is known by the sum of a random 128-bit key for each.
    let mut random = fastrand::Rng::with_seed(0);
    let keys: Vec<u128> = sources.iter().map(|_| random.u128(..)).collect();
    let (mut changes, mut reached_bytes) = (vec![0u128; bytes.len() + 1], vec![0; sources.len()]);
    for &(rank, Range { start, end }) in &ranges {
        changes[start as usize] ^= keys[rank as usize];
        changes[end as usize] ^= keys[rank as usize];
        reached_bytes[rank as usize] += bytes_before[end as usize] - bytes_before[start as usize];
    }
    let (mut set, mut group_of_set, mut number_of_group) = (0, FxHashMap::from_iter([(0, 0)]), vec![NONE]);
    let group_at = |(number, change): (u32, u128)| {
        set ^= change;
        *group_of_set.entry(set).or_insert_with(|| {
            number_of_group.push(number);
            number_of_group.len() as u32 - 1
        })
    };
    let group_of_number: Vec<u32> = (0..).zip(changes).map(group_at).collect();
    let group_of_component = subtrees.iter().map(|subtree| group_of_number[subtree.start as usize]).collect();
    Some(Trace { group_of_component, reached_bytes, groups: Box::new(Stabbed { ranges, number_of_group }) })
}

/// The numbers of each component's subtree, its own first. Its parent is its last predecessor that is no root.
fn number_forest(edges: &[(u32, u32)], sources: &[u32], count: usize) -> Vec<Range<u32>> {
    let (mut parents, mut is_root, mut sizes) = (vec![NONE; count], vec![false; count], vec![1; count]);
    sources.iter().for_each(|&source| is_root[source as usize] = true);
    edges.iter().filter(|&&(from, _)| !is_root[from as usize]).for_each(|&(from, to)| parents[to as usize] = from);
    let tree_edges = edges.iter().filter(|&&(from, to)| parents[to as usize] == from);
    tree_edges.clone().rev().for_each(|&(from, to)| sizes[from as usize] += sizes[to as usize]);
    // Each range grows from the component's own number, as its children get theirs.
    let (mut subtrees, mut next) = (vec![0..0; count], 0);
    for top in (0..count).filter(|&component| parents[component] == NONE) {
        subtrees[top] = next..next + 1;
        next += sizes[top];
    }
    for &(from, to) in tree_edges {
        let start = subtrees[from as usize].end;
        subtrees[to as usize] = start..start + 1;
        subtrees[from as usize].end += sizes[to as usize];
    }
    subtrees
}

/// The rank of each root with each range of the numbers that it reaches, its own left out.
fn reach_of_roots(edges: &[(u32, u32)], sources: &[u32], subtrees: &[Range<u32>]) -> Option<Vec<(u32, Range<u32>)>> {
    // By component, which of `all` are the ranges below it.
    let (mut all, mut lists) = (Vec::<Range<u32>>::new(), vec![0..0; subtrees.len()]);
    let (mut merged, mut budget) = (Vec::new(), RANGES_PER_ITEM * (edges.len() + subtrees.len()) + (1 << 20));
    for run in edges.chunk_by(|a, b| a.0 == b.0).rev() {
        for &(_, to) in run {
            budget = budget.checked_sub(1 + lists[to as usize].len())?;
            merged.push(subtrees[to as usize].clone());
            merged.extend_from_slice(&all[lists[to as usize].clone()]);
        }
        merged.sort_unstable_by_key(|range: &Range<u32>| range.start);
        merged.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
        lists[run[0].0 as usize] = all.len()..all.len() + merged.len();
        all.append(&mut merged);
    }
    let of_root = |(rank, &source): (u32, &u32)| {
        all[lists[source as usize].clone()].iter().map(move |range| (rank, range.clone()))
    };
    Some((0..).zip(sources).flat_map(of_root).collect())
}

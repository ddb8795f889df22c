//! Which roots share each object that no single root retains.
//!
//! `components` condenses the graph among the children of the dominator tree's top, helped by `giant_component`.
//! The roots are then traced through it as `masks`. If that would take too many passes, they are traced as `ranges`.

mod components;
pub mod giant_component;
mod masks;
mod ranges;

pub use components::HeadGraph;

use super::tree::{Position, Tree};
use components::Components;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// The most work, as edges times passes, that is spent on masks before the smaller roots are left out.
const WORK_BUDGET: usize = 100_000_000;
/// When all roots are asked for, ranges are tried past this much work.
const LEAST_WORK_FOR_RANGES: usize = 4_000_000;

/// The group of roots that shares each head, which is a child of the dominator tree's top.
pub struct Sharing {
    /// The heads in preorder. Other fields refer to a head by its index in this list.
    pub heads: Vec<Position>,
    /// The group that shares each head. A root has group 0, which is empty.
    pub group_of: Vec<u32>,
    /// For each head that is a root and leads to something shared: the bytes of that, unless the root was left out.
    pub reached_bytes: FxHashMap<u32, Option<u64>>,
    groups: Box<dyn Groups>,
    /// The roots that lead to something shared, largest first. A root's *rank* is its index here.
    roots: Vec<u32>,
    /// How many of those were traced each for itself.
    traced: usize,
}

/// The distinct sets of roots that lead to components.
trait Groups {
    /// The number of groups, the empty one included.
    fn count(&self) -> usize;

    /// The ranks of the roots in `group`, in ascending order. One rank stands for all that were left out.
    fn ranks(&self, group: u32) -> Vec<usize>;
}

/// The result of tracing the roots.
struct Trace {
    group_of_component: Vec<u32>,
    /// By rank, the shared bytes that each traced root leads to.
    reached_bytes: Vec<u64>,
    groups: Box<dyn Groups>,
}

impl Sharing {
    /// Traces the roots through the `components`, the largest first. Unless `all_roots` is set, it may leave some out.
    pub fn new(mut components: Components, tree: &Tree, all_roots: bool) -> Self {
        let mut bytes = vec![0; components.count];
        for (&head, &component) in components.heads.iter().zip(&components.component_of_head) {
            bytes[component as usize] += tree.retained(head);
        }
        let mut roots = std::mem::take(&mut components.sharing_roots);
        roots.sort_by_key(|&root| Reverse(tree.retained(components.heads[root as usize])));
        let sources: Vec<u32> = roots.iter().map(|&root| components.component_of_head[root as usize]).collect();
        let work_per_pass = components.edges.len() + 4 * components.count + 1;
        let affordable = (WORK_BUDGET / work_per_pass).max(2) * masks::ROOTS_PER_PASS;
        let traced = if all_roots { roots.len() } else { roots.len().min(affordable) };
        let is_long = all_roots && traced / masks::ROOTS_PER_PASS * work_per_pass > LEAST_WORK_FOR_RANGES;
        let by_ranges = is_long.then(|| ranges::trace(&components.edges, &sources, &bytes)).flatten();
        let trace = by_ranges.unwrap_or_else(|| masks::trace(&components.edges, &sources, traced, &bytes));

        let mut group_of = components.component_of_head;
        group_of.iter_mut().for_each(|slot| *slot = trace.group_of_component[*slot as usize]);
        let reached = roots.iter().enumerate().map(|(rank, &root)| (root, trace.reached_bytes.get(rank).copied()));
        Self {
            heads: components.heads,
            group_of,
            reached_bytes: reached.collect(),
            groups: trace.groups,
            roots,
            traced,
        }
    }

    /// The number of groups, the empty one included.
    pub fn group_count(&self) -> usize {
        self.groups.count()
    }

    /// The roots in `group`, largest first, and whether roots that were left out belong to it too.
    pub fn members(&self, group: u32) -> (Vec<Position>, bool) {
        let mut ranks = self.groups.ranks(group);
        let has_more = ranks.pop_if(|rank| *rank >= self.traced).is_some();
        (ranks.into_iter().map(|rank| self.heads[self.roots[rank] as usize]).collect(), has_more)
    }
}

#[test]
fn ranges_and_masks_agree() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (roots, count) = (random.u32(1..150), random.u32(160..260));
        let mut edges = Vec::new();
        for from in 0..count - 1 {
            let targets = std::iter::repeat_with(|| random.u32(roots.max(from + 1)..count)).take(1 + seed as usize % 3);
            edges.extend(std::collections::BTreeSet::from_iter(targets).into_iter().map(|to| (from, to)));
        }
        let (sources, bytes) = (Vec::from_iter(0..roots), Vec::from_iter((0..count).map(|_| random.u64(..100))));
        let answers = |trace: Trace| {
            let sets = Vec::from_iter(trace.group_of_component.iter().map(|&group| trace.groups.ranks(group)));
            let groups = std::collections::BTreeSet::from_iter(&trace.group_of_component).len();
            (sets, groups, trace.reached_bytes)
        };
        let by_ranges = ranges::trace(&edges, &sources, &bytes).expect("a small graph is within the budget");
        assert_eq!(answers(by_ranges), answers(masks::trace(&edges, &sources, sources.len(), &bytes)), "seed {seed}");
    }
}

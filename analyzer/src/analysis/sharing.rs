//! Which roots share each object that no single root retains.
//!
//! Sets of roots flow through the [`Components`] as bit masks, 64 roots in each pass.

use super::components::Components;
use super::tree::{Position, Tree};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// The most work, as edges times passes, that is spent before the smaller roots are left out.
const WORK_BUDGET: usize = 100_000_000;
const ROOTS_PER_PASS: usize = 64;

/// The group of roots that shares each head, which is a child of the dominator tree's top.
pub struct Sharing {
    /// The heads in preorder. Other fields refer to a head by its index in this list.
    pub heads: Vec<Position>,
    /// The group that shares each head. A root has group 0, which is empty.
    pub group_of: Vec<u32>,
    /// For each head that is a root and leads to something shared: the bytes of that, unless the root was left out.
    pub reached_bytes: FxHashMap<u32, Option<u64>>,
    groups: Vec<Group>,
    /// The roots that have a bit of their own, in the order of their bits.
    traced: Vec<u32>,
}

/// A set of roots: those of an earlier group, and some of one pass.
#[derive(Clone, Copy, Default)]
struct Group {
    earlier: u32,
    pass: usize,
    mask: u64,
}

impl Sharing {
    /// Traces the roots through the `components`, the largest first. Unless `all_roots` is set, it may leave some out.
    pub fn new(mut components: Components, tree: &Tree, all_roots: bool) -> Self {
        let mut bytes = vec![0; components.count];
        for (&head, &component) in components.heads.iter().zip(&components.component_of_head) {
            bytes[component as usize] += tree.retained(head);
        }
        let mut traced = std::mem::take(&mut components.sharing_roots);
        traced.sort_by_key(|&root| Reverse(tree.retained(components.heads[root as usize])));
        let affordable = (WORK_BUDGET / (components.edges.len() + 4 * components.count + 1)).max(2);
        let passes = if all_roots { usize::MAX / ROOTS_PER_PASS } else { affordable };
        let left_out = traced.split_off(traced.len().min(passes * ROOTS_PER_PASS));

        let mut partition = Partition { group_of_component: vec![0; components.count], groups: vec![Group::default()] };
        let mut reached_bytes = FxHashMap::default();
        for (pass, roots) in traced.chunks(ROOTS_PER_PASS).enumerate() {
            let masks = spread(&components, roots.iter().enumerate().map(|(bit, &root)| (root, 1 << bit)));
            let bytes_by_mask = partition.refine(pass, &masks, &bytes);
            for (bit, &root) in roots.iter().enumerate() {
                let reached = bytes_by_mask.iter().filter(|(mask, _)| mask >> bit & 1 != 0);
                reached_bytes.insert(root, Some(reached.map(|(_, bytes)| bytes).sum()));
            }
        }
        if !left_out.is_empty() {
            log::debug!("{} small roots are traced as one; --all-roots traces each", left_out.len());
            partition.refine(passes, &spread(&components, left_out.iter().map(|&root| (root, 1))), &bytes);
            reached_bytes.extend(left_out.into_iter().map(|root| (root, None)));
        }
        let mut group_of = components.component_of_head;
        group_of.iter_mut().for_each(|slot| *slot = partition.group_of_component[*slot as usize]);
        Self { heads: components.heads, group_of, reached_bytes, groups: partition.groups, traced }
    }

    /// The number of groups, the empty one included.
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// The roots in `group`, largest first, and whether roots that were left out belong to it too.
    pub fn members(&self, mut group: u32) -> (Vec<Position>, bool) {
        let mut bits = Vec::new();
        while group != 0 {
            let Group { earlier, pass, mask } = self.groups[group as usize];
            let set = (0..ROOTS_PER_PASS).rev().filter(|bit| mask >> bit & 1 != 0);
            bits.extend(set.map(|bit| pass * ROOTS_PER_PASS + bit));
            group = earlier;
        }
        let roots = bits.iter().rev().filter_map(|&bit| self.traced.get(bit));
        let members: Vec<Position> = roots.map(|&root| self.heads[root as usize]).collect();
        let has_more = members.len() < bits.len();
        (members, has_more)
    }
}

/// For each component, the bits of those `roots` that lead to it. A root's own component gets none.
fn spread(components: &Components, roots: impl Iterator<Item = (u32, u64)> + Clone) -> Vec<u64> {
    let seeds = roots.map(|(root, bit)| (components.component_of_head[root as usize] as usize, bit));
    let mut masks = vec![0u64; components.count];
    seeds.clone().for_each(|(component, bit)| masks[component] = bit);
    components.edges.iter().for_each(|&(from, to)| masks[to as usize] |= masks[from as usize]);
    seeds.for_each(|(component, _)| masks[component] = 0);
    masks
}

/// The components, grouped by the roots that are known so far to lead to them.
struct Partition {
    group_of_component: Vec<u32>,
    groups: Vec<Group>,
}

impl Partition {
    /// Splits the groups by the `masks` of one more pass. Returns the mask and the bytes of each new group.
    fn refine(&mut self, pass: usize, masks: &[u64], bytes: &[u64]) -> Vec<(u64, u64)> {
        let first_new = self.groups.len();
        let mut new_groups = FxHashMap::default();
        let mut sums = Vec::new();
        for ((group, &mask), &bytes) in self.group_of_component.iter_mut().zip(masks).zip(bytes) {
            if mask == 0 {
                continue;
            }
            *group = *new_groups.entry((*group, mask)).or_insert_with(|| {
                self.groups.push(Group { earlier: *group, pass, mask });
                sums.push((mask, 0));
                self.groups.len() as u32 - 1
            });
            sums[*group as usize - first_new].1 += bytes;
        }
        sums
    }
}

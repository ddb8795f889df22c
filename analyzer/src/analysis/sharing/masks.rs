//! Traces roots as bit masks, 64 in each pass over the edges.

use super::{Groups, Trace};
use rustc_hash::FxHashMap;

/// The roots that one pass traces.
pub const ROOTS_PER_PASS: usize = 64;

/// A set of roots: those of an earlier group, and some of one pass.
#[derive(Clone, Copy, Default)]
struct Group {
    earlier: u32,
    pass: usize,
    mask: u64,
}

impl Groups for Vec<Group> {
    fn count(&self) -> usize {
        self.len()
    }

    fn ranks(&self, mut group: u32) -> Vec<usize> {
        let mut ranks = Vec::new();
        while group != 0 {
            let Group { earlier, pass, mask } = self[group as usize];
            let set = (0..ROOTS_PER_PASS).rev().filter(|bit| mask >> bit & 1 != 0);
            ranks.extend(set.map(|bit| pass * ROOTS_PER_PASS + bit));
            group = earlier;
        }
        ranks.reverse();
        ranks
    }
}

/// Traces the roots, whose components are `sources`, over `edges` in topological order. `bytes` is by component.
///
/// The roots after the first `traced` are traced as one.
pub fn trace(edges: &[(u32, u32)], sources: &[u32], traced: usize, bytes: &[u64]) -> Trace {
    let mut partition = Partition { group_of_component: vec![0; bytes.len()], groups: vec![Group::default()] };
    let (mut reached_bytes, (traced, left_out)) = (Vec::new(), sources.split_at(traced));
    for (pass, sources) in traced.chunks(ROOTS_PER_PASS).enumerate() {
        let masks = spread(edges, bytes.len(), sources.iter().enumerate().map(|(bit, &source)| (source, 1 << bit)));
        let bytes_by_mask = partition.refine(pass, &masks, bytes);
        let reached =
            |bit| bytes_by_mask.iter().filter(|(mask, _)| mask >> bit & 1 != 0).map(|(_, bytes)| bytes).sum::<u64>();
        reached_bytes.extend((0..sources.len()).map(reached));
    }
    if !left_out.is_empty() {
        log::debug!("{} small roots are traced as one; --all-roots traces each", left_out.len());
        let masks = spread(edges, bytes.len(), left_out.iter().map(|&source| (source, 1)));
        partition.refine(traced.len().div_ceil(ROOTS_PER_PASS), &masks, bytes);
    }
    Trace { group_of_component: partition.group_of_component, reached_bytes, groups: Box::new(partition.groups) }
}

/// For each of `count` components, the bits of those `seeds` that lead to it. A seed's own component gets none.
fn spread(edges: &[(u32, u32)], count: usize, seeds: impl Iterator<Item = (u32, u64)> + Clone) -> Vec<u64> {
    let mut masks = vec![0u64; count];
    seeds.clone().for_each(|(component, bit)| masks[component as usize] = bit);
    edges.iter().for_each(|&(from, to)| masks[to as usize] |= masks[from as usize]);
    seeds.for_each(|(component, _)| masks[component as usize] = 0);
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

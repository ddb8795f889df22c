//! The ids that objects have in their program. Only exports read them all, so they stay packed.

use super::{Node, raw, take_front};
use rayon::prelude::*;

/// The number of consecutive objects whose ids are packed together.
const RUN: usize = 256;

/// Each object's id, packed into about two bytes.
#[derive(Default)]
pub struct Ids(Vec<Run>);

/// The ids of consecutive objects, each as `base + (offset << shift)` with an offset of `width` bytes.
struct Run {
    first: Node,
    length: u16,
    shift: u8,
    width: u8,
    base: u64,
    /// Eight spare bytes follow the last offset, so that each can be read as a word.
    offsets: Box<[u8]>,
}

impl Ids {
    /// Packs `ids`, which are those of the nodes from `first` on.
    pub fn pack(first: Node, ids: &[u64]) -> Self {
        let runs = ids.chunks(RUN).zip((first..).step_by(RUN)).map(|(ids, first)| {
            let base = ids.iter().copied().min().unwrap_or(0);
            let used_bits = ids.iter().fold(0, |bits, id| bits | (id - base));
            let shift = used_bits.trailing_zeros() % 64;
            let width = (64 - (used_bits >> shift).leading_zeros()).div_ceil(8) as usize;
            let mut offsets = [0; RUN * 8 + 8];
            for (index, id) in ids.iter().enumerate() {
                offsets[index * width..][..8].copy_from_slice(&((id - base) >> shift).to_le_bytes());
            }
            Run {
                first,
                length: ids.len() as u16,
                shift: shift as u8,
                width: width as u8,
                base,
                offsets: offsets[..ids.len() * width + 8].into(),
            }
        });
        Self(runs.collect())
    }

    /// Adds the ids of the nodes that follow these.
    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    /// The id of the object `node`.
    pub fn get(&self, node: Node) -> u64 {
        // Nearly all runs are full, so the right one is a little after this.
        let later = &self.0[node as usize / RUN..];
        let bound = (0..).map(|power| 1 << power).find(|&index| later.get(index).is_none_or(|run| run.first > node));
        let near = &later[..bound.unwrap_or(0).min(later.len())];
        near[near.partition_point(|run| run.first <= node) - 1].get(node)
    }

    /// Every id, by node.
    pub fn to_vec(&self) -> Vec<u64> {
        let mut ids = raw::zeroed(self.0.last().map_or(0, |run| run.first as usize + usize::from(run.length)));
        let mut rest = &mut ids[..];
        let parts = Vec::from_iter(self.0.iter().map(|run| (take_front(&mut rest, run.length.into()), run)));
        parts
            .into_par_iter()
            .for_each(|(slots, run)| slots.iter_mut().zip(run.first..).for_each(|(slot, node)| *slot = run.get(node)));
        ids
    }

    /// What `choose` makes of each object and its id, in order of node. It runs in parallel.
    pub fn filter_map<T: Send>(&self, choose: impl Fn(Node, u64) -> Option<T> + Sync) -> Vec<T> {
        let in_runs = |runs: &[Run]| {
            let mut chosen = Vec::new();
            for run in runs {
                (run.first..run.first + Node::from(run.length))
                    .for_each(|node| chosen.extend(choose(node, run.get(node))));
            }
            chosen
        };
        self.0.par_chunks(RUN).flat_map_iter(in_runs).collect()
    }
}

impl Run {
    #[inline]
    fn get(&self, node: Node) -> u64 {
        let word = &self.offsets[(node - self.first) as usize * self.width as usize..][..8];
        let mask = u64::MAX.unbounded_shr(64 - 8 * u32::from(self.width));
        self.base + ((u64::from_le_bytes(word.try_into().unwrap_or_default()) & mask) << self.shift)
    }
}

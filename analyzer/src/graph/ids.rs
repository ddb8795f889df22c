//! The ids that objects have in their program. Only exports read them all, so they stay packed.

use super::Node;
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
            let mut offsets = [0; RUN * 8];
            for (index, id) in ids.iter().enumerate() {
                offsets[index * width..][..8].copy_from_slice(&((id - base) >> shift).to_le_bytes());
            }
            Run {
                first,
                length: ids.len() as u16,
                shift: shift as u8,
                width: width as u8,
                base,
                offsets: offsets[..ids.len() * width].into(),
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
        self.0[self.0.partition_point(|run| run.first <= node) - 1].get(node)
    }

    /// Every id, by node.
    pub fn to_vec(&self) -> Vec<u64> {
        let mut ids = Vec::with_capacity(self.0.iter().map(|run| usize::from(run.length)).sum());
        for run in &self.0 {
            ids.extend((run.first..run.first + Node::from(run.length)).map(|node| run.get(node)));
        }
        ids
    }

    /// Every object, with its id.
    pub fn par_iter(&self) -> impl ParallelIterator<Item = (Node, u64)> {
        let runs = self.0.par_iter();
        runs.flat_map_iter(|run| (run.first..run.first + Node::from(run.length)).map(|node| (node, run.get(node))))
    }
}

impl Run {
    #[inline]
    fn get(&self, node: Node) -> u64 {
        let packed = &self.offsets[(node - self.first) as usize * self.width as usize..][..self.width as usize];
        self.base + (packed.iter().rfold(0, |offset, &byte| offset << 8 | u64::from(byte)) << self.shift)
    }
}

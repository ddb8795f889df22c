//! Running totals of the objects' sizes in preorder, which make a retained size one subtraction.

use super::{Position, TASK};
use crate::graph::{Node, Nodes, raw};
use rayon::prelude::*;

/// For each position, the bytes of all earlier ones. A sum takes 32 bits, because its high half seldom changes.
pub struct PrefixSums {
    low: Vec<u32>,
    /// The positions at which the high half changes, each with its new value.
    high: Vec<(Position, u32)>,
    /// No range of up to so many positions has enough bytes to need the high half.
    short: u32,
}

impl PrefixSums {
    /// Adds up the sizes of the nodes in `node_at`, which has the node at each position.
    pub fn new(nodes: &Nodes, node_at: &[Node]) -> Self {
        let mut low = raw::zeroed::<u32>(node_at.len() + 1);
        let gather = |(slots, node_at): (&mut [u32], &[Node])| {
            let (mut total, mut largest) = (0, 0);
            for (slot, size) in slots.iter_mut().zip(node_at.iter().map(|&node| nodes.size(node))) {
                (total, largest) = (total + size, largest.max(size));
                *slot = total as u32;
            }
            (total, largest)
        };
        let totals: Vec<(u64, u64)> = low[1..].par_chunks_mut(TASK).zip(node_at.par_chunks(TASK)).map(gather).collect();
        let (mut before, mut high) = (vec![0u64], Vec::new());
        for (task, &(total, _)) in totals.iter().enumerate() {
            let mut sum = before[task];
            before.push(sum + total);
            for position in (task * TASK..node_at.len()).take(if (sum + total) >> 32 == sum >> 32 { 0 } else { TASK }) {
                let earlier = sum;
                sum += nodes.size(node_at[position]);
                high.extend(
                    (sum >> 32 != earlier >> 32).then_some((Position(position as u32 + 1), (sum >> 32) as u32)),
                );
            }
        }
        let tasks = low[1..].par_chunks_mut(TASK).zip(before);
        tasks.for_each(|(slots, before)| slots.iter_mut().for_each(|slot| *slot = slot.wrapping_add(before as u32)));
        let largest = totals.iter().map(|&(_, largest)| largest).max().unwrap_or(0);
        let short = if high.is_empty() { u32::MAX } else { (u64::from(u32::MAX) / largest) as u32 };
        Self { low, high, short }
    }

    /// The bytes of the positions from `start` up to `end`.
    #[inline(always)]
    pub fn between(&self, start: Position, end: Position) -> u64 {
        match end.0 - start.0 <= self.short {
            true => self.low[end.index()].wrapping_sub(self.low[start.index()]).into(),
            false => self.at(end) - self.at(start),
        }
    }

    /// Starts loading the sum before `position` into the cache.
    #[inline]
    pub fn prefetch(&self, position: Position) {
        raw::prefetch(&self.low, position.index());
    }

    #[cold]
    fn at(&self, position: Position) -> u64 {
        let changes = &self.high[..self.high.partition_point(|&(first, _)| first <= position)];
        changes.last().map_or(0, |&(_, high)| u64::from(high) << 32) | u64::from(self.low[position.index()])
    }
}

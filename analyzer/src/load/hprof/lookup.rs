//! From an object's id to its position in the file. Ids are addresses, mostly ascending, so one word of bits
//! stands for all that lie in 512 bytes.

use super::records::Id;
use crate::graph::Node;
use rayon::prelude::*;

/// Consecutive objects whose ids ascend and have one key.
#[derive(Clone, Copy)]
pub struct Line {
    key: u64,
    starts: u64,
    pub first: Node,
}

#[inline(always)]
fn split(id: Id) -> (u64, u64) {
    (id >> 9 << 3 | id & 7, 1 << (id >> 3 & 63))
}

#[inline]
pub fn note(lines: &mut Vec<Line>, id: Id, node: Node) {
    let (key, bit) = split(id);
    match lines.last_mut().filter(|line| line.key == key && line.starts < bit) {
        Some(line) => line.starts |= bit,
        None => lines.push(Line { key, starts: bit, first: node }),
    }
}

#[derive(Default)]
pub struct Lookup {
    lines: Vec<Line>,
    /// Where each range of `1 << shift` keys from `least` on starts in the lines.
    directory: Vec<u32>,
    least: u64,
    shift: u32,
}

impl Lookup {
    pub fn new(mut lines: Vec<Line>) -> Self {
        lines.par_sort_by_key(|line| line.key);
        let [least, most] = [lines.first(), lines.last()].map(|line| line.map_or(0, |line| line.key));
        let shift = ((most - least) / (4 * lines.len() as u64 + 1)).checked_ilog2().map_or(0, |bits| bits + 1);
        let mut directory = Vec::new();
        for (position, line) in (0..).zip(&lines) {
            directory.resize(((line.key - least) >> shift) as usize + 1, position);
        }
        directory.push(lines.len() as u32);
        Self { lines, directory, least, shift }
    }

    #[inline]
    pub fn find(&self, id: Id) -> Option<Node> {
        let (key, bit) = split(id);
        let range = (key.checked_sub(self.least)? >> self.shift) as usize;
        let mut lines = &self.lines[*self.directory.get(range)? as usize..*self.directory.get(range + 1)? as usize];
        if lines.len() > 4 {
            lines = &lines[lines.partition_point(|line| line.key < key)..];
        }
        // More lines than ids of one key would be duplicates.
        let line = lines
            .iter()
            .take(64)
            .take_while(|line| line.key <= key)
            .find(|line| line.key == key && line.starts & bit != 0)?;
        Some(line.first + (line.starts & (bit - 1)).count_ones())
    }
}

#[test]
fn ids_are_found_in_any_order() {
    for seed in 0..50 {
        let (mut random, mut lines) = (fastrand::Rng::with_seed(seed), Vec::new());
        let stride = [1, 8, 1 << 40][seed as usize % 3];
        let mut ids: Vec<Id> = (1..3000).filter(|_| random.bool()).map(|id| id * stride).collect();
        random.shuffle(&mut ids[..seed as usize * 20]);
        (0..).zip(&ids).for_each(|(node, &id)| note(&mut lines, id, node));
        let lookup = Lookup::new(lines);
        for id in (0..3100).step_by(7).map(|id| id * stride).chain([u64::MAX]) {
            assert_eq!(lookup.find(id), ids.iter().position(|&other| other == id).map(|node| node as Node));
        }
    }
}

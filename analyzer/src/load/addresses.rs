//! From an object's id to its position in the file. Ids are addresses, mostly ascending, so one word of bits
//! stands for all that lie in 512 bytes.

use crate::graph::{Node, raw};
use rayon::prelude::*;

/// Consecutive objects whose ids ascend and have the same key.
#[derive(Clone, Copy)]
pub struct AddressWord {
    key: u64,
    /// A bit for each of their ids.
    starts: u64,
    /// The node of the first of them.
    pub first: Node,
}

/// Splits an id into its key, which is all its bits but six, and the bit in a word that those six select.
#[inline(always)]
fn split(id: u64) -> (u64, u64) {
    (id >> 9 << 3 | id & 7, 1 << (id >> 3 & 63))
}

/// Adds the object `node`, which has that `id` and follows the objects in `words`.
#[inline]
pub fn push(words: &mut Vec<AddressWord>, id: u64, node: Node) {
    let (key, bit) = split(id);
    match words.last_mut().filter(|word| word.key == key && word.starts < bit) {
        Some(word) => word.starts |= bit,
        None => words.push(AddressWord { key, starts: bit, first: node }),
    }
}

/// Finds the node of an object by its id.
#[derive(Default)]
pub struct AddressIndex {
    /// The words, sorted by key.
    words: Vec<AddressWord>,
    /// Where each range of `1 << shift` keys from `least` on starts in the words.
    directory: Vec<u32>,
    least: u64,
    shift: u32,
}

impl AddressIndex {
    /// Indexes `words`.
    pub fn new(mut words: Vec<AddressWord>) -> Self {
        words.par_sort_by_key(|word| word.key);
        let [least, most] = [words.first(), words.last()].map(|word| word.map_or(0, |word| word.key));
        let shift = ((most - least) / (4 * words.len() as u64 + 1)).checked_ilog2().map_or(0, |bits| bits + 1);
        let mut directory = Vec::new();
        for (position, word) in (0..).zip(&words) {
            directory.resize(((word.key - least) >> shift) as usize + 1, position);
        }
        directory.push(words.len() as u32);
        Self { words, directory, least, shift }
    }

    /// The index in the directory of the range that `id` is in, which may be out of bounds.
    #[inline(always)]
    fn range_of(&self, id: u64) -> usize {
        (split(id).0.wrapping_sub(self.least) >> self.shift) as usize
    }

    /// Like [`Self::find`] for each of `ids`, with many loads in flight. An id that no object has gives `missing`.
    pub fn find_all(&self, ids: &[u64], missing: Node) -> Vec<Node> {
        const AHEAD: usize = 12;
        let find = |(index, &id): (usize, &u64)| {
            if let Some(ahead) = ids.get(index..=index + 2 * AHEAD) {
                raw::prefetch(&self.directory, self.range_of(ahead[2 * AHEAD]));
                raw::prefetch(
                    &self.words,
                    self.directory.get(self.range_of(ahead[AHEAD])).map_or(0, |&it| it as usize),
                );
            }
            // Nearly always it is in the first word of its range.
            let (key, bit) = split(id);
            match self.directory.get(self.range_of(id)).and_then(|&first| self.words.get(first as usize)) {
                Some(word) if word.key == key && word.starts & bit != 0 => {
                    word.first + raw::count_ones(word.starts & (bit - 1))
                }
                _ => self.find(id).unwrap_or(missing),
            }
        };
        ids.iter().enumerate().map(find).collect()
    }

    /// The node of the object with that `id`, if there is one.
    pub fn find(&self, id: u64) -> Option<Node> {
        let (key, bit) = split(id);
        let range = (key.checked_sub(self.least)? >> self.shift) as usize;
        let mut words = &self.words[*self.directory.get(range)? as usize..*self.directory.get(range + 1)? as usize];
        if words.len() > 4 {
            words = &words[words.partition_point(|word| word.key < key)..];
        }
        // More words than ids of one key would be duplicates.
        let word = words
            .iter()
            .take(64)
            .take_while(|word| word.key <= key)
            .find(|word| word.key == key && word.starts & bit != 0)?;
        Some(word.first + raw::count_ones(word.starts & (bit - 1)))
    }
}

#[test]
fn ids_are_found_in_any_order() {
    for seed in 0..50 {
        let (mut random, mut words) = (fastrand::Rng::with_seed(seed), Vec::new());
        let stride = [1, 8, 1 << 40][seed as usize % 3];
        let mut ids: Vec<u64> = (1..3000).filter(|_| random.bool()).map(|id| id * stride).collect();
        random.shuffle(&mut ids[..seed as usize * 20]);
        (0..).zip(&ids).for_each(|(node, &id)| push(&mut words, id, node));
        let index = AddressIndex::new(words);
        assert_eq!(
            index.find_all(&[&ids[..], &[0, u64::MAX]].concat(), 9999),
            Vec::from_iter((0..ids.len() as Node).chain([9999; 2]))
        );
        for id in (0..3100).step_by(7).map(|id| id * stride).chain([u64::MAX]) {
            assert_eq!(index.find(id), ids.iter().position(|&other| other == id).map(|node| node as Node));
        }
    }
}

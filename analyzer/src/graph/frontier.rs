//! The work list of a search over the graph.

use super::Node;

/// The nodes that wait to be visited, handed out in sweeps of ascending order.
///
/// Reading the graph in order is several times as fast as following a queue all over it.
pub struct Frontier {
    /// A hierarchical bit set. Level 0 has a bit for each node, and each other level one for each word of the level
    /// before.
    levels: [Vec<u64>; 4],
    /// The word of level 0 that the current sweep has reached.
    position: usize,
}

impl Frontier {
    /// An empty frontier for a graph of so many `nodes`.
    pub fn new(nodes: usize) -> Self {
        Self { levels: [6, 12, 18, 24].map(|bits| vec![0; (nodes >> bits) + 1]), position: 0 }
    }

    /// Adds `node`, unless it is waiting already.
    #[inline]
    pub fn push(&mut self, node: Node) {
        let mut index = node as usize;
        for level in &mut self.levels {
            let word = &mut level[index / 64];
            if std::mem::replace(word, *word | 1 << (index % 64)) != 0 {
                break;
            }
            index /= 64;
        }
    }

    /// Replaces the contents of `batch` with the next few nodes. It is left empty only if none is waiting.
    pub fn take(&mut self, batch: &mut Vec<Node>) {
        batch.clear();
        while batch.len() < 32 {
            let wrapped = || if batch.is_empty() { self.next_set(1, 0) } else { None };
            let Some(word) = self.next_set(1, self.position).or_else(wrapped) else { return };
            let mut bits = std::mem::take(&mut self.levels[0][word]);
            while bits != 0 {
                batch.push(word as Node * 64 + bits.trailing_zeros());
                bits &= bits - 1;
            }
            self.position = word;
            let mut index = word;
            for level in &mut self.levels[1..] {
                level[index / 64] &= !(1 << (index % 64));
                index /= 64;
                if level[index] != 0 {
                    break;
                }
            }
        }
    }

    /// The first set bit of a `level` that is at `from` or after it.
    fn next_set(&self, level: usize, from: usize) -> Option<usize> {
        let words = &self.levels[level];
        let rest = words.get(from / 64)? >> (from % 64);
        if rest != 0 {
            return Some(from + rest.trailing_zeros() as usize);
        }
        let later = from / 64 + 1;
        let word = match level + 1 < self.levels.len() {
            true => self.next_set(level + 1, later)?,
            false => later + words[later..].iter().position(|&word| word != 0)?,
        };
        Some(word * 64 + words[word].trailing_zeros() as usize)
    }
}

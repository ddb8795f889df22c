//! Each object's size, in two bytes. Few objects are larger than that can say, and those are in a table.

use super::Node;
use rustc_hash::FxHashMap;

/// The value in [`Sizes::small`] of an object whose size is in [`Sizes::large`].
const LARGE: u16 = u16::MAX;

/// The sizes that do not fit into two bytes.
pub type LargeSizes = FxHashMap<Node, u64>;

/// Each object's own bytes.
#[derive(Default)]
pub struct Sizes {
    /// The size of each object, or `LARGE`.
    pub small: Vec<u16>,
    /// The sizes of the objects that are marked `LARGE`.
    pub large: LargeSizes,
}

impl Sizes {
    /// Returns the entry of `small` for a `node` of that `size`, and adds it to `large` if need be.
    ///
    /// It is for tasks that each fill a part of `small`.
    #[inline]
    pub fn narrow(node: Node, size: u64, large: &mut LargeSizes) -> u16 {
        if size >= LARGE.into() {
            Self::add_large(node, size, large);
        }
        size.min(LARGE.into()) as u16
    }

    #[cold]
    fn add_large(node: Node, size: u64, large: &mut LargeSizes) {
        large.insert(node, size);
    }

    /// Appends the size of the next object.
    pub fn push(&mut self, size: u64) {
        self.small.push(Self::narrow(self.small.len() as Node, size, &mut self.large));
    }

    /// Appends the sizes of the next objects, which `later` numbers from 0.
    pub fn append(&mut self, later: Self) {
        let first = self.small.len() as Node;
        self.large.extend(later.large.into_iter().map(|(node, size)| (first + node, size)));
        self.small.extend(later.small);
    }

    /// Replaces the size of the object `node`.
    pub fn set(&mut self, node: Node, size: u64) {
        if self.small[node as usize] == LARGE {
            self.large.remove(&node);
        }
        self.small[node as usize] = Self::narrow(node, size, &mut self.large);
    }

    /// The size of the object `node`.
    #[inline]
    pub fn get(&self, node: Node) -> u64 {
        match self.small[node as usize] {
            LARGE => self.get_large(node),
            size => size.into(),
        }
    }

    #[cold]
    fn get_large(&self, node: Node) -> u64 {
        self.large[&node]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_what_a_plain_list_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let choices = [0, 24, 0xfffe, 0xffff, 0x1_0000, 5 << 32];
        let (mut sizes, mut plain) = (Sizes::default(), Vec::new());
        for _ in 0..100 {
            let mut later = Sizes::default();
            for _ in 0..3 {
                let size = choices[random.usize(..choices.len())];
                later.push(size);
                plain.push(size);
            }
            sizes.append(later);
            let (node, size) = (random.usize(..plain.len()), choices[random.usize(..choices.len())]);
            sizes.set(node as Node, size);
            plain[node] = size;
        }
        assert_eq!(Vec::from_iter((0..plain.len() as Node).map(|node| sizes.get(node))), plain);
        assert_eq!(sizes.large.len(), plain.iter().filter(|&&size| size >= 0xffff).count());
    }
}

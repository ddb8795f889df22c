//! The dominator tree, laid out in preorder: a subtree is a range, and every report is a linear sweep.

use crate::graph::{Node, Nodes, batches, raw};
use rayon::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

/// How many items ahead the loads of a loop start.
const AHEAD: usize = 24;

/// A position in the preorder of the dominator tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u32);

impl Position {
    /// The root of the tree, which stands above the program's roots.
    pub const TOP: Self = Self(0);

    /// The position as an index into an array.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The dominator tree of a graph.
///
/// The children of [`Position::TOP`] are the roots, the objects that several roots share, and last a made-up node
/// above everything unreachable.
///
/// `Tree<()>` has only the tree's shape. The passes that need most memory run on that, before [`Tree::measure`].
pub struct Tree<M = Measures> {
    /// The node at each position.
    nodes: Vec<Node>,
    /// The position of each node, and then that of the made-up one.
    positions: Vec<u32>,
    /// The position after each subtree.
    ends: Vec<u32>,
    measures: M,
}

/// What a [`Tree`] knows beside its shape.
pub struct Measures {
    parents: Vec<u32>,
    bytes_before: PrefixSums,
}

/// The preorder of a dominator tree whose nodes are still known by their numbers from the search.
pub struct Preorder {
    position_of_number: Vec<u32>,
    ends: Vec<u32>,
    /// An array as long as the others, which the tree uses again.
    scratch: Vec<u32>,
}

impl Preorder {
    /// Lays out the tree in which `dominators[n]` is the parent of the number `n`, and is less than it.
    pub fn new(dominators: Vec<u32>) -> Self {
        let count = dominators.len();
        let mut next_child: Vec<u32> = raw::zeroed(count);
        let ahead = |numbers: &[u32], index: usize| numbers.get(index).map_or(0, |&number| number as usize);
        for number in (1..count).rev() {
            raw::prefetch(&next_child, ahead(&dominators, number.wrapping_sub(AHEAD)));
            next_child[dominators[number] as usize] += next_child[number] + 1;
        }
        // Each entry of `next_child` turns from a count of descendants into the position of the next child,
        // while each entry of `dominators` turns into its number's position.
        let mut position_of_number = dominators;
        next_child[0] = 1;
        for number in 1..count {
            raw::prefetch(&next_child, ahead(&position_of_number, number + AHEAD));
            let parent = position_of_number[number] as usize;
            let position = next_child[parent];
            next_child[parent] = position + next_child[number] + 1;
            next_child[number] = position + 1;
            position_of_number[number] = position;
        }
        // After its last child, a number's next position is the end of its subtree.
        let mut ends = raw::zeroed::<u32>(count);
        let slots = raw::atomic_u32(&mut ends);
        let numbers = position_of_number.par_iter().zip(&next_child).with_min_len(1 << 16);
        numbers.for_each(|(&position, &end)| slots[position as usize].store(end, Relaxed));
        Self { position_of_number, ends, scratch: next_child }
    }
}

impl Tree<()> {
    /// Makes the tree of `preorder`, given each node's number from the search.
    pub fn new(preorder: Preorder, number_of_node: Vec<u32>) -> Self {
        let Preorder { position_of_number, ends, scratch: mut nodes } = preorder;
        let mut positions = number_of_node;
        positions.par_iter_mut().with_min_len(1 << 16).for_each(|slot| *slot = position_of_number[*slot as usize]);
        nodes[Position::TOP.index()] = Node::MAX;
        let slots = raw::atomic_u32(&mut nodes);
        let all = batches(positions.len()).into_par_iter().flatten_iter();
        all.for_each(|node| slots[positions[node as usize] as usize].store(node, Relaxed));
        Self { nodes, positions, ends, measures: () }
    }

    /// Adds each position's parent and sizes.
    pub fn measure(self, nodes: &Nodes) -> Tree {
        let (parents, bytes_before) = rayon::join(|| self.find_parents(), || PrefixSums::new(nodes, &self.nodes));
        let measures = Measures { parents, bytes_before };
        Tree { nodes: self.nodes, positions: self.positions, ends: self.ends, measures }
    }

    fn find_parents(&self) -> Vec<u32> {
        let mut parents = raw::zeroed(self.len());
        for position in 1..self.len() as u32 {
            let mut above = position - 1;
            while self.ends[above as usize] <= position {
                above = parents[above as usize];
            }
            parents[position as usize] = above;
        }
        parents
    }
}

impl<M> Tree<M> {
    /// The number of positions: one for each node, the top, and the node above everything unreachable.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The node at `position`. At the two made-up positions it is past the graph's last node.
    #[inline]
    pub fn node(&self, position: Position) -> Node {
        self.nodes[position.index()]
    }

    /// The node at each position.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The position of `node`.
    #[inline]
    pub fn position(&self, node: Node) -> Position {
        Position(self.positions[node as usize])
    }

    /// The position after the subtree of `position`.
    #[inline]
    pub fn end(&self, position: Position) -> Position {
        Position(self.ends[position.index()])
    }

    /// `position`, and then all that it dominates.
    #[inline]
    pub fn subtree(&self, position: Position) -> impl Iterator<Item = Position> + use<M> {
        (position.0..self.ends[position.index()]).map(Position)
    }

    /// The number of positions that `position` dominates, itself left out.
    #[inline]
    pub fn descendant_count(&self, position: Position) -> usize {
        self.end(position).index() - position.index() - 1
    }

    /// Whether `above` dominates `position`, and is not the same.
    #[inline]
    pub fn is_below(&self, position: Position, above: Position) -> bool {
        above < position && position < self.end(above)
    }

    /// The position of the made-up node above everything unreachable. Its subtree comes after all else.
    pub fn unreachable(&self) -> Position {
        Position(self.positions[self.positions.len() - 1])
    }

    /// The positions whose immediate dominator is `position`.
    pub fn children(&self, position: Position) -> impl Iterator<Item = Position> + Clone {
        let end = self.end(position);
        let within = move |child: Position| (child < end).then_some(child);
        std::iter::successors(within(Position(position.0 + 1)), move |&child| within(self.end(child)))
    }

    /// Starts loading the position of `node` into the cache.
    #[inline]
    pub fn prefetch_position(&self, node: Node) {
        raw::prefetch(&self.positions, node as usize);
    }

    /// Starts loading the end of the subtree of `node`, if there is such a node, into the cache.
    #[inline]
    pub fn prefetch_end_of(&self, node: Node) {
        if let Some(&position) = self.positions.get(node as usize) {
            raw::prefetch(&self.ends, position as usize);
        }
    }
}

impl Tree {
    /// The immediate dominator of `position`. That of the top is the top.
    #[inline]
    pub fn parent(&self, position: Position) -> Position {
        Position(self.measures.parents[position.index()])
    }

    /// `position`, and then its dominators up to a child of the top.
    pub fn ancestry(&self, position: Position) -> impl Iterator<Item = Position> {
        std::iter::successors(Some(position), |&below| Some(self.parent(below)).filter(|&above| above != Position::TOP))
    }

    /// Starts loading the sizes of the node at `position` into the cache.
    #[inline]
    pub fn prefetch_sizes(&self, position: Position) {
        raw::prefetch(&self.ends, position.index());
        raw::prefetch(&self.measures.bytes_before.low, position.index());
    }

    /// The bytes of the object at `position` itself.
    #[inline]
    pub fn shallow(&self, position: Position) -> u64 {
        let PrefixSums { low, has_huge, .. } = &self.measures.bytes_before;
        match has_huge {
            true => self.bytes_between(position, Position(position.0 + 1)),
            false => low[position.index() + 1].wrapping_sub(low[position.index()]).into(),
        }
    }

    /// The bytes that would be freed if the node at `position` went away.
    #[inline]
    pub fn retained(&self, position: Position) -> u64 {
        self.bytes_between(position, self.end(position))
    }

    #[inline]
    fn bytes_between(&self, start: Position, end: Position) -> u64 {
        self.measures.bytes_before.at(end) - self.measures.bytes_before.at(start)
    }
}

/// For each position, the bytes of all earlier ones. A sum takes 32 bits, because its high half seldom changes.
struct PrefixSums {
    low: Vec<u32>,
    /// The positions at which the high half changes, each with its new value.
    high: Vec<(Position, u32)>,
    /// Whether the size of one object needs the high half.
    has_huge: bool,
}

impl PrefixSums {
    fn new(nodes: &Nodes, node_at: &[Node]) -> Self {
        // The sizes are gathered in parallel first, because that is what misses the cache.
        let mut low = raw::zeroed::<u32>(node_at.len() + 1);
        let slots = low[1..].par_iter_mut().zip(node_at).with_min_len(1 << 16);
        slots.for_each(|(slot, &node)| *slot = nodes.size(node).min(u32::MAX.into()) as u32);
        let (mut high, mut has_huge) = (Vec::new(), false);
        let mut total = 0u64;
        for ((position, slot), &node) in (1..).zip(&mut low[1..]).zip(node_at) {
            let before = total;
            has_huge |= *slot == u32::MAX;
            total += if *slot == u32::MAX { nodes.size(node) } else { u64::from(*slot) };
            *slot = total as u32;
            if total >> 32 != before >> 32 {
                high.push((Position(position), (total >> 32) as u32));
            }
        }
        Self { low, high, has_huge }
    }

    #[inline]
    fn at(&self, position: Position) -> u64 {
        let changes = &self.high[..self.high.partition_point(|&(first, _)| first <= position)];
        changes.last().map_or(0, |&(_, high)| u64::from(high) << 32) | u64::from(self.low[position.index()])
    }
}

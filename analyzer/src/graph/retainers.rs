//! A graph's edges, indexed by their target.

use super::{Edges, Node, raw};

/// The edges that lead to each node. The analysis does without; only questions about single objects need them.
pub struct Retainers {
    /// The edges that lead to node `n` are `edges[starts[n]..starts[n + 1]]`.
    starts: Vec<u32>,
    edges: Vec<u32>,
}

impl Retainers {
    /// Sorts the edges of `graph` by their target.
    pub fn new(graph: &Edges) -> Self {
        let mut starts = raw::zeroed::<u32>(graph.node_count() + 2);
        let mut edges = raw::zeroed(graph.count());
        (0..edges.len()).for_each(|edge| starts[graph.target(edge) as usize + 2] += 1);
        (2..starts.len()).for_each(|node| starts[node] += starts[node - 1]);
        for holding in [true, false] {
            for edge in (0..edges.len()).filter(|&edge| graph.holds(edge) == holding) {
                let next = &mut starts[graph.target(edge) as usize + 1];
                edges[*next as usize] = edge as u32;
                *next += 1;
            }
        }
        Self { starts, edges }
    }

    /// The edges that lead to `node`. Those that hold it come first.
    pub fn of(&self, node: Node) -> impl ExactSizeIterator<Item = usize> + Clone {
        let range = self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize;
        self.edges[range].iter().map(|&edge| edge as usize)
    }
}

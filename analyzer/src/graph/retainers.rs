//! The graph's edges by their target. The analysis does without; only questions about single objects need them.

use super::{Graph, Node, raw};

pub struct Retainers {
    starts: Vec<u32>,
    edges: Vec<u32>,
}

impl Retainers {
    pub fn new(graph: &Graph) -> Self {
        let (mut starts, mut edges) = (raw::zeroed::<u32>(graph.node_count() + 2), raw::zeroed(graph.edge_count()));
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

    /// Those that hold come first.
    pub fn of(&self, node: Node) -> &[u32] {
        &self.edges[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }
}

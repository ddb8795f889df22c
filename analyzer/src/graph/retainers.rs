//! A graph's edges, indexed by their target.

use super::{Column, Edges, NON_HOLDING, Node, Run, raw};

/// The edges that lead to each node. The analysis does without; only questions about single objects need them.
pub struct Retainers {
    /// The edges that lead to node `n` are `edges[starts[n]..starts[n + 1]]`.
    starts: Vec<u32>,
    edges: Vec<u32>,
}

impl Retainers {
    /// Sorts the edges of `graph` by their target.
    pub fn new(graph: &Edges) -> Self {
        let passes: &[bool] =
            if graph.targets.iter().any(|it| it & NON_HOLDING != 0) { &[true, false] } else { &[true] };
        let (starts, edges) = sort_by_target(graph, passes, |run, index| (run.first + index) as u32);
        Self { starts, edges }
    }

    /// The edges that lead to `node`. Those that hold it come first.
    pub fn of(&self, node: Node) -> impl ExactSizeIterator<Item = usize> + Clone {
        let range = self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize;
        self.edges[range].iter().map(|&edge| edge as usize)
    }
}

/// The edges of `graph` that hold, each turned round. They have no labels.
pub fn reversed(graph: &Edges) -> Edges {
    let (starts, sources) = sort_by_target(graph, &[true], |run, index| run.sources[index]);
    Edges::new(starts, sources, Column::default())
}

/// Sorts edges by their target. Returns where those of each node start, and the `value` of each.
///
/// Each of the `passes` adds the edges that hold, or else those that do not.
fn sort_by_target(graph: &Edges, passes: &[bool], value: impl Fn(&Run, usize) -> u32) -> (Vec<u32>, Vec<u32>) {
    let mut starts = raw::zeroed::<u32>(graph.node_count() + 2);
    let for_each = |visit: &mut dyn FnMut(&Run, &[u32])| {
        let mut chosen = Vec::new();
        for &holds in passes {
            graph.for_each_run(0..graph.node_count() as Node, |run| {
                run.select(&mut chosen, |index| run.holds(index) == holds);
                visit(&run, &chosen);
            });
        }
    };
    for_each(&mut |run, chosen| chosen.iter().for_each(|&index| starts[run.target(index as usize) as usize + 2] += 1));
    let total = starts.iter_mut().fold(0, |sum, slot| (*slot += sum, *slot).1);
    let (mut values, mut places) = (raw::zeroed(total as usize), Vec::new());
    for_each(&mut |run, chosen| {
        // Two loops, so that no store waits for the load of its place.
        places.clear();
        places.extend(chosen.iter().map(|&index| {
            let next = &mut starts[run.target(index as usize) as usize + 1];
            std::mem::replace(next, *next + 1)
        }));
        places.iter().zip(chosen).for_each(|(&place, &index)| values[place as usize] = value(run, index as usize));
    });
    starts.pop();
    (starts, values)
}

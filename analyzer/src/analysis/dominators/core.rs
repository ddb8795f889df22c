//! The part of a graph in which a parent need not be the dominator: the ends of the open edges, and their ancestors.

use super::heads::OpenEdges;
use super::semi_nca;
use crate::graph::{BitSet, Edges, Node, RankIndex, raw};
use rayon::prelude::*;

/// So many vertices make one task.
const TASK: usize = 1 << 14;

/// Replaces the parent of each node of the core by its immediate dominator.
pub fn solve(edges: &Edges, parents: &mut [Node], heads: &BitSet, open: OpenEdges) {
    let core = find_core(parents, heads, open);
    let mut members = Vec::new();
    BitSet::new(parents.len()).absorb(&core, &mut members);
    log::debug!("{} of {} nodes are searched for their dominators", members.len(), edges.node_count());
    let graph = extract(edges, parents, heads, &core, &members);
    let starts = (0..).zip(&members).filter(|&(_, &node)| heads.contains(node)).map(|(vertex, _)| vertex);
    let (number_of, dominator) = semi_nca::compute(graph, &Vec::from_iter(starts));
    let mut node_of = raw::zeroed(members.len() + 1);
    node_of[0] = parents.len() as Node - 1;
    members.iter().zip(&number_of).for_each(|(&node, &number)| node_of[number as usize] = node);
    for (&node, &number) in members.iter().zip(&number_of) {
        parents[node as usize] = node_of[dominator[number as usize] as usize];
    }
}

/// The ends of the `open` edges, and their ancestors up to a head.
fn find_core(parents: &[Node], heads: &BitSet, open: OpenEdges) -> BitSet {
    let mut core = BitSet::new(parents.len());
    let shared = core.shared();
    open.into_par_iter().for_each(|pairs| {
        // All climb together, so that their loads overlap.
        let mut climbing: Vec<Node> = pairs.into_iter().flat_map(<[Node; 2]>::from).collect();
        while !climbing.is_empty() {
            climbing.retain(|&node| !shared.contains(node) && shared.insert(node) && !heads.contains(node));
            climbing.iter_mut().for_each(|node| *node = parents[*node as usize]);
        }
    });
    core
}

/// The edges among the `members` of the `core`, but for those to heads. A vertex is a position in `members`.
fn extract(edges: &Edges, parents: &[Node], heads: &BitSet, core: &BitSet, members: &[Node]) -> Edges<()> {
    let (vertices, unreachable) = (RankIndex::new(core.clone()), edges.node_count() as Node);
    let is_inner = |&target: &Node| core.contains(target) && !heads.contains(target);
    let extract_part = |nodes: &[Node]| {
        let (mut ends, mut targets) = (Vec::with_capacity(nodes.len()), Vec::new());
        for &node in nodes {
            match node == unreachable {
                true => targets.extend(members.iter().filter(|&&entry| parents[entry as usize] == unreachable)),
                false => targets.extend(edges.held_by(node).filter(is_inner)),
            }
            ends.push(targets.len() as u32);
        }
        targets.iter_mut().for_each(|target| *target = vertices.of(*target));
        (ends, targets)
    };
    let parts: Vec<_> = members.par_chunks(TASK).map(extract_part).collect();
    let mut offsets = raw::with_capacity(members.len() + 1);
    let mut targets = raw::with_capacity(parts.iter().map(|(_, targets)| targets.len()).sum());
    offsets.push(0);
    for (ends, part) in parts {
        offsets.extend(ends.iter().map(|end| end + targets.len() as u32));
        targets.extend(part);
    }
    Edges::new(offsets, targets, ())
}

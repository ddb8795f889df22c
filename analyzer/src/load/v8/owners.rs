//! V8 keeps an object's elements and properties in arrays of their own. If only one object leads to such an array,
//! its bytes count as that object's.

use super::Names;
use super::classes::ClassTable;
use super::meta::{EdgeKind, NodeKind};
use crate::graph::{BitSet, Graph, Node, batches, raw};
use rayon::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

/// What an array's slot holds while no owner is known, and once it has several. Any other value is its owner plus one.
const NONE: u32 = 0;
const SEVERAL: u32 = u32::MAX;

/// Returns each array whose bytes count as those of an object, with that object.
pub fn find(graph: &Graph, kinds: &[EdgeKind], names: &Names, classes: &ClassTable) -> Vec<(Node, Node)> {
    let count = graph.nodes.object_count();
    // A snapshot with nothing but V8's own roots was taken to look at V8's own objects.
    if graph.edges.of(0).all(|edge| names.kind(graph.edges.target(edge)) == NodeKind::Synthetic) {
        return Vec::new();
    }
    let (is_storage, mut owners) = (BitSet::from_fn(count, |node| classes.is_storage(names, node)), raw::zeroed(count));
    let slots = raw::atomic_u32(&mut owners);
    // Passes an owner on along an edge to an array, and collects the array if that is news.
    let pass_along = |edge: usize, owner: u32, changed: &mut Vec<Node>| {
        let merged =
            |known| (known != owner && known != SEVERAL).then_some(if known == NONE { owner } else { SEVERAL });
        if kinds[graph.edges.labels.get(edge) as usize] != EdgeKind::Weak
            && slots[graph.edges.targets[edge] as usize].fetch_update(Relaxed, Relaxed, merged).is_ok()
        {
            changed.push(graph.edges.targets[edge]);
        }
    };
    let from_objects = |nodes| {
        let (mut changed, mut chosen) = (Vec::new(), Vec::new());
        graph.edges.for_each_run(nodes, |run| {
            run.select(&mut chosen, |index| {
                is_storage.contains(run.target(index)) & !is_storage.contains(run.sources[index])
            });
            chosen.iter().for_each(|&index| raw::prefetch(slots, run.target(index as usize) as usize));
            chosen
                .iter()
                .for_each(|&at| pass_along(run.first + at as usize, run.sources[at as usize] + 1, &mut changed));
        });
        changed
    };
    let changed: Vec<Vec<Node>> = batches(count).into_par_iter().map(from_objects).collect();
    changed.into_par_iter().for_each(|mut changed| {
        while let Some(node) = changed.pop() {
            let to_storage = graph.edges.of(node).filter(|&edge| is_storage.contains(graph.edges.targets[edge]));
            to_storage.for_each(|edge| pass_along(edge, slots[node as usize].load(Relaxed), &mut changed));
        }
    });
    let owned = (0..)
        .zip(owners)
        .filter(|&(_, owner)| owner != NONE && owner != SEVERAL)
        .map(|(node, owner)| (node, owner - 1));
    owned.filter(|&(_, owner)| owner != 0 && names.kind(owner) != NodeKind::Synthetic).collect()
}

/// Adds each array's size to its owner's, and leaves the array with none.
pub fn move_sizes(graph: &mut Graph, moves: Vec<(Node, Node)>) {
    for (array, owner) in moves {
        let sum = graph.nodes.size(array) + graph.nodes.size(owner);
        graph.nodes.objects.sizes.set(array, 0);
        graph.nodes.objects.sizes.set(owner, sum);
    }
}

//! The name of the step from each object's dominator to the object: `.inbox`, `[values]`.

use super::dominators::TOP;
use super::holding::Leaks;
use super::tree::{Place, Tree};
use crate::graph::{Bits, Column, Graph, HOLDS_NOTHING, batches, raw};
use heapstats_format::Strength;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// An index into `Steps::names`. Of several edges to one object, the largest names the step.
pub type Step = u32;

/// The object is a part of its dominator, which reaches it through other parts.
const INTERNAL_INDIRECT: Step = 1;
pub const UNNAMED: Step = 0;
const UNNAMED_DIRECT: Step = 2;
/// The object is a part of its dominator, and has no place of its own in paths.
pub const INTERNAL: Step = 3;
pub const CYCLE: Step = 4;
/// Only a collector's weak or soft reference leads to the object, so it is unreachable but perhaps still cached.
const WEAKLY_HELD: Step = 5;
/// One of the many keys of an object that is used as a dictionary.
pub const ANY_KEY: Step = 6;

pub struct Steps {
    pub names: Vec<String>,
    by_place: Column,
}

impl Steps {
    pub fn new(graph: &Graph, tree: &Tree, leaks: &Leaks) -> Self {
        let mut names: Vec<String> = ["", "", "", "", "(cycle)", "(weakly held)", "[*]"].map(String::from).into();
        let mut by_name = FxHashMap::default();
        let of_label: Vec<Step> = (graph.catalog.labels.iter())
            .map(|label| match &*label.name {
                _ if label.internal => INTERNAL,
                "" => UNNAMED_DIRECT,
                name => *by_name.entry(name).or_insert_with(|| {
                    names.push(name.into());
                    names.len() as Step - 1
                }),
            })
            .collect();
        let (leaked, mut is_leak) = (tree.leaked(), Bits::new(tree.len()));
        tree.children(leaked).for_each(|place| _ = is_leak.insert(place));
        let mut by_place = Column::zeroed(tree.len(), names.len());
        let steps = by_place.shared();
        batches(graph.node_count()).into_par_iter().flatten_iter().for_each(|node| {
            if let Some(&ahead) = tree.place_of.get(node as usize + 16) {
                raw::prefetch(&tree.end, ahead as usize);
            }
            let from = tree.place_of[node as usize];
            for edge in graph.edges(node) {
                if let Some(&ahead) = graph.targets.get(edge + 16) {
                    raw::prefetch(&tree.place_of, (ahead & !HOLDS_NOTHING) as usize);
                }
                let (to, step) =
                    (tree.place_of[graph.target(edge) as usize], of_label[graph.labels.get(edge) as usize]);
                if !graph.holds(edge) {
                    if from < leaked && is_leak.contains(to) && graph.label(edge).strength == Strength::Weak {
                        steps.raise(to as usize, WEAKLY_HELD);
                    }
                } else if tree.is_below(to, from) {
                    // Of an object's dominators, only the nearest can hold it.
                    steps.raise(to as usize, step);
                } else if step == INTERNAL {
                    steps.raise(to as usize, INTERNAL_INDIRECT);
                }
            }
        });
        // What several roots share is a part of nothing.
        if of_label.contains(&INTERNAL) {
            tree.children(TOP).for_each(|place| by_place.set(place as usize, UNNAMED));
        }
        leaks.cycles.iter().for_each(|&node| by_place.set(tree.place_of[node as usize] as usize, CYCLE));
        Self { names, by_place }
    }

    #[inline]
    pub fn to(&self, place: Place) -> Step {
        match self.by_place.get(place as usize) {
            INTERNAL_INDIRECT => INTERNAL,
            UNNAMED_DIRECT => UNNAMED,
            step => step,
        }
    }
}

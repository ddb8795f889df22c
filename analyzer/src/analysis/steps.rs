//! The name of the step from each object's dominator to the object: `.inbox`, `[values]`.

use super::holding::Leaks;
use super::tree::{Place, Tree};
use crate::graph::{Column, Graph, HOLDS_NOTHING, batches, raw};
use heapstats_format::Strength;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;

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
        // By node: its dominator's place, and its step.
        let mut slots: Vec<[u32; 2]> = raw::zeroed(tree.place_of.len());
        let places = slots.par_iter_mut().zip(&tree.place_of).with_min_len(1 << 16);
        places.for_each(|(slot, &place)| slot[0] = tree.parent[place as usize]);
        let shared = raw::atomic_u32(slots.as_flattened_mut());
        batches(graph.node_count()).into_par_iter().flatten_iter().for_each(|node| {
            for edge in graph.edges(node) {
                let (target, step) = (graph.targets[edge], of_label[graph.labels.get(edge) as usize]);
                if let Some(&ahead) = graph.targets.get(edge + 16) {
                    raw::prefetch(shared, 2 * (ahead & !HOLDS_NOTHING) as usize);
                }
                if target & HOLDS_NOTHING == 0 {
                    let (dominator, slot) = (&shared[2 * target as usize], &shared[2 * target as usize + 1]);
                    let step = match dominator.load(Relaxed) {
                        place if place == tree.place_of[node as usize] => step,
                        1.. if step == INTERNAL => INTERNAL_INDIRECT,
                        _ => UNNAMED,
                    };
                    if step > slot.load(Relaxed) {
                        slot.fetch_max(step, Relaxed);
                    }
                } else if shared[2 * graph.target(edge) as usize].load(Relaxed) == tree.leaked()
                    && graph.label(edge).strength == Strength::Weak
                    && tree.place_of[node as usize] < tree.leaked()
                {
                    shared[2 * graph.target(edge) as usize + 1].fetch_max(WEAKLY_HELD, Relaxed);
                }
            }
        });
        leaks.cycles.iter().for_each(|&node| slots[node as usize][1] = CYCLE);
        let mut by_place = Column::zeroed(tree.len(), names.len());
        let mut rest = by_place.as_slice();
        let tasks: Vec<_> = tree.node.chunks(1 << 17).map(|nodes| (rest.take_front(nodes.len()), nodes)).collect();
        tasks.into_par_iter().for_each(|(mut steps, nodes)| {
            steps.fill(nodes.iter().map(|&node| slots.get(node as usize).map_or(UNNAMED, |slot| slot[1])));
        });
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

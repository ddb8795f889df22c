//! The paths of several dumps as one tree, with what each dump has at each path.

use super::moves;
use crate::analysis::path_builder::PathBuilder;
use crate::analysis::paths::{Figures, PathId, Paths};
use crate::summary::Summary;

/// The objects that one dump has at one path.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// The number of objects of the path's type.
    pub count: u64,
    /// The bytes there, without those below.
    pub bytes: u64,
    /// Those of the bytes that are not resident.
    pub untouched: u64,
}

impl Amount {
    /// The amount that `figures` give.
    pub fn of(figures: &Figures) -> Self {
        Self { count: figures.count, bytes: figures.bytes, untouched: figures.untouched }
    }

    /// Adds the objects of `other`.
    pub fn add(&mut self, other: Self) {
        *self = Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
            untouched: self.untouched + other.untouched,
        };
    }
}

/// Some dumps side by side. What has only changed its holder is at the path that it has in the last.
pub struct Comparison<'a> {
    /// The dumps, in order.
    pub dumps: Vec<&'a Summary>,
    /// The paths that any of the dumps has, with the objects of the last.
    pub paths: Paths,
    /// For each dump, the id that each of its own paths has among those.
    pub ids: Vec<Vec<PathId>>,
    /// For each dump, what it has at each of those.
    pub amounts: Vec<Vec<Amount>>,
}

/// The last of `values`, less the first.
pub fn change(values: &[u64]) -> i64 {
    values[values.len() - 1] as i64 - values[0] as i64
}

impl<'a> Comparison<'a> {
    /// Compares `dumps`, of which there must be at least one.
    pub fn new(dumps: Vec<&'a Summary>) -> Self {
        let (last, mut builder) =
            (dumps[dumps.len() - 1], PathBuilder::for_trees(dumps.iter().map(|dump| &*dump.paths)));
        let last_ids = builder.add_tree(&last.paths, 0, |path| path.own);
        let earlier = dumps[..dumps.len() - 1].iter().map(|dump| builder.add_paths(&dump.paths, 0));
        let ids = Vec::from_iter(earlier.chain([last_ids]));
        let paths = builder.finish();
        let amounts_of = |(dump, own_ids): (&&Summary, &Vec<PathId>)| {
            let mut amounts = vec![Amount::default(); paths.iter().len()];
            dump.paths.iter().zip(own_ids).for_each(|((_, path), id)| amounts[id.index()].add(Amount::of(&path.own)));
            moves::apply(&paths, &mut amounts, [(dump, own_ids), (last, &ids[ids.len() - 1])]);
            amounts
        };
        let amounts = dumps.iter().zip(&ids).map(amounts_of).collect();
        Self { dumps, paths, ids, amounts }
    }

    /// What the first dump and the last have at the path `id`.
    pub fn ends(&self, id: PathId) -> [Amount; 2] {
        [0, self.amounts.len() - 1].map(|dump| self.amounts[dump][id.index()])
    }
}

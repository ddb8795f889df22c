//! A few thousand objects by address, which let a diff see that memory has only changed its holder.
//!
//! Whether an object is taken depends only on its address and its size. So two dumps of one process take the same objects.

use crate::analysis::Analysis;
use crate::analysis::paths::PathId;

/// A heap gets between half as many landmarks as this and as many.
const MOST_LANDMARKS: u64 = 16_384;

/// One object of the sample.
#[derive(Clone, Copy)]
pub struct Landmark {
    /// The object's address.
    pub address: u64,
    /// Its own bytes.
    pub size: u64,
    /// The path that it counts towards.
    pub path: PathId,
}

/// A sample of a heap's objects, in which the chance of each goes with its size.
#[derive(Clone, Default)]
pub struct Landmarks {
    /// The mean bytes between landmarks. Every object of this size or more is one.
    pub spacing: u64,
    /// In order of address.
    pub list: Vec<Landmark>,
}

impl Landmarks {
    /// Samples the objects of `analysis`. There are none if they may move, or if the process is unknown.
    pub fn new(analysis: &Analysis) -> Self {
        let Analysis { nodes, tree, placement, .. } = analysis;
        if nodes.catalog.info.pid == 0 || nodes.facts.roles.moves_objects {
            return Self::default();
        }
        let spacing = (analysis.bytes() / MOST_LANDMARKS).next_power_of_two();
        let landmark = |node, address| {
            let size = nodes.size(node);
            is_taken(address, size, spacing).then(|| Landmark {
                address,
                size,
                path: placement.of(tree.position(node)),
            })
        };
        let mut list = nodes.objects.ids.filter_map(landmark);
        list.sort_unstable_by_key(|landmark| (landmark.address, landmark.size, landmark.path));
        // Only an image whose ids repeat can have so many.
        list.truncate(2 * MOST_LANDMARKS as usize);
        Self { spacing, list }
    }

    /// The landmark at `address`.
    pub fn at(&self, address: u64) -> Option<&Landmark> {
        self.list.binary_search_by_key(&address, |landmark| landmark.address).ok().map(|index| &self.list[index])
    }
}

/// Whether the object is in a sample with that `spacing`. If it is, it is in every denser sample too.
#[inline]
fn is_taken(address: u64, size: u64, spacing: u64) -> bool {
    // One multiplication would leave patterns, because addresses come at regular strides.
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let hash = (0..2).fold(address.wrapping_add(ODD), |hash, _| (hash ^ hash >> 32).wrapping_mul(ODD));
    (u128::from(hash) * u128::from(spacing)) >> 64 < u128::from(size)
}

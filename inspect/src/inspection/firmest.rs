//! Of several edges from one block to one target, the image has the one that holds most firmly.

use crate::graph::Aim;
use heapstats_format::{Edge, LabelId, ObjectId, Strength};

/// From so many edges on, sets of their targets are quicker than a sort, if they have few labels and are not sparse.
const MANY_EDGES: usize = 1 << 12;
const FEW_LABELS: usize = 4;
const MOST_TARGETS_PER_EDGE: usize = 64;

/// The strength and the aim of each label. The least is the firmest.
pub struct Firmness(pub Vec<(Strength, Aim)>);

impl Firmness {
    #[inline]
    fn of(&self, label: LabelId) -> ((Strength, Aim), LabelId) {
        (self.0[label.0 as usize], label)
    }

    /// Keeps the firmest of the `edges` to each target, in order of target.
    #[inline(always)]
    pub fn keep_firmest<'e>(&self, edges: &'e mut [Edge]) -> &'e [Edge] {
        let count = match edges.is_sorted_by(|earlier, later| earlier.target < later.target) {
            true => edges.len(),
            false if edges.len() == 2 && edges[0].target != edges[1].target => {
                edges.swap(0, 1);
                2
            }
            false if edges.len() < MANY_EDGES => self.keep_by_sorting(edges),
            false => self.keep_by_sets(edges).unwrap_or_else(|| self.keep_by_sorting(edges)),
        };
        &edges[..count]
    }

    /// Moves the edges to keep to the front, and returns their number.
    fn keep_by_sorting(&self, edges: &mut [Edge]) -> usize {
        edges.sort_unstable_by_key(|edge| edge.target);
        let mut last = 0;
        for position in 1..edges.len() {
            let edge = edges[position];
            if edge.target != edges[last].target {
                last += 1;
                edges[last] = edge;
            } else if self.of(edge.label) < self.of(edges[last].label) {
                edges[last] = edge;
            }
        }
        last + 1
    }

    /// Like [`Self::keep_by_sorting`], for the table of a large container.
    #[inline(never)]
    fn keep_by_sets(&self, edges: &mut [Edge]) -> Option<usize> {
        let (mut labels, mut first, mut last) = (Vec::new(), u32::MAX, 0);
        for edge in &*edges {
            (first, last) = (first.min(edge.target.0), last.max(edge.target.0));
            if !labels.contains(&edge.label) {
                labels.push(Some(edge.label).filter(|_| labels.len() < FEW_LABELS)?);
            }
        }
        let span = Some((last - first) as usize).filter(|span| span / MOST_TARGETS_PER_EDGE < edges.len())?;
        labels.sort_by_key(|&label| self.of(label));
        // For each 64 targets, a word for each label.
        let mut sets = vec![0u64; (span / 64 + 1) * labels.len()];
        for edge in &*edges {
            let (target, label) = ((edge.target.0 - first) as usize, labels.iter().position(|&it| it == edge.label)?);
            sets[target / 64 * labels.len() + label] |= 1 << (target % 64);
        }
        let mut count = 0;
        for (word, sets) in (0..).zip(sets.chunks_exact(labels.len())) {
            let mut targets = sets.iter().fold(0, |all, set| all | set);
            while targets != 0 {
                let bit = targets.trailing_zeros();
                let label = labels[sets.iter().position(|set| set >> bit & 1 == 1).unwrap_or(0)];
                edges[count] = Edge { target: ObjectId(first + 64 * word + bit), label };
                (count, targets) = (count + 1, targets & (targets - 1));
            }
        }
        Some(count)
    }
}

#[test]
fn the_firmest_edge_to_each_target_stays() {
    let strengths = [Strength::Guessed, Strength::Owning, Strength::Stray, Strength::Owning, Strength::Raw];
    let firmness = Firmness(strengths.map(|strength| (strength, Aim::Whole)).into());
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, labels) = (random.usize(..[8, 3 * MANY_EDGES][seed as usize % 2]), random.u32(1..=5));
        let edge =
            |_| Edge { target: ObjectId(70 + random.u32(..=count as u32)), label: LabelId(random.u32(..labels)) };
        let mut edges = Vec::from_iter((0..count).map(edge));
        let mut expected = edges.clone();
        expected.sort_by_key(|edge| (edge.target, strengths[edge.label.0 as usize], edge.label));
        expected.dedup_by_key(|edge| edge.target);
        assert_eq!(firmness.keep_firmest(&mut edges), expected, "seed {seed}");
    }
}

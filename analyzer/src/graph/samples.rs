//! Graphs for tests.

use super::*;
use heapstats_format::{Edge, Label, LabelId, ObjectId, Root, Strength, Type};

/// A graph as plain lists, for tests to compute with.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// Each object's size, type and edges.
    pub objects: Vec<(u64, u32, SampleEdges)>,
    /// Each root's edges.
    pub roots: Vec<SampleEdges>,
}

/// Each edge's target and strength.
type SampleEdges = Vec<(Node, Strength)>;

/// The number of types in a sample.
pub const TYPES: usize = 4;

impl Sample {
    /// A random graph, anything from scattered pieces to one tangle, with edges of the given strengths.
    ///
    /// It has at least half of `max_objects`, and every root has an edge.
    pub fn random(seed: u64, max_objects: u32, strengths: &[Strength]) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let max_degree = random.usize(1..6);
        Self::with_degree(&mut random, max_objects, max_degree, strengths)
    }

    /// A random graph in which each object has up to `max_degree` edges.
    pub fn with_degree(
        random: &mut fastrand::Rng,
        max_objects: u32,
        max_degree: usize,
        strengths: &[Strength],
    ) -> Self {
        let count = random.u32(max_objects.div_ceil(2)..=max_objects);
        let edges = |random: &mut fastrand::Rng, min_degree: usize| {
            let degree = random.usize(min_degree..=max_degree);
            (0..degree).map(|_| (random.u32(0..count), strengths[random.usize(..strengths.len())])).collect()
        };
        let objects = (0..count).map(|_| (random.u64(1..100), random.u32(..TYPES as u32), edges(random, 0))).collect();
        // More than two words of 64 roots, now and then.
        let root_count = if random.u8(..10) == 0 { 150 } else { random.usize(1..6) };
        Self { objects, roots: (0..root_count).map(|_| edges(random, 1)).collect() }
    }

    /// The sample as a [`Graph`], with one unnamed label for each strength.
    pub fn graph(&self) -> Graph {
        let edge =
            |&(target, strength): &(Node, Strength)| Edge { target: ObjectId(target), label: LabelId(strength as u32) };
        let root = |(index, edges): (usize, &Vec<_>)| Root {
            name: format!("root{index}"),
            edges: edges.iter().map(edge).collect(),
            ..Root::default()
        };
        let catalog = Catalog {
            types: (0..TYPES).map(|index| Type::named(format!("Type{index}"))).collect(),
            labels: Strength::ALL.map(|strength| Label::new("", strength)).into(),
            roots: self.roots.iter().enumerate().map(root).collect(),
            ..Catalog::default()
        };
        let ids: Vec<u64> = (0..self.objects.len() as u64).collect();
        let mut objects = Objects { ids: Ids::pack(0, &ids), ..Objects::default() };
        let (mut offsets, mut targets, mut labels) = (vec![0], Vec::new(), Column::default());
        for (size, type_id, edges) in &self.objects {
            objects.sizes.push(*size);
            objects.types.push(*type_id);
            for &(target, strength) in edges {
                targets.push(target);
                labels.push(strength as u32);
            }
            offsets.push(targets.len() as u32);
        }
        Graph::new(catalog, Facts::default(), objects, Edges::new(offsets, targets, labels))
    }
}

//! Graphs for tests.

use super::*;
use heapstats_format::{Edge, Label, LabelId, ObjectId, Root, Strength, Type};

/// Objects as (size, type, edges) and roots as edges; an edge is (target, strength).
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub objects: Vec<(u64, u32, Edges)>,
    pub roots: Vec<Edges>,
}

type Edges = Vec<(Node, Strength)>;

pub const TYPES: usize = 4;

impl Sample {
    /// Anything from scattered pieces to one tangle, with edges of the given strengths.
    pub fn random(seed: u64, most_objects: u32, strengths: &[Strength]) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, degree) = (random.u32(1..=most_objects), random.usize(1..5));
        let edges = |random: &mut fastrand::Rng| {
            let length = random.usize(0..=degree);
            (0..length).map(|_| (random.u32(0..count), strengths[random.usize(..strengths.len())])).collect()
        };
        let objects =
            (0..count).map(|_| (random.u64(1..100), random.u32(..TYPES as u32), edges(&mut random))).collect();
        let root_count = if seed.is_multiple_of(10) { 150 } else { random.usize(0..6) };
        Self { objects, roots: (0..root_count).map(|_| edges(&mut random)).collect() }
    }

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
        let (mut offsets, mut targets, mut labels) = (vec![0], Vec::new(), Column::Empty);
        for (size, type_id, edges) in &self.objects {
            objects.sizes.push(*size);
            objects.types.push(*type_id);
            for &(target, strength) in edges {
                targets.push(target);
                labels.push(strength as u32);
            }
            offsets.push(targets.len() as u32);
        }
        Graph::new(catalog, objects, offsets, targets, labels)
    }
}

//! The second pass: each object's type, size and references.

use super::classes::{CLASS, Classes, FIRST_PRIMITIVE, ITEMS, RELATED, UNKNOWN};
use super::layout::Shape;
use super::records::{File, Id, Record};
use super::survey::{Piece, Survey};
use crate::graph::{Column, Ids, Node, Objects, Sizes, raw};
use crate::input::Input;
use anyhow::{Result, ensure};
use heapstats_format::MAX_EDGES;
use rayon::prelude::*;

/// So many pieces are parsed while the ones before them are appended.
const WAVE: usize = 16;

pub struct Built {
    pub objects: Objects,
    pub offsets: Vec<u32>,
    pub targets: Vec<u32>,
    pub labels: Column,
    pub dangling: u64,
}

#[derive(Default)]
struct Part {
    objects: Objects,
    types: Vec<u32>,
    ends: Vec<u32>,
    targets: Vec<u32>,
    labels: Vec<u32>,
    dangling: u64,
}

pub fn build(file: &File, input: &Input, survey: &mut Survey, classes: &Classes) -> Result<Built> {
    // Room that is not used costs nothing.
    let (count, most_edges) = (survey.objects, (input.len() / file.id_size).min(16 * survey.objects));
    let objects = Objects {
        sizes: Sizes { small: raw::with_capacity(count), ..Sizes::default() },
        types: Column::with_capacity(count, classes.types.len()),
        ..Objects::default()
    };
    let (targets, labels) = (raw::with_capacity(most_edges), Column::with_capacity(most_edges, classes.labels.len()));
    let mut built = Built { objects, offsets: raw::with_capacity(count + 1), targets, labels, dangling: 0 };
    built.offsets.push(0);
    let mut parsed = Vec::new();
    for wave in survey.pieces.chunks(WAVE).chain([&[][..]]) {
        let parse =
            |piece: &Piece| Some(Part::new(file, piece, survey, classes)).inspect(|_| input.release(piece.bytes));
        let append = || parsed.into_iter().for_each(|part| built.append(part));
        parsed = rayon::join(append, || wave.par_iter().with_max_len(1).filter_map(parse).collect()).1;
        ensure!(
            built.targets.len() as u64 <= MAX_EDGES / 2,
            "it has more references than heapstats can hold; dump earlier"
        );
    }
    survey.lookup = <_>::default();
    Ok(built)
}

impl Built {
    fn append(&mut self, part: Part) {
        self.objects.ids.append(part.objects.ids);
        self.objects.sizes.append(part.objects.sizes);
        self.objects.types.extend(&part.types);
        self.offsets.extend(part.ends.iter().map(|end| end.wrapping_add(self.targets.len() as u32)));
        self.targets.extend(part.targets);
        self.labels.extend(&part.labels);
        self.dangling += part.dangling;
    }
}

impl Part {
    fn new(file: &File, piece: &Piece, survey: &Survey, classes: &Classes) -> Self {
        let (mut part, mut ids, mut from) = (Self::default(), Vec::new(), file.cursor(piece.bytes));
        let mut references = Vec::<(Id, u32)>::with_capacity(piece.bytes.len() / 16);
        while let Some(record) = from.record() {
            let mut refer = |id: Id, label: u32| references.extend((id != 0).then_some((id, label)));
            let (id, type_id, size) = match record {
                Record::Instance { id, class, fields } => match classes.plans.get(&class) {
                    Some(plan) => {
                        let value = |&(offset, label): &(u32, u32)| {
                            Some((file.cursor(fields.get(offset as usize..)?).id()?, label))
                        };
                        plan.references.iter().map_while(value).for_each(|(target, label)| refer(target, label));
                        (id, plan.type_id, plan.size)
                    }
                    None => (id, UNKNOWN, classes.layout.instance([fields.len() as u64, 0])),
                },
                Record::Array { id, class, elements } => {
                    let (type_id, label) =
                        classes.plans.get(&class).map_or((UNKNOWN, ITEMS), |plan| (plan.type_id, plan.elements));
                    let mut targets = file.cursor(elements);
                    std::iter::from_fn(|| targets.id()).for_each(|target| refer(target, label));
                    (id, type_id, classes.layout.array(Shape::References((elements.len() / file.id_size) as u64)))
                }
                Record::Primitives { id, code, length, .. } => {
                    (id, FIRST_PRIMITIVE + u32::from(code) - 4, classes.layout.array(Shape::primitives(code, length)))
                }
                Record::Class(class) => {
                    class.related.into_iter().zip(RELATED..).for_each(|(target, label)| refer(target, label));
                    (class.id, CLASS, classes.size_of_class(&class))
                }
                Record::Root(_) | Record::Other => continue,
            };
            part.objects.sizes.push(size);
            part.types.push(type_id);
            part.ends.push(references.len() as u32);
            ids.push(id);
        }
        part.objects.ids = Ids::pack(piece.first, &ids);
        part.resolve(&references, survey);
        part
    }

    /// In a loop of its own, so that many cache misses are in flight.
    fn resolve(&mut self, references: &[(Id, u32)], survey: &Survey) {
        const DANGLING: Node = Node::MAX;
        self.targets = references.iter().map(|&(id, _)| survey.lookup.find(id).unwrap_or(DANGLING)).collect();
        let kept = references.iter().zip(&self.targets).filter(|(_, target)| **target != DANGLING);
        self.labels = kept.map(|(&(_, label), _)| label).collect();
        if self.labels.len() < self.targets.len() {
            let mut start = 0;
            for end in &mut self.ends {
                self.dangling +=
                    self.targets[start..*end as usize].iter().filter(|&&target| target == DANGLING).count() as u64;
                (start, *end) = (*end as usize, *end - self.dangling as u32);
            }
            self.targets.retain(|&target| target != DANGLING);
        }
    }
}

//! The second pass: each object's type, size and references.

use super::classes::{CLASS, Classes, DEFINED, FIRST_PRIMITIVE, ITEMS, RELATED, TO_CLASS, UNKNOWN};
use super::first_pass::{FirstPass, Piece};
use super::layout::Shape;
use super::records::{File, Id, Record};
use super::waste::{Observations, Waste};
use crate::graph::{Column, Ids, Node, Objects, Sizes, raw};
use crate::input::Input;
use anyhow::{Result, ensure};
use heapstats_format::MAX_EDGES;
use rayon::prelude::*;

/// So many pieces are parsed while the ones before them are appended.
const WAVE: usize = 16;

/// The graph's arrays while they are filled.
pub struct Columns {
    /// Each object's id, type and size.
    pub objects: Objects,
    /// Where each object's edges start, and after the last where they end.
    pub offsets: Vec<u32>,
    /// Each edge's target.
    pub targets: Vec<u32>,
    /// Each edge's label.
    pub labels: Column,
    /// The number of references that were left out, because their target is missing from the dump.
    pub dangling: u64,
    /// What the objects waste.
    pub waste: Waste,
    /// The objects that wait for their `finalize` to be called.
    pub unfinalized: Vec<Node>,
}

/// The part of the [`Columns`] that comes from one piece of the file.
#[derive(Default)]
struct Part {
    objects: Objects,
    types: Vec<u32>,
    ends: Vec<u32>,
    targets: Vec<u32>,
    labels: Vec<u32>,
    dangling: u64,
    observations: Observations,
    unfinalized: Vec<Node>,
}

/// Reads the pieces that the first pass has found, in parallel.
pub fn build(file: &File, input: &Input, first_pass: FirstPass, classes: &Classes) -> Result<Columns> {
    // Capacity that is never written takes no memory.
    let (count, max_edges) = (first_pass.objects, (input.len() / file.id_size).min(16 * first_pass.objects));
    let objects = Objects {
        sizes: Sizes { small: raw::with_capacity(count), ..Sizes::default() },
        types: Column::with_capacity(count, classes.types.len()),
        ..Objects::default()
    };
    let (targets, labels) = (raw::with_capacity(max_edges), Column::with_capacity(max_edges, classes.labels.len()));
    let mut columns = Columns {
        objects,
        offsets: raw::with_capacity(count + 1),
        targets,
        labels,
        dangling: 0,
        waste: Waste::new(&first_pass),
        unfinalized: Vec::new(),
    };
    columns.offsets.push(0);
    let mut parsed = Vec::new();
    for wave in first_pass.pieces.chunks(WAVE).chain([&[][..]]) {
        let parse =
            |piece: &Piece| Some(Part::new(file, piece, &first_pass, classes)).inspect(|_| input.release(piece.bytes));
        let append = || parsed.into_iter().for_each(|part| columns.append(part));
        parsed = rayon::join(append, || wave.par_iter().with_max_len(1).filter_map(parse).collect()).1;
        ensure!(
            columns.targets.len() as u64 <= MAX_EDGES / 2,
            "it has more references than heapstats can hold; dump earlier"
        );
    }
    Ok(columns)
}

impl Columns {
    fn append(&mut self, part: Part) {
        self.objects.ids.append(part.objects.ids);
        self.objects.sizes.append(part.objects.sizes);
        self.objects.types.extend(&part.types);
        self.offsets.extend(part.ends.iter().map(|end| end.wrapping_add(self.targets.len() as u32)));
        self.targets.extend(part.targets);
        self.labels.extend(&part.labels);
        self.dangling += part.dangling;
        self.waste.append(part.observations);
        self.unfinalized.extend(part.unfinalized);
    }
}

impl Part {
    fn new(file: &File, piece: &Piece, first_pass: &FirstPass, classes: &Classes) -> Self {
        let (mut part, mut ids, mut from) = (Self::default(), Vec::new(), file.cursor(piece.bytes));
        let room = piece.bytes.len() / 16;
        let (mut references, mut labels) = (Vec::with_capacity(room), Vec::with_capacity(room));
        while let Some(record) = from.record() {
            let mut refer = |id: Id, label: u32| {
                raw::push_if(&mut references, id, id != 0);
                raw::push_if(&mut labels, label, id != 0);
            };
            let node = piece.first + ids.len() as Node;
            let (id, type_id, size) = match record {
                Record::Instance { id, class: class_id, fields } => match classes.by_id.get(&class_id) {
                    Some(class) => {
                        let value = |&(offset, label): &(u32, u32)| {
                            Some((file.cursor(fields.get(offset as usize..)?).id()?, label))
                        };
                        class.references.iter().map_while(value).for_each(|(target, label)| refer(target, label));
                        if class.is_unloadable {
                            refer(class_id, TO_CLASS);
                        }
                        class.defined.get(&id).into_iter().flatten().for_each(|&target| refer(target, DEFINED));
                        if let Some(probe) = class.probe {
                            part.observations.instance(node, probe, fields, file, first_pass);
                        }
                        if let Some(waiting) = class.finalizer.and_then(|it| it.waiting(file, fields)) {
                            part.unfinalized.extend(first_pass.id_index.find(waiting));
                        }
                        let words = class.stack_words.and_then(|field| field.read(file, fields));
                        let with_stack =
                            |words: u64| classes.layout.stack_chunk(class.size, words.min(u32::MAX.into()));
                        (id, class.type_id, words.map_or(class.size, with_stack))
                    }
                    None => (id, UNKNOWN, classes.layout.instance([fields.len() as u64, 0])),
                },
                Record::Array { id, class, elements } => {
                    let layout = classes.by_id.get(&class);
                    let (type_id, label) = layout.map_or((UNKNOWN, ITEMS), |class| (class.type_id, class.elements));
                    if layout.is_some_and(|class| class.is_unloadable) {
                        refer(class, TO_CLASS);
                    }
                    let mut targets = file.cursor(elements);
                    std::iter::from_fn(|| targets.id()).for_each(|target| refer(target, label));
                    (id, type_id, classes.layout.array(Shape::References((elements.len() / file.id_size) as u64)))
                }
                Record::Primitives { id, code, length, data } => {
                    part.observations.array(node, code, data);
                    (id, FIRST_PRIMITIVE + u32::from(code) - 4, classes.layout.array(Shape::primitives(code, length)))
                }
                Record::Class(class) => {
                    class.related.into_iter().zip(RELATED..).for_each(|(target, label)| refer(target, label));
                    let statics = classes.by_id.get(&class.id).into_iter().flat_map(|class| &class.statics);
                    statics.for_each(|&(target, label)| refer(target, label));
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
        part.labels = labels;
        part.resolve(&references, first_pass, classes);
        part
    }

    /// Turns the ids in `references` into nodes, and drops those that dangle.
    fn resolve(&mut self, references: &[Id], first_pass: &FirstPass, classes: &Classes) {
        const DANGLING: Node = Node::MAX;
        self.targets = first_pass.id_index.find_all(references, DANGLING);
        if self.targets.contains(&DANGLING) {
            let mut targets = self.targets.iter();
            self.labels.retain(|_| targets.next() != Some(&DANGLING));
            let (mut start, mut dropped) = (0, 0);
            for (end, &type_id) in self.ends.iter_mut().zip(&self.types) {
                let count = self.targets[start..*end as usize].iter().filter(|&&target| target == DANGLING).count();
                // The JVM's archive of shared classes lists those that are not loaded too, and no dump has them.
                if count > 0 && classes.types[type_id as usize].name != "java.lang.Object[]" {
                    self.dangling += count as u64;
                }
                dropped += count as u32;
                (start, *end) = (*end as usize, *end - dropped);
            }
            self.targets.retain(|&target| target != DANGLING);
        }
    }
}

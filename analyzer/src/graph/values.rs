//! The values of a graph's objects. They stay compressed, or in their file, until somebody asks for one.

use super::Node;
use crate::input::Input;
use heapstats_format::ObjectId;
use heapstats_format::values::{DecodedRun, Field, Value, ValueRun};
use rayon::prelude::*;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;

/// Takes the values out of a runtime's own dump.
pub type Extractor = fn(&Input) -> anyhow::Result<Vec<ValueRun<'static>>>;

/// Where the values of a dump may appear. Each includes those before it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Reach {
    /// The dump has none.
    #[default]
    Nowhere,
    /// In the answer to a question about an object. A runtime's own dump has values, though nobody has asked for them.
    Questions,
    /// In the evidence of findings too, since the image was made to have them.
    Findings,
    /// Also in images, exports and pages, which may be handed on.
    Files,
}

/// The values of all objects of one dump.
#[derive(Default)]
pub struct Values {
    pub reach: Reach,
    /// The number of objects that a field may refer to.
    objects: usize,
    runs: OnceLock<Vec<Run>>,
    /// The file that the runs are made from, if that is no image.
    source: Option<(AssertUnwindSafe<Input>, Extractor)>,
    /// For each run, the number of fields before it.
    first_fields: OnceLock<Vec<u32>>,
}

struct Run {
    encoded: ValueRun<'static>,
    decoded: OnceLock<DecodedRun>,
    /// The target and the number of each field that has one, in order.
    by_target: OnceLock<Vec<(ObjectId, u32)>>,
}

/// The recorded fields of one object.
#[derive(Clone)]
pub struct Fields<'v> {
    values: &'v Values,
    run: Option<&'v Run>,
    numbers: Range<u32>,
}

impl Run {
    fn new(encoded: ValueRun) -> Self {
        Self { encoded: encoded.into_owned(), decoded: OnceLock::new(), by_target: OnceLock::new() }
    }

    fn decoded(&self) -> &DecodedRun {
        let complain = |error: &_| log::warn!("some values are left out, because {error}");
        self.decoded.get_or_init(|| self.encoded.decode().inspect_err(complain).unwrap_or_default())
    }
}

impl Values {
    /// The values of an image that has so many `objects`, and these `runs`.
    pub fn of_image(objects: usize, runs: Vec<ValueRun>) -> Self {
        let reach = if runs.is_empty() { Reach::Nowhere } else { Reach::Findings };
        Self { reach, objects, runs: Vec::from_iter(runs.into_iter().map(Run::new)).into(), ..Self::default() }
    }

    /// The values that `extract` will find in `input`, which has so many `objects`.
    pub fn in_file(objects: usize, input: Input, extract: Extractor) -> Self {
        input.release(&input);
        Self { reach: Reach::Questions, objects, source: Some((AssertUnwindSafe(input), extract)), ..Self::default() }
    }

    fn runs(&self) -> &[Run] {
        self.runs.get_or_init(|| {
            let extracted = self.source.as_ref().map(|(input, extract)| {
                anyhow::ensure!(input.is_unchanged(), "the dump has been written over; open it again");
                extract(input).inspect(|_| input.release(input))
            });
            let complain = |error: &_| log::warn!("the values are left out, because {error:#}");
            let runs = extracted.and_then(|runs| runs.inspect_err(complain).ok()).unwrap_or_default();
            runs.into_iter().map(Run::new).collect()
        })
    }

    /// The values as an image stores them.
    pub fn encoded(&self) -> impl Iterator<Item = &ValueRun<'static>> {
        self.runs().iter().map(|run| &run.encoded)
    }

    /// The fields of the object `node`.
    pub fn of(&self, node: Node) -> Fields<'_> {
        let run = self.runs().get(self.runs().partition_point(|run| run.encoded.objects.end <= node));
        Fields { values: self, run, numbers: run.map_or(0..0, |run| run.decoded().fields_of(ObjectId(node))) }
    }

    /// The value of the object `node` itself, if it is a string, a buffer or a number.
    pub fn own(&self, node: Node) -> Option<Value<'_>> {
        self.of(node).next().filter(|field| field.name.is_empty())?.value
    }

    /// The value in `field`, or else that of the object which it refers to.
    pub fn in_field<'v>(&'v self, field: &Field<'v>) -> Option<Value<'v>> {
        field.value.or_else(|| self.own(field.target?.0))
    }

    fn field<'v>(&self, run: &'v Run, number: u32) -> Field<'v> {
        let field = run.decoded().field(number);
        Field { target: field.target.filter(|target| (target.0 as usize) < self.objects), ..field }
    }

    /// For each run the number of fields before it, and last that of all. This decodes every run.
    fn first_fields(&self) -> &[u32] {
        self.first_fields.get_or_init(|| {
            let counts: Vec<u32> = self.runs().par_iter().map(|run| run.decoded().fields().end).collect();
            let add = |sum: &mut u32, count| sum.checked_add(count).inspect(|&next| *sum = next);
            [0].into_iter().chain(counts.into_iter().scan(0, add)).collect()
        })
    }

    /// The numbers of all fields of all objects.
    pub fn all_numbers(&self) -> Range<u32> {
        0..self.first_fields().last().copied().unwrap_or(0)
    }

    /// Those of them that belong to the object `node`.
    pub fn numbers_of(&self, node: Node) -> Range<u32> {
        let (run, own) = (self.runs().partition_point(|run| run.encoded.objects.end <= node), self.of(node).numbers);
        self.first_fields().get(run..run + 2).map_or(0..0, |first| first[0] + own.start..first[0] + own.end)
    }

    /// The field that has this `number` among all, and the object that has it.
    pub fn numbered(&self, number: u32) -> (Node, Field<'_>) {
        let index = self.first_fields().partition_point(|&first| first <= number) - 1;
        let (run, number) = (&self.runs()[index], number - self.first_fields()[index]);
        (run.decoded().object_of(number).0, self.field(run, number))
    }
}

impl<'v> Fields<'v> {
    /// The first of these fields that refers to `target`, and those of its entry, or else those that are in no entry.
    pub fn around(&self, target: Node) -> Option<(Field<'v>, Vec<Field<'v>>)> {
        let (run, field) = (self.run?, |number| self.run.map(|run| self.values.field(run, number)));
        let by_target = run.by_target.get_or_init(|| {
            let targets = run.decoded().fields().filter_map(|number| Some((field(number)?.target?, number)));
            let mut targets = Vec::from_iter(targets);
            targets.sort_unstable();
            targets
        });
        let first = by_target.partition_point(|&it| it < (ObjectId(target), self.numbers.start));
        let &(_, number) = by_target.get(first).filter(|it| it.0.0 == target && self.numbers.contains(&it.1))?;
        let found = field(number)?;
        let is_beside = |other: &Field| other.entry == found.entry;
        let before = (self.numbers.start..number).rev().filter_map(field).take_while(is_beside).count() as u32;
        Some((found, (number - before..self.numbers.end).filter_map(field).take_while(is_beside).collect()))
    }
}

impl<'v> Iterator for Fields<'v> {
    type Item = Field<'v>;

    fn next(&mut self) -> Option<Field<'v>> {
        Some(self.values.field(self.run?, self.numbers.next()?))
    }
}

//! What a process's resident memory is used for, and what single objects have to do with that.

use super::{MeasureKind, MemoryKind};
use crate::wire::{Cursor, put, put_list, put_text};
use crate::{Error, MAX_BYTES, ObjectId};
use std::ops::Range;

/// One part of a process's resident memory. The parts of an image do not overlap, and add up to all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResidentPart {
    /// What the memory is used for.
    pub kind: MemoryKind,
    /// The allocator, module, file or shared memory, or the start function of threads. It may be empty.
    pub name: String,
    /// The thread or variable within that. It may be empty.
    pub detail: String,
    /// The number of stacks or mappings, or else 0.
    pub count: u64,
    /// The bytes that are in RAM.
    pub resident: u64,
    /// The same, with each page divided among the processes that have it: the kernel's PSS.
    pub proportional: u64,
    /// The bytes that are swapped out. They are not among the resident ones.
    pub swapped: u64,
}

impl ResidentPart {
    /// A part that has no bytes yet.
    pub fn new(kind: MemoryKind, name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { kind, name: name.into(), detail: detail.into(), count: 0, resident: 0, proportional: 0, swapped: 0 }
    }

    pub(super) fn write(out: &mut Vec<u8>, part: &Self) {
        [part.kind.keyword(), &part.name, &part.detail].into_iter().for_each(|text| put_text(out, text));
        [part.count, part.resident, part.proportional, part.swapped].into_iter().for_each(|number| put(out, number));
    }

    pub(super) fn read(from: &mut Cursor) -> Result<Self, Error> {
        Ok(Self {
            kind: MemoryKind::from_keyword(&from.text()?),
            name: from.text()?,
            detail: from.text()?,
            count: from.number()?,
            resident: from.number()?,
            proportional: from.number()?,
            swapped: from.number()?,
        })
    }
}

/// A number of bytes for each of some objects.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measure {
    /// What the bytes are.
    pub kind: MeasureKind,
    /// The allocator or the library that they are about, if any.
    pub name: String,
    /// Runs of objects, each with the bytes of every object in it. They ascend, and do not overlap.
    runs: Vec<(Range<u32>, u64)>,
}

impl Measure {
    /// A measure that has no objects yet.
    pub fn new(kind: MeasureKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), runs: Vec::new() }
    }

    /// Adds `bytes` to `object`. Objects must come in order: one before the latest is ignored.
    pub fn add(&mut self, ObjectId(object): ObjectId, bytes: u64) {
        match self.runs.last_mut() {
            _ if bytes == 0 => {}
            Some((run, each)) if run.end == object && *each == bytes => run.end += 1,
            Some((run, each)) if *run == (object..object + 1) => *each += bytes,
            Some((run, each)) if run.end == object + 1 => {
                let sum = *each + bytes;
                run.end = object;
                self.runs.push((object..object + 1, sum));
            }
            Some((run, _)) if run.end > object => {}
            _ => self.runs.push((object..object + 1, bytes)),
        }
    }

    /// Each object with its bytes, in order.
    pub fn iter(&self) -> impl Iterator<Item = (ObjectId, u64)> {
        self.runs.iter().flat_map(|(run, bytes)| run.clone().map(move |object| (ObjectId(object), *bytes)))
    }

    /// The bytes of all its objects.
    pub fn bytes(&self) -> u64 {
        let totals = self.runs.iter().map(|(run, bytes)| bytes.saturating_mul(run.len() as u64));
        totals.fold(0, u64::saturating_add)
    }

    pub(super) fn write(out: &mut Vec<u8>, measure: &Self) {
        put_text(out, measure.kind.keyword());
        put_text(out, &measure.name);
        let mut next = 0;
        put_list(out, &measure.runs, |out, (run, bytes)| {
            [(run.start - next).into(), run.len() as u64, *bytes].into_iter().for_each(|number| put(out, number));
            next = run.end;
        });
    }

    /// Reads a measure of an image that has so many `objects`.
    pub(super) fn read(from: &mut Cursor, objects: usize) -> Result<Self, Error> {
        let (kind, name) = (MeasureKind::from_keyword(&from.text()?), from.text()?);
        let (count, mut next) = (from.count()?, 0u64);
        let mut runs = Vec::with_capacity(count.min(objects));
        for _ in 0..count {
            let start = next.saturating_add(from.number()?);
            next = start.saturating_add(from.number()?);
            if next > objects as u64 {
                return Err(Error::Corrupt("a reference leads outside its table"));
            }
            runs.push((start as u32..next as u32, from.number()?));
        }
        Ok(Self { kind, name, runs })
    }
}

/// The most measures in an image. Each may cover all its objects in a few bytes, so this bounds a reader's work.
const MOST_MEASURES: usize = 64;

/// Fails unless all figures together are so small that no sum of them overflows.
pub(super) fn check(parts: &[ResidentPart], measures: &[Measure]) -> Result<(), Error> {
    let of_parts = parts.iter().flat_map(|part| [part.count, part.resident, part.proportional, part.swapped]);
    if of_parts.chain(measures.iter().map(Measure::bytes)).fold(0, u64::saturating_add) > MAX_BYTES {
        return Err(Error::TooLarge("resident bytes"));
    }
    if measures.len() > MOST_MEASURES { Err(Error::TooLarge("measures")) } else { Ok(()) }
}

#[test]
fn a_measure_keeps_the_sum_of_each_object_and_survives_a_file() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut measure, mut sums, mut object) = (Measure::new(MeasureKind::Pins, "glibc"), [0; 200], 0);
        for _ in 0..90 {
            let bytes = random.u64(..3);
            object += random.u32(..3);
            measure.add(ObjectId(object), bytes);
            sums[object as usize] += bytes;
        }
        let expected = (0..).map(ObjectId).zip(sums).filter(|&(_, bytes)| bytes > 0);
        assert!(measure.bytes() > 0 && measure.iter().eq(expected), "seed {seed}");
        let mut bytes = Vec::new();
        Measure::write(&mut bytes, &measure);
        assert_eq!(Measure::read(&mut Cursor(&bytes), 200).unwrap(), measure);
        assert!(Measure::read(&mut Cursor(&bytes), 20).is_err(), "seed {seed}");
    }
}

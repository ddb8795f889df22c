//! The sections that hold a [`Sampling`].

use super::sampling::MAX_FRAMES;
use super::sections::{entries, section};
use super::{Location, Sample, Sampling, SourceFrame};
use crate::section::Tag;
use crate::wire::{Cursor, put, put_list, put_text};
use crate::{Error, MAX_BYTES, ObjectId};

const NAMES: Tag = *b"SNAM";
const LOCATIONS: Tag = *b"SLOC";
const STACKS: Tag = *b"SSTK";
const SAMPLES: Tag = *b"SMPL";

/// The tag and payload of each section that has any entry.
pub fn write(sampling: &Sampling) -> impl Iterator<Item = (Tag, Vec<u8>)> {
    let write_stack = |out: &mut Vec<u8>, stack: &Vec<u32>| {
        put_list(out, first_frames(stack), |out, &location| put(out, location.into()))
    };
    let sections = [
        section(NAMES, &sampling.names, |out, name| put_text(out, name)),
        section(LOCATIONS, &sampling.locations, write_location),
        section(STACKS, &sampling.stacks, write_stack),
        section(SAMPLES, &sampling.samples, write_sample),
    ];
    sections.into_iter().flatten()
}

/// Reads the samples among `sections`, which belong to an image with so many `objects` and `modules`.
pub fn read(sections: &[(Tag, &[u8])], objects: usize, modules: usize) -> Result<Sampling, Error> {
    let names = entries(sections, NAMES, |from| from.text())?;
    let locations = entries(sections, LOCATIONS, |from| read_location(from, modules, names.len()))?;
    let stacks = entries(sections, STACKS, |from| read_frames(from, |from| from.index(locations.len())))?;
    let samples = entries(sections, SAMPLES, |from| read_sample(from, objects, stacks.len()))?;
    if samples.iter().map(|sample| sample.bytes).fold(0, u64::saturating_add) > MAX_BYTES {
        return Err(Error::TooLarge("bytes in samples"));
    }
    Ok(Sampling { names, locations, stacks, samples })
}

fn first_frames<T>(frames: &[T]) -> &[T] {
    &frames[..frames.len().min(MAX_FRAMES)]
}

fn read_frames<T>(from: &mut Cursor, read_frame: impl Fn(&mut Cursor) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    let frames = from.list(|from| read_frame(from))?;
    if frames.len() > MAX_FRAMES { Err(Error::TooLarge("frames in a stack")) } else { Ok(frames) }
}

fn write_location(out: &mut Vec<u8>, location: &Location) {
    put(out, location.module.map_or(0, |module| u64::from(module) + 1));
    put(out, location.address);
    put(out, location.is_in_library.into());
    put_list(out, first_frames(&location.frames), |out, frame| {
        let numbers = [frame.function, frame.file, frame.line, frame.is_library.into()];
        numbers.into_iter().for_each(|number| put(out, number.into()));
    });
}

fn read_location(from: &mut Cursor, modules: usize, names: usize) -> Result<Location, Error> {
    let read_frame = |from: &mut Cursor| {
        Ok(SourceFrame {
            function: from.index(names)?,
            file: from.index(names)?,
            line: from.number()?.try_into().unwrap_or(0),
            is_library: from.number()? & 1 != 0,
        })
    };
    Ok(Location {
        module: from.index(modules + 1)?.checked_sub(1),
        address: from.number()?,
        is_in_library: from.number()? & 1 != 0,
        frames: read_frames(from, read_frame)?,
    })
}

fn write_sample(out: &mut Vec<u8>, sample: &Sample) {
    put(out, sample.object.0.into());
    put(out, sample.stack.into());
    put(out, sample.bytes);
}

fn read_sample(from: &mut Cursor, objects: usize, stacks: usize) -> Result<Sample, Error> {
    Ok(Sample { object: ObjectId(from.index(objects)?), stack: from.index(stacks)?, bytes: from.number()? })
}

//! What `heapstats watch` has put into an image, beside its samples.

use super::sections::{entries, section};
use crate::section::Tag;
use crate::wire::{Cursor, put, put_text};
use crate::{Error, ObjectId};
use std::ops::Range;

const ADDITIONS: Tag = *b"WADD";
const ANCHORS: Tag = *b"WANC";

/// The facts that only the image of a watched process has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Watching {
    /// The stacks that were seen to add to a container.
    pub additions: Vec<Addition>,
    /// Where the pointers from outside the heap are.
    pub anchors: Vec<Anchor>,
}

/// A stack that has added to the container of a pile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addition {
    /// The path of the pile, as reports write it.
    pub pile: String,
    /// The position in [`Sampling::stacks`](super::Sampling::stacks).
    pub stack: u32,
    /// How many of the stack's writes have added.
    pub writes: u32,
}

impl Addition {
    /// So many `writes` by `stack`, to the container of `pile`.
    pub fn new(pile: String, stack: u32, writes: u32) -> Self {
        Self { pile, stack, writes }
    }
}

/// The surroundings of a pointer that is in a variable or on a stack. A container's length is beside its pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Anchor {
    /// The object that the pointer leads to.
    pub object: ObjectId,
    /// The addresses around the pointer, as far as they may be of the same variable.
    pub addresses: Range<u64>,
    /// Whether they are on a thread's stack.
    pub is_local: bool,
}

impl Anchor {
    /// The `addresses` around a pointer to `object`.
    pub fn new(object: ObjectId, addresses: Range<u64>, is_local: bool) -> Self {
        Self { object, addresses, is_local }
    }
}

impl Watching {
    /// The tag and payload of each section that has any entry.
    pub(super) fn write(&self) -> impl Iterator<Item = (Tag, Vec<u8>)> {
        let additions = section(ADDITIONS, &self.additions, |out, addition| {
            put_text(out, &addition.pile);
            [addition.stack, addition.writes].into_iter().for_each(|number| put(out, number.into()));
        });
        let anchors = section(ANCHORS, &self.anchors, |out, Anchor { object, addresses, is_local }| {
            let numbers = [object.0.into(), addresses.start, addresses.end - addresses.start, (*is_local).into()];
            numbers.into_iter().for_each(|number| put(out, number));
        });
        additions.into_iter().chain(anchors)
    }

    /// Reads these facts among `sections`, which belong to an image with so many `objects` and `stacks`.
    pub(super) fn read(sections: &[(Tag, &[u8])], objects: usize, stacks: usize) -> Result<Self, Error> {
        let addition = |from: &mut Cursor| {
            Ok(Addition::new(from.text()?, from.index(stacks)?, from.number()?.try_into().unwrap_or(u32::MAX)))
        };
        let anchor = |from: &mut Cursor| {
            let (object, start) = (ObjectId(from.index(objects)?), from.number()?);
            Ok(Anchor::new(object, start..start.saturating_add(from.number()?), from.number()? & 1 != 0))
        };
        Ok(Self { additions: entries(sections, ADDITIONS, addition)?, anchors: entries(sections, ANCHORS, anchor)? })
    }
}

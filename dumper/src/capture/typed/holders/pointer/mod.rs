//! Every kind of pointer: thin and fat, owning, counted, raw and borrowed.

mod follow;
mod inexact;
mod recognise;

use crate::capture::typed::plan::Ty;
use heapstats_format::Strength;
pub use recognise::*;

/// The words before the value of an `Rc` or `Arc`.
const COUNTS: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unique,
    Counted,
    Weak,
    Plain(Strength),
}

#[derive(Clone, Copy)]
enum Target {
    Unknown,
    One(Ty),
    /// With the offset of the length.
    Slice(Ty, u64),
    /// With the offset of the vtable.
    Dynamic(u64),
}

#[derive(Clone, Copy)]
pub struct Pointer {
    kind: Kind,
    target: Target,
    offset: u64,
    /// Clears the bits that a tag may use.
    mask: u64,
    /// A field of the enclosing struct: its distance from this one, and its width.
    length: Option<(i64, u64)>,
    /// For an erased pointer, the distance to a field that may point at its functions.
    table: Option<i64>,
}

impl Pointer {
    fn new(kind: Kind, target: Target, offset: u64) -> Self {
        Self { kind, target, offset, mask: u64::MAX, length: None, table: None }
    }

    /// For a value that a holder has found for itself.
    pub fn owning(ty: Option<Ty>) -> Self {
        Self::new(Kind::Unique, ty.map_or(Target::Unknown, Target::One), 0)
    }
}

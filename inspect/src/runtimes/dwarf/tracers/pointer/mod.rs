//! Every kind of pointer: thin and fat, owning, counted, raw and borrowed.

mod follow;
mod inexact;
mod recognise;

use crate::runtimes::dwarf::plan::Ty;
use heapstats_format::Strength;
pub use recognise::*;

/// The words before the value of an `Rc` or `Arc`.
const COUNTS: u64 = 2;

/// How a pointer holds its target.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unique,
    Counted,
    Weak,
    Plain(Strength),
}

/// What a pointer leads to.
#[derive(Clone, Copy)]
enum Target {
    Unknown,
    One(Ty),
    /// With the offset of the length.
    Slice(Ty, u64),
    /// With the offset of the vtable.
    Dynamic(u64),
}

/// The tracer of one type of pointer.
#[derive(Clone, Copy)]
pub struct Pointer {
    kind: Kind,
    target: Target,
    /// Where in the value the address is.
    offset: u64,
    /// Clears the bits that a tag may use.
    mask: u64,
    /// The field of the enclosing struct that has the length: its distance from this one, and its width.
    length: Option<(i64, u64)>,
    /// For an erased pointer, the distance to a field that may point at its functions.
    table: Option<i64>,
}

impl Pointer {
    fn new(kind: Kind, target: Target, offset: u64) -> Self {
        Self { kind, target, offset, mask: u64::MAX, length: None, table: None }
    }

    /// A pointer that owns one `ty`, for an address that another tracer has found.
    pub fn owning(ty: Option<Ty>) -> Self {
        Self::new(Kind::Unique, ty.map_or(Target::Unknown, Target::One), 0)
    }
}

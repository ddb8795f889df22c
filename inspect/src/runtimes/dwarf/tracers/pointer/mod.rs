//! Every kind of pointer: thin and fat, owning, counted, raw and borrowed.

mod follow;
mod inexact;
mod recognise;
mod untyped;

use crate::runtimes::dwarf::plan::{Tags, Ty};
use heapstats_format::Strength;
pub use recognise::*;
pub use untyped::{follow_lead, follow_untyped};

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
    /// Nothing is known, as of Rust's `*mut ()`.
    Unknown,
    /// Anything that C or C++ has allocated.
    Void,
    /// A type that is declared, and defined nowhere.
    Opaque,
    One(Ty),
    /// A type that is believed only of a block which it fills: one from another language, or behind a tagged number.
    Fitting(Ty),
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
    /// For a `void *`, the fields beside it that may say what it leads to.
    tags: Tags,
}

impl Pointer {
    fn new(kind: Kind, target: Target, offset: u64) -> Self {
        Self { kind, target, offset, mask: u64::MAX, length: None, table: None, tags: [None; 2] }
    }

    /// A pointer that only points, this firmly, at one `ty`.
    pub fn plain(ty: Option<Ty>, strength: Strength) -> Self {
        Self::new(Kind::Plain(strength), ty.map_or(Target::Unknown, Target::One), 0)
    }

    /// A pointer that owns one `ty`, for an address that another tracer has found.
    pub fn owning(ty: Option<Ty>) -> Self {
        Self::new(Kind::Unique, ty.map_or(Target::Unknown, Target::One), 0)
    }
}

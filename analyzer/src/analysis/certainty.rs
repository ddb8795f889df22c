//! How sure a dump is of the type of some objects.

/// How the type of one object, or of a group of objects, is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Certainty {
    /// A typed pointer, a vtable or the program's runtime gives the type of every object.
    Proved,
    /// The type of every object was inferred from what the object looks like. That may be wrong.
    Inferred,
    /// The type is proved for some of the objects, and inferred for the others.
    Mixed,
    /// The objects have no type, and are named by their size or shape.
    Unknown,
}

impl Certainty {
    /// The certainty of `count` objects of one type, which is inferred for `inferred_count` of them.
    pub(crate) fn of(is_known: bool, inferred_count: u64, count: u64) -> Self {
        match inferred_count {
            _ if !is_known => Self::Unknown,
            0 => Self::Proved,
            _ if inferred_count < count => Self::Mixed,
            _ => Self::Inferred,
        }
    }

    /// The word that JSON and CSV have for it: `proved`, `inferred`, `mixed` or `unknown`.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Proved => "proved",
            Self::Inferred => "inferred",
            Self::Mixed => "mixed",
            Self::Unknown => "unknown",
        }
    }

    /// The certainty of two groups of objects together.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, only) | (only, Self::Unknown) => only,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }

    /// The words that warn a reader of the type's name, if it needs any.
    pub(crate) fn warning(self) -> Option<&'static str> {
        match self {
            Self::Inferred => Some("inferred"),
            Self::Mixed => Some("partly inferred"),
            Self::Proved | Self::Unknown => None,
        }
    }

    /// The [warning](Self::warning) as it follows a name: ` (inferred)`, or nothing.
    pub(crate) fn suffix(self) -> String {
        self.warning().map(|warning| format!(" ({warning})")).unwrap_or_default()
    }
}

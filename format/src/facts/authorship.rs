//! Which types, roots and fields are the user's, and which are a library's.

use crate::{LabelId, TypeId};

/// The parts of a [`Catalog`](crate::Catalog) that the program's own source declares, as its debug info tells.
///
/// It is empty if that is unknown. Otherwise the types and roots that it leaves out are a library's or a runtime's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Authorship {
    /// The user's types.
    pub types: Vec<UserType>,
    /// The user's variables, by position in [`Catalog::roots`](crate::Catalog::roots).
    pub roots: Vec<u32>,
    /// The labels that have a field in them. Any other label is nobody's, like that of a container's elements.
    pub labels: Vec<FoldedLabel>,
}

impl Authorship {
    /// Whether nothing is known to be the user's.
    pub fn is_empty(&self) -> bool {
        self.types.is_empty() && self.roots.is_empty() && self.labels.iter().all(|label| label.declarer.is_empty())
    }
}

/// A type that the user's source declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserType {
    /// The type.
    pub id: TypeId,
    /// Whether it is the state of an async function or block, whose fields are that code's local variables.
    pub is_task: bool,
}

impl UserType {
    /// The type `id`, which may be that of a task.
    pub fn new(id: TypeId, is_task: bool) -> Self {
        Self { id, is_task }
    }
}

/// A label without the fields that libraries declare.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoldedLabel {
    /// The label.
    pub id: LabelId,
    /// What is left of its name: `.jobs` of `.jobs.chan.inner`. It is empty if all of it is a library's.
    pub name: String,
    /// The type that declares the first of the user's fields in it. It is empty if there is no such field.
    pub declarer: String,
}

impl FoldedLabel {
    /// The label `id`, of which `name` is left, starting at a field of the type `declarer`.
    pub fn new(id: LabelId, name: impl Into<String>, declarer: impl Into<String>) -> Self {
        Self { id, name: name.into(), declarer: declarer.into() }
    }
}

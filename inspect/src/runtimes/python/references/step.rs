//! What a reference is called, how firmly it holds, and whether the reference count of its target includes it.

use crate::graph::{Aim, GraphBuilder};
use heapstats_format::{LabelId, Strength};

/// Whether a reference is one of those that its target counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Counted {
    Yes,
    /// It is in a word of unknown meaning. Most such words are counted, but some only observe.
    Likely,
    /// It may be stale.
    Possibly,
    No,
}

/// What a set of references has in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Step {
    name: String,
    /// For a field, the user's class or function that has it. It is empty for a library's.
    declarer: Option<String>,
    strength: Strength,
    /// Whether the target is a part of the source.
    pub is_internal: bool,
    pub counted: Counted,
}

impl Step {
    /// A counted reference to an element, such as `[values]`.
    pub fn element(name: &str) -> Self {
        Self {
            name: name.into(),
            declarer: None,
            strength: Strength::Owning,
            is_internal: false,
            counted: Counted::Yes,
        }
    }

    /// A counted reference in the attribute or variable `name`, which is in the user's `declarer` if there is one.
    pub fn field(name: &str, declarer: Option<&str>) -> Self {
        Self { declarer: Some(declarer.unwrap_or_default().into()), ..Self::element(&format!(".{name}")) }
    }

    /// A reference from a source to a part of it.
    pub fn internal(counted: Counted) -> Self {
        Self { is_internal: true, counted, ..Self::element("") }
    }

    /// This step, but `counted` so.
    pub fn counted(self, counted: Counted) -> Self {
        Self { counted, ..self }
    }

    /// This step, but holding with `strength`.
    pub fn holding(self, strength: Strength) -> Self {
        Self { strength, ..self }
    }

    /// Whether the step is more than a guess, and holds its target.
    pub fn is_firm(&self) -> bool {
        self.strength < Strength::Guessed
    }

    /// The label of the edges that take this step.
    pub fn label(&self, graph: &mut GraphBuilder) -> LabelId {
        let folded = |declarer: &String| [if declarer.is_empty() { "" } else { &self.name }.into(), declarer.clone()];
        let aim = if self.is_internal { Aim::Part } else { Aim::Whole };
        graph.label_with(&self.name, self.strength, aim, self.declarer.as_ref().map(folded))
    }
}

//! How sure a writer is of a type, the type's other names, and its place in the source.

use crate::TypeId;

/// What is known about one entry of [`Catalog::types`](crate::Catalog::types), beside its name.
///
/// A type that has no `TypeFacts` is proved, or is the unknown type. One name may stand twice in the catalog: once
/// for its proved objects, and once for its inferred ones.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TypeFacts {
    /// The type.
    pub id: TypeId,
    /// Whether the type was inferred from what its objects look like, rather than proved by a typed pointer.
    pub is_inferred: bool,
    /// Whether there may be more objects of the type among the untyped blocks.
    pub is_lower_bound: bool,
    /// The names that typedefs give the type: `robj` for `redisObject`.
    pub aliases: Vec<String>,
    /// Where the type is declared, as `file:line`. It is empty if that is unknown.
    pub location: String,
}

impl TypeFacts {
    /// The facts of a proved type that has an exact count and no other name.
    pub fn new(id: TypeId) -> Self {
        Self { id, is_inferred: false, is_lower_bound: false, aliases: Vec::new(), location: String::new() }
    }
}

//! The shared libraries of a program, and the objects that show themselves to be theirs.

use super::{Measure, MeasureKind};
use crate::wire::{Cursor, put, put_list};
use crate::{Error, TypeId};

/// A shared library other than the language's own and the allocator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Library {
    /// The position in [`Facts::modules`](super::Facts::modules).
    pub module: u32,
    /// Whether its debug info describes types.
    pub has_types: bool,
    /// The types that it has added to an interpreter. The untyped blocks below their objects are the library's.
    pub extension_types: Vec<TypeId>,
    /// The untyped blocks that point at its code or data, each with its size.
    ///
    /// The name of this measure is what people call the library: `libxml2`, `pyarrow.lib`.
    pub blocks: Measure,
}

impl Library {
    /// The library that people call `name`, which is the module at that position. Nothing is known to be its.
    pub fn new(module: u32, name: impl Into<String>) -> Self {
        Self { module, has_types: false, extension_types: Vec::new(), blocks: Measure::new(MeasureKind::Library, name) }
    }

    /// What people call the library.
    pub fn name(&self) -> &str {
        &self.blocks.name
    }

    pub(super) fn write(out: &mut Vec<u8>, library: &Self) {
        put(out, library.module.into());
        put(out, library.has_types.into());
        put_list(out, &library.extension_types, |out, id| put(out, id.0.into()));
        Measure::write(out, &library.blocks);
    }

    /// Reads a library of an image that has so many `modules`, `types` and `objects`.
    pub(super) fn read(from: &mut Cursor, [modules, types, objects]: [usize; 3]) -> Result<Self, Error> {
        Ok(Self {
            module: from.index(modules)?,
            has_types: from.number()? & 1 != 0,
            extension_types: from.list(|from| from.index(types).map(TypeId))?,
            blocks: Measure::read(from, objects)?,
        })
    }
}

/// Fails if the `libraries` together claim more than all `objects`, which bounds a reader's work.
pub(super) fn check(libraries: &[Library], objects: usize) -> Result<(), Error> {
    let mut claimed = libraries.iter().flat_map(|library| library.blocks.iter());
    claimed.nth(objects).map_or(Ok(()), |_| Err(Error::Corrupt("its libraries have more blocks than there are")))
}

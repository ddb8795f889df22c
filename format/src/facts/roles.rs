//! What a runtime knows of its roots, types and labels, in words that mean the same for every runtime.

use super::keywords::{LabelRole, RootRole, TypeRole};
use super::sections::{entries, section};
use crate::section::Tag;
use crate::wire::{put, put_text};
use crate::{Catalog, Error, LabelId, TypeId};

const ROOTS: Tag = *b"RROL";
const TYPES: Tag = *b"TROL";
const LABELS: Tag = *b"LROL";
const MOVING: Tag = *b"MOVE";

/// The parts of a [`Catalog`] that play a special role. A root without one is a variable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Roles {
    /// Roots, by position in [`Catalog::roots`].
    pub roots: Vec<(u32, RootRole)>,
    /// Types.
    pub types: Vec<(TypeId, TypeRole)>,
    /// Labels.
    pub labels: Vec<(LabelId, LabelRole)>,
    /// Whether a collector moves objects, so that an id says nothing of an object in another dump.
    pub moves_objects: bool,
}

impl Roles {
    /// The tag and payload of each section that has any entry.
    pub(super) fn write(&self) -> impl Iterator<Item = (Tag, Vec<u8>)> {
        let write = |out: &mut Vec<u8>, index: u32, keyword: &str| {
            put(out, index.into());
            put_text(out, keyword);
        };
        let sections = [
            section(ROOTS, &self.roots, |out, (index, role)| write(out, *index, role.keyword())),
            section(TYPES, &self.types, |out, (id, role)| write(out, id.0, role.keyword())),
            section(LABELS, &self.labels, |out, (id, role)| write(out, id.0, role.keyword())),
            section(MOVING, self.moves_objects.then_some(()).as_slice(), |_, ()| {}),
        ];
        sections.into_iter().flatten()
    }

    /// Reads the roles among `sections`, which belong to an image with that `catalog`.
    pub(super) fn read(sections: &[(Tag, &[u8])], catalog: &Catalog) -> Result<Self, Error> {
        Ok(Self {
            roots: entries(sections, ROOTS, |from| {
                Ok((from.index(catalog.roots.len())?, RootRole::from_keyword(&from.text()?)))
            })?,
            types: entries(sections, TYPES, |from| {
                Ok((TypeId(from.index(catalog.types.len())?), TypeRole::from_keyword(&from.text()?)))
            })?,
            labels: entries(sections, LABELS, |from| {
                Ok((LabelId(from.index(catalog.labels.len())?), LabelRole::from_keyword(&from.text()?)))
            })?,
            moves_objects: !entries(sections, MOVING, |_| Ok(()))?.is_empty(),
        })
    }
}

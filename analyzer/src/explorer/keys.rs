//! How the page names a thing: by a letter and a number.

use crate::analysis::finding_kind::FindingKind;
use crate::name_key::NameKey;
use std::fmt;

/// Names one thing in a dump. A key that is made of names means the same in every dump.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Holder(u64),
    Type(u64),
    Field(u64),
    Site(u64),
    /// The object at a position of the dominator tree.
    Object(u64),
    /// The object that has an id, or that an address is inside of.
    Id(u64),
    /// A branch of the paths, which is a frame of the flamegraph.
    Branch(NameKey),
    /// One kind of waste at one path.
    Waste(NameKey),
    HolderCalled(NameKey),
    TypeCalled(NameKey),
    SiteCalled(NameKey),
}

impl Key {
    /// The key that is written as `text`.
    pub fn parse(text: &str) -> Option<Self> {
        let (letter, number) = text.split_at_checked(1)?;
        let number = number.parse().ok()?;
        let numbered =
            [Self::Holder, Self::Type, Self::Field, Self::Site, Self::Object, Self::Id].map(|key| key(number));
        let named = [Self::Branch, Self::Waste, Self::HolderCalled, Self::TypeCalled, Self::SiteCalled];
        numbered.into_iter().chain(named.map(|key| key(NameKey(number)))).find(|key| key.parts().0 == letter)
    }

    /// The key of the waste of that `kind` at `path`. A path has either empty containers or spare capacity.
    pub fn waste(path: NameKey, kind: FindingKind) -> Self {
        let kind = if kind == FindingKind::EmptyContainers { FindingKind::SpareCapacity } else { kind };
        Self::Waste(path.then(kind.keyword()))
    }

    fn parts(self) -> (&'static str, u64) {
        match self {
            Self::Holder(number) => ("h", number),
            Self::Type(number) => ("t", number),
            Self::Field(number) => ("f", number),
            Self::Site(number) => ("s", number),
            Self::Object(number) => ("o", number),
            Self::Id(number) => ("i", number),
            Self::Branch(names) => ("b", names.0),
            Self::Waste(names) => ("w", names.0),
            Self::HolderCalled(name) => ("H", name.0),
            Self::TypeCalled(name) => ("T", name.0),
            Self::SiteCalled(name) => ("S", name.0),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (letter, number) = self.parts();
        write!(out, "{letter}{number}")
    }
}

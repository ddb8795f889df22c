//! Keys that mean the same in every dump, for what is matched by name: paths, types, roots and sites.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A hash of a chain of names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NameKey(pub u64);

impl NameKey {
    /// The key of one `name`.
    pub fn of(name: &str) -> Self {
        Self::default().then(name)
    }

    /// The key of this chain, followed by `name`. It has few enough bits to be short in an address.
    pub fn then(self, name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.0, name).hash(&mut hasher);
        Self(hasher.finish() >> 12)
    }
}

//! Whether the user wrote a type, a function or a variable, or a library's author did. Its source file tells.
//!
//! rustc gives types no file. So in Rust the crate counts, and the files of its functions say whose that is.

use super::{DebugInfo, Die, Entry, Language, display, name_key};
use gimli::constants::DW_TAG_namespace;
use heapstats_notation::libraries::{self, CARGO_REGISTRY};

/// Real scopes nest less deeply; damaged ones may nest for ever.
const MAX_SCOPES: usize = 64;

pub(super) fn is_users_file(path: &str) -> bool {
    libraries::of_path(path).is_none()
}

impl<'a> DebugInfo<'a> {
    /// Whether the user's source declares `entry`: a type, a function or a static variable.
    pub fn is_users(&self, entry: &Entry) -> bool {
        if self.language(entry.origin) != Language::Rust {
            return self.is_in_users_file(entry) == Some(true);
        }
        let outermost = std::iter::successors(Some(*entry), |entry| self.parent(entry)).take(MAX_SCOPES).last();
        match outermost.filter(|scope| scope.tag == DW_TAG_namespace) {
            Some(scope) => self.is_users_crate(scope.name),
            None => self.is_in_users_file(entry) == Some(true),
        }
    }

    /// The user's type that a block of the type `die` is named after: that type, or the value of an `Arc` or a task.
    pub fn users_type(&self, die: Die) -> Option<Entry<'a>> {
        let record = self.resolve(die).filter(Entry::is_record)?;
        let value = match display::is_carrier(&self.qualified_name(&record)) {
            true => self.resolve(*self.parameters(&record).first()?).filter(Entry::is_record)?,
            false => record,
        };
        self.is_users(&value).then_some(value)
    }

    /// Whether a crate is the user's. A library's macro can put a function into it, but never the reverse.
    fn is_users_crate(&self, name: &str) -> bool {
        let functions = self.index.functions_of_crate(name_key(name));
        // A crate that has only types gives no sign. Showing its fields does less harm than hiding them.
        let verdicts = functions.iter().filter_map(|&die| self.is_in_users_file(&self.entry(die)?));
        verdicts.reduce(|one, other| one || other).unwrap_or(true)
    }

    /// Whether the file of `entry` is the user's, if it has one.
    fn is_in_users_file(&self, entry: &Entry) -> Option<bool> {
        let location = Some(self.source_location(entry)).filter(|location| !location.is_empty())?;
        let unit = self.unit(entry.origin)?;
        // Cargo gives rustc a relative path only for the package that it was asked to build. After `cargo install`,
        // that package lies in the registry like any other.
        let is_main_package = self.language(entry.origin) == Language::Rust
            && unit.name.is_some_and(|name| !name.starts_with(b"/"))
            && unit.comp_dir.is_some_and(|folder| folder.to_string_lossy().contains(CARGO_REGISTRY));
        // A relative path starts at the folder that the compiler ran in.
        let folder = unit.comp_dir.filter(|_| !location.starts_with('/') && !is_main_package);
        Some(match folder {
            Some(folder) => is_users_file(&format!("{}/{location}", folder.to_string_lossy())),
            None => is_users_file(&location),
        })
    }
}

impl Entry<'_> {
    /// Whether this type is the state of one of Rust's async functions or blocks.
    pub fn is_future(&self) -> bool {
        self.name.starts_with("{async")
    }
}

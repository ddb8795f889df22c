//! Whether the user wrote a type, a function or a variable, or a library's author did. Its source file tells.
//!
//! rustc gives types no file. So in Rust the crate counts, and the files of its functions say whose that is.

use super::{DebugInfo, Die, Entry, Language, display, name_key};
use gimli::constants::DW_TAG_namespace;

/// Where compilers, system packages and package managers keep source, as the start of a path.
const LIBRARY_PREFIXES: [&str; 8] = [
    "/usr/include/",
    "/usr/lib",
    "/usr/local/include/",
    "/usr/share/",
    "/opt/rh/",
    "/nix/store/",
    "/rustc/",
    "/rust/deps/",
];
/// The same, as folders anywhere in a path.
const LIBRARY_FOLDERS: [&str; 14] = [
    CARGO_REGISTRY,
    "/git/checkouts/",
    "/rustlib/",
    "/include/c++/",
    "/sysroot/",
    "/vendor/",
    "/third_party/",
    "/third-party/",
    "/3rdparty/",
    "/external/",
    "/_deps/",
    "/.conan/",
    "/.conan2/",
    "/vcpkg_installed/",
];
/// The folder in which Cargo unpacks packages.
const CARGO_REGISTRY: &str = "/registry/src/";
/// Real scopes nest less deeply; damaged ones may nest for ever.
const MAX_SCOPES: usize = 64;

pub(super) fn is_users_file(path: &str) -> bool {
    !LIBRARY_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
        && !LIBRARY_FOLDERS.iter().any(|folder| path.contains(folder))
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

#[test]
fn a_file_is_the_users_unless_a_tool_keeps_it() {
    let users = ["/usr/src/app/src/main.rs", "/home/ada/vendors/shop.c", "/build/redis-7.0/src/dict.h", "./a.cpp"];
    let libraries = [
        "/usr/local/cargo/registry/src/index.crates.io-1949cf8c6b5b557f/tokio-1.47.1/src/lib.rs",
        "/usr/lib/gcc/x86_64-linux-gnu/12/../../../../include/c++/12/bits/stl_map.h",
        "/usr/include/absl/container/flat_hash_map.h",
        "/home/ada/shop/build/_deps/fmt-src/include/fmt/format.h",
    ];
    assert_eq!((users.map(is_users_file), libraries.map(is_users_file)), ([true; 4], [false; 4]));
}

//! Where CPython keeps what. Each build has a column in a generated `table`, and from 3.13 on the interpreter's own
//! `_Py_DebugOffsets` have the last word on what they publish.

/// Defines [`Layout`] from a table that has a row for each field, and a column for each build.
///
/// After `at` come the positions of the field's value in `_Py_DebugOffsets`, or 0 where it is not published.
macro_rules! layouts {
    (builds: $builds:expr, $($(#[$doc:meta])* $name:ident: $values:tt $(at $positions:tt)?,)*) => {
        /// The offsets and sizes of one build of CPython 3. What a build lacks is 0.
        pub struct Layout {
            /// The second number of the version.
            pub minor: u8,
            /// Whether the build has no global interpreter lock.
            pub is_free_threaded: bool,
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Layout {
            /// The layout of a build, if it is known. `published` reads the `_Py_DebugOffsets` at a position.
            pub fn of(minor: u8, is_free_threaded: bool, published: impl Fn(u64) -> Option<u64>) -> Option<Self> {
                let build = $builds.iter().position(|&build| build == (minor, is_free_threaded))?;
                let published = |position: u64| (position != 0).then(|| published(position)).flatten();
                Some(Self {
                    minor,
                    is_free_threaded,
                    $($name: None$(.or(published($positions[build])))?.unwrap_or($values[build]),)*
                })
            }
        }
    };
}

#[allow(clippy::unnecessary_literal_unwrap, reason = "the macro writes one expression for both kinds of row")]
mod table;

pub use table::Layout;

/// Bits of a class's `tp_flags`.
pub mod flags {
    pub const INLINE_VALUES: u64 = 1 << 2;
    pub const MANAGED_WEAK_LIST: u64 = 1 << 3;
    pub const MANAGED_DICT: u64 = 1 << 4;
    pub const HEAP_TYPE: u64 = 1 << 9;
    pub const READY: u64 = 1 << 12;
    pub const HAS_GC: u64 = 1 << 14;
    pub const INT_SUBCLASS: u64 = 1 << 24;
    pub const TUPLE_SUBCLASS: u64 = 1 << 26;
    pub const BYTES_SUBCLASS: u64 = 1 << 27;
    pub const STR_SUBCLASS: u64 = 1 << 28;
    pub const DICT_SUBCLASS: u64 = 1 << 29;
    pub const TYPE_SUBCLASS: u64 = 1 << 31;
}

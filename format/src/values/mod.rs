//! The values of objects: their plain fields, and the start of their strings. An image has them only on request.
//!
//! A [`Recorder`] collects them for a run of objects, within the limits that are set here. The result is a
//! [`ValueRun`], which is a section of the image and decodes by itself.
//!
//! ```
//! use heapstats_format::ObjectId;
//! use heapstats_format::values::{Recorder, Value};
//!
//! let mut recorder = Recorder::new(ObjectId(0));
//! recorder.field(".tenant", Some(Value::text("acme")), None);
//! recorder.end_object();
//! let run = recorder.finish().decode()?;
//!
//! assert_eq!(run.field(run.fields_of(ObjectId(0)).start).value.unwrap().to_string(), "\"acme\"");
//! # Ok::<(), heapstats_format::Error>(())
//! ```

mod recorder;
mod run;

pub use recorder::Recorder;
pub use run::{DecodedRun, ValueRun};

use crate::ObjectId;
use std::fmt;

/// The most bytes that are kept of a text.
pub const MAX_TEXT: usize = 128;
/// The most bytes that are kept of a buffer that is no text.
pub const MAX_BINARY: usize = 32;
/// The most fields of one object, and of one entry of a container.
pub const MAX_FIELDS: usize = 256;
/// Of a container so many first entries are kept. A later one is kept if it refers to an object and says more than that.
pub const FIRST_ENTRIES: u32 = 16;

/// What the name of a field starts with if it is, or is a part of, an element of a sequence or a set.
pub const ITEMS: &str = "[items]";
/// The same for the key of a map's entry.
pub const KEYS: &str = "[keys]";
/// The same for the value of a map's entry.
pub const VALUES: &str = "[values]";

/// A value from a program's memory. It is displayed as source code would have it, safe for a terminal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// A whole number. One of more than 64 bits is not kept.
    Integer(i128),
    /// A floating-point number.
    Float(f64),
    /// A constant that has a name: `true`, `None`, or a variant of an enum.
    Word(&'a str),
    /// A string.
    Text {
        /// Its first characters.
        start: &'a str,
        /// Whether it has more.
        is_cut: bool,
    },
    /// A buffer that is no text.
    Bytes {
        /// Its first bytes.
        start: &'a [u8],
        /// Whether it has more.
        is_cut: bool,
    },
}

/// What is known of one field of an object. It has a value, a target, or both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field<'a> {
    /// Its name, as a label would have it. That of the object's own value is empty.
    pub name: &'a str,
    /// A number that the fields of one entry of a container share.
    pub entry: Option<u32>,
    /// What it holds. A string that is an object of its own may have that only there.
    pub value: Option<Value<'a>>,
    /// The object that it refers to.
    pub target: Option<ObjectId>,
}

impl<'a> Value<'a> {
    /// The start of `text`.
    pub fn text(text: &'a str) -> Self {
        let end = (0..=text.len().min(MAX_TEXT)).rev().find(|&at| text.is_char_boundary(at)).unwrap_or(0);
        Self::Text { start: &text[..end], is_cut: end < text.len() }
    }

    /// The start of `bytes`: as text if it is UTF-8 whose only control characters are spaces and escapes, or else as it is.
    pub fn of_bytes(bytes: &'a [u8]) -> Self {
        let head = &bytes[..bytes.len().min(MAX_TEXT)];
        let valid = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // The cut may go through a character.
        let is_utf8 = head.len() - valid.len() <= if head.len() < bytes.len() { 3 } else { 0 };
        let is_of_text = |byte: u8| !byte.is_ascii_control() || byte.is_ascii_whitespace() || byte == b'\x1b';
        match is_utf8 && valid.bytes().all(is_of_text) {
            true => Self::Text { start: valid, is_cut: valid.len() < bytes.len() },
            false => Self::binary(bytes),
        }
    }

    /// The start of `bytes`, which are no text.
    pub fn binary(bytes: &'a [u8]) -> Self {
        Self::Bytes { start: &bytes[..bytes.len().min(MAX_BINARY)], is_cut: bytes.len() > MAX_BINARY }
    }

    /// The word for a boolean.
    pub fn boolean(is_true: bool) -> Self {
        Self::Word(if is_true { "true" } else { "false" })
    }

    /// Whether the string or the buffer is longer than what is kept of it.
    pub fn is_cut(&self) -> bool {
        matches!(self, Self::Text { is_cut: true, .. } | Self::Bytes { is_cut: true, .. })
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => write!(out, "{number}"),
            Self::Float(number) => write!(out, "{number:?}"),
            Self::Word(word) => write!(out, "{}", word.escape_debug()),
            Self::Text { start, .. } => write!(out, "{start:?}"),
            Self::Bytes { start, .. } => write!(out, "b\"{}\"", start.escape_ascii()),
        }?;
        out.write_str(if self.is_cut() { "…" } else { "" })
    }
}

/// How a field starts in a section: the position of its name, above these flags and the kind of its value.
mod header {
    pub const NAME_SHIFT: u32 = 6;
    pub const STARTS_ENTRY: u64 = 1 << 5;
    pub const IS_IN_ENTRY: u64 = 1 << 4;
    pub const HAS_TARGET: u64 = 1 << 3;
    pub const KIND: u64 = 7;

    pub const NOTHING: u64 = 0;
    pub const NATURAL: u64 = 1;
    pub const NEGATIVE: u64 = 2;
    pub const FLOAT: u64 = 3;
    pub const WORD: u64 = 4;
    pub const TEXT: u64 = 5;
    pub const BYTES: u64 = 6;
}

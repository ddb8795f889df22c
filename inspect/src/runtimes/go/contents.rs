//! How to read the values of the blocks that have each view, for an image that is to have values.

use super::types::{Field, Shape, Ty, Type, Types};
use super::views::Form;
use crate::golang::{Number, WORD};
use crate::process::Address;
use crate::values::{self, Bits, Column, Layout, Reading, Text};
use heapstats_format::values::{ITEMS, KEYS, Recorder, VALUES};
use std::ops::Range;

/// How deeply structs and arrays may be nested, and how many types may go into one layout.
const MOST_LEVELS: u32 = 8;
const MOST_TYPES: u32 = 4096;
/// The entries in one group of a map.
const GROUP: u64 = 8;
/// Up to Go 1.23, a slot whose byte of the hash is below this is empty.
const LEAST_TOP_HASH: u64 = 5;

/// What is in a block.
pub enum Contents {
    One(Layout),
    /// Values of so many bytes. Each is one entry, or a map's group of several.
    Many(Vec<Layout>, u64),
}

impl Contents {
    /// The contents of a block that has values of `ty` in that `form`, unless it is a string, a buffer or the runtime's.
    pub fn new(types: &mut Types, ty: Ty, form: Form) -> Option<Self> {
        let (this, mut compiler) = (types.get(ty), Compiler { types, types_left: MOST_TYPES });
        Some(match form {
            _ if this.of_map().is_some() => Self::Many(compiler.slots(&this)?, this.size),
            Form::One | Form::Closure => Self::One(compiler.layout(ty, MOST_LEVELS)),
            Form::Array if this.name != "byte" => {
                Self::Many(vec![compiler.layout(ty, MOST_LEVELS).within(ITEMS, 0)], this.size)
            }
            _ => return None,
        })
    }

    /// Records the values at `addresses`. Of an array so many bytes are `used`, if that is known.
    pub fn read(&self, reading: &Reading, addresses: Range<Address>, used: Option<u64>, out: &mut Recorder) {
        let (start, size) = (addresses.start, addresses.end - addresses.start);
        match self {
            Self::One(layout) => reading.fields(out, layout, start),
            Self::Many(layouts, stride) => {
                let bytes = used.filter(|_| layouts.len() == 1).unwrap_or(size).min(size);
                for layout in layouts {
                    reading.entries(out, &[Column { layout, start, stride: *stride }], bytes / stride.max(&1));
                }
            }
        }
    }
}

struct Compiler<'c, 'a> {
    types: &'c mut Types<'a>,
    types_left: u32,
}

impl Compiler<'_, '_> {
    /// The layout of `ty`, as far as it lies within so many `levels`.
    fn layout(&mut self, ty: Ty, levels: u32) -> Layout {
        self.types_left = self.types_left.saturating_sub(1);
        let this = self.types.get(ty);
        let (bits, pointer) = (Bits::of_bytes(0, this.size), values::Shape::Pointers(WORD, "nil"));
        let text = Text { pointer: 0, header: 0, length: Some((WORD as i64, WORD)), ends_at_nul: false };
        Layout::of(match this.shape {
            _ if levels == 0 || self.types_left == 0 || this.size == 0 => return Layout::default(),
            Shape::Unknown | Shape::Number(Number::Complex) => return Layout::default(),
            Shape::Number(Number::Boolean) => values::Shape::Boolean(bits),
            Shape::Number(Number::Float) => values::Shape::Float(this.size),
            Shape::Number(number) => values::Shape::Integer { bits, is_signed: number == Number::Signed },
            Shape::String => values::Shape::Text(text),
            Shape::Slice(element) if self.types.get(element).name == "byte" => values::Shape::Text(text),
            Shape::Array(element) if self.types.get(element).name == "byte" => values::Shape::Bytes(this.size),
            Shape::Array(element) => {
                let stride = self.types.get(element).size.max(1);
                return self.layout(element, levels - 1).repeated(this.size / stride, stride);
            }
            Shape::Struct(ref fields) => {
                let field = |it: &Field| self.layout(it.ty, levels - 1).within(&format!(".{}", it.name), it.offset);
                return fields.iter().map(field).collect();
            }
            Shape::Interface { .. } => return Layout::of(pointer).within("", WORD),
            _ => pointer,
        })
    }

    /// The layout of each slot in a map's `group`. Its first bytes say which slots are in use.
    fn slots(&mut self, group: &Type) -> Option<Vec<Layout>> {
        // The key and the value of the first slot, each with the distance to those of the next.
        let mut parts = Vec::new();
        for field in group.fields() {
            let Shape::Array(element) = self.types.get(field.ty).shape else { continue };
            let inner = self.types.get(element);
            match &*field.name {
                "keys" | "elems" => parts.push((Field { ty: element, ..field.clone() }, inner.size)),
                "slots" => parts.extend(
                    inner
                        .fields()
                        .iter()
                        .map(|it| (Field { offset: field.offset + it.offset, ..it.clone() }, inner.size)),
                ),
                _ => {}
            }
        }
        let has_hashes = group.fields().first()?.name != "ctrl";
        let layouts = Vec::from_iter(parts.iter().map(|(field, _)| self.layout(field.ty, MOST_LEVELS)));
        let slot = |index: u64| {
            let part = |((field, stride), layout): (&(Field, u64), &Layout)| {
                layout
                    .clone()
                    .within(if field.name.starts_with("key") { KEYS } else { VALUES }, field.offset + index * stride)
            };
            let entry = parts.iter().zip(&layouts).map(part).collect();
            Layout::of(match has_hashes {
                true => {
                    let empty = (0..LEAST_TOP_HASH).map(|byte| (Some(byte), Layout::default()));
                    values::Shape::Choice(Bits::of_bytes(index, 1), empty.chain([(None, entry)]).collect())
                }
                false => values::Shape::Choice(Bits { first: 8 * index + 7, count: 1 }, vec![(Some(0), entry)]),
            })
        };
        Some((0..GROUP).map(slot).collect())
    }
}

//! Reads the values in a block, for an image that is to have them.
//!
//! A runtime compiles each of its types into a [`Layout`], and a [`Reading`] applies that to a block's bytes.

use crate::allocators::BlockId;
use crate::debuginfo::{low_bits, read_bits};
use crate::process::Address;
use crate::program::Program;
use heapstats_format::ObjectId;
use heapstats_format::values::{MAX_FIELDS, MAX_TEXT, Recorder, Value};

/// Of an array inside a record, only so many first elements are fields.
const FIRST_IN_PLACE: u64 = 8;
/// Of a value that is not understood, only so many first words are looked at.
const FIRST_WORDS: usize = 16;
/// In a block without a type, text must start within so many bytes. Past its start it must have so many characters.
const LATEST_TEXT: usize = 256;
const LEAST_INNER_TEXT: usize = 4;

/// The fields of a value of one type.
#[derive(Clone, Default)]
pub struct Layout(Vec<Part>);

/// One field of a [`Layout`].
#[derive(Clone)]
struct Part {
    name: String,
    offset: u64,
    shape: Shape,
}

/// Where a whole number is, from the start of its field.
#[derive(Clone, Copy)]
pub struct Bits {
    pub first: u64,
    /// From 1 to 64.
    pub count: u32,
}

/// How to read a field.
#[derive(Clone)]
pub enum Shape {
    Integer {
        bits: Bits,
        is_signed: bool,
    },
    Boolean(Bits),
    /// A number whose values may have names.
    Enum(Bits, Vec<(u64, String)>),
    /// A floating-point number of so many bytes.
    Float(u64),
    /// A constant, such as the name of the variant that has been chosen.
    Word(String),
    /// So many bytes in place. C's characters end at a NUL.
    Characters(u64),
    Bytes(u64),
    Text(Text),
    /// So many bytes, of which only the pointers are read. The word is what the language calls a null pointer.
    Pointers(u64, &'static str),
    /// The layout that a tag selects, or else the one without a tag.
    Choice(Bits, Vec<(Option<u64>, Layout)>),
}

/// A pointer to characters or to bytes.
#[derive(Clone, Copy)]
pub struct Text {
    /// The offset of the pointer in the field, and that of the characters from where it points.
    pub pointer: u64,
    pub header: u64,
    /// The distance of the length from the field's start, and its width.
    pub length: Option<(i64, u64)>,
    pub ends_at_nul: bool,
}

impl Bits {
    /// The number that has all of so many `bytes`, or of the first eight, at that `offset`.
    pub fn of_bytes(offset: u64, bytes: u64) -> Self {
        Self { first: offset.saturating_mul(8), count: 8 * bytes.clamp(1, 8) as u32 }
    }
}

impl Layout {
    /// The layout of a value that is one field without a name.
    pub fn of(shape: Shape) -> Self {
        Self(vec![Part { name: String::new(), offset: 0, shape }])
    }

    /// The layout of an array in place, which has so many values of this layout, each of `stride` bytes.
    pub fn repeated(&self, count: u64, stride: u64) -> Self {
        let element = |index: u64| self.clone().within(&format!("[{index}]"), index.saturating_mul(stride));
        (0..count.min(FIRST_IN_PLACE)).map(element).collect()
    }

    /// This layout for a value that lies at `offset` in another, and is called `name` there.
    pub fn within(mut self, name: &str, offset: u64) -> Self {
        for part in &mut self.0 {
            part.name.insert_str(0, name);
            part.offset = part.offset.saturating_add(offset);
            if let Shape::Choice(_, variants) = &mut part.shape {
                variants.iter_mut().for_each(|(_, inner)| *inner = std::mem::take(inner).within(name, 0));
            }
        }
        self
    }

    /// Whether a value has no field that can be read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The most fields that a value has, and whether any of them may refer to a block.
    fn extent(&self) -> (usize, bool) {
        let of_part = |part: &Part| match &part.shape {
            Shape::Choice(_, variants) => {
                variants.iter().map(|(_, it)| it.extent()).fold((0, false), |a, b| (a.0.max(b.0), a.1 | b.1))
            }
            shape => (1, matches!(shape, Shape::Text(_) | Shape::Pointers(..))),
        };
        self.0.iter().map(of_part).fold((0, false), |a, b| (a.0 + b.0, a.1 | b.1))
    }
}

impl FromIterator<Layout> for Layout {
    fn from_iter<T: IntoIterator<Item = Layout>>(members: T) -> Self {
        Self(members.into_iter().flat_map(|member| member.0).take(MAX_FIELDS).collect())
    }
}

/// Values of one layout that follow each other, each `stride` bytes after the one before.
#[derive(Clone, Copy)]
pub struct Column<'l> {
    pub layout: &'l Layout,
    pub start: Address,
    pub stride: u64,
}

/// One block whose values are being read.
pub struct Reading<'r> {
    pub program: Program<'r>,
    pub block: BlockId,
    /// The objects that the block has edges to, in order. A pointer to any other is stale, and is not followed.
    pub targets: &'r [u32],
}

impl<'r> Reading<'r> {
    /// The bytes from `address` to the end of `block`.
    fn rest(&self, block: BlockId, address: Address) -> &'r [u8] {
        let bytes = self.program.memory.bytes_from(address);
        &bytes[..bytes.len().min(self.program.blocks.range(block).end.saturating_sub(address) as usize)]
    }

    /// The block that `word` points into, if this block has an edge to that.
    fn target(&self, word: u64) -> Option<BlockId> {
        let (block, _) = self.program.untagged(word)?;
        self.targets.binary_search(&ObjectId::from(block).0).is_ok().then_some(block)
    }

    /// Records the fields of the value at `address`.
    pub fn fields(&self, out: &mut Recorder, layout: &Layout, address: Address) {
        for part in &layout.0 {
            self.field(out, part, address.saturating_add(part.offset));
        }
    }

    /// Records `count` entries of a container. Each has one value from each of the `columns`.
    pub fn entries(&self, out: &mut Recorder, columns: &[Column], count: u64) {
        let extents = columns.iter().map(|column| column.layout.extent());
        let (fields, has_pointers) = extents.fold((0, false), |a, b| (a.0 + b.0, a.1 | b.1));
        let are_all_wanted = fields > 1 && has_pointers && !self.targets.is_empty();
        for index in (0..count).take_while(|_| fields > 0) {
            if !are_all_wanted && !out.wants_any_entry() {
                break;
            }
            out.entry(|out| columns.iter().for_each(|it| self.fields(out, it.layout, it.start + index * it.stride)));
        }
    }

    fn field(&self, out: &mut Recorder, Part { name, shape, .. }: &Part, address: Address) -> Option<()> {
        let (bytes, width) = (self.rest(self.block, address), self.program.memory.width);
        let number = |bits: &Bits| read_bits(bytes, bits.first, bits.count);
        let first = |size: u64| &bytes[..bytes.len().min(size.try_into().unwrap_or(usize::MAX))];
        let value = match shape {
            Shape::Integer { bits, is_signed: false } => Value::Integer(number(bits)?.into()),
            Shape::Integer { bits, is_signed: true } => {
                Value::Integer(((number(bits)? << (64 - bits.count)) as i64 >> (64 - bits.count)).into())
            }
            Shape::Boolean(bits) => Value::boolean(number(bits)? != 0),
            Shape::Enum(bits, names) => {
                let number = number(bits)?;
                names.iter().find(|it| it.0 == number).map_or(Value::Integer(number.into()), |it| Value::Word(&it.1))
            }
            Shape::Float(4) => Value::Float(f32::from_le_bytes(*bytes.first_chunk()?).into()),
            Shape::Float(_) => Value::Float(f64::from_le_bytes(*bytes.first_chunk()?)),
            Shape::Word(word) => Value::Word(word),
            Shape::Characters(size) => characters(first(*size)),
            Shape::Bytes(size) => padded(first(*size)),
            Shape::Text(text) => return self.text(out, name, text, address),
            Shape::Pointers(size, null) if *size == width.bytes() && width.read(bytes)? == 0 => Value::Word(null),
            Shape::Pointers(size, _) => {
                let words = first(*size).chunks_exact(width.bytes() as usize).take(FIRST_WORDS);
                let mut last = None;
                for target in words.filter_map(|word| self.target(width.read(word)?)) {
                    (last.replace(target) != Some(target)).then(|| out.field(name, None, Some(target.into())));
                }
                return Some(());
            }
            Shape::Choice(tag, variants) => {
                let number = number(tag)?;
                let is_chosen = |it: &&(Option<u64>, _)| it.0.is_some_and(|it| low_bits(it, tag.count) == number);
                let (_, layout) = variants.iter().find(is_chosen).or(variants.iter().find(|it| it.0.is_none()))?;
                self.fields(out, layout, address);
                return Some(());
            }
        };
        out.field(name, Some(value), None);
        Some(())
    }

    /// Records the field at `address`, which points at characters.
    fn text(&self, out: &mut Recorder, name: &str, text: &Text, address: Address) -> Option<()> {
        let Program { memory, blocks, modules, .. } = self.program;
        let word = memory.word(address.checked_add(text.pointer)?)?;
        let length = |(distance, width)| {
            read_bits(memory.bytes_from(address.wrapping_add_signed(distance)), 0, Bits::of_bytes(0, width).count)
        };
        let (length, target, start) = (text.length.and_then(length), self.target(word), word.checked_add(text.header)?);
        // Memory that has been freed, or that is now another's, is not read.
        let bytes = match target.or(blocks.find(word).filter(|&block| block == self.block)) {
            Some(block) => Some(self.rest(block, start)),
            None => modules.at(word).map(|_| memory.bytes_from(start)).filter(|bytes| !bytes.is_empty()),
        };
        let value = match (length, text.ends_at_nul) {
            (_, true) if word == 0 => Some(Value::Word("null")),
            (Some(0), false) => Some(Value::text("")),
            (_, false) => bytes.and_then(|bytes| bytes.get(..length? as usize)).map(Value::of_bytes),
            // The number beside a pointer of C's may be a capacity, or the length of something else.
            (_, true) => bytes
                .map(|all| length.filter(|&it| it > 0).and_then(|it| all.get(..it as usize)).unwrap_or(all))
                .map(characters),
        };
        out.field(name, value, target.map(Into::into));
        Some(())
    }

    /// Records the first text in a block of which nothing is known. One without edges is a buffer, if it has no text.
    pub fn guess(&self, out: &mut Recorder) {
        let bytes = self.rest(self.block, self.program.blocks.range(self.block).start);
        let is_printable = |byte: &u8| (b' '..=b'~').contains(byte);
        // The low bytes of an address often pass for a few letters.
        let is_in_pointer = |offset: usize| {
            let word =
                self.program.memory.width.read(&bytes[offset - offset % self.program.memory.width.bytes() as usize..]);
            word.is_some_and(|word| self.program.process.mapping_at(word).is_some())
        };
        let starts_text = |&offset: &usize| {
            bytes.get(offset..offset + LEAST_INNER_TEXT).is_some_and(|it| it.iter().all(is_printable))
                && !is_in_pointer(offset)
        };
        let mut texts =
            (0..bytes.len().min(LATEST_TEXT)).filter(starts_text).map(|offset| characters(&bytes[offset..]));
        match texts.next().filter(|value| matches!(value, Value::Text { .. })) {
            Some(text) => out.own(text),
            None if self.targets.is_empty() && !bytes.is_empty() => out.own(Value::binary(bytes)),
            None => {}
        }
    }
}

/// The string of C's at the start of `bytes`, or else those bytes.
fn characters(bytes: &[u8]) -> Value<'_> {
    let end = memchr::memchr(0, &bytes[..bytes.len().min(MAX_TEXT + 1)]).unwrap_or(bytes.len());
    match Value::of_bytes(&bytes[..end]) {
        text @ Value::Text { .. } => text,
        _ => Value::binary(bytes),
    }
}

/// The text in `bytes` if only zeros follow it, or else those bytes.
pub fn padded(bytes: &[u8]) -> Value<'_> {
    match characters(bytes) {
        Value::Text { start, is_cut: false } if bytes[start.len()..].iter().take(MAX_TEXT).any(|&byte| byte != 0) => {
            Value::binary(bytes)
        }
        Value::Text { start: "", .. } if bytes.len() > 1 => Value::binary(bytes),
        value => value,
    }
}

//! The values of Python's objects, for an image that is to have them.

use super::census::{Census, Object};
use super::classes::{Class, Kind};
use super::layout::flags;
use super::reader::{Characters, Reader};
use super::references::Owners;
use crate::process::Address;
use heapstats_format::values::{FIRST_ENTRIES, ITEMS, KEYS, MAX_FIELDS, MAX_TEXT, Recorder, VALUES, Value};
use std::borrow::Cow;

/// The bits in each digit of an `int`, and the most digits of one that has 64 bits.
const DIGIT_BITS: u64 = 30;
const MOST_DIGITS: u64 = 3;

/// Reads the values of an interpreter's objects.
pub struct Contents<'a> {
    pub reader: Reader<'a>,
    pub census: &'a Census<'a>,
    pub owners: &'a Owners,
}

impl<'a> Contents<'a> {
    /// Records all that is in `object`, whose block ends at `end`.
    pub fn read(&self, object @ Object { address, .. }: Object, end: Address, out: &mut Recorder) {
        let (reader, layout, class) = (self.reader, self.reader.layout, self.census.class(object.class));
        let items = |out: &mut Recorder, items: &mut dyn Iterator<Item = Address>| {
            items.take(FIRST_ENTRIES as usize).for_each(|item| out.entry(|out| self.field(out, ITEMS, item)));
        };
        match class.kind {
            Kind::Number if class.item_size == 0 && class.name != "complex" => {
                out.own(Value::Float(f64::from_bits(reader.word(address, layout.object_size))))
            }
            Kind::Number | Kind::Str | Kind::Bytes => self.plain(out, "", address),
            Kind::ByteArray => {
                // The pointer to its first byte follows that to its storage.
                let bytes =
                    reader.memory.bytes(reader.word(address, layout.byte_array_data + 8), reader.length(address));
                out.field("", bytes.map(Value::of_bytes), None);
            }
            Kind::Tuple => {
                let mut all = reader.tuple(address);
                class.item_names.iter().zip(all.by_ref()).for_each(|(name, item)| self.named(out, &name.text, item));
                items(out, &mut all);
            }
            Kind::List => {
                items(out, &mut reader.words(reader.word(address, layout.list_items), reader.length(address)))
            }
            Kind::Set => {
                let slots = reader.word(address, layout.set_mask).saturating_add(1);
                let keys = reader.words(reader.word(address, layout.set_table), slots.saturating_mul(2)).step_by(2);
                items(out, &mut keys.filter(|&key| key != 0));
            }
            // The attributes of an instance are its own fields.
            Kind::Dict | Kind::OrderedDict if self.owners.of(object.block).is_none() => {
                for (key, value) in reader.items(address) {
                    out.entry(|out| {
                        [(KEYS, key), (VALUES, value)].into_iter().for_each(|(name, it)| self.field(out, name, it))
                    });
                }
            }
            _ => {}
        }
        self.attributes(object, class, end, out);
    }

    /// Records the slots and the attributes of `object`, which is of `class`.
    fn attributes(&self, Object { address, .. }: Object, class: &Class, end: Address, out: &mut Recorder) {
        for field in class.fields.iter().take_while(|field| field.offset < end - address) {
            field.name.as_ref().inspect(|name| self.named(out, &name.text, self.reader.word(address, field.offset)));
        }
        let attributes = self.reader.attributes(address, class);
        let in_place = (attributes.values != 0).then(|| self.reader.split_items(class.shared_keys, attributes.values));
        let all = in_place.into_iter().flatten().chain(self.reader.items(attributes.dictionary));
        for (name, value) in all.take(MAX_FIELDS) {
            self.text(name).inspect(|name| self.named(out, name, value));
        }
    }

    /// Records the attribute `name`. A cell's has no name.
    fn named(&self, out: &mut Recorder, name: &str, address: Address) {
        self.field(out, &[if name.is_empty() { "" } else { "." }, name].concat(), address);
    }

    /// Records a field that refers to the object at `address`. One in the interpreter's own data is no block, so the
    /// field gets its value.
    fn field(&self, out: &mut Recorder, name: &str, address: Address) {
        match self.census.object_at(address) {
            Some(object) => out.field(name, None, Some(object.block.into())),
            None if address != 0 => self.plain(out, name, address),
            None => {}
        }
    }

    /// Records the object at `address` as the field `name`, if it is a string, a whole number or a constant.
    fn plain(&self, out: &mut Recorder, name: &str, address: Address) {
        const LONGEST_NAME: usize = 16;
        let (reader, text) = (self.reader, self.text(address));
        let class_name = reader.word(reader.class_of(address), reader.layout.type_name);
        let value = match reader.memory.c_string(class_name, LONGEST_NAME) {
            _ if text.is_some() => text.as_deref().map(Value::text),
            Some(b"NoneType") => Some(Value::Word("None")),
            Some(b"bool") => {
                self.integer(address).map(|number| Value::Word(if number == 0 { "False" } else { "True" }))
            }
            _ if reader.is_instance(address, flags::INT_SUBCLASS) => self.integer(address).map(Value::Integer),
            _ if reader.is_instance(address, flags::BYTES_SUBCLASS) => {
                reader.memory.bytes(address + reader.layout.bytes_data, reader.length(address)).map(Value::of_bytes)
            }
            _ => None,
        };
        out.field(name, value, None);
    }

    /// The value of the `int` at `address`, unless it has too many digits.
    fn integer(&self, address: Address) -> Option<i128> {
        let (reader, tag) = (self.reader, self.reader.length(address));
        let (digits, is_negative) = match reader.layout.minor {
            12.. => (tag >> 3, tag & 3 == 2),
            _ => ((tag as i64).unsigned_abs(), (tag as i64) < 0),
        };
        let digit =
            |index| i128::from(reader.int(address, reader.layout.object_size + 8 + 4 * index)) << (DIGIT_BITS * index);
        (digits <= MOST_DIGITS).then(|| (0..digits).map(digit).sum::<i128>() * if is_negative { -1 } else { 1 })
    }

    /// The start of the `str` at `address`, if one is there. It is longer than what is kept, if the string is.
    fn text(&self, address: Address) -> Option<Cow<'a, str>> {
        let reader = self.reader;
        let all = reader.is_instance(address, flags::STR_SUBCLASS).then(|| reader.characters(address))?;
        reader.decode(Characters { count: all.count.min(MAX_TEXT as u64 + 1), ..all })
    }
}

//! Reads dictionaries, and the attributes of instances, which share a dictionary's tables.
//!
//! A combined dictionary has its values in its table of keys. A split one shares that table with all the instances of a
//! class, and has an array of values to itself. From 3.11 on an instance may have only that array.

use super::classes::Class;
use super::layout::flags;
use super::reader::Reader;
use crate::process::Address;

/// A table of keys.
#[derive(Clone, Copy)]
pub struct Keys {
    entries: Address,
    /// The words of an entry. It ends with its key and its value.
    stride: u64,
    /// How many entries have been used, the deleted ones included.
    pub count: u64,
    /// How many entries fit.
    pub capacity: u64,
}

impl Keys {
    /// Where the table ends.
    pub fn end(&self) -> Address {
        self.entries.wrapping_add(self.capacity.wrapping_mul(8 * self.stride))
    }
}

/// Where an instance has its attributes. Either may be 0.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub dictionary: Address,
    /// An array of values, whose keys the class has.
    pub values: Address,
}

impl<'a> Reader<'a> {
    /// The table of keys at `table`.
    #[inline]
    pub fn keys(&self, table: Address) -> Keys {
        let layout = self.layout;
        let (index_bytes, stride) = if layout.minor == 10 {
            let slots = self.word(table, layout.keys_size);
            let width = [0xff, 0xffff, 0xffff_ffff].iter().filter(|&&most| slots > most).count();
            (slots << width, 3)
        } else {
            // Entries whose keys are all strings leave the hashes to them.
            let has_hashes = self.byte(table, layout.keys_kind) == 0;
            (1 << (self.byte(table, layout.keys_size) % 64), 2 + u64::from(has_hashes))
        };
        let count = self.word(table, layout.keys_count);
        let entries = table.wrapping_add(layout.keys_indices).wrapping_add(index_bytes);
        Keys { entries, stride, count, capacity: count.saturating_add(self.word(table, layout.keys_usable)) }
    }

    /// The key and the value of each entry of `keys`. The key of a deleted entry is 0.
    #[inline]
    pub fn entries(&self, keys: Keys) -> impl Iterator<Item = (Address, Address)> + use<'a> {
        let (words, _) = self.memory.bytes_from(keys.entries).as_chunks::<8>();
        let pair = |entry: &[[u8; 8]]| entry.last_chunk().map_or([0; 2], |pair| pair.map(u64::from_le_bytes)).into();
        words.chunks_exact(keys.stride as usize).take(keys.count as usize).map(pair)
    }

    /// The key and the value of each of the `values` that go with the shared `table` of keys.
    #[inline]
    pub fn split_items(&self, table: Address, values: Address) -> impl Iterator<Item = (Address, Address)> + use<'a> {
        let keys = self.keys(table);
        let count = match self.layout.minor {
            13.. => keys.count.min(self.byte(values, 0).into()),
            _ => keys.count,
        };
        let values = self.words(values.wrapping_add(self.layout.values_items), count);
        self.entries(keys).zip(values).map(|((key, _), value)| (key, value)).filter(|&(_, value)| value != 0)
    }

    /// The key and the value of each item of `dictionary`. There are none if it is no dictionary.
    pub fn items(&self, dictionary: Address) -> Vec<(Address, Address)> {
        if !self.is_instance(dictionary, flags::DICT_SUBCLASS) {
            return Vec::new();
        }
        let table = self.word(dictionary, self.layout.dict_keys);
        match self.word(dictionary, self.layout.dict_values) {
            0 => self.entries(self.keys(table)).filter(|&(_, value)| value != 0).collect(),
            values => self.split_items(table, values).collect(),
        }
    }

    /// The value that `dictionary` has under the key `name`.
    pub fn item(&self, dictionary: Address, name: &str) -> Option<Address> {
        let has_name = |key| {
            self.word(key, self.layout.str_length) == name.len() as u64 && self.name(key).as_deref() == Some(name)
        };
        self.items(dictionary).into_iter().find(|&(key, _)| has_name(key)).map(|(_, value)| value)
    }

    /// The text that `dictionary` has under the key `name`.
    pub fn text_item(&self, dictionary: Address, name: &str) -> Option<String> {
        self.name(self.item(dictionary, name)?)
    }

    /// Whether the array of `values` is inside an instance, and not a block of its own.
    #[inline]
    pub fn is_embedded(&self, values: Address) -> bool {
        self.layout.minor >= 13 && self.byte(values, 2) != 0
    }

    /// Where `object`, which is of `class`, has its attributes.
    #[inline]
    pub fn attributes(&self, object: Address, class: &Class) -> Attributes {
        let before = |words: u64| self.word(object.wrapping_sub(8 * words), 0);
        if self.layout.minor == 10 || class.flags & flags::MANAGED_DICT == 0 {
            return Attributes { dictionary: self.dictionary_at_offset(object, class), values: 0 };
        }
        match self.layout.minor {
            11 => Attributes { dictionary: before(3), values: before(4) },
            12 if before(3) & 1 == 1 => Attributes { dictionary: 0, values: before(3).wrapping_add(1) },
            12 => Attributes { dictionary: before(3), values: 0 },
            _ => {
                let inline = object + class.basic_size;
                let dictionary = before(if self.layout.is_free_threaded { 1 } else { 3 });
                // Once there is a dictionary, the values are its own, wherever they are.
                let is_valid = dictionary == 0 && class.flags & flags::INLINE_VALUES != 0 && self.byte(inline, 3) != 0;
                Attributes { dictionary, values: if is_valid { inline } else { 0 } }
            }
        }
    }

    /// The dictionary at the `tp_dictoffset` of `class`. A negative one counts from the end of the object's items.
    #[inline]
    fn dictionary_at_offset(&self, object: Address, class: &Class) -> Address {
        match class.dict_offset {
            0 => 0,
            offset @ 1.. => self.word(object, offset as u64),
            offset => {
                let items = (self.length(object) as i64).unsigned_abs().wrapping_mul(class.item_size);
                let end = class.basic_size.wrapping_add(items).wrapping_add(7) & !7;
                self.word(object, end.wrapping_add_signed(offset))
            }
        }
    }
}

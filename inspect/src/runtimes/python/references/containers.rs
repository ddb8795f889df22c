//! The elements and the tables of the built-in containers, and of numpy's arrays.

use super::{Reference, StepId, Walker};
use crate::process::Address;
use crate::runtimes::python::census::Object;
use crate::runtimes::python::classes::Class;
use crate::runtimes::python::parts::{Part, PartKind};
use heapstats_format::Fill;

/// The items in one block of a deque, and the spare blocks that one keeps.
const DEQUE_BLOCK: u64 = 64;
const DEQUE_SPARES: u64 = 16;

impl Walker<'_> {
    /// Records how full `table` is, if it has far more room than growth leaves. A Python program cannot ask for less.
    #[inline]
    fn set_fill(&mut self, table: Option<Part>, length: u64, capacity: u64) {
        if let Some(table) = table.filter(|_| capacity / 8 > length.max(8)) {
            self.found.fills.push((table, Fill { length, capacity }));
        }
    }

    /// Adds the `count` references at `start`, as far as they are inside one block.
    #[inline]
    fn elements(&mut self, step: StepId, start: Address, count: u64) {
        let blocks = self.context.program.blocks;
        let room = blocks.find(start).map_or(0, |block| blocks.range(block).end.saturating_sub(start) / 8);
        self.reader.words(start, count.min(room)).for_each(|element| self.refer(step, element));
    }

    pub(super) fn text(&mut self, Object { block, address, .. }: Object) {
        let (reader, layout) = (self.reader, self.reader.layout);
        let (is_compact, is_ascii) =
            (reader.has_state(address, layout.str_compact_mask), reader.has_state(address, layout.str_ascii_mask));
        if !is_compact {
            self.part(block, reader.characters(address).start, PartKind::StrCharacters);
        }
        if !is_ascii {
            self.part(block, reader.word(address, layout.str_utf8), PartKind::StrUtf8);
        }
    }

    pub(super) fn byte_array(&mut self, Object { block, address, .. }: Object) {
        let (reader, layout) = (self.reader, self.reader.layout);
        if layout.byte_array_object != 0 {
            self.refer(self.common.dictionary, reader.word(address, layout.byte_array_object));
            return;
        }
        // The capacity comes just before the pointer.
        let [capacity, data] = [layout.byte_array_data - 8, layout.byte_array_data].map(|it| reader.word(address, it));
        self.sized_part(block, data, capacity, PartKind::ByteArrayData);
    }

    pub(super) fn tuple(&mut self, object: Object, class: &Class) {
        let (first, length) = (self.reader.layout.tuple_items, self.reader.length(object.address));
        let named = length.min(class.item_names.len() as u64);
        // A named tuple that C code has defined may have more fields than items.
        let room = (self.context.program.blocks.range(object.block).end - object.address).saturating_sub(first) / 8;
        for (offset, name) in (first..).step_by(8).zip(&class.item_names).take(room as usize) {
            self.named_field(class, offset, name, self.reader.word(object.address, offset));
        }
        self.elements(self.common.items, object.address + first + 8 * named, length - named);
    }

    pub(super) fn list(&mut self, Object { block, address, .. }: Object) {
        let (reader, layout) = (self.reader, self.reader.layout);
        let (items, length) = (reader.word(address, layout.list_items), reader.length(address));
        // A list that is being sorted says that its capacity is -1.
        let capacity = (reader.word(address, layout.list_capacity) as i64).max(0) as u64;
        let part = self.sized_part(block, items, capacity.saturating_mul(8), PartKind::ListItems);
        self.set_fill(part, length, capacity);
        self.elements(self.common.items, items, length);
    }

    pub(super) fn set(&mut self, Object { block, address, .. }: Object) {
        let (reader, layout) = (self.reader, self.reader.layout);
        let (table, slots) =
            (reader.word(address, layout.set_table), reader.word(address, layout.set_mask).saturating_add(1));
        let part = self.sized_part(block, table, slots.saturating_mul(16), PartKind::SetTable);
        // A set grows when it is three fifths full.
        self.set_fill(part, reader.word(address, layout.set_length), slots / 5 * 3);
        // Each key has its hash after it.
        reader.words(table, slots.saturating_mul(2)).step_by(2).for_each(|key| self.refer(self.common.items, key));
    }

    pub(super) fn dictionary(&mut self, Object { block, address, .. }: Object) {
        let (context, reader, layout) = (self.context, self.reader, self.reader.layout);
        let (table, values) = (reader.word(address, layout.dict_keys), reader.word(address, layout.dict_values));
        let owner = context.owners.of(block).and_then(|owner| context.census.object(owner));
        let add_value = |walker: &mut Self, key, value| match owner {
            Some(owner) => walker.attribute(owner, key, value),
            None => walker.refer(walker.common.values, value),
        };
        if values == 0 {
            let keys = reader.keys(table);
            let part = self.sized_part(block, table, keys.end().wrapping_sub(table), PartKind::DictTable);
            self.set_fill(part, reader.word(address, layout.dict_length), keys.capacity);
            for (key, value) in reader.entries(keys).filter(|&(key, _)| key != 0) {
                self.refer(self.common.keys, key);
                add_value(self, key, value);
            }
            return;
        }
        // The class holds the table as long as it lives, and only then does it matter who else does.
        let shared = context.program.blocks.find(table).map(|target| Reference { target, step: self.common.guessed });
        self.found.references.extend(shared);
        if !reader.is_embedded(values) {
            self.sized_part(block, values, reader.values_size(table, values), PartKind::AttributeValues);
        }
        reader.split_items(table, values).for_each(|(key, value)| add_value(self, key, value));
    }

    /// The table of keys that a `class` shares among its instances.
    pub(super) fn shared_keys(&mut self, class: Object) {
        let table = self.reader.word(class.address, self.reader.layout.type_shared_keys);
        if self.part(class.block, table, PartKind::DictTable).is_some() {
            self.reader.entries(self.reader.keys(table)).for_each(|(key, _)| self.refer(self.common.keys, key));
        }
    }

    /// An `OrderedDict` is a dictionary, a list of nodes that each hold a key, and a table of the nodes.
    pub(super) fn ordered_dictionary(&mut self, object: Object) {
        self.dictionary(object);
        let (reader, layout) = (self.reader, self.reader.layout);
        self.part(object.block, reader.word(object.address, layout.dict_size + 16), PartKind::OrderedDictTable);
        let mut node = reader.word(object.address, layout.dict_size);
        let most = reader.word(object.address, layout.dict_length).min(self.context.program.blocks.len() as u64);
        for _ in 0..most {
            if self.sized_part(object.block, node, 32, PartKind::OrderedDictNode).is_none() {
                break;
            }
            self.refer(self.common.keys, reader.word(node, 0));
            node = reader.word(node, 16);
        }
    }

    /// A deque is a list of blocks. Each has a link, its items, and the link to the next.
    pub(super) fn deque(&mut self, Object { block, address, .. }: Object) {
        let (reader, header) = (self.reader, self.reader.layout.object_size);
        let (mut current, mut first) =
            (reader.word(address, header + 8), reader.word(address, header + 24) % DEQUE_BLOCK);
        let mut left = reader.length(address).min(self.context.program.blocks.len() as u64 * DEQUE_BLOCK);
        while self.sized_part(block, current, 8 * (DEQUE_BLOCK + 2), PartKind::DequeBlock).is_some() {
            let count = left.min(DEQUE_BLOCK - first);
            self.elements(self.common.items, current + 8 + 8 * first, count);
            left -= count;
            (current, first) = (if left > 0 { reader.word(current, 8 + 8 * DEQUE_BLOCK) } else { 0 }, 0);
        }
        if reader.layout.minor > 10 {
            for spare in reader.words(address + header + 64, reader.word(address, header + 56).min(DEQUE_SPARES)) {
                self.part(block, spare, PartKind::DequeBlock);
            }
        }
    }

    /// The fields of a `PyArrayObject` are part of numpy's binary interface, and the same in numpy 1 and 2.
    pub(super) fn numpy_array(&mut self, Object { block, address, .. }: Object) {
        const OWNS_DATA: i32 = 4;
        const MOST_DIMENSIONS: i32 = 64;
        let (reader, header) = (self.reader, self.reader.layout.object_size);
        let [data, shape, element_type] = [0, 16, 40].map(|offset| reader.word(address, header + offset));
        self.part(block, shape, PartKind::NumpyShape);
        if reader.int(address, header + 48) & OWNS_DATA == 0 {
            // Its base holds the data, but perhaps in a way that only native code knows.
            let target = self.context.program.blocks.find(data).filter(|&it| self.context.census.object(it).is_none());
            self.found.references.extend(target.map(|target| Reference { target, step: self.common.guessed }));
            return;
        }
        match reader.byte(element_type, header + 9) {
            // Records and strings of any length may have pointers anywhere, so their blocks are scanned.
            b'V' | b'T' => self.unknown_word(block, data),
            b'O' => {
                let dimensions = reader.int(address, header + 8).clamp(0, MOST_DIMENSIONS);
                self.part(block, data, PartKind::NumpyObjects);
                self.elements(
                    self.common.items,
                    data,
                    reader.words(shape, dimensions as u64).fold(1, u64::saturating_mul),
                );
            }
            _ if self.part(block, data, PartKind::NumpyNumbers).is_some() => {}
            _ => self.unknown_word(block, data),
        }
    }
}

//! How many bytes the interpreter asked for when it made an object, which is what `tracemalloc` counts.

use super::classes::{Class, Kind};
use super::layout::flags;
use super::reader::Reader;
use crate::process::Address;

impl Reader<'_> {
    /// The bytes of the `object` of `class` from its header on, as far as that can be told.
    #[inline]
    pub fn size(&self, object: Address, class: &Class) -> Option<u64> {
        let (layout, is_subclass) = (self.layout, class.flags & flags::HEAP_TYPE != 0);
        let with_items = |count: u64| count.checked_mul(class.item_size)?.checked_add(class.basic_size);
        match class.kind {
            Kind::Str if self.has_state(object, layout.str_compact_mask) => {
                let characters = self.characters(object);
                characters.count.checked_add(1)?.checked_mul(characters.width)?.checked_add(characters.start - object)
            }
            _ if class.item_size == 0 && (layout.minor < 13 || class.flags & flags::INLINE_VALUES == 0) => {
                Some(class.basic_size)
            }
            _ if class.item_size == 0 => {
                Some(class.basic_size + self.values_size(class.shared_keys, object + class.basic_size))
            }
            Kind::Bytes | Kind::Tuple if !is_subclass => with_items(self.length(object)),
            // The subclass of a built-in class gets room for one more item.
            Kind::Tuple => with_items(self.length(object).checked_add(1)?),
            Kind::Number if !is_subclass => {
                let tag = self.length(object);
                let digits = if layout.minor >= 12 { tag >> 3 } else { (tag as i64).unsigned_abs() };
                // From 3.11 on an integer of one digit is a whole struct, with its padding.
                with_items(digits.max(if layout.minor == 10 { 1 } else { 2 }))
            }
            _ => None,
        }
    }

    /// The bytes from `values` to the end of that array, which goes with the shared `table` of keys.
    #[inline]
    pub fn values_size(&self, table: Address, values: Address) -> u64 {
        if self.layout.minor < 13 {
            // An earlier instance may have got more room, and then this does not fit its block.
            return self.keys(table).capacity.wrapping_mul(8);
        }
        // A header, the values, and their order.
        let capacity = u64::from(self.byte(values, 0));
        self.layout.values_items + 8 * capacity + capacity.next_multiple_of(8)
    }
}

//! Reads CPython's basic values at given addresses: headers, names and tuples. What cannot be read is 0 or empty.

use super::layout::{Layout, flags};
use crate::allocators::debug_hooks;
use crate::process::{Address, Memory};
use std::borrow::Cow;
use std::ops::Range;

/// The most characters in a name or a path.
const LONGEST_NAME: u64 = 1024;

/// The memory of one interpreter, with its layout.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub memory: &'a Memory,
    pub layout: &'a Layout,
    /// Whether the interpreter's blocks have the headers of [`debug_hooks`].
    pub has_debug_hooks: bool,
}

/// Where the characters of a `str` are.
pub struct Characters {
    pub start: Address,
    pub count: u64,
    /// The bytes of each.
    pub width: u64,
}

impl<'a> Reader<'a> {
    /// The word at `offset` from `base`.
    #[inline]
    pub fn word(&self, base: Address, offset: u64) -> u64 {
        self.memory.word(base.wrapping_add(offset)).unwrap_or(0)
    }

    /// The `int` at `offset` from `base`.
    #[inline]
    pub fn int(&self, base: Address, offset: u64) -> i32 {
        self.memory.bytes_from(base.wrapping_add(offset)).first_chunk().map_or(0, |&bytes| i32::from_le_bytes(bytes))
    }

    /// The byte at `offset` from `base`.
    #[inline]
    pub fn byte(&self, base: Address, offset: u64) -> u8 {
        self.memory.bytes_from(base.wrapping_add(offset)).first().copied().unwrap_or(0)
    }

    /// The `count` words at `start`, or as many of them as can be read.
    #[inline]
    pub fn words(&self, start: Address, count: u64) -> impl ExactSizeIterator<Item = u64> + use<'a> {
        let (words, _) = self.memory.bytes_from(start).as_chunks();
        words.iter().take(count as usize).map(|&bytes| u64::from_le_bytes(bytes))
    }

    /// The part of `block` that Python has asked for, if a debug header says.
    #[inline]
    pub fn requested(&self, block: Range<Address>) -> Option<Range<Address>> {
        self.has_debug_hooks.then(|| debug_hooks::requested(self.memory, block))?
    }

    /// The address of the class of `object`.
    #[inline]
    pub fn class_of(&self, object: Address) -> Address {
        self.word(object, self.layout.object_type)
    }

    /// The `ob_size` of an `object` that has items.
    #[inline]
    pub fn length(&self, object: Address) -> u64 {
        self.word(object, self.layout.object_size)
    }

    /// Whether the class of `object` has the `flag`.
    pub fn is_instance(&self, object: Address, flag: u64) -> bool {
        self.word(self.class_of(object), self.layout.type_flags) & flag != 0
    }

    /// Whether a class is at `address`: its class is a class of classes, and so on up to `type`, which is its own.
    pub fn is_class(&self, address: Address) -> bool {
        const DEEPEST_METACLASS: usize = 6;
        let is_ready = |class| class % 8 == 0 && self.word(class, self.layout.type_flags) & flags::READY != 0;
        let chain = std::iter::successors(Some(address), |&class| Some(self.class_of(class)));
        let mut chain = chain.take(DEEPEST_METACLASS);
        chain
            .find(|&class| {
                !is_ready(class) || !self.is_instance(class, flags::TYPE_SUBCLASS) || self.class_of(class) == class
            })
            .is_some_and(|last| is_ready(last) && self.class_of(last) == last)
    }

    /// How many references `object` says that it has. An immortal object, or one whose counting is deferred, does not say.
    #[inline]
    pub fn reference_count(&self, object: Address) -> Option<u64> {
        if !self.layout.is_free_threaded {
            return u64::try_from(self.int(object, 0)).ok();
        }
        const DEFERRED: u8 = 1 << 6;
        // The owning thread counts its own references. The count of the others has two bits of state below it.
        let local = u64::try_from(self.int(object, 12)).ok().filter(|_| self.byte(object, 11) & DEFERRED == 0)?;
        local.checked_add_signed(self.word(object, 16) as i64 >> 2)
    }

    /// The items of `tuple`. There are none if it is no tuple.
    pub fn tuple(&self, tuple: Address) -> impl ExactSizeIterator<Item = Address> + use<'a> {
        let length = if self.is_instance(tuple, flags::TUPLE_SUBCLASS) { self.length(tuple) } else { 0 };
        self.words(tuple.wrapping_add(self.layout.tuple_items), length)
    }

    /// Whether the state of the `str` at `text` has a bit of `mask`.
    #[inline]
    pub fn has_state(&self, text: Address, mask: u64) -> bool {
        self.int(text, self.layout.str_state) as u64 & mask != 0
    }

    /// The characters of the `str` at `text`.
    #[inline]
    pub fn characters(&self, text: Address) -> Characters {
        let (layout, state) = (self.layout, self.int(text, self.layout.str_state) as u64);
        let start = match (state & layout.str_compact_mask != 0, state & layout.str_ascii_mask != 0) {
            (true, true) => text + layout.str_ascii_size,
            (true, false) => text + layout.str_compact_size,
            (false, _) => self.word(text, layout.str_compact_size),
        };
        let width = (state & layout.str_width_mask) >> layout.str_width_mask.trailing_zeros();
        Characters { start, count: self.word(text, layout.str_length), width }
    }

    /// The text of `name`, if that is a `str` and short enough for a name.
    pub fn name(&self, name: Address) -> Option<String> {
        if !self.is_instance(name, flags::STR_SUBCLASS) {
            return None;
        }
        Some(self.characters(name))
            .filter(|it| it.count <= LONGEST_NAME)
            .and_then(|it| self.decode(it))
            .map(Cow::into_owned)
    }

    /// The text of some characters.
    pub fn decode(&self, Characters { start, count, width }: Characters) -> Option<Cow<'a, str>> {
        let bytes = self.memory.bytes(start, count * width).filter(|_| width > 0)?;
        if width == 1 && bytes.is_ascii() {
            return str::from_utf8(bytes).ok().map(Cow::from);
        }
        let code_point = |unit: &[u8]| unit.iter().rev().fold(0u32, |value, &byte| value << 8 | u32::from(byte));
        let character = |unit| char::from_u32(code_point(unit)).unwrap_or(char::REPLACEMENT_CHARACTER);
        Some(bytes.chunks(width as usize).map(character).collect())
    }

    /// The C string to which the word at `offset` from `base` points.
    pub fn c_name(&self, base: Address, offset: u64) -> Option<String> {
        Some(
            String::from_utf8_lossy(self.memory.c_string(self.word(base, offset), LONGEST_NAME as usize)?).into_owned(),
        )
    }
}

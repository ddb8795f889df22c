//! The descriptors of types that the collector, interfaces and `reflect` use: `abi.Type` and its extensions.

use super::{Bitmap, WORD, number, take_text};
use crate::process::{Address, Memory};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The size of what all descriptors have. The fields of each kind follow it.
const COMMON: u64 = 48;
const HAS_PACKAGE: u8 = 1;
const HAS_EXTRA_STAR: u8 = 1 << 1;
/// Since Go 1.24, the pointer map of a large type is made when it is first needed.
const HAS_LATE_MAP: u8 = 1 << 4;
/// A flag of the kind up to Go 1.25, and then one of the type.
const IS_DIRECT: u8 = 1 << 5;
/// A flag of the kind up to Go 1.23, for a large type that has a program in place of its pointer map.
const HAS_PROGRAM: u8 = 1 << 6;
/// No type has more fields, or more levels of arrays and structs.
const MOST_FIELDS: u64 = 1 << 16;
const MOST_LEVELS: u32 = 32;

/// A `reflect.Kind`, without the sizes of numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The descriptor is only a pointer map.
    Invalid,
    Number(Number),
    Array,
    Chan,
    Func,
    Interface,
    Map,
    Pointer,
    Slice,
    String,
    Struct,
    UnsafePointer,
}

/// What the bits of a number mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Boolean,
    Signed,
    Unsigned,
    Float,
    Complex,
}

impl Kind {
    /// The kind that has this number in `reflect`.
    pub fn from_number(number: u8) -> Self {
        use Kind::*;
        const COMPOSITES: [Kind; 10] =
            [Array, Chan, Func, Interface, Map, Pointer, Slice, String, Struct, UnsafePointer];
        match number % 32 {
            1 => Number(self::Number::Boolean),
            2..7 => Number(self::Number::Signed),
            7..13 => Number(self::Number::Unsigned),
            13..15 => Number(self::Number::Float),
            15..17 => Number(self::Number::Complex),
            number @ 17..27 => COMPOSITES[usize::from(number) - 17],
            _ => Invalid,
        }
    }
}

/// The descriptors of a program.
pub struct Descriptors<'a> {
    memory: &'a Memory,
    /// Where each module has its descriptors. Their names are at offsets from the start.
    sections: Vec<Range<Address>>,
    /// The structs of the first module by name. Of two with one name, the first.
    by_name: FxHashMap<&'a str, Address>,
    structs: Vec<Address>,
}

/// The descriptor of one type.
#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    memory: &'a Memory,
    pub address: Address,
    /// The start of its section. One that `reflect` has made has none.
    section: Option<Address>,
    pub size: u64,
    /// The length of the part of a value that has pointers.
    pointer_bytes: u64,
    flags: u8,
    kind_and_flags: u8,
}

/// One field of a struct.
pub struct Field<'a> {
    pub name: &'a str,
    pub descriptor: Address,
    pub offset: u64,
}

impl<'a> Descriptors<'a> {
    /// The descriptors in `section`, with an index of its structs.
    pub fn new(memory: &'a Memory, section: Range<Address>) -> Self {
        let (by_name, structs) = Default::default();
        let mut all = Self { memory, sections: vec![section.clone()], by_name, structs };
        let bytes = memory.bytes_from(section.start);
        let bytes = &bytes[..bytes.len().min(section.end.saturating_sub(section.start) as usize)];
        // No list has them all. The kind is the last byte of a descriptor's third word.
        let third_words = (section.start..).step_by(WORD as usize).zip(bytes.chunks_exact(WORD as usize).skip(2));
        for (address, _) in third_words.filter(|(_, word)| Kind::from_number(word[7]) == Kind::Struct) {
            // A struct's fields follow its descriptor closely.
            let has_fields = |it: &Descriptor| it.extra(1).wrapping_sub(address) <= 2 * COMMON;
            if let Some(descriptor) = all.recognise(address).filter(has_fields) {
                all.by_name.entry(descriptor.name()).or_insert(address);
                all.structs.push(address);
            }
        }
        all
    }

    /// Replaces the list of sections. The first must start where it did.
    pub fn set_sections(&mut self, sections: Vec<Range<Address>>) {
        self.sections = sections;
    }

    /// The descriptor that is known to be at `address`.
    #[inline]
    pub fn at(&self, address: Address) -> Option<Descriptor<'a>> {
        let section = self.sections.iter().find(|section| section.contains(&address));
        Descriptor::read(self.memory, address, section.map(|section| section.start))
    }

    /// The descriptor at `address`, which may be any word, if the compiler has put one there.
    pub fn recognise(&self, address: Address) -> Option<Descriptor<'a>> {
        self.sections.iter().find(|section| section.contains(&address) && address.is_multiple_of(WORD))?;
        let [alignment, field_alignment] = [21, 22].map(|offset| number::<1>(self.memory, address + offset));
        let is_aligned = alignment == field_alignment && alignment.is_power_of_two() && alignment <= WORD;
        self.at(address).filter(|it| is_aligned && it.kind() != Kind::Invalid && !it.name().is_empty())
    }

    /// The struct that `%T` prints as `name`.
    pub fn named(&self, name: &str) -> Option<Descriptor<'a>> {
        self.at(*self.by_name.get(name)?)
    }

    /// The structs of the first module.
    pub fn structs(&self) -> impl Iterator<Item = Descriptor<'a>> {
        self.structs.iter().filter_map(|&address| self.at(address))
    }

    /// The offset of the field at `path`, such as `sched.sp`, in the struct called `name`.
    pub fn offset(&self, name: &str, path: &str) -> Option<u64> {
        let (mut descriptor, mut offset) = (self.named(name)?, 0u64);
        for step in path.split('.') {
            let field = descriptor.fields().find(|field| field.name == step)?;
            (descriptor, offset) = (self.at(field.descriptor)?, offset.checked_add(field.offset)?);
        }
        Some(offset).filter(|&offset| offset < 1 << 24)
    }
}

impl<'a> Descriptor<'a> {
    #[inline]
    fn read(memory: &'a Memory, address: Address, section: Option<Address>) -> Option<Self> {
        let bytes = memory.bytes(address, COMMON)?;
        let [size, pointer_bytes] = [0, WORD].map(|offset| number::<8>(memory, address + offset));
        let descriptor =
            Self { memory, address, section, size, pointer_bytes, flags: bytes[20], kind_and_flags: bytes[23] };
        (pointer_bytes <= size && size < 1 << 48).then_some(descriptor)
    }

    pub fn kind(&self) -> Kind {
        Kind::from_number(self.kind_and_flags)
    }

    /// Whether an interface has a value of this type in its own word, and not behind a pointer.
    pub fn is_direct(&self) -> bool {
        (self.flags | self.kind_and_flags) & IS_DIRECT != 0
    }

    pub fn has_pointers(&self) -> bool {
        self.pointer_bytes > 0
    }

    /// The name that `%T` prints. It is empty for a type that `reflect` has made.
    pub fn name(&self) -> &'a str {
        let name = self.name_at_offset(self.address + 40);
        if self.flags & HAS_EXTRA_STAR != 0 { name.strip_prefix('*').unwrap_or_default() } else { name }
    }

    /// The import path of the package that declares the type. For a struct without a name, that of its private fields.
    pub fn package(&self) -> &'a str {
        let extra_words = match self.kind() {
            Kind::Struct if self.flags & HAS_PACKAGE == 0 => return self.name_at(self.extra(0)),
            Kind::Struct | Kind::Interface => 4,
            Kind::Array => 3,
            Kind::Chan => 2,
            Kind::Func | Kind::Pointer | Kind::Slice => 1,
            // Its size differs among releases.
            Kind::Map => return "",
            _ => 0,
        };
        if self.flags & HAS_PACKAGE == 0 { "" } else { self.name_at_offset(self.address + COMMON + extra_words * WORD) }
    }

    /// The descriptor of what an array, a channel, a pointer or a slice has.
    pub fn element(&self) -> Address {
        self.extra(0)
    }

    /// The length of an array, or the number of an interface's methods.
    pub fn length(&self) -> u64 {
        self.extra(2)
    }

    /// The descriptor of the struct in which a map has eight of its entries.
    pub fn group(&self) -> Address {
        self.extra(2)
    }

    /// The fields of a struct.
    pub fn fields(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let (this, first) = (*self, self.extra(1));
        let count = if self.kind() == Kind::Struct { self.extra(2).min(MOST_FIELDS) } else { 0 };
        (0..count).map_while(move |index| {
            let word = |position: u64| this.memory.word(first.wrapping_add((3 * index + position) * WORD));
            // The fields of a struct that `reflect` has made may be named after data.
            let name = if this.section.is_some() { this.name_at(word(0)?) } else { "field" };
            Some(Field { name, descriptor: word(1)?, offset: word(2)? })
        })
    }

    /// Visits the address of each pointer in the values of this type that fill `range`, as the collector finds them.
    #[inline]
    pub fn for_each_pointer(&self, range: Range<Address>, visit: &mut impl FnMut(Address)) {
        self.visit_pointers(range, MOST_LEVELS, visit);
    }

    fn visit_pointers(&self, range: Range<Address>, levels: u32, visit: &mut impl FnMut(Address)) {
        if !self.has_pointers() || levels == 0 {
            return;
        }
        let values = range.clone().step_by(self.size.max(WORD) as usize);
        let part = |address| Self::read(self.memory, address, None);
        let lacks_map = self.flags & HAS_LATE_MAP != 0 || self.kind_and_flags & HAS_PROGRAM != 0;
        match self.kind() {
            Kind::Array if lacks_map => {
                part(self.element()).inspect(|element| element.visit_pointers(range, levels - 1, visit));
            }
            Kind::Struct if lacks_map => {
                for value in values {
                    let mut next = value;
                    for (field, inner) in self.fields().filter_map(|it| Some((it.offset, part(it.descriptor)?))) {
                        let start = value.saturating_add(field).max(next);
                        next = start.saturating_add(inner.size).min(range.end);
                        inner.visit_pointers(start..next, levels - 1, visit);
                    }
                }
            }
            _ => {
                let map =
                    Bitmap::read(self.memory, number::<8>(self.memory, self.address + 32), self.pointer_bytes / WORD);
                values.for_each(|value| map.addresses(value).take_while(|&at| at < range.end).for_each(&mut *visit));
            }
        }
    }

    /// One of the words after the common part.
    fn extra(&self, index: u64) -> u64 {
        number::<8>(self.memory, self.address + COMMON + index * WORD)
    }

    /// The name whose offset in the section is at `address`.
    fn name_at_offset(&self, address: Address) -> &'a str {
        let offset = Some(number::<4>(self.memory, address)).filter(|&offset| offset != 0);
        self.section.zip(offset).map_or("", |(section, offset)| self.name_at(section + offset))
    }

    /// The name at `address`, which starts with a byte of flags.
    fn name_at(&self, address: Address) -> &'a str {
        let text = take_text(&mut self.memory.bytes_from(address.wrapping_add(1))).filter(|text| text.len() < 1 << 16);
        text.and_then(|text| str::from_utf8(text).ok()).unwrap_or_default()
    }
}

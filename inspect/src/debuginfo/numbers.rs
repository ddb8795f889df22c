//! The fields of a record that are whole numbers, and the values that an enum has names for.

use super::{DebugInfo, Die, Entry};
use gimli::constants::*;

/// How many records deep a header that has a tag in it may be nested.
const DEEPEST: usize = 3;

/// A field that is an integer, an enum or a `bool`. It may be a bit field.
#[derive(Clone, Copy)]
pub struct NumberField<'a> {
    pub name: &'a str,
    /// The field's first bit, counted from the lowest of the record's first byte.
    pub first_bit: u64,
    /// How many bits the field has: from 1 to 64.
    pub bits: u32,
    pub type_die: Die,
    pub is_enum: bool,
}

impl NumberField<'_> {
    /// The field's value in the bytes of a record, without its sign.
    #[inline]
    pub fn read(&self, record: &[u8]) -> Option<u64> {
        read_bits(record, self.first_bit, self.bits)
    }
}

/// The unsigned number that has so many `bits`, from 1 to 64, and starts at `first_bit` of `bytes`.
#[inline]
pub fn read_bits(bytes: &[u8], first_bit: u64, bits: u32) -> Option<u64> {
    let skipped = first_bit % 8;
    let bytes = bytes.get((first_bit / 8) as usize..)?.get(..(skipped + u64::from(bits)).div_ceil(8) as usize)?;
    let whole = bytes.iter().rfold(0u128, |number, &byte| number << 8 | u128::from(byte));
    Some(low_bits((whole >> skipped) as u64, bits))
}

/// The lowest `bits` of `number`, which are from 1 to 64.
#[inline]
pub fn low_bits(number: u64, bits: u32) -> u64 {
    number & u64::MAX >> (64 - bits)
}

impl<'a> DebugInfo<'a> {
    /// The number fields that `record` declares itself.
    pub fn number_fields(&self, record: &Entry) -> Vec<NumberField<'a>> {
        let members = self.children(record.die, &[DW_TAG_member]);
        members.iter().filter(|member| !member.is_declaration).filter_map(|member| self.number_field(member)).collect()
    }

    /// The number fields of `record`, and then those of the struct that it starts with: a base class or a header.
    pub fn number_fields_with_header(&self, record: &Entry) -> Vec<NumberField<'a>> {
        let header = |outer: &Entry<'a>| {
            let first = self.members(outer).into_iter().find(|member| member.offset == 0)?;
            self.resolve(first.type_die).filter(|inner| inner.is_record() && inner.tag != DW_TAG_union_type)
        };
        let records = std::iter::successors(self.entry(record.die), header).take(DEEPEST);
        records.flat_map(|record| self.number_fields(&record)).collect()
    }

    fn number_field(&self, member: &Entry<'a>) -> Option<NumberField<'a>> {
        let number = self.resolve(member.type_die?)?;
        let is_enum = number.tag == DW_TAG_enumeration_type;
        let is_integer = number.tag == DW_TAG_base_type && number.encoding != Some(DW_ATE_float);
        let whole_bits = number.size.filter(|_| is_enum || is_integer)?.checked_mul(8)?;
        let (start, bits) = (member.offset?.checked_mul(8)?, member.bit_size.unwrap_or(whole_bits));
        let first_bit = match member.bits_above {
            // DWARF 4 counts from the highest bit of the number that the field is a part of.
            Some(above) => start.checked_add(whole_bits)?.checked_sub(above.checked_add(bits)?)?,
            None => member.first_bit.unwrap_or(start),
        };
        let bits = u32::try_from(bits).ok().filter(|bits| (1..=64).contains(bits))?;
        Some(NumberField { name: member.name, first_bit, bits, type_die: number.die, is_enum })
    }

    /// The names and values of the enum at `die`. Only the lowest `bits` of each value are kept.
    pub fn enumerators(&self, die: Die, bits: u32) -> Vec<(&'a str, u64)> {
        let children = self.children(die, &[DW_TAG_enumerator]);
        children.iter().filter_map(|child| Some((child.name, low_bits(child.number?, bits)))).collect()
    }
}

#[test]
fn bits_are_read_across_bytes() {
    let bytes = 0xfedc_ba98_7654_3210_u64.to_le_bytes();
    assert_eq!(read_bits(&bytes, 4, 4), Some(0x1));
    assert_eq!(read_bits(&bytes, 12, 24), Some(0x87_6543));
    assert_eq!(read_bits(&bytes, 0, 64), Some(0xfedc_ba98_7654_3210));
    assert_eq!(read_bits(&bytes, 1, 64), None);
}

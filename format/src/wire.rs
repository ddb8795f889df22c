//! Numbers and strings inside a section.

use crate::{Error, MAX_NAME};

#[inline]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Like [`put`], for each of the `values` of a column. Most take one byte.
#[inline(always)]
pub fn put_all(out: &mut Vec<u8>, mut values: impl ExactSizeIterator<Item = u64>) {
    let mut buffer = [0; 1024];
    while values.len() > 0 {
        let mut length = 0;
        for mut value in values.by_ref().take(buffer.len() / 10) {
            while value >= 0x80 {
                buffer[length % 1024] = value as u8 | 0x80;
                (length, value) = (length + 1, value >> 7);
            }
            buffer[length % 1024] = value as u8;
            length += 1;
        }
        out.extend_from_slice(&buffer[..length]);
    }
}

/// `value - base`, with the sign in the lowest bit.
#[inline]
pub fn delta(base: u64, value: u64) -> u64 {
    let delta = value.wrapping_sub(base) as i64;
    ((delta << 1) ^ (delta >> 63)) as u64
}

/// The value whose [`delta`] from `base` is `coded`.
#[inline]
pub fn undo_delta(base: u64, coded: u64) -> u64 {
    base.wrapping_add((coded >> 1) ^ (coded & 1).wrapping_neg())
}

pub fn put_text(out: &mut Vec<u8>, text: &str) {
    let length = (0..=text.len().min(MAX_NAME)).rev().find(|&at| text.is_char_boundary(at)).unwrap_or(0);
    put(out, length as u64);
    out.extend_from_slice(&text.as_bytes()[..length]);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn put_list<T>(out: &mut Vec<u8>, items: &[T], mut put_item: impl FnMut(&mut Vec<u8>, &T)) {
    put(out, items.len() as u64);
    items.iter().for_each(|item| put_item(out, item));
}

/// The unread rest of a section.
pub struct Cursor<'a>(pub &'a [u8]);

const SHORT: Error = Error::Corrupt("a section is shorter than its contents");
const OUTSIDE: Error = Error::Corrupt("a reference leads outside its table");

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn number(&mut self) -> Result<u64, Error> {
        if let &[byte @ ..0x80, ref rest @ ..] = self.0 {
            self.0 = rest;
            return Ok(byte.into());
        }
        // The end of a number of up to four bytes is found without a branch, which its length would mislead.
        let word = self.0.first_chunk().map_or(u32::MAX, |&bytes| u32::from_le_bytes(bytes));
        let ends = !word & 0x8080_8080;
        if ends != 0 {
            let word = word & (ends ^ (ends - 1));
            self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
            return Ok((word & 0x7f | word >> 1 & 0x3f80 | word >> 2 & 0x1f_c000 | word >> 3 & 0xfe0_0000).into());
        }
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let (&byte, rest) = self.0.split_first().ok_or(SHORT)?;
            self.0 = rest;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::Corrupt("a number is too long"))
    }

    /// Replaces `values` by the next `count` numbers.
    pub fn column(&mut self, values: &mut Vec<u64>, count: usize) -> Result<(), Error> {
        self.numbers(values, count, Some)
    }

    /// Replaces `values` by the next `count` positions in a table of `length` entries.
    pub fn indexes(&mut self, values: &mut Vec<u32>, count: usize, length: usize) -> Result<(), Error> {
        self.numbers(values, count, |number| number.try_into().ok())?;
        let length = u32::try_from(length).unwrap_or(u32::MAX);
        if values.iter().fold(false, |is_outside, &index| is_outside | (index >= length)) {
            Err(OUTSIDE)
        } else {
            Ok(())
        }
    }

    /// Replaces `values` by the next `count` numbers, as `narrow` makes them. Runs of small ones are read 16 at a time.
    #[inline(always)]
    fn numbers<T: Copy + From<u8>>(
        &mut self,
        values: &mut Vec<T>,
        count: usize,
        narrow: impl Fn(u64) -> Option<T>,
    ) -> Result<(), Error> {
        values.resize(count, T::from(0));
        let mut from = Cursor(self.0);
        for slots in values.chunks_mut(16) {
            match (from.0.split_first_chunk::<16>(), <&mut [T; 16]>::try_from(&mut *slots)) {
                (Some((bytes, rest)), Ok(slots))
                    if u128::from_le_bytes(*bytes) & u128::from_le_bytes([0x80; 16]) == 0 =>
                {
                    (*slots, from.0) = (bytes.map(T::from), rest);
                }
                _ => {
                    for slot in slots {
                        *slot = narrow(from.number()?).ok_or(OUTSIDE)?;
                    }
                }
            }
        }
        self.0 = from.0;
        Ok(())
    }

    /// A position in a table of `length` entries.
    #[inline]
    pub fn index(&mut self, length: usize) -> Result<u32, Error> {
        checked_index(self.number()?, length)
    }

    /// A count of things that each take at least a byte of what is left.
    pub fn count(&mut self) -> Result<usize, Error> {
        usize::try_from(self.number()?).ok().filter(|&count| count <= self.0.len()).ok_or(SHORT)
    }

    /// A length, and then so many bytes.
    pub fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let length = self.count()?;
        let (bytes, rest) = self.0.split_at(length);
        self.0 = rest;
        Ok(bytes)
    }

    pub fn text(&mut self) -> Result<String, Error> {
        let length = self.count()?;
        if length > MAX_NAME {
            return Err(Error::TooLarge("bytes in a name"));
        }
        let (text, rest) = self.0.split_at(length);
        self.0 = rest;
        String::from_utf8(text.to_vec()).map_err(|_| Error::Corrupt("a name is not UTF-8"))
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        (0..self.count()?).map(|_| item(self)).collect()
    }
}

#[inline]
pub fn checked_index(index: u64, length: usize) -> Result<u32, Error> {
    if index < length as u64 { Ok(index as u32) } else { Err(OUTSIDE) }
}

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

/// Writes `value - base`, with the sign in the lowest bit.
#[inline]
pub fn put_delta(out: &mut Vec<u8>, base: u64, value: u64) {
    let delta = value.wrapping_sub(base) as i64;
    put(out, ((delta << 1) ^ (delta >> 63)) as u64);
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

impl<'a> Cursor<'a> {
    #[inline]
    pub fn number(&mut self) -> Result<u64, Error> {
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

    #[inline]
    pub fn delta(&mut self, base: u64) -> Result<u64, Error> {
        let coded = self.number()?;
        Ok(base.wrapping_add((coded >> 1) ^ (coded & 1).wrapping_neg()))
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
    if index < length as u64 { Ok(index as u32) } else { Err(Error::Corrupt("a reference leads outside its table")) }
}

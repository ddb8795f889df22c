//! Walks the outer object of a JSON file without building anything.

use crate::input::Input;
use anyhow::{Result, bail, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};

/// The most bytes of a key, or of a value that is built in memory. The header has a few hundred.
const MAX_VALUE_BYTES: usize = 1 << 20;

/// A position in the outer object of a JSON file.
#[derive(Clone)]
pub struct Scanner<'a> {
    /// The whole file.
    pub input: &'a Input,
    /// The file from the position on.
    pub rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    /// A scanner that must be [restarted](Self::restart) before it is used.
    pub fn new(input: &'a Input) -> Self {
        Self { input, rest: &[] }
    }

    /// Goes to the start of the file.
    pub fn restart(&mut self) {
        self.rest = self.input;
    }

    /// Takes the next byte that is not white space.
    fn take(&mut self) -> Result<u8> {
        self.rest = self.rest.trim_ascii_start();
        match self.rest.split_off_first() {
            Some(&byte) => Ok(byte),
            None => bail!("it ends early"),
        }
    }

    fn unexpected(&self) -> anyhow::Error {
        anyhow::anyhow!("unexpected text at byte {}", self.input.len() - self.rest.len())
    }

    /// Returns the next key of the outer object and stops before its value, or returns nothing at the end.
    pub fn next_key(&mut self) -> Result<Option<String>> {
        match self.take()? {
            b'{' if self.rest.trim_ascii_start().starts_with(b"}") => return Ok(None),
            b'{' | b',' => {}
            b'}' => {
                ensure!(self.rest.iter().all(|byte| b" \t\r\n\0\x1a".contains(byte)), "other text follows its end");
                return Ok(None);
            }
            _ => return Err(self.unexpected()),
        }
        let key = self.parse(MAX_VALUE_BYTES)?;
        ensure!(self.take()? == b':', self.unexpected());
        self.rest = self.rest.trim_ascii_start();
        Ok(Some(key))
    }

    fn parse<T: DeserializeOwned>(&mut self, longest: usize) -> Result<T> {
        let mut values = serde_json::Deserializer::from_slice(&self.rest[..self.rest.len().min(longest)]).into_iter();
        let value = values.next().ok_or_else(|| self.unexpected())??;
        self.advance(values.byte_offset());
        Ok(value)
    }

    /// Skips `length` bytes, and gives back the memory behind them if they are many.
    pub fn advance(&mut self, length: usize) {
        if length > 1 << 16 {
            self.input.release(&self.rest[..length]);
        }
        self.rest = &self.rest[length..];
    }

    /// Parses a small value.
    pub fn value(&mut self) -> Result<serde_json::Value> {
        self.parse(MAX_VALUE_BYTES)
    }

    /// Skips a value of any size.
    pub fn skip(&mut self) -> Result<()> {
        let inside = self.rest.strip_prefix(b"[").unwrap_or_default();
        match memchr::memchr3(b']', b'[', b'"', inside) {
            Some(end) if inside[end] == b']' => self.advance(end + 2),
            _ => _ = self.parse::<IgnoredAny>(usize::MAX)?,
        }
        Ok(())
    }

    /// Skips an array of strings, and notes where each starts.
    pub fn strings(&mut self) -> Result<Strings<'a>> {
        let (text, mut starts, mut released) = (self.rest, Vec::new(), 0);
        ensure!(self.take()? == b'[', self.unexpected());
        loop {
            match self.take()? {
                b']' if starts.is_empty() => break,
                b'"' => starts.push(text.len() - self.rest.len() - 1),
                _ => return Err(self.unexpected()),
            }
            let Some(length) = string_length(self.rest) else { bail!("it ends early") };
            self.rest = &self.rest[length + 1..];
            let position = text.len() - self.rest.len();
            if position - released > 8 << 20 {
                self.input.release(&text[std::mem::replace(&mut released, position)..position]);
            }
            match self.take()? {
                b',' => {}
                b']' => break,
                _ => return Err(self.unexpected()),
            }
        }
        Ok(Strings { text, starts })
    }
}

/// The length of the JSON string that `inside` starts within, up to its closing quote.
fn string_length(inside: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'"', inside)
        .find(|&at| inside[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0)
}

/// The snapshot's table of strings. They are decoded only on demand, because most are the program's own data.
pub struct Strings<'a> {
    text: &'a [u8],
    starts: Vec<usize>,
}

impl Strings<'_> {
    /// The number of strings.
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Decodes the string at `index`.
    pub fn get(&self, index: u32) -> String {
        let quoted = &self.text[self.starts[index as usize]..];
        let quoted = &quoted[..string_length(&quoted[1..]).unwrap_or(0) + 2];
        // JavaScript allows half a surrogate pair, which JSON parsers refuse. Then the escapes stay as they are.
        let unescaped = quoted.contains(&b'\\').then(|| serde_json::from_slice(quoted).ok()).flatten();
        unescaped.unwrap_or_else(|| String::from_utf8_lossy(&quoted[1..quoted.len() - 1]).into())
    }
}

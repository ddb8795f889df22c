//! What `Module.heapstats.dump()` returns. docs/emscripten.md specifies it.

use crate::Error;
use crate::process::Address;
use std::borrow::Cow;

const VERSION: u64 = 1;
const PAGE: usize = 4096;
const MOST_PAGES: u64 = 1 << 20;

/// A memory, and what its program knew about it.
#[derive(Default)]
pub struct Dump<'a> {
    pub(super) memory: Cow<'a, [u8]>,
    /// The module's file, as the program knew it.
    pub name: String,
    pub(super) pid: u64,
    pub(super) time_ms: u64,
    /// Its end, its pointer and its start; and the start of the heap. Missing if the module could not be asked.
    pub(super) stack: Option<[Address; 4]>,
    /// The size of the allocation that failed, or 0.
    pub(super) failed: u64,
    /// Pages that there was no room for.
    pub(super) lost_pages: u64,
    /// The offsets in the module of the calls in progress, innermost first.
    pub(super) calls: Vec<u64>,
    /// Start and size.
    pub(super) blocks: Vec<(Address, u64)>,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn number(&mut self) -> Option<u64> {
        Some(u32::from_le_bytes(*self.0.split_off(..4)?.first_chunk()?).into())
    }

    fn large_number(&mut self) -> Option<u64> {
        Some(self.number()? | self.number()? << 32)
    }

    fn pair(&mut self) -> Option<(u64, u64)> {
        self.number().zip(self.number())
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }
}

impl<'a> Dump<'a> {
    /// Anything else is taken for a plain copy of the memory.
    pub fn read(bytes: &'a [u8]) -> Result<Self, Error> {
        let Some(rest) = bytes.strip_prefix(heapstats_format::WASM_MAGIC) else {
            return Ok(Self { memory: bytes.into(), ..Self::default() });
        };
        let mut from = Cursor(rest);
        if from.number().is_some_and(|version| version > VERSION) {
            return Err(Error::failed("a newer heapstats wrote it; upgrade this one"));
        }
        Self::parse(from).ok_or_else(|| Error::failed("it is truncated or corrupt; copy it again, as binary"))
    }

    fn parse(mut from: Cursor<'a>) -> Option<Self> {
        let (pid, time_ms, failed, lost_pages) = (from.number()?, from.large_number()?, from.number()?, from.number()?);
        let stack = [from.number()?, from.number()?, from.number()?, from.number()?];
        let name =
            char::decode_utf16(from.list(Cursor::number)?.into_iter().map(|unit| unit as u16)).flatten().collect();
        let (calls, blocks) = (from.list(Cursor::number)?, from.list(Cursor::pair)?);
        let (pages, runs) = (from.number().filter(|&pages| pages <= MOST_PAGES)?, from.list(Cursor::pair)?);
        let memory = if runs == [(0, pages)] {
            Cow::from(from.0.split_off(..pages as usize * PAGE)?)
        } else {
            // Zeros cost nothing until they are written.
            let mut memory = vec![0; pages as usize * PAGE];
            for (first, count) in runs {
                let bytes = from.0.split_off(..count as usize * PAGE)?;
                memory.get_mut(first as usize * PAGE..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
            }
            memory.into()
        };
        let fits = |&(start, size): &(Address, u64)| start + size <= memory.len() as u64;
        let stack = Some(stack).filter(|stack| stack.is_sorted_by(|a, b| a <= b) && stack[3] > 0);
        (from.0.is_empty() && blocks.iter().all(fits)).then_some(Self {
            memory,
            name,
            pid,
            time_ms,
            stack,
            failed,
            lost_pages,
            calls,
            blocks,
        })
    }
}

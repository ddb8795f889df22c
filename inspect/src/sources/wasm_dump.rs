//! What `Module.heapstats.dump()` returns. docs/emscripten.md specifies it.

use crate::Error;
use crate::process::Address;
use bytes::Bytes;

const VERSION: u64 = 1;
const PAGE: usize = 4096;
const MOST_PAGES: u64 = 1 << 20;

/// A memory, and what its program knew about it.
#[derive(Default)]
pub struct Dump {
    pub(super) memory: Bytes,
    /// The module's file, as the program knew it.
    pub name: String,
    pub(super) pid: u64,
    pub(super) time_ms: u64,
    /// The stack's end, its pointer and its start; and the start of the heap. Missing if the module could not be asked.
    pub(super) stack: Option<[Address; 4]>,
    /// The size of the allocation that failed, or 0.
    pub(super) failed: u64,
    /// Pages that there was no room for.
    pub(super) lost_pages: u64,
    /// The offsets in the module of the calls in progress, innermost first.
    pub(super) calls: Vec<u64>,
    /// The start and size of each block that the wrappers of malloc have seen.
    pub(super) blocks: Vec<(Address, u64)>,
}

/// Bytes of the memory, and where they start.
type Run<'a> = (usize, &'a [u8]);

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

impl Dump {
    /// Parses a dump. Anything that does not start as one is taken for a plain copy of the memory.
    pub fn read(bytes: Bytes) -> Result<Self, Error> {
        let Some(rest) = bytes.strip_prefix(heapstats_format::WASM_MAGIC) else {
            return Ok(Self { memory: bytes, ..Self::default() });
        };
        let mut from = Cursor(rest);
        if from.number().is_some_and(|version| version > VERSION) {
            return Err(Error::NewerWasmDump);
        }
        let (mut dump, size, runs) = Self::parse(from).ok_or(Error::CorruptWasmDump)?;
        dump.memory = assemble(&bytes, size, &runs)?;
        Ok(dump)
    }

    /// All but the memory; and that memory's size and runs, which lie within it.
    fn parse<'a>(mut from: Cursor<'a>) -> Option<(Self, usize, Vec<Run<'a>>)> {
        let (pid, time_ms, failed, lost_pages) = (from.number()?, from.large_number()?, from.number()?, from.number()?);
        let stack = [from.number()?, from.number()?, from.number()?, from.number()?];
        let name =
            char::decode_utf16(from.list(Cursor::number)?.into_iter().map(|unit| unit as u16)).flatten().collect();
        let (calls, blocks) = (from.list(Cursor::number)?, from.list(Cursor::pair)?);
        let (pages, runs) = (from.number().filter(|&pages| pages <= MOST_PAGES)?, from.list(Cursor::pair)?);
        let take = |(first, count): (u64, u64)| {
            let bytes = from.0.split_off(..count as usize * PAGE)?;
            (first + count <= pages).then_some((first as usize * PAGE, bytes))
        };
        let (size, runs) = (pages as usize * PAGE, runs.into_iter().map(take).collect::<Option<_>>()?);
        let is_whole = from.0.is_empty() && blocks.iter().all(|(start, length)| start + length <= size as u64);
        let stack = Some(stack).filter(|stack| stack.is_sorted_by(|a, b| a <= b) && stack[3] > 0);
        let dump = Self { memory: Bytes::new(), name, pid, time_ms, stack, failed, lost_pages, calls, blocks };
        is_whole.then_some((dump, size, runs))
    }
}

/// A memory of `size` bytes, which is zeros but for the `runs` of `dump`.
fn assemble(dump: &Bytes, size: usize, runs: &[Run]) -> Result<Bytes, Error> {
    if let &[(0, whole)] = runs
        && whole.len() == size
    {
        return Ok(dump.slice_ref(whole));
    }
    // Zeros cost nothing until they are written, but they count against a limit.
    let mut memory: Vec<u8> = bytemuck::try_zeroed_vec(size).map_err(|()| Error::NoRoomForWasmMemory(size as u64))?;
    runs.iter().for_each(|&(start, bytes)| memory[start..][..bytes.len()].copy_from_slice(bytes));
    Ok(memory.into())
}

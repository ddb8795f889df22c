//! The memory for the copy of a run of mappings. Each window of it is filled in memory, or straight into the store.

use super::frames::shortage_of;
use super::pages::{self, Pages, READ, WRITE};
use super::region::{Chunk, Region, Source, State};
use super::with_pager;
use crate::sys;
use heapstats_inspect::Bytes;
use std::io;
use std::ops::Range;

/// The bytes of a room that one thread fills at a time. It is a multiple of every size of chunk.
pub const WINDOW: usize = 4 << 20;

/// A room that is being filled. It starts as zeros, which take no memory.
pub struct Room(Region);

/// One window of a room.
pub struct Window<'a> {
    /// The room's address, and the window's offset in it.
    room: usize,
    offset: usize,
    chunk_size: usize,
    chunks: &'a mut [Chunk],
}

/// The addresses of a filled room, which the pager has until this is dropped.
struct Filled(Range<usize>);

impl AsRef<[u8]> for Filled {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the room is mapped until this is dropped, and the pager keeps its bytes the same.
        unsafe { std::slice::from_raw_parts(self.0.start as *const u8, self.0.len()) }
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        with_pager(|pager| Ok(pager.free(self.0.start)));
    }
}

impl Room {
    /// A room of at least `length` bytes. The pager must have been started.
    pub fn new(length: usize) -> io::Result<Self> {
        let chunk_size = with_pager(|pager| Ok(pager.chunk_size())).ok_or(io::ErrorKind::Unsupported)?;
        Region::new(Pages::new(length.next_multiple_of(chunk_size), READ)?, chunk_size, false).map(Self)
    }

    /// The room's bytes.
    pub fn length(&self) -> usize {
        self.0.range().len()
    }

    /// The windows, in order.
    pub fn windows(&mut self) -> impl Iterator<Item = Window<'_>> {
        let (room, chunk_size) = (self.0.range().start, self.0.chunk_size());
        let windows = self.0.chunks().chunks_mut(WINDOW / chunk_size).enumerate();
        windows.map(move |(index, chunks)| Window { room, offset: index * WINDOW, chunk_size, chunks })
    }

    /// The room's bytes, which no longer change. Those that are not in memory come from the `source`, or else the store.
    pub fn finish(mut self, source: Option<Source>) -> Bytes {
        let range = self.0.range();
        self.0.source = source;
        with_pager(|pager| pager.adopt(self.0).map_err(shortage_of));
        Bytes::from_owner(Filled(range))
    }
}

impl Window<'_> {
    /// The window's offset in its room.
    pub fn offset(&self) -> usize {
        self.offset
    }

    fn addresses(&self) -> Range<usize> {
        self.room + self.offset..self.room + self.offset + self.chunks.len() * self.chunk_size
    }

    /// The pieces of `parts`, which are offsets in the room, that lie in the chunk at `index`.
    fn pieces<'p>(&self, index: usize, parts: &'p [Range<usize>]) -> impl Iterator<Item = Range<usize>> + use<'p> {
        let start = self.offset + index * self.chunk_size;
        let (end, first) = (start + self.chunk_size, parts.partition_point(|part| part.end <= start));
        parts[first..]
            .iter()
            .take_while(move |part| part.start < end)
            .map(move |it| it.start.max(start)..it.end.min(end))
    }

    /// Calls `visit` with the offset and the memory of each of the `parts`, if they fit with `kept` bytes to spare.
    ///
    /// The parts are offsets in the room that lie in this window, in order. Returns whether they fit.
    pub fn fill_memory(
        &mut self,
        parts: &[Range<usize>],
        kept: u64,
        visit: impl Fn(usize, &mut [u8]),
    ) -> io::Result<bool> {
        let new = (0..self.chunks.len()).filter(|&index| self.chunks[index].state != State::Kept);
        let bytes = new.flat_map(|index| self.pieces(index, parts)).map(|piece| piece.len() as u64).sum();
        if bytes > 0 && with_pager(|pager| Ok(pager.try_take(bytes, kept))) != Some(true) {
            return Ok(false);
        }
        // SAFETY: the window is a part of a room that nobody else has yet.
        let memory = unsafe {
            pages::protect(self.addresses(), WRITE)?;
            std::slice::from_raw_parts_mut(self.addresses().start as *mut u8, self.addresses().len())
        };
        // Huge pages come several times as fast, and in a full window none of their memory is wasted.
        if bytes == WINDOW as u64 {
            sys::advise(memory.as_mut_ptr(), WINDOW, libc::MADV_HUGEPAGE);
        }
        for part in parts {
            let within = part.start - self.offset..part.end - self.offset;
            let chunks = &mut self.chunks[within.start / self.chunk_size..within.end.div_ceil(self.chunk_size)];
            chunks.iter_mut().for_each(|chunk| chunk.state = State::Kept);
            visit(part.start, &mut memory[within]);
        }
        Ok(true)
    }

    /// Like [`Self::fill_memory`], but parts that do not fit go into the store, unless the room `will_have_source`.
    ///
    /// The rest of the window is then zeros.
    pub fn fill(
        &mut self,
        parts: &[Range<usize>],
        kept: u64,
        will_have_source: bool,
        visit: impl Fn(usize, &mut [u8]),
    ) -> io::Result<()> {
        if self.fill_memory(parts, kept, &visit)? {
            return Ok(());
        }
        let store = with_pager(|pager| pager.begin_paging().map(|()| pager.store()).map_err(shortage_of));
        let store = store.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the window is a part of a room that nobody else has yet, and is about to be filled anew.
        unsafe { pages::clear(self.addresses(), READ) }?;
        let mut buffer = vec![0; self.chunk_size];
        for index in 0..self.chunks.len() {
            self.chunks[index].state = State::Out;
            let mut pieces = self.pieces(index, parts).peekable();
            if pieces.peek().is_some() {
                buffer.fill(0);
                pieces
                    .for_each(|piece| visit(piece.start, &mut buffer[piece.start % self.chunk_size..][..piece.len()]));
                if will_have_source {
                    continue;
                }
                // The kernel's cache of the file takes memory too, until it is written.
                with_pager(|pager| pager.make_room(buffer.len() as u64));
                if let Err(error) = store.write(&mut self.chunks[index].slot, &mut buffer) {
                    with_pager(|_| Err::<(), _>(shortage_of(error)));
                }
            }
        }
        Ok(())
    }
}

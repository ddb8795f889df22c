//! A mapping whose chunks can move between memory and the store, and keep their addresses.

use super::pages::{self, CLOSED, Pages, READ, WRITE};
use super::store::{Slot, Store};
use crate::sys;
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// Where a chunk's bytes are, and whether a thread can touch them without a fault.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum State {
    /// Closed, and at the source or in the store. If it is in neither, it is all zeros.
    Out = 0,
    /// Closed, and in memory.
    Kept,
    /// Open for reading, and the same as when it was last `Out`.
    Clean,
    /// Open, and only in memory.
    Dirty,
}

/// What is known of one chunk. Zeros are a valid one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Chunk {
    pub slot: Slot,
    pub state: State,
}

/// Fills zeros with a region's bytes from an offset on. Those must stay the same for as long as the region lives.
///
/// The pager calls and drops it, so it may own no large array.
pub type Source = Arc<dyn Fn(usize, &mut [u8]) -> io::Result<()> + Send + Sync>;

/// A mapping with a table of its chunks. Until it is [closed](Self::close), all of it can be touched without a fault.
pub struct Region {
    pages: Pages,
    table: Pages,
    chunk_size: usize,
    is_writable: bool,
    /// Where the chunks come from, if they need no store.
    pub source: Option<Source>,
}

impl Region {
    /// Divides `pages` into chunks, which are all `Out`. Their length must be a multiple of `chunk_size`.
    pub fn new(pages: Pages, chunk_size: usize, is_writable: bool) -> io::Result<Self> {
        let table = Pages::new(pages.range().len() / chunk_size * size_of::<Chunk>(), WRITE)?;
        Ok(Self { pages, table, chunk_size, is_writable, source: None })
    }

    /// The region's addresses.
    pub fn range(&self) -> Range<usize> {
        self.pages.range()
    }

    /// The bytes in each chunk.
    pub fn chunk_size(&self) -> usize {
        self.chunk_size
    }

    /// The table of the chunks, in order of address.
    pub fn chunks(&mut self) -> &mut [Chunk] {
        let table = self.table.range();
        // SAFETY: the table is this region's, and started as zeros.
        unsafe { std::slice::from_raw_parts_mut(table.start as *mut Chunk, table.len() / size_of::<Chunk>()) }
    }

    /// The addresses of the chunk that `address` is in, and what is known of it.
    pub fn chunk_at(&mut self, address: usize) -> (Range<usize>, &mut Chunk) {
        let index = (address - self.range().start) / self.chunk_size;
        let start = self.range().start + index * self.chunk_size;
        (start..start + self.chunk_size, &mut self.chunks()[index])
    }

    /// Makes the first touch of each chunk a fault. None may be open yet.
    pub fn close(&mut self) -> io::Result<()> {
        // SAFETY: the pages are this region's, and the pager serves the faults.
        unsafe { pages::protect(self.range(), CLOSED) }
    }

    /// Lets threads touch the chunk at `address`: for reading if it comes from the `store`, and otherwise for writing too.
    pub fn open(&mut self, address: usize, store: &Store) -> io::Result<()> {
        let (is_writable, start, source) = (self.is_writable, self.range().start, self.source.clone());
        let (range, chunk) = self.chunk_at(address);
        // SAFETY: the range is in this region. Only a chunk that is `Out` is replaced, by the bytes that it had.
        unsafe {
            if chunk.state == State::Out && (source.is_some() || chunk.slot.is_used()) {
                let loaded = Pages::populated(range.len())?;
                let bytes = std::slice::from_raw_parts_mut(loaded.range().start as *mut u8, range.len());
                match source {
                    Some(source) => source(range.start - start, bytes)?,
                    None => store.read(chunk.slot, bytes)?,
                }
                pages::protect(loaded.range(), READ)?;
                loaded.move_to(range.start)?;
                chunk.state = State::Clean;
                return Ok(());
            }
            pages::protect(range.clone(), if is_writable { WRITE } else { READ })?;
        }
        if is_writable && chunk.state != State::Clean {
            // Otherwise it would take its memory later, when nobody is counting.
            sys::advise(range.start as *mut u8, range.len(), libc::MADV_POPULATE_WRITE);
        }
        chunk.state = if is_writable || chunk.state == State::Kept { State::Dirty } else { State::Clean };
        Ok(())
    }

    /// Moves the chunk at `address` out of memory. `buffer` must have room for a chunk.
    pub fn evict(&mut self, address: usize, store: &Store, buffer: &mut [u8]) -> io::Result<()> {
        let has_source = self.source.is_some();
        let (range, chunk) = self.chunk_at(address);
        // SAFETY: the range is in this region. A thread that writes to it from here on waits in a fault, and its bytes
        // are at the source or in the store before they are cleared.
        unsafe {
            if chunk.state != State::Clean && !has_source {
                pages::protect(range.clone(), READ)?;
                let bytes = std::slice::from_raw_parts(range.start as *const u8, range.len());
                if chunk.slot.is_used() || !is_zeros(bytes) {
                    buffer[..bytes.len()].copy_from_slice(bytes);
                    store.write(&mut chunk.slot, &mut buffer[..bytes.len()])?;
                }
            }
            pages::clear(range, CLOSED)?;
        }
        chunk.state = State::Out;
        Ok(())
    }

    /// Unmaps the region, and gives back its part of the `store`.
    pub fn discard(mut self, store: &Store) {
        let (length, mut run) = (self.chunk_size, 0..0);
        for extent in self.chunks().iter().filter_map(|chunk| chunk.slot.extent(length)) {
            if extent.start != run.end {
                store.discard(std::mem::replace(&mut run, extent.clone()));
            }
            run.end = extent.end;
        }
        store.discard(run);
    }
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| *page == [0; 4096][..page.len()])
}

#[test]
fn a_region_keeps_its_bytes_however_its_chunks_move() {
    let (folder, size) = (std::env::current_exe().unwrap().with_file_name(""), sys::page_size());
    let store = Store::new(&[&folder], 0);
    for seed in 0..20 {
        let (mut random, mut expected) = (fastrand::Rng::with_seed(seed), vec![0u8; 8 * size]);
        let mut region = Region::new(Pages::new(expected.len(), CLOSED).unwrap(), size, true).unwrap();
        for _ in 0..400 {
            let offset = random.usize(..expected.len() / 512) * 512;
            let address = region.range().start + offset;
            let (state, value) = (region.chunk_at(address).1.state, random.u8(..3));
            match (state, random.bool()) {
                (State::Out, _) | (State::Clean, true) => region.open(address, &store).unwrap(),
                // SAFETY: the byte is in the region, and its chunk is open for writing.
                (State::Dirty, true) => unsafe { (*(address as *mut u8), expected[offset]) = (value, value) },
                _ => region.evict(address, &store, &mut vec![0; size]).unwrap(),
            }
            let (range, chunk) = region.chunk_at(address);
            if chunk.state != State::Out {
                // SAFETY: the chunk is open.
                let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, size) };
                assert!(*bytes == expected[offset / size * size..][..size], "seed {seed}");
            }
        }
        region.discard(&store);
    }
}

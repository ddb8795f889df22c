//! The memory for the copy of a run of mappings. Each window of it is in memory, or at the same offset of a file.

use super::{pager, write_parts};
use crate::sys;
use heapstats_inspect::Bytes;
use memmap2::{MmapMut, MmapOptions};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

/// The bytes of a room that go into its file together.
pub const WINDOW: usize = 4 << 20;

/// A room that is being filled. It starts as zeros, which take no memory.
pub struct Room {
    /// The windows that are in memory are written here.
    pub bytes: MmapMut,
    /// The others are written here.
    pub file: Option<File>,
}

/// A room that has been filled, and whose windows the pager may move.
pub(super) struct Movable {
    start: usize,
    length: usize,
    file: Option<File>,
    /// For each window in memory, the offsets that have been written to.
    in_memory: Vec<Vec<Range<usize>>>,
    bytes_in_memory: usize,
    /// The offsets that the file is mapped at.
    in_file: Vec<Range<usize>>,
}

/// Owns a filled room's mapping, and takes it from the pager before it is unmapped.
struct Filled(MmapMut);

impl AsRef<[u8]> for Filled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        pager().rooms.remove(&self.0.as_ptr().addr());
    }
}

impl Room {
    /// A room of at least `length` bytes.
    pub fn new(length: usize) -> io::Result<Self> {
        let bytes = MmapOptions::new().len(length.next_multiple_of(sys::page_size())).no_reserve_swap().map_anon()?;
        Ok(Self { bytes, file: None })
    }

    /// Gives the room its file in `folder`, unless it has one.
    pub fn open_file(&mut self, folder: &Path) -> io::Result<()> {
        open_in(&mut self.file, folder, self.bytes.len())
    }

    /// The room's bytes, which no longer change. It gets the written offsets of each window, in memory and in the file.
    pub fn finish(self, in_memory: Vec<Vec<Range<usize>>>, in_file: &[Vec<Range<usize>>]) -> io::Result<Bytes> {
        let (start, length) = (self.bytes.as_ptr().expose_provenance(), self.bytes.len());
        let bytes_in_memory = in_memory.iter().flatten().map(Range::len).sum();
        let mut room = Movable { start, length, file: self.file, in_memory, bytes_in_memory, in_file: Vec::new() };
        in_file.iter().try_for_each(|parts| room.map_file(parts[0].start))?;
        pager().rooms.insert(start, room);
        Ok(Bytes::from_owner(Filled(self.bytes)))
    }
}

fn open_in(file: &mut Option<File>, folder: &Path, length: usize) -> io::Result<()> {
    if file.is_none() {
        let new = tempfile::tempfile_in(folder)?;
        new.set_len(length as u64)?;
        *file = Some(new);
    }
    Ok(())
}

impl Movable {
    /// The written bytes that are still in memory.
    pub fn bytes(&self) -> u64 {
        self.bytes_in_memory as u64
    }

    /// Moves one window into the file, which is made in `folder` if need be. If that fails, no more are tried.
    pub fn move_window(&mut self, folder: &Path) -> io::Result<()> {
        let Some(parts) = self.in_memory.pop() else { return Ok(()) };
        self.bytes_in_memory -= parts.iter().map(Range::len).sum::<usize>();
        let moved = open_in(&mut self.file, folder, self.length).and_then(|()| {
            // SAFETY: the room is mapped for as long as the pager has it, and nobody writes to it any more.
            self.file.iter().try_for_each(|file| unsafe { write_parts(file, self.start, &parts) })?;
            self.map_file(parts[0].start)
        });
        moved.inspect_err(|_| (self.in_memory, self.bytes_in_memory) = Default::default())
    }

    /// Puts the file in the place of the window that has `offset`.
    fn map_file(&mut self, offset: usize) -> io::Result<()> {
        let first = offset / WINDOW * WINDOW;
        let (window, descriptor) =
            (first..self.length.min(first + WINDOW), self.file.as_ref().map_or(-1, File::as_raw_fd));
        let (address, flags) = ((self.start + first) as *mut u8, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the window is in the room, and the file has no name and the same bytes. So a reader sees no change.
        let mapped =
            unsafe { libc::mmap(address.cast(), window.len(), libc::PROT_READ, flags, descriptor, first as i64) };
        sys::check(mapped as i64)?;
        match self.in_file.last_mut() {
            Some(last) if last.start == window.end => last.start = window.start,
            Some(last) if last.end == window.start => last.end = window.end,
            _ => self.in_file.push(window),
        }
        Ok(())
    }

    /// Takes the file's pages out of this process's resident memory. They come back when they are read.
    pub fn unmap_file(&self) {
        for offsets in &self.in_file {
            // SAFETY: these are shared mappings of the file, so their bytes stay as they are.
            unsafe { libc::madvise((self.start + offsets.start) as *mut _, offsets.len(), libc::MADV_DONTNEED) };
        }
    }
}

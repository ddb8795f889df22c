//! Keeps this process's resident memory under a limit, by putting large things in files that have no name.
//!
//! There are two kinds. A `room` has a part of the program's copy, and moves into a file piece by piece, at the same
//! address. A large array comes from the `allocator`, and is in a file from the start if the others leave no memory for
//! it. The kernel can drop a file's pages whenever it needs them; a thread here unmaps them when they add up.

mod allocator;
mod room;

pub use allocator::Allocator;
pub use room::{Room, WINDOW};

use crate::{procfs, sys};
use memmap2::{MmapMut, UncheckedAdvice};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How often the resident memory is looked at.
const INTERVAL: Duration = Duration::from_millis(1);
/// Once so many times the soft limit has been unmapped, the heap is being read at random. Only a strict limit is worth that.
const MOST_ROUNDS: u64 = 12;
/// The most bytes of one write to a file.
const PIECE: usize = 64 << 10;
/// What is taken to be in small allocations, as long as nothing says more.
const SMALL_THINGS: u64 = 8 << 20;

/// How much memory this process may have.
pub struct Limits {
    /// The resident bytes that files keep it under.
    pub soft: u64,
    /// The anonymous bytes past which it gives up.
    pub hard: u64,
    /// Whether the user has set the soft limit. It is then kept however slow that is, and by mapped debug info too.
    pub is_strict: bool,
    /// The folder for the files, if there is one.
    pub spill: Option<PathBuf>,
    /// What to say when it gives up.
    pub excess: String,
}

impl Limits {
    /// What can be added between two looks at the resident memory.
    fn slack(&self) -> u64 {
        (self.soft / 6).min(96 << 20)
    }

    /// The most of the copy that may be in memory while nothing else is.
    pub(super) fn for_copy(&self) -> u64 {
        if self.spill.is_some() {
            self.soft.saturating_sub(resident().iter().sum::<u64>() + 2 * SMALL_THINGS)
        } else {
            u64::MAX
        }
    }
}

/// What is being kept under the limits. No large allocation is made while this is locked.
struct Pager {
    limits: Option<Limits>,
    rooms: BTreeMap<usize, room::Movable>,
    /// By address.
    arrays: BTreeMap<usize, Array>,
    /// The resident bytes of files that were left when pages were last unmapped.
    unmappable: u64,
    /// The bytes that have been unmapped in all.
    unmapped: u64,
}

/// A large allocation.
struct Array {
    bytes: MmapMut,
    file: Option<File>,
}

static PAGER: Mutex<Pager> =
    Mutex::new(Pager { limits: None, rooms: BTreeMap::new(), arrays: BTreeMap::new(), unmappable: 0, unmapped: 0 });

fn pager() -> MutexGuard<'static, Pager> {
    PAGER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps to `limits` from now on. Past the hard one, this process says why and exits, which lets any other go on.
pub(super) fn start(limits: Limits) {
    if pager().limits.replace(limits).is_none() {
        allocator::activate();
        let watch = || {
            loop {
                std::thread::sleep(INTERVAL);
                while pager().relieve(0) {}
            }
        };
        // Without the thread, large allocations still make room for themselves.
        let _ = std::thread::Builder::new().stack_size(256 << 10).spawn(watch);
    }
}

/// The resident bytes of this process: the anonymous ones, and those of files.
fn resident() -> [u64; 2] {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let mut bytes = pages.split(' ').skip(1).map(|count| count.parse().unwrap_or(0u64) * sys::page_size() as u64);
    let (all, of_files) = (bytes.next().unwrap_or(0), bytes.next().unwrap_or(0));
    [all.saturating_sub(of_files), of_files]
}

impl Pager {
    /// The bytes of the arrays that are not in files. Their pages may not have been touched yet.
    fn arrays_in_memory(&self) -> u64 {
        self.arrays.values().filter(|array| array.file.is_none()).map(|array| array.bytes.len() as u64).sum()
    }

    /// Takes one step towards having room for `more` bytes. Returns whether another may help.
    fn relieve(&mut self, more: u64) -> bool {
        let Some(limits) = &self.limits else { return false };
        let ([anonymous, of_files], slack) = (resident(), limits.slack());
        if anonymous + of_files + slack > limits.soft && of_files > self.unmappable + slack / 2 {
            self.unmap_files();
            self.unmappable = resident()[1];
            self.unmapped += of_files.saturating_sub(self.unmappable);
        }
        if let Some(limits) = self.limits.as_mut().filter(|it| !it.is_strict && self.unmapped / MOST_ROUNDS > it.soft) {
            limits.soft = limits.hard;
        }
        let Some(limits) = &self.limits else { return false };
        let promised = self.rooms.values().map(room::Movable::bytes).sum::<u64>() + self.arrays_in_memory();
        let is_over = anonymous.max(promised + SMALL_THINGS) + more + 2 * slack > limits.soft;
        if let Some(folder) = limits.spill.as_ref().filter(|_| is_over)
            && let Some(room) = self.rooms.values_mut().find(|room| room.bytes() > 0)
            && room.move_window(folder).is_ok()
        {
            return true;
        }
        if anonymous > limits.hard {
            eprintln!("heapstats: {}", limits.excess);
            sys::exit(2);
        }
        false
    }

    fn unmap_files(&self) {
        self.rooms.values().for_each(room::Movable::unmap_file);
        for array in self.arrays.values().filter(|array| array.file.is_some()) {
            // SAFETY: the mapping is a shared one of a file, so its bytes stay as they are.
            let _ = unsafe { array.bytes.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
        let is_still_over = |limits: &&Limits| resident().iter().sum::<u64>() + limits.slack() > limits.soft;
        if let Some(limits) = self.limits.as_ref().filter(|limits| limits.is_strict).filter(is_still_over) {
            let mappings = procfs::mappings_without_details("self").unwrap_or_default();
            let is_data = |it: &&heapstats_inspect::Mapping| it.is_file() && !it.writable && !it.executable;
            for mapping in mappings.iter().filter(is_data).filter(|it| it.end - it.start > limits.slack()) {
                // Unlike the advice above, this changes no byte of whatever may be mapped there by now.
                sys::advise(mapping.start as *mut u8, (mapping.end - mapping.start) as usize, libc::MADV_PAGEOUT);
            }
        }
    }
}

/// Writes `bytes` at `offset` of `file`.
///
/// The kernel caches a file in pieces as large as the writes, and maps a whole piece when one byte of it is read.
pub(super) fn write_in_pieces(file: &File, bytes: &[u8], offset: usize) -> io::Result<()> {
    (offset..)
        .step_by(PIECE)
        .zip(bytes.chunks(PIECE))
        .try_for_each(|(offset, piece)| file.write_all_at(piece, offset as u64))
}

/// Fills some `offsets` of a `file` with zeros. That takes their disk space, for lack of which a mapping gives a `SIGBUS`.
fn reserve(file: &File, offsets: Range<usize>) -> io::Result<()> {
    let zeros = vec![0; PIECE];
    offsets
        .clone()
        .step_by(PIECE)
        .try_for_each(|offset| write_in_pieces(file, &zeros[..PIECE.min(offsets.end - offset)], offset))
}

/// Writes the `parts` of the memory that starts at `start` to the same offsets of `file`.
///
/// # Safety
/// The parts must be readable, and must not change meanwhile.
unsafe fn write_parts(file: &File, start: usize, parts: &[Range<usize>]) -> io::Result<()> {
    parts.iter().try_for_each(|part| {
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts((start + part.start) as *const u8, part.len()) };
        write_in_pieces(file, bytes, part.start)
    })
}

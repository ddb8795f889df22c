//! `malloc_state`, known by its array of bins: an empty bin points at itself.

use super::layout::{FLAGS, HEADER, LEAST_CHUNK};
use crate::allocators::Part;
use crate::process::{Address, Module, Process};
use heapstats_format::facts::Note;
use rustc_hash::FxHashSet;
use std::ops::Range;

const BINS: u64 = 127;
/// From the first bin, past the others and their bitmap.
const NEXT: u64 = BINS * 16 + 16;
const SYSTEM_BYTES: u64 = NEXT + 24;
const END: u64 = NEXT + 40;
/// What comes before the bins: from 2.27 on, before that, and without fast bins.
const LEADS: [u64; 3] = [112, 104, 24];
const FAST_BINS: u64 = 10;
const MOST_ARENAS: usize = 1 << 16;
/// A thread that is inside malloc has at most so many chunks in its hands.
const IN_FLIGHT: usize = 3;

/// Where one `malloc_state` is.
#[derive(Clone, Copy)]
pub struct Arena {
    pub start: Address,
    bins: Address,
    pub is_main: bool,
}

impl Arena {
    /// The arenas whose ring starts in the data of `home`, the main one first. There are none if malloc has never run.
    pub fn find_all(process: &Process, home: &Module) -> Vec<Self> {
        let mut rings = Vec::new();
        for range in &home.writable {
            process.memory.for_each_word(range.clone(), |address, word| {
                // The last bin is never used, and the bitmap follows it.
                let is_empty = |bin: Address| [0, 8].iter().all(|link| process.word(bin + link) == bin - HEADER);
                if word == address.wrapping_sub(HEADER) && is_empty(address) && !is_empty(address + 16) {
                    let bins = address.wrapping_sub((BINS - 1) * 16);
                    rings.extend(LEADS.iter().find_map(|&lead| Self::ring(process, bins, lead)));
                }
            });
        }
        rings.pop().unwrap_or_default()
    }

    /// The arenas that follow the one whose bins are at `bins`, if their list comes back to it.
    fn ring(process: &Process, bins: Address, lead: u64) -> Option<Vec<Self>> {
        let mut arenas = vec![Self { start: bins.checked_sub(lead)?, bins, is_main: true }];
        while arenas.len() < MOST_ARENAS {
            let start = process
                .memory
                .word(arenas[arenas.len() - 1].bins + NEXT)
                .filter(|&next| next != 0 && next < 1 << 56)?;
            if start == arenas[0].start {
                return Some(arenas);
            }
            arenas.push(Self { start, bins: start + lead, is_main: false });
        }
        None
    }

    pub fn range(&self) -> Range<Address> {
        self.start..self.bins + END
    }

    /// The chunk at the end of the newest heap, unless there is no heap yet.
    pub fn top(&self, process: &Process) -> Option<Range<Address>> {
        let top = process.word(self.bins - HEADER);
        let end = top.checked_add(process.word(top.wrapping_add(8)) & !FLAGS)?;
        (top != self.bins - HEADER).then_some(top..end)
    }

    /// The bytes that the arena has taken from the system.
    pub fn system_bytes(&self, process: &Process) -> u64 {
        process.word(self.bins + SYSTEM_BYTES)
    }

    /// Whether the arena has got all its memory by moving the break.
    pub fn is_contiguous(&self, process: &Process) -> bool {
        process.word(self.start) >> 32 & 2 == 0
    }

    /// The first chunk of each fast bin.
    pub fn fast_bins(&self, process: &Process) -> Vec<Address> {
        let first = self.bins - HEADER - 8 * FAST_BINS;
        (0..FAST_BINS).filter(|_| first > self.start).map(|index| process.word(first + 8 * index)).collect()
    }

    /// The blocks in the bins, checked against the chunks that the headers call `unused`.
    pub fn binned(&self, process: &Process, unused: Vec<Address>, part: &mut Part) -> Vec<Address> {
        let mut binned = FxHashSet::default();
        // Chunks that could not be read are in the bins too.
        let skipped: u64 = part.skipped.iter().map(|hole| (hole.end - hole.start) / LEAST_CHUNK + 1).sum();
        let longest = unused.len() + IN_FLIGHT + skipped.min(1 << 20) as usize;
        for bin in (0..BINS).map(|index| self.bins + 16 * index - HEADER) {
            // Both ways, so that one link that is being changed hides nothing.
            for link in [16, 24] {
                let (mut previous, mut steps) = (bin, 0..longest);
                while let Some(chunk) =
                    process.memory.word(previous + link).filter(|&chunk| chunk != bin && chunk % 16 == 0)
                    && process.word(chunk.wrapping_add(40 - link)) == previous
                    && steps.next().is_some()
                {
                    binned.insert(chunk);
                    previous = chunk;
                }
            }
        }
        let mut strays =
            unused.iter().filter(|chunk| !binned.remove(chunk)).collect::<Vec<_>>().into_iter().chain(&binned);
        if let Some(&address) = strays.nth(IN_FLIGHT).filter(|_| part.faults.is_empty() && part.skipped.is_empty()) {
            part.faults.push(Note::InconsistentFreeLists { address });
        }
        binned.into_iter().map(|chunk| chunk + HEADER).collect()
    }
}

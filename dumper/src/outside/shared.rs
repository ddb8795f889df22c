//! A copy of the shared memory of another process. Others may write to that at any time, so it is read after the pause.

use super::copy::Copied;
use crate::procfs::{Pagemap, ProcessMemory};
use crate::sys;
use heapstats_inspect::{Bytes, Mapping, Ranges};
use memmap2::MmapOptions;
use std::io;

/// Of a mapping with more bytes in use than this, such as a database's cache, only the pages with a pointer are kept.
const LARGEST_WHOLE: u64 = 64 << 20;
const PIECE: u64 = 1 << 20;

/// Adds the pages that process `pid` has touched of each shared one of its `mappings`. Reading others would allocate them.
pub fn add_to(copied: &mut Copied, pid: i32, mappings: &[Mapping]) -> io::Result<()> {
    let (memory, pagemap) = (ProcessMemory::open(pid), Pagemap::open(&pid.to_string()));
    let changeable = || mappings.iter().filter(|mapping| mapping.may_hold_pointers());
    let targets: Ranges = changeable().map(Mapping::range).collect();
    let bounds =
        changeable().next().map_or(0, |first| first.start)..changeable().next_back().map_or(0, |last| last.end);
    let has_pointer = |page: &[u8]| {
        let mut words = page.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        words.any(|word| bounds.contains(&word) && targets.contains(word))
    };
    for mapping in changeable().filter(|mapping| mapping.shared) {
        let Some(touched) = pagemap.as_ref().and_then(|pagemap| pagemap.written(mapping)) else {
            copied.unreadable.push(mapping.range());
            continue;
        };
        let Some(last) = touched.iter().last() else { continue };
        let mut room = MmapOptions::new().len((last.end - mapping.start) as usize).no_reserve_swap().map_anon()?;
        let (mut buffer, mut kept) = (vec![0; PIECE.min(touched.bytes()) as usize], Ranges::default());
        let is_kept_whole = touched.bytes() <= LARGEST_WHOLE;
        for run in touched.iter() {
            for start in run.clone().step_by(PIECE as usize) {
                let piece = &mut buffer[..PIECE.min(run.end - start) as usize];
                piece.fill(0);
                copied.unreadable.extend(memory.read(start, piece));
                let pages = (start..).step_by(sys::page_size()).zip(piece.chunks(sys::page_size()));
                for (address, page) in pages.filter(|(_, page)| is_kept_whole || has_pointer(page)) {
                    room[(address - mapping.start) as usize..][..page.len()].copy_from_slice(page);
                    kept.insert(address..address + page.len() as u64);
                }
            }
        }
        copied.blank.extend(kept.gaps_in(mapping.range()));
        copied.regions.push((mapping.start, Bytes::from_owner(room)));
    }
    Ok(())
}

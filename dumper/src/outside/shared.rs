//! A copy of the shared memory of another process. Others may write to that at any time, so it is read after the pause.

use super::copy::{Copied, Copy, Span};
use crate::procfs::{Pagemap, ProcessMemory};
use crate::sys;
use heapstats_inspect::{Mapping, Ranges};
use std::io;

/// Of a mapping with more bytes in use than this, such as a database's cache, only the pages with a pointer are kept.
const LARGEST_WHOLE: u64 = 64 << 20;
const PIECE: u64 = 256 << 10;

/// Has `copy` add the pages that process `pid` has touched of each shared one of its `mappings`.
///
/// Reading others would allocate them.
pub fn add_to(copied: &mut Copied, mut copy: Copy, pid: i32, mappings: &[Mapping]) -> io::Result<()> {
    let (memory, pagemap) = (ProcessMemory::open(pid), Pagemap::open(&pid.to_string()));
    let changeable = || mappings.iter().filter(|mapping| mapping.may_hold_pointers());
    let targets: Ranges = changeable().map(Mapping::range).collect();
    let bounds =
        changeable().next().map_or(0, |first| first.start)..changeable().next_back().map_or(0, |last| last.end);
    let has_pointer = |page: &[u8]| {
        let mut words = page.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        words.any(|word| bounds.contains(&word) && targets.contains(word))
    };
    let mut spans = Vec::new();
    for mapping in changeable().filter(|mapping| mapping.shared) {
        let Some(mut wanted) = pagemap.as_ref().and_then(|pagemap| pagemap.written(mapping)) else {
            copied.unreadable.push(mapping.range());
            continue;
        };
        let Some(last) = wanted.iter().last() else { continue };
        if wanted.bytes() > LARGEST_WHOLE {
            let (mut buffer, touched) = (vec![0; PIECE as usize], std::mem::take(&mut wanted));
            for (start, end) in
                touched.iter().flat_map(|run| run.clone().step_by(PIECE as usize).map(move |at| (at, run.end)))
            {
                let piece = &mut buffer[..PIECE.min(end - start) as usize];
                piece.fill(0);
                copied.unreadable.extend(memory.read(start, piece));
                let pages = (start..).step_by(sys::page_size()).zip(piece.chunks(sys::page_size()));
                pages
                    .filter(|(_, page)| has_pointer(page))
                    .for_each(|(at, page)| wanted.insert(at..at + page.len() as u64));
            }
        }
        copied.blank.extend(Some(last.end..mapping.end).filter(|rest| !rest.is_empty()));
        spans.push(Span { range: mapping.start..last.end, wanted });
    }
    copy.fill_spans(pid, mappings, spans, &|| Ok(())).map(|()| copy.add_to(copied))
}

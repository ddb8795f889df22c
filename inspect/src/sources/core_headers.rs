//! Checks a core's program headers against each other and against its notes.
//!
//! A core has no checksum, and a damaged header would make memory vanish without a trace. But the headers say most
//! things twice, because the segments follow each other in the file and in the address space.

use crate::process::{Address, Mapping};
use object::LittleEndian as LE;
use object::elf::{self, ProgramHeader64};
use object::read::elf::ProgramHeader;

/// The smallest page, to which every segment is aligned.
const PAGE: u64 = 4096;
/// The largest page. Of a module, the kernel may write only the first.
const LARGEST_PAGE: u64 = 64 << 10;
/// The type of a segment that has the tags of aarch64's memory.
const PT_AARCH64_MEMTAG_MTE: u32 = elf::PT_LOPROC + 2;

/// Whether `segments` agree with each other, with the mapped `files`, and with the address of a byte `on_first_stack`.
pub fn are_consistent(segments: &[ProgramHeader64<LE>], files: &[Mapping], on_first_stack: Option<Address>) -> bool {
    let is_known = |it: &ProgramHeader64<LE>| {
        matches!(it.p_type(LE), elf::PT_LOAD | elf::PT_NOTE | PT_AARCH64_MEMTAG_MTE) || it.p_filesz(LE) == 0
    };
    let loads = Vec::from_iter(segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD));
    let addresses = |it: &ProgramHeader64<LE>| it.p_vaddr(LE)..it.p_vaddr(LE).saturating_add(it.p_memsz(LE));
    // Linux 6.12 writes the smallest segments first, and later versions do on request.
    let is_in_order = loads.is_sorted_by_key(|it| it.p_vaddr(LE)) || loads.is_sorted_by_key(|it| it.p_filesz(LE));
    let (mut taken, mut files) = (Vec::from_iter(loads.iter().map(|it| addresses(it))), Vec::from_iter(files));
    taken.sort_by_key(|range| range.start);
    files.sort_by_key(|file| file.start);
    let is_sound = |segment: &&ProgramHeader64<LE>| {
        let (range, size, stored) = (addresses(segment), segment.p_memsz(LE), segment.p_filesz(LE));
        // The mapped file that the segment overlaps, if there is one, starts where it does.
        let file = files.get(files.partition_point(|file| file.end <= range.start)).filter(|it| it.start < range.end);
        (range.start | size).is_multiple_of(PAGE)
            && (stored == 0 || stored == size || stored < size && stored <= LARGEST_PAGE && file.is_some())
            && file.is_none_or(|file| file.start == range.start)
    };
    let stored = Vec::from_iter(loads.iter().map(|segment| segment.file_range(LE)).filter(|&(_, size)| size > 0));
    let follows = |pair: &[(u64, u64)]| pair[1].0.checked_sub(pair[0].0 + pair[0].1).is_some_and(|gap| gap < PAGE);
    segments.iter().all(is_known)
        && loads.iter().all(is_sound)
        && is_in_order
        && taken.is_sorted_by(|earlier, later| earlier.end <= later.start)
        && stored.windows(2).all(follows)
        && on_first_stack.is_none_or(|address| taken.iter().any(|range| range.contains(&address)))
}

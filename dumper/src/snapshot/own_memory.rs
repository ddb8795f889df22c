//! The program's memory, as the worker sees it.
//!
//! A fork has most of it in place. The exceptions are the pages that the program may not read, which the worker opens up
//! in its own copy, and the mappings that a fork leaves out or wipes, which it reads from the running program.

use super::{faults, sandbox};
use crate::pager;
use crate::procfs::{self, Pagemap, ProcessMemory};
use crate::sys::{self, syscall};
use heapstats_inspect::{Address, Bytes, Mapping, Memory, PageRun, Ranges, Snapshot};
use std::fs::File;
use std::io;
use std::ops::Range;

/// In a smaller mapping, reading the untouched pages is quicker than asking which they are.
const LEAST_SPARSE: u64 = 1 << 20;
/// The most bytes that are read from the running program. More would double a large part of its memory.
const MOST_UNFORKED: u64 = 256 << 20;

/// A snapshot with the memory and the mappings of the program `pid`, of which this process is a fork.
///
/// `program_memory` is the program's `mem` file, if that could be opened.
pub fn snapshot(pid: i32, program_memory: Option<File>) -> io::Result<Snapshot> {
    // Only the worker's own arena has this flag here, since a fork gets none of the program's that have it.
    let mut mappings = procfs::mappings("self")?;
    mappings.retain(|mapping| !mapping.has_flag("dc"));
    let wiped: Vec<_> = mappings.extract_if(.., |mapping| is_wiped(mapping)).collect();
    // Before this process reads anything, which would add to its own pages.
    let mut pages = measure(pid, &mut mappings);
    let mut parts = Parts::default();
    let unforked = unforked_mappings(pid, &mappings);
    match &unforked {
        Some(unforked) => parts.copy_from_program(pid, program_memory, unforked),
        None => parts.unreadable.extend(wiped.iter().map(Mapping::range)),
    }
    parts.add_in_place(pid, &mappings);

    let memory = Memory::new(parts.regions, parts.blank.into_iter().collect());
    let mut snapshot = Snapshot::new(crate::arch::NATIVE, memory);
    snapshot.may_lack_mappings = unforked.is_none();
    let pagemap =
        unforked.as_ref().filter(|unforked| !unforked.is_empty()).and_then(|_| Pagemap::open(&pid.to_string()));
    for mapping in unforked.iter().flatten() {
        pages.extend(pagemap.iter().flat_map(|pagemap| pagemap.pages(mapping, true)));
    }
    pages.sort_by_key(|run| run.range.start);
    snapshot.pages = pages;
    mappings.extend(unforked.unwrap_or(wiped));
    mappings.sort_by_key(|mapping| mapping.start);
    (snapshot.mappings, snapshot.unreadable) = (mappings, parts.unreadable);
    snapshot.page_size = sys::page_size() as u64;
    Ok(snapshot)
}

/// Corrects the counts of the `inherited` mappings to those of the program `pid`, and returns their pages in use.
///
/// A fork has the program's anonymous pages as they were. Its page tables start empty for files and shared memory.
fn measure(pid: i32, inherited: &mut [Mapping]) -> Vec<PageRun> {
    let process = pid.to_string();
    let (originals, mut pages) = (procfs::mappings(&process).unwrap_or_default(), Vec::new());
    let (own_pagemap, program_pagemap) = (Pagemap::open("self"), Pagemap::open(&process));
    for mapping in inherited {
        let original = originals.binary_search_by_key(&mapping.start, |original| original.start).ok();
        let original = original.map(|position| &originals[position]).filter(|original| original.end == mapping.end);
        let pagemap = match original {
            Some(original) if !mapping.is_anonymous() || mapping.is_device() => {
                (mapping.rss, mapping.pss, mapping.swap) = (original.rss, original.pss, original.swap);
                &program_pagemap
            }
            _ => {
                mapping.pss = without_the_fork(mapping.rss, mapping.pss);
                &own_pagemap
            }
        };
        pages.extend(pagemap.iter().flat_map(|pagemap| pagemap.pages(mapping, false)));
    }
    pages
}

/// What the `pss` of pages with that `rss` would be if one process fewer had each. It takes them to be shared evenly.
fn without_the_fork(rss: u64, pss: u64) -> u64 {
    // The kernel rounds down to kibibytes.
    if 2 * pss + 2048 >= rss { rss } else { (u128::from(rss) * u128::from(pss) / u128::from(rss - pss)) as u64 }
}

/// Whether a fork gets zeros in place of `mapping`. The kernel may do that to a droppable one at any time.
fn is_wiped(mapping: &Mapping) -> bool {
    mapping.has_flag("wf") && !mapping.has_flag("dp")
}

/// The mappings of the program that this fork has not `inherited`, unless the program does not show them.
fn unforked_mappings(pid: i32, inherited: &[Mapping]) -> Option<Vec<Mapping>> {
    let (process, inherited) = (pid.to_string(), Ranges::from_iter(inherited.iter().map(Mapping::range)));
    let is_new = |mapping: &Mapping| !inherited.overlaps(mapping.range());
    // The flags are only in `smaps`, which has the kernel walk all of the program's page tables.
    let listed = procfs::mappings_without_details(&process).ok().filter(|listed| !listed.is_empty())?;
    let mut mappings = if listed.iter().any(is_new) { procfs::mappings(&process).ok()? } else { Vec::new() };
    mappings.retain(|mapping| is_new(mapping) && (mapping.has_flag("dc") || is_wiped(mapping)));
    Some(mappings)
}

/// What a [`Memory`] is made of.
#[derive(Default)]
struct Parts {
    regions: Vec<(Address, Bytes)>,
    blank: Vec<Range<Address>>,
    unreadable: Vec<Range<Address>>,
}

impl Parts {
    /// Copies the `unforked` mappings from the program, which has been running again since the fork.
    fn copy_from_program(&mut self, pid: i32, file: Option<File>, unforked: &[Mapping]) {
        let (memory, pagemap) = (ProcessMemory { pid: None, file }, Pagemap::open(&pid.to_string()));
        let mut allowance = MOST_UNFORKED.min(pager::budget() / 2);
        for mapping in unforked.iter().filter(|mapping| mapping.may_hold_pointers()) {
            let written = pagemap.as_ref().and_then(|pagemap| pagemap.written(mapping));
            let written = written.unwrap_or_else(|| Ranges::from_iter([mapping.range()]));
            let room =
                memmap2::MmapOptions::new().len((mapping.end - mapping.start) as usize).no_reserve_swap().map_anon();
            let (Ok(mut room), Some(left)) = (room, allowance.checked_sub(written.bytes())) else {
                self.unreadable.extend(written.iter());
                continue;
            };
            allowance = left;
            let offsets =
                |part: &Range<Address>| (part.start - mapping.start) as usize..(part.end - mapping.start) as usize;
            let lost: Ranges =
                written.iter().flat_map(|part| memory.read(part.start, &mut room[offsets(&part)])).collect();
            let room = Bytes::from_owner(room);
            self.regions
                .extend(lost.gaps_in(mapping.range()).iter().map(|part| (part.start, room.slice(offsets(part)))));
            self.blank.extend(written.gaps_in(mapping.range()));
            self.unreadable.extend(lost.iter());
        }
    }

    /// Adds the `inherited` mappings where they are.
    fn add_in_place(&mut self, pid: i32, inherited: &[Mapping]) {
        let (own_pages, mut program_pages) = (Pagemap::open("self"), None);
        let modules: Ranges = procfs::module_mappings(inherited).map(Mapping::range).collect();
        let mut readable = Ranges::default();
        for mapping in inherited.iter().filter(|mapping| !mapping.is_device() && mapping.start != 0) {
            let own_written = || own_pages.as_ref()?.written(mapping);
            if !mapping.readable && (mapping.resident == 0 || !make_readable(mapping)) {
                let written = own_written().unwrap_or_else(|| Ranges::from_iter([mapping.range()]));
                self.unreadable.extend(written.iter().filter(|_| mapping.resident > 0));
                continue;
            }
            readable.insert(mapping.range());
            let written = if mapping.shared && mapping.may_hold_pointers() {
                // A fork's page tables start empty for shared memory, and reading an untouched page would allocate it.
                let pagemap = program_pages.get_or_insert_with(|| Pagemap::open(&pid.to_string()));
                let touched =
                    pagemap.as_ref().and_then(|pagemap| pagemap.written(mapping)).or_else(|| in_memory(mapping));
                self.unreadable.extend(touched.is_none().then(|| mapping.range()));
                Some(touched.unwrap_or_default())
            } else if mapping.shared || modules.contains(mapping.start) || mapping.end - mapping.start < LEAST_SPARSE {
                None
            } else {
                own_written()
            };
            self.blank.extend(written.iter().flat_map(|written| written.gaps_in(mapping.range())));
        }
        faults::tolerate(readable.iter().collect());
        self.regions.extend(readable.iter().map(|range| {
            // SAFETY: the range stays mapped, and what faults reads as zeros. The few bytes that this process still
            // writes, in its workspace and its own statics, are left out of the scan; every other read is checked.
            let bytes =
                unsafe { std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize) };
            (range.start, Bytes::from_static(bytes))
        }));
    }
}

/// Lets this process read its own copy of a private `mapping`. Returns whether that worked.
fn make_readable(mapping: &Mapping) -> bool {
    // SAFETY: only adds a permission, and only in the fork.
    unsafe { syscall!(SYS_mprotect, mapping.start, mapping.end - mapping.start, libc::PROT_READ) }.is_ok()
}

/// The pages of a shared `mapping` that are in memory, for a program whose page tables may not be read.
fn in_memory(mapping: &Mapping) -> Option<Ranges> {
    // Common filters do not list the call.
    if sandbox::may_have_unknown_filter() {
        return None;
    }
    let (page, length) = (sys::page_size(), mapping.end - mapping.start);
    let mut flags = vec![0u8; length as usize / page];
    // SAFETY: the kernel writes one byte for each page.
    unsafe { syscall!(SYS_mincore, mapping.start, length, flags.as_mut_ptr()) }.ok()?;
    let pages = mapping.range().step_by(page).zip(flags).filter(|(_, flag)| flag & 1 != 0);
    Some(pages.map(|(start, _)| start..start + page as u64).collect())
}

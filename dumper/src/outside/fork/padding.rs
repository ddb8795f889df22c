//! Finds memory of a program that can be run and never is: the rest of the last page of a module's code.

use crate::procfs::{self, ProcessMemory};
use crate::sys;
use heapstats_inspect::{Address, Mapping};
use object::NativeEndian;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use std::io;

/// The most bytes that are put there.
pub const LENGTH: u64 = 256;
/// Where the signal mask is in the padding, and where the instructions start.
pub const MASK: u64 = 16;
const CODE: u64 = 24;

/// The address of the system call in the padding at `padding`.
pub fn entry(padding: Address) -> Address {
    padding + CODE
}

/// The address of the padding of each module of process `pid` that has enough.
pub fn find(pid: i32) -> io::Result<Vec<Address>> {
    let (mappings, memory) = (procfs::mappings_without_details(&pid.to_string())?, ProcessMemory::open(pid));
    let vdso = mappings.iter().filter(|mapping| mapping.path.as_os_str() == "[vdso]");
    let firsts = procfs::module_mappings(&mappings).chain(vdso).filter(|first| first.offset == 0 && first.readable);
    let in_module = |first: &Mapping| {
        let address = after_code(first.start, &memory)?;
        let mapping = mappings.iter().find(|mapping| mapping.range().contains(&address))?;
        (mapping.executable && !mapping.shared && mapping.path == first.path).then_some(address)
    };
    Ok(firsts.filter_map(in_module).collect())
}

/// The end of the page in which the code ends, of the module whose headers are at `start`, if no segment reaches it.
fn after_code(start: Address, memory: &ProcessMemory) -> Option<Address> {
    let (page, mut bytes) = (sys::page_size() as u64, vec![0; 4096]);
    memory.read(start, &mut bytes);
    let segments = FileHeader64::<NativeEndian>::parse(&*bytes).ok()?.program_headers(NativeEndian, &*bytes).ok()?;
    let loads = segments.iter().filter(|segment| segment.p_type(NativeEndian) == PT_LOAD).map(|segment| {
        let address = segment.p_vaddr(NativeEndian);
        (address..address.saturating_add(segment.p_memsz(NativeEndian)), segment.p_flags(NativeEndian) & PF_X != 0)
    });
    let (lowest, (code, _)) = (loads.clone().next()?.0.start / page * page, loads.clone().find(|&(_, runs)| runs)?);
    let address = code.end.checked_next_multiple_of(page)?.checked_sub(LENGTH)?;
    let is_unused = loads.clone().all(|(segment, _)| segment.end <= address || segment.start >= address + LENGTH);
    is_unused.then_some(start.checked_add(address.checked_sub(lowest)?)?)
}

//! Finds memory of a program that can be run and never is: the rest of the last page of a module's code.

use crate::procfs::{self, ProcessMemory};
use crate::sys;
use heapstats_inspect::{Address, Mapping};
use object::NativeEndian;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use std::io;

/// The most bytes that are put there.
const LENGTH: u64 = 256;
/// Where the data is in the padding: the thread's signal mask, a set with only `SIGCHLD`, and a timeout of zero.
pub const MASK: u64 = 16;
pub const CHILD_SIGNAL: u64 = 24;
pub const NO_TIME: u64 = 32;
/// Where the instructions start.
const CODE: u64 = 48;

/// The words of a padding that has the `code`, for a thread that has the signal `mask`.
pub fn contents(mask: u64, code: &[u8]) -> Vec<u64> {
    let data = [mask, sys::signal_bit(libc::SIGCHLD), 0, 0].map(u64::to_ne_bytes);
    let mut bytes = [&super::NAME[..], data.as_flattened(), code].concat();
    bytes.resize(LENGTH as usize, 0);
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
}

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

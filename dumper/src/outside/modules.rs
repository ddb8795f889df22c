//! The code and the constants of a running process's modules.

use super::copy;
use crate::procfs::{self, ProcessMemory};
use crate::{arch, sys};
use heapstats_inspect::{Bytes, FileLocator, Mapping, Memory, Snapshot, module_files};
use std::io;

/// The bytes of a module that are read at a time.
const PIECE: usize = 256 << 10;

/// A snapshot of process `pid` that has only its modules. The process is not stopped for it.
pub fn snapshot_of_modules(pid: i32) -> io::Result<Snapshot> {
    let (mut snapshot, process) = (Snapshot::new(arch::NATIVE, Memory::default()), pid.to_string());
    (snapshot.mappings, snapshot.page_size) = (procfs::mappings_without_details(&process)?, sys::page_size() as u64);
    snapshot.files = procfs::locate_files(&process, FileLocator::default());
    add_to(&mut snapshot, pid);
    Ok(snapshot)
}

/// Adds the code and the constants of the modules: from their files, or else from the running process `pid`.
pub fn add_to(snapshot: &mut Snapshot, pid: i32) {
    let memory = ProcessMemory::open(pid);
    let read = |mapping: &Mapping, length: u64| {
        // The kernel cannot read into a large array.
        let (mut bytes, mut piece) = (Vec::with_capacity(length as usize), vec![0; PIECE.min(length as usize)]);
        for start in (mapping.start..mapping.start + length).step_by(PIECE) {
            piece.truncate((mapping.start + length - start) as usize);
            let hole = memory.read(start, &mut piece).first().map(|hole| (hole.start - start) as usize);
            bytes.extend(&piece[..hole.unwrap_or(piece.len())]);
            if hole.is_some() {
                break;
            }
        }
        (mapping.start, Bytes::from(bytes))
    };
    // The headers say which files the modules are.
    let has_headers =
        |first: &&Mapping| first.offset == 0 && first.readable && !first.is_device() && !copy::is_needed(first);
    let firsts = procfs::module_mappings(&snapshot.mappings).filter(has_headers);
    snapshot.memory.extend(firsts.map(|first| read(first, snapshot.page_size)));
    let missing = module_files::add_to(snapshot);
    snapshot.memory.extend(missing.iter().map(|mapping| read(mapping, mapping.end - mapping.start)));
}

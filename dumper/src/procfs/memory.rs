//! Reads the memory of another process, whatever its permissions are, and says which pages could not be read.

use crate::sys;
use heapstats_inspect::Address;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The two ways into a process's memory. Either may be missing.
pub struct ProcessMemory {
    /// For `process_vm_readv`, which is the faster one.
    pub pid: Option<i32>,
    /// Its `mem` file, which also reads pages that the process itself may not.
    pub file: Option<File>,
}

impl ProcessMemory {
    /// Both ways into the process `pid`.
    pub fn open(pid: i32) -> Self {
        Self { pid: Some(pid), file: File::open(format!("/proc/{pid}/mem")).ok() }
    }

    /// Copies from `address` on into `into`. Returns the ranges that could not be read, which are left as they were.
    pub fn read(&self, mut address: Address, mut into: &mut [u8]) -> Vec<Range<Address>> {
        let mut lost: Vec<Range<Address>> = Vec::new();
        while !into.is_empty() {
            let mut done = self.pid.map_or(0, |pid| sys::read_process_once(pid, address, into));
            if done == 0 {
                done = self.file.as_ref().and_then(|file| file.read_at(into, address).ok()).unwrap_or(0);
            }
            if done == 0 {
                done = sys::page_size().min(into.len());
                match lost.last_mut() {
                    Some(last) if last.end == address => last.end += done as u64,
                    _ => lost.push(address..address + done as u64),
                }
            }
            (address, into) = (address + done as u64, &mut into[done..]);
        }
        lost
    }
}

//! How much memory a dump from outside may take, and where the rest goes. This is settled before the program is stopped.

use super::copy::is_needed;
use super::pager::Limits;
use crate::Error;
use crate::procfs::{self, cgroup};
use heapstats_inspect::Mapping;
use heapstats_notation::units::bytes;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What heapstats needs for any program: its own code and buffers.
const LEAST: u64 = 32 << 20;
/// A program that is smaller than this does not limit the dump to its own size.
const SMALL: u64 = 256 << 20;
/// What is left of a disk for its other users.
const SPARE_DISK: u64 = 256 << 20;
/// The types of the file systems that keep their files in memory: tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// The limits for a dump of a process that has these `mappings`. `folder` is that of the image.
///
/// Fails, with the figures, if the dump could not keep to `max_memory` or to what is free.
pub fn plan(mappings: &[Mapping], max_memory: Option<u64>, folder: &Path) -> Result<Limits, Error> {
    let copy: u64 = mappings.iter().filter(|mapping| is_needed(mapping)).map(|mapping| mapping.resident).sum();
    let (size, free) = (mappings.iter().map(|mapping| mapping.rss).sum::<u64>(), free_bytes("self"));
    // The program goes on growing meanwhile.
    let hard = (free / 4 * 3).min(max_memory.unwrap_or(u64::MAX));
    let (limit, remedy) = match max_memory.filter(|&most| most == hard) {
        Some(most) => (format!("--max-memory is {}", bytes(most)), "raise it"),
        None => (format!("{} is free, of which it takes at most {}", bytes(free), bytes(hard)), "free some memory"),
    };
    // The blocks' list and the edges take about as much again as the copy.
    let (least, whole) = (LEAST + copy / 256, LEAST + 2 * copy);
    if hard < least {
        let need = format!("a dump of its {} needs at least {} of memory", bytes(size), bytes(least));
        return Err(Error::failed(format!("{need}, and {limit}; {remedy}. The process was not stopped")));
    }
    let folders = [folder.into(), std::env::temp_dir(), PathBuf::from("/var/tmp")];
    let spill = folders.into_iter().find(|folder| free_disk(folder).is_some_and(|room| room >= 2 * copy + SPARE_DISK));
    if spill.is_none() && hard < whole {
        let need = format!("a dump of its {} needs about {} of memory", bytes(size), bytes(whole));
        let disk = format!("or set TMPDIR to a folder on a disk with {} free", bytes(2 * copy + SPARE_DISK));
        return Err(Error::failed(format!("{need}, and {limit}; {remedy}, {disk}. The process was not stopped")));
    }
    let soft = if max_memory.is_none() && spill.is_some() { hard.min(size.max(SMALL)) } else { hard };
    log::info!("the copy takes {}; memory is kept under {}, with files in {spill:?}", bytes(copy), bytes(soft));
    let excess = format!("the dump needs more memory than it may take: {limit}; {remedy}");
    Ok(Limits { soft, hard, is_strict: max_memory.is_some(), spill, excess })
}

/// What is left before the machine, or a control group that `process` is in, has to kill something.
pub fn free_bytes(process: &str) -> u64 {
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let machine = memory.lines().find_map(|line| procfs::kibibytes(line.strip_prefix("MemAvailable:")?));
    machine.into_iter().chain(cgroup::free_bytes(process)).min().unwrap_or(u64::MAX)
}

/// The free bytes of the disk that `folder` is on, if it is on one, and can be written to.
fn free_disk(folder: &Path) -> Option<u64> {
    tempfile::tempfile_in(folder).ok()?;
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    // SAFETY: zeros are a valid `statfs`, and both arguments outlive the call.
    let disk = unsafe {
        let mut disk: libc::statfs = std::mem::zeroed();
        (libc::statfs(path.as_ptr(), &mut disk) == 0).then_some(disk)?
    };
    (!IN_MEMORY.contains(&(disk.f_type as u32))).then(|| disk.f_bavail.saturating_mul(disk.f_bsize as u64))
}

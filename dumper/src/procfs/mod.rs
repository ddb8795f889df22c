//! What `/proc` says of a process: its mappings and status here, its `pagemap`, and its `memory`.
//!
//! The worker calls all of this, so it is written by hand. The `procfs` crate builds `HashMap`s, whose random seed is a
//! thread-local that the worker does not have.

mod memory;
mod pagemap;

pub use memory::ProcessMemory;
pub use pagemap::Pagemap;

use heapstats_format::{Info, figure};
use heapstats_inspect::{FileLocator, Mapping};
use rustc_hash::FxHashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The mappings of `process`, which is a pid or `self`.
pub fn mappings(process: &str) -> io::Result<Vec<Mapping>> {
    read_mappings(&format!("/proc/{process}/smaps"))
}

/// The mappings of `process` without their flags and resident bytes, which is much quicker.
pub fn mappings_without_details(process: &str) -> io::Result<Vec<Mapping>> {
    read_mappings(&format!("/proc/{process}/maps"))
}

/// The private ones among `mappings` of the files that have code in them.
pub fn module_mappings(mappings: &[Mapping]) -> impl Iterator<Item = &Mapping> {
    let files = mappings.iter().filter(|mapping| mapping.is_file() && !mapping.shared);
    let with_code: FxHashSet<&Path> = files.clone().filter(|file| file.executable).map(|file| &*file.path).collect();
    files.filter(move |file| with_code.contains(&*file.path))
}

/// Completes `files` with the links that lead to the files of `process`, in its own mount namespace.
pub fn locate_files(process: &str, mut files: FileLocator) -> FileLocator {
    let process = Path::new("/proc").join(process);
    if files.root.as_os_str().is_empty() {
        files.root = process.join("root");
    }
    files.program = fs::read_link(process.join("exe")).ok();
    files.process = Some(process);
    files
}

fn read_mappings(path: &str) -> io::Result<Vec<Mapping>> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        let line = line?;
        match (mappings.last_mut(), str::from_utf8(&line).ok().and_then(|line| line.split_once(": "))) {
            (Some(mapping), Some((key @ ("Anonymous" | "Swap" | "Private_Hugetlb"), size))) => {
                let bytes = kibibytes(size).unwrap_or(0);
                mapping.resident += bytes;
                mapping.swap += if key == "Swap" { bytes } else { 0 };
            }
            (Some(mapping), Some(("Rss", size))) => mapping.rss += kibibytes(size).unwrap_or(0),
            (Some(mapping), Some(("Pss", size))) => mapping.pss += kibibytes(size).unwrap_or(0),
            (Some(mapping), Some(("VmFlags", flags))) => mapping.flags = flags.into(),
            _ => mappings.extend(parse_mapping(&line)),
        }
    }
    Ok(mappings)
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let ((start, end), access, offset) = (text()?.split_once('-')?, text()?, text()?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        readable: access.contains('r'),
        writable: access.contains('w'),
        executable: access.contains('x'),
        shared: access.contains('s'),
        offset: hex(offset)?,
        path: OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start()).into(),
        ..Mapping::default()
    })
}

/// The bytes in a size such as `12 kB`.
pub fn kibibytes(text: &str) -> Option<u64> {
    Some(text.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// The value of one line of `/proc/<pid>/status`.
pub fn status(pid: i32, key: &str) -> Option<String> {
    line_of(&format!("/proc/{pid}/status"), key)
}

/// The value of one line of the status of the thread `tid` of process `pid`.
pub fn thread_status(pid: i32, tid: i32, key: &str) -> Option<String> {
    line_of(&format!("/proc/{pid}/task/{tid}/status"), key)
}

fn line_of(path: &str, key: &str) -> Option<String> {
    let status = fs::read(path).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().into()))
}

/// The id, the resident bytes, the parent and the age of process `pid`.
pub fn info(pid: i32) -> Info {
    const PARENT: usize = 1;
    const START: usize = 19;
    /// `/proc` counts time in these, whatever the kernel's own tick is.
    const TICK_MILLISECONDS: u64 = 10;
    let stat = name_and_state(pid).map(|(_, fields)| fields).unwrap_or_default();
    let number = |position| stat.split(' ').nth(position)?.parse::<u64>().ok();
    let age = || {
        let seconds: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        ((seconds * 1e3) as u64).checked_sub(number(START)? * TICK_MILLISECONDS)
    };
    let figures = [
        (figure::RESIDENT, status(pid, "VmRSS").and_then(|size| kibibytes(&size))),
        (figure::PARENT, number(PARENT)),
        (figure::AGE_MILLISECONDS, age()),
    ];
    let figures = figures.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
    Info { pid: pid as u64, figures, ..Info::default() }
}

/// The name of process `pid`, and the fields of its `stat` from its state on.
fn name_and_state(pid: i32) -> Option<(String, String)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name may have any character in it.
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some((name.into(), fields.into()))
}

/// Whether this process sees only some of the machine's processes, as in a container.
pub fn is_in_container() -> bool {
    // The kernel gives its first namespace this number.
    fs::read_link("/proc/self/ns/pid").is_ok_and(|namespace| namespace != Path::new("pid:[4026531836]"))
}

/// Each process that is alive and not heapstats' own, with its parent; in order of id.
pub fn parents() -> Vec<(i32, i32)> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut all = Vec::from_iter(pids.filter_map(|pid| Some((pid, parent(pid)?))));
    all.sort_unstable();
    all
}

/// The processes that `pid` has started, those that they have, and so on: each after its parent.
pub fn descendants(pid: i32) -> Vec<i32> {
    let (mut others, mut found, mut done) = (parents(), vec![pid], 0);
    while let Some(&next) = found.get(done) {
        found.extend(
            others.extract_if(.., |&mut (other, parent)| parent == next && other != pid).map(|(child, _)| child),
        );
        done += 1;
    }
    found.split_off(1)
}

/// The parent of process `pid`, unless that has ended or is one of heapstats' own.
fn parent(pid: i32) -> Option<i32> {
    let (name, fields) = name_and_state(pid)?;
    let mut fields = fields.split(' ');
    let is_alive = fields.next()? != "Z";
    fields.next()?.parse().ok().filter(|_| is_alive && name != "heapstats" && pid as u32 != std::process::id())
}

/// The name of one thread, padded with NULs.
pub fn thread_name(pid: i32, tid: i32) -> [u8; 16] {
    let text = fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
    std::array::from_fn(|index| text.trim_ascii_end().get(index).copied().unwrap_or(0))
}

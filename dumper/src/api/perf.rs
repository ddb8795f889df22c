//! The two files in which `perf` looks for generated code: a map of names, and a jitdump.

use crate::sys;
use heapstats_format::CodeRegion;
use heapstats_inspect::Address;
use heapstats_notation::perf_map::perf_map_line;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The first word of a jitdump.
const MAGIC: u32 = 0x4a69_5444;
/// The kinds of record in a jitdump: a piece of code, and the lines of the one that follows.
const CODE_LOAD: u32 = 0;
const DEBUG_INFO: u32 = 2;
/// Code is cut to this many bytes, because a record's length has 32 bits.
const LARGEST_CODE: u64 = 1 << 30;

/// The open map and jitdump of one process.
pub struct PerfFiles {
    /// The folder of the jitdump.
    pub folder: PathBuf,
    pid: i32,
    map: File,
    jitdump: File,
    /// `perf record` learns of the jitdump by seeing it mapped as code.
    _marker: memmap2::Mmap,
    /// How many pieces of code have been written. It numbers them.
    loads: u64,
}

/// Opens or creates `path` for appending, if it is a plain file of this user's. Its name can be guessed, and /tmp is shared.
fn open_own(path: &Path) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    let found = file.metadata()?;
    // SAFETY: `geteuid` has no preconditions.
    let is_own = found.is_file() && found.nlink() == 1 && found.uid() == unsafe { libc::geteuid() };
    if is_own { Ok(file) } else { Err(io::Error::other(format!("{} is somebody else's", path.display()))) }
}

/// The time in nanoseconds, on the clock of `perf record -k mono`.
fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Two fields of 32 bits as one little-endian word.
fn halves(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

/// The little-endian bytes of `words`.
fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl PerfFiles {
    /// Opens `/tmp/perf-<pid>.map`, and starts `jit-<pid>.dump` in `folder`.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let (pid, folder) = (sys::pid(), std::path::absolute(folder)?);
        let (map, mut jitdump) =
            (open_own(format!("/tmp/perf-{pid}.map").as_ref())?, open_own(&folder.join(format!("jit-{pid}.dump")))?);
        // Another runtime in this process may be writing the map too. One from before the process began is stale.
        if map.metadata()?.mtime() < Path::new("/proc/self").metadata().map_or(0, |process| process.mtime()) {
            map.set_len(0)?;
        }
        jitdump.set_len(0)?;
        jitdump.write_all(&words(&[
            halves(MAGIC, 1),
            halves(40, crate::sys::cpu::ELF_MACHINE.into()),
            halves(0, pid as u32),
            now(),
            0,
        ]))?;
        // SAFETY: the mapping is never read.
        let _marker = unsafe { memmap2::MmapOptions::new().len(4096).map_exec(&jitdump)? };
        Ok(Self { folder, pid, map, jitdump, _marker, loads: 0 })
    }

    /// Whether the calling process opened these files. The child of a fork has its parent's.
    pub fn is_of_this_process(&self) -> bool {
        self.pid == sys::pid()
    }

    /// Writes `region` to both files. Its code is read from `bytes_at`, with zeros for what cannot be read.
    pub fn add(&mut self, region: &CodeRegion, bytes_at: Address) -> io::Result<()> {
        self.map.write_all(perf_map_line(&region.name, region.start, region.size).as_bytes())?;
        let record = |kind: u32, body: Vec<u8>| [words(&[halves(kind, 16 + body.len() as u32), now()]), body].concat();
        let mut records = Vec::new();
        if let Some(last) = region.lines.last() {
            let mut body = words(&[region.start, region.lines.len() as u64 + 1]);
            // perf ends the table at the last entry, so that is repeated at the end of the code.
            for (offset, line) in region.lines.iter().map(|line| (line.offset, line)).chain([(region.size, last)]) {
                body.extend([&*words(&[region.start + offset, line.line.into()]), line.file.as_bytes(), &[0]].concat());
            }
            records = record(DEBUG_INFO, body);
        }
        let mut code = vec![0; region.size.min(LARGEST_CODE) as usize];
        sys::read_process(self.pid, bytes_at, &mut code);
        self.loads += 1;
        let head = words(&[
            halves(self.pid as u32, sys::tid() as u32),
            region.start,
            region.start,
            code.len() as u64,
            self.loads,
        ]);
        records.extend(record(CODE_LOAD, [&*head, region.name.as_bytes(), &[0], &code].concat()));
        self.jitdump.write_all(&records)
    }
}

//! What a dump's file says where the dump itself is silent: some formats record neither the process nor the time.

use crate::{input, words};
use heapstats_format::Info;
use std::path::{Path, PathBuf};

/// The extensions that are left out of a tag, outermost first.
const EXTENSIONS: [&str; 8] = [".gz", ".zst", ".xz", ".lz4", ".heapsnapshot", ".hprof", ".json", ".bin"];

/// The file that a dump was read from.
#[derive(Clone)]
pub struct DumpFile {
    /// The path as it was given.
    pub path: PathBuf,
    /// The file's name, without its folder.
    pub name: String,
    /// What stands for the dump in the names of pictures: its process id, or else the stem of the file's name.
    pub tag: String,
    /// The dump's own time, or else the file's, in milliseconds since 1970.
    pub time_ms: u64,
}

impl DumpFile {
    /// Describes the file at `path`, whose dump says `info` of itself.
    pub fn new(path: &Path, info: &Info) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let stem = EXTENSIONS.iter().fold(&*name, |name, extension| name.strip_suffix(extension).unwrap_or(name));
        let tag = match (info.pid, stem) {
            (0, "" | "-") => "0".into(),
            (0, stem) => words::shorten(stem, 50, "..").into(),
            (pid, _) => pid.to_string(),
        };
        let time_ms = if info.time_ms > 0 { info.time_ms } else { input::modified_ms(path) };
        Self { path: path.into(), name, tag, time_ms }
    }

    /// The numbers in the file's name. Sorting by them puts `heap10` after `heap9`.
    pub fn numbers(&self) -> Vec<u128> {
        self.name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    }

    /// Whether the names of the two files differ only in their numbers.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|file| file.name.replace(|c: char| c.is_ascii_digit(), ""));
        ours == theirs
    }
}

//! What a dump's file says where the dump itself is silent: V8 records neither its process nor the time.

use heapstats_format::Info;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Origin {
    pub path: PathBuf,
    pub file: String,
    /// For the names of outputs: the process id, or else the file's name.
    pub tag: String,
    /// The dump's own time, or else its file's.
    pub time_ms: u64,
}

impl Origin {
    pub fn new(path: &Path, info: &Info) -> Self {
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let extensions = [".gz", ".zst", ".xz", ".lz4", ".heapsnapshot", ".hprof", ".json", ".bin"];
        let stem = extensions.iter().fold(&*file, |name, extension| name.strip_suffix(extension).unwrap_or(name));
        let tag = match (info.pid, stem) {
            (0, "" | "-") => "0".into(),
            (0, stem) => crate::words::shorten(stem, 50, "..").into(),
            (pid, _) => pid.to_string(),
        };
        let time_ms = if info.time_ms > 0 { info.time_ms } else { crate::input::modified_ms(path) };
        Self { path: path.into(), file, tag, time_ms }
    }

    /// The numbers in the file's name, so that 10 can come after 9.
    pub fn numbers(&self) -> Vec<u128> {
        self.file.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    }

    /// Whether the names differ only in their numbers.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|origin| origin.file.replace(|c: char| c.is_ascii_digit(), ""));
        ours == theirs
    }
}

//! The arguments of `run` and `dump`. `cli` parses them on every system, and `launch` and `capture` act on them on Linux.

pub mod dump;
#[cfg(captures)]
pub mod process;
pub mod run;

use anyhow::{Result, ensure};
use std::ffi::OsStr;
use std::path::PathBuf;

/// The folders in the `list` of a `--debug-dir`, once each is known to exist.
pub fn debug_folders(list: Option<&OsStr>) -> Result<Vec<PathBuf>> {
    let folders = list.into_iter().flat_map(std::env::split_paths).filter(|folder| !folder.as_os_str().is_empty());
    let checked = folders.map(|folder| {
        ensure!(folder.is_dir(), "{} is no folder; check --debug-dir and HEAPSTATS_DEBUG_DIR", folder.display());
        Ok(folder)
    });
    checked.collect()
}

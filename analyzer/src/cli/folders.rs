//! Folders in place of dumps, as `heapstats dump --tree` writes them.

use crate::{Filter, OpenOptions, Service, Summary};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// The dumps that each of the `given` paths stands for: itself, or the latest of each process in a folder.
pub fn expand(given: &[PathBuf]) -> Result<Vec<Vec<PathBuf>>> {
    given.iter().map(|path| if path.is_dir() { latest_dumps(path) } else { Ok(vec![path.clone()]) }).collect()
}

/// One summary for each of the `groups` of dumps. That of several is of all their processes as one.
pub fn summarize(options: &OpenOptions, groups: &[Vec<PathBuf>], filter: &Filter) -> Result<Vec<Summary>> {
    let mut summaries = options.summarize(&groups.concat(), filter)?.into_iter();
    groups.iter().map(|group| as_one(summaries.by_ref().take(group.len()).collect())).collect()
}

/// The summary of all the processes that have these `summaries`.
pub fn as_one(mut summaries: Vec<Summary>) -> Result<Summary> {
    Ok(if summaries.len() == 1 { summaries.remove(0) } else { Service::new(summaries)?.whole().clone() })
}

fn latest_dumps(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let numbered = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        // An extension for a compressed file may follow.
        let mut numbers = name.strip_prefix("heap.dump.")?.split('.').map(str::parse::<u64>);
        Some((numbers.next()?.ok()?, std::cmp::Reverse(numbers.next()?.ok()?), entry.path()))
    };
    let mut dumps: Vec<_> = entries.flatten().filter_map(numbered).collect();
    dumps.sort();
    dumps.dedup_by_key(|(pid, ..)| *pid);
    ensure!(!dumps.is_empty(), "{}: it is a folder with no heap.dump.<pid>.<n> in it; pass a dump", folder.display());
    Ok(dumps.into_iter().map(|(.., path)| path).collect())
}

//! `heapstats dump --tree`: a process and its descendants, one after the other.

use super::save::{self, Taken};
use crate::output::{self, Outputs};
#[cfg(captures)]
use crate::subprocess::stand_in::descendants;
use crate::words;
use anyhow::{Context, Result, ensure};
use std::path::Path;

#[cfg(not(captures))]
fn descendants(_: i32) -> Vec<i32> {
    Vec::new()
}

/// Writes a dump of process `root` and of each of its descendants into `folder`. `inspect` copies one process.
///
/// A descendant that ends meanwhile is left out. If another cannot be dumped, the rest still are, and then it is an error.
pub fn dump(root: i32, folder: &Path, outputs: &Outputs, inspect: impl Fn(i32) -> Result<Taken>) -> Result<()> {
    output::create_folder(folder)?;
    save::writable_folder(Some(&folder.join("dump.bin")))?;
    let is_dump = |entry: std::fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"heap.dump.");
    if std::fs::read_dir(folder)?.flatten().any(is_dump) {
        output::advise("note: the folder has earlier dumps, and a report on it counts their processes too");
    }
    let mut said = Vec::new();
    let mut dump_one = |pid| save::save(inspect(pid)?, outputs, None, folder, &mut said);
    let others = descendants(root);
    dump_one(root).with_context(|| format!("process {root}"))?;
    let (mut written, mut failed) = (1, 0);
    for pid in others {
        match dump_one(pid) {
            Ok(_) => written += 1,
            Err(_) if !descendants(root).contains(&pid) => {
                output::advise(format_args!("note: process {pid} has ended"))
            }
            Err(error) => {
                output::advise(format_args!("heapstats: process {pid}: {error:#}"));
                failed += 1;
            }
        }
    }
    let shown = folder.display();
    output::advise(format_args!("wrote {} in {shown}; now run `heapstats {shown}`", words::plural(written, "dump")));
    ensure!(failed == 0, "{failed} of the processes could not be dumped, so a report on {shown} lacks them");
    Ok(())
}

/// Tells the user if process `pid` has descendants, whose memory its dump does not have.
pub fn mention_descendants(pid: i32) {
    let others = descendants(pid);
    if !others.is_empty() {
        let (count, first) = (words::plural(others.len() as u64, "descendant"), others[0]);
        output::advise(format_args!(
            "note: process {pid} has {count}, such as the child {first}; `heapstats dump --tree {pid} -o DIR` dumps its workers too"
        ));
    }
}

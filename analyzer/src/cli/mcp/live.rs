//! Dumps and watches, which another process runs: they take signals and may run out of memory.

use crate::Cancellation;
use anyhow::{Result, ensure};
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Runs `heapstats` with these `arguments` in `folder`. Returns what it has printed, which is the error if it fails.
pub fn run(arguments: &[String], folder: &Path, cancellation: &Cancellation) -> Result<String> {
    let (mut log, mut command) = (tempfile::tempfile_in(folder)?, Command::new(std::env::current_exe()?));
    command.args(arguments).current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let mut child = command.spawn()?;
    while child.try_wait()?.is_none() {
        cancellation.is_cancelled().then(|| child.kill()).transpose()?;
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut said = String::new();
    log.rewind()?;
    log.read_to_string(&mut said)?;
    ensure!(child.wait()?.success(), said);
    Ok(format!("{said}Those files are in {}.\n", folder.display()))
}

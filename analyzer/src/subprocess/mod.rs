//! Dumps that another process takes, so that one which runs out of memory or fails cannot end this one.
//!
//! That is a `heapstats dump`, which may be given `observations`; or a `runtime` that writes a dump of its own.
//! `stand_in` finds the program behind a parent that dumps it in this way.

pub mod observations;
pub mod runtime;
pub mod stand_in;

use heapstats_dumper::internal::publish;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Runs a `command` of heapstats that prints an image, and makes that `heap.dump.<pid>.<n>` in `folder`.
///
/// Returns `n`, which is at least `least_number`, and the path.
pub fn write_image(mut command: Command, folder: &Path, pid: i32, least_number: u32) -> io::Result<(u32, PathBuf)> {
    let mut refusal = None;
    let written = publish::write(folder, pid, least_number, |image| {
        let program = command.get_program().display().to_string();
        let done = command.stdout(image.try_clone()?).output();
        refusal = Some(match done {
            Ok(done) if done.status.success() => return Ok(()),
            Ok(done) => {
                let said = String::from_utf8_lossy(&done.stderr);
                let reason = said.lines().rev().find_map(|line| line.strip_prefix("heapstats: "));
                reason.map_or(done.status.to_string(), Into::into)
            }
            Err(error) => format!("cannot run {program}: {error}"),
        });
        Err(io::ErrorKind::Other.into())
    });
    let in_folder = |error| format!("cannot write to {}: {error}; choose another folder", folder.display());
    written.map_err(|error| io::Error::other(refusal.unwrap_or_else(|| in_folder(error))))
}

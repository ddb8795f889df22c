//! Puts our code into a program. `heapstats run` becomes the program, with the tracker preloaded; `emscripten` has it
//! linked in.

mod cache;
pub mod emscripten;
mod library;
mod program;

use crate::arguments::run::Arguments;
use crate::{capture, output};
use anyhow::{Context, Result, ensure};
use heapstats_dumper::Signal;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;

pub fn exec(arguments: &Arguments) -> Result<Infallible> {
    let signal: Signal = arguments.signal.parse()?;
    let name = &arguments.command[0];
    program::check_preloadable(name)?;
    let debug_folders = arguments.debug_dir.as_deref().map(absolute_debug_folders).transpose()?;
    arguments.hints.as_deref().map(capture::hints::read).transpose()?;
    // Absolute, because services change their working directory.
    let folder = std::path::absolute(arguments.dir.as_deref().unwrap_or(".".as_ref()))?;
    if let Err(error) = output::create_folder(&folder) {
        output::advise(format_args!("heapstats: dumps will fail: {error:#}"));
    }
    // Ours comes first, so that it stands in front of a preloaded jemalloc or mimalloc.
    let mut preload = library::install(&folder, arguments.passive)?.into_os_string();
    for other in std::env::var_os("LD_PRELOAD").iter().flat_map(library::other_preloads) {
        preload.extend([":".into(), other]);
    }
    if std::io::stderr().is_terminal() {
        let (pid, link) = (std::process::id(), folder.join("dump.bin"));
        output::advise(format_args!(
            "heapstats: dump with `kill -{signal} {pid}`, then `heapstats {}`",
            link.display()
        ));
    }
    let mut command = std::process::Command::new(name);
    command.args(&arguments.command[1..]).env("LD_PRELOAD", preload);
    command.env("HEAPSTATS_DIR", folder).env("HEAPSTATS_SIGNAL", signal.to_string());
    command.envs(arguments.every.map(|every| ("HEAPSTATS_EVERY", format!("{}ms", every.as_millis()))));
    command.envs(arguments.above.map(|bytes| ("HEAPSTATS_ABOVE", bytes.to_string())));
    command.envs(arguments.keep.map(|dumps| ("HEAPSTATS_KEEP", dumps.to_string())));
    command
        .envs(arguments.hints.as_deref().map(std::path::absolute).transpose()?.map(|path| ("HEAPSTATS_HINTS", path)));
    if let Some(folders) = debug_folders {
        command.env("HEAPSTATS_DEBUG_DIR", folders);
    }
    command.envs([heapstats_dumper::internal::first_process_variable()]);
    program::prepare_signals(&mut command, signal.number());
    Err(command.exec()).with_context(|| format!("cannot run {}; check its name and PATH", name.display()))
}

/// Checks each folder of a list, and makes it absolute.
fn absolute_debug_folders(list: &OsStr) -> Result<OsString> {
    let folders = std::env::split_paths(list).filter(|folder| !folder.as_os_str().is_empty()).map(|folder| {
        ensure!(folder.is_dir(), "{} is no folder; check --debug-dir and HEAPSTATS_DEBUG_DIR", folder.display());
        Ok(std::path::absolute(folder)?)
    });
    Ok(std::env::join_paths(folders.collect::<Result<Vec<_>>>()?)?)
}

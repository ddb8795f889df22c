//! Puts our code into a program. `heapstats run` becomes the program, with the tracker preloaded, or else stays `outside`
//! it; `emscripten` has our code linked in.

mod cache;
pub mod emscripten;
mod library;
mod outside;
mod program;

use crate::arguments::{debug_folders, run::Arguments};
use crate::{capture, debuginfod, output};
use anyhow::{Context, Result};
use heapstats_dumper::Signal;
use heapstats_dumper::internal::{COMMAND_VARIABLE, IDLE, PASSIVE};
use heapstats_inspect::FileLocator;
use std::convert::Infallible;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};

/// Runs the command, which returns only if the program cannot be started.
pub fn exec(arguments: &Arguments) -> Result<Infallible> {
    let signal: Signal = arguments.signal.parse()?;
    let name = &arguments.command[0];
    // Absolute, because services change their working directory.
    let folder = absolute(arguments.dir.as_deref().unwrap_or(".".as_ref()))?;
    if let Some(file) = &arguments.stand_in_for {
        // An earlier `heapstats run` has checked the settings, and put them into the environment.
        let mut command = std::process::Command::new(Path::new(".").join(file));
        command.arg0(name).args(&arguments.command[1..]);
        let settings =
            outside::Settings { folder, keep: arguments.keep, keeps_values: arguments.values, variables: Vec::new() };
        return outside::run(command, arguments, signal.number(), settings);
    }
    let path = program::find(name);
    let is_preloadable = path.as_deref().map_or(Ok(true), program::is_preloadable)?;
    let variables = input_variables(arguments, path.as_deref().filter(|_| is_preloadable))?;
    if let Err(error) = output::create_folder(&folder) {
        output::advise(format_args!("heapstats: dumps will fail: {error:#}"));
    }
    let preload =
        is_preloadable.then(|| library::install(&folder, arguments.passive.then_some(PASSIVE))).transpose()?;
    if std::io::stderr().is_terminal() {
        let (pid, link) = (std::process::id(), folder.join("dump.bin"));
        output::advise(format_args!(
            "heapstats: dump with `kill -{signal} {pid}`, then `heapstats {}`",
            link.display()
        ));
    }
    let mut command = std::process::Command::new(name);
    command.args(&arguments.command[1..]);
    let Some(mut preload) = preload.map(PathBuf::into_os_string) else {
        let settings = outside::Settings { folder, keep: arguments.keep, keeps_values: arguments.values, variables };
        return outside::run(command, arguments, signal.number(), settings);
    };
    // Ours comes first, so that it stands in front of a preloaded jemalloc or mimalloc.
    for other in std::env::var_os("LD_PRELOAD").iter().flat_map(library::other_preloads) {
        preload.extend([":".into(), other]);
    }
    command.env("LD_PRELOAD", preload).envs(variables);
    command.env("HEAPSTATS_DIR", folder).env("HEAPSTATS_SIGNAL", signal.to_string());
    command.envs(arguments.every.map(|every| ("HEAPSTATS_EVERY", format!("{}ms", every.as_millis()))));
    command.envs(arguments.above.map(|bytes| ("HEAPSTATS_ABOVE", bytes.to_string())));
    command.envs(arguments.sample.map(|bytes| ("HEAPSTATS_SAMPLE", bytes.to_string())));
    command.envs(arguments.keep.map(|dumps| ("HEAPSTATS_KEEP", dumps.to_string())));
    command.env_remove("HEAPSTATS_PASS_SIGNAL").envs(arguments.pass_signal.then_some(("HEAPSTATS_PASS_SIGNAL", "1")));
    command.env_remove("HEAPSTATS_VALUES").envs(arguments.values.then_some(("HEAPSTATS_VALUES", "1")));
    command.envs(std::env::current_exe().ok().map(|path| (COMMAND_VARIABLE, path)));
    command.envs([heapstats_dumper::internal::first_process_variable()]);
    program::prepare_signals(&mut command, signal.number());
    Err(command.exec()).with_context(|| format!("cannot run {}; check its name and PATH", name.display()))
}

/// Prints the path of the library that a program may load to dump itself into `folder`.
pub fn print_idle_library(folder: &Path) -> Result<()> {
    let path = library::install(&absolute(folder)?, Some(IDLE))?;
    output::print(|out| Ok(out.write_all(path.as_os_str().as_encoded_bytes())?))
}

/// The environment variables that name the files which a dump reads, once those have been checked.
///
/// A program that will dump itself never goes to the network, so the debug info of its `executable` is fetched now.
fn input_variables(arguments: &Arguments, executable: Option<&Path>) -> Result<Vec<(&'static str, OsString)>> {
    let mut variables = Vec::new();
    if let Some(hints) = &arguments.hints {
        capture::hints::read(hints)?;
        variables.push(("HEAPSTATS_HINTS", absolute(hints)?.into()));
    }
    let mut files = FileLocator::default();
    files.debug_folders =
        debug_folders(arguments.debug_dir.as_deref())?.iter().map(absolute).collect::<Result<_, _>>()?;
    if let Some((client, executable)) = debuginfod::Client::from_environment().zip(executable) {
        files.debug_folders.extend(output::create_folder(&client.cache).ok().map(|_| client.cache.clone()));
        files.downloader = Some(client);
        for (url, cause) in files.prefetch(&executable.canonicalize()?) {
            output::advise(format_args!("heapstats: cannot download {url}: {cause}; check DEBUGINFOD_URLS"));
        }
    }
    if !files.debug_folders.is_empty() {
        variables.push(("HEAPSTATS_DEBUG_DIR", std::env::join_paths(files.debug_folders)?));
    }
    Ok(variables)
}

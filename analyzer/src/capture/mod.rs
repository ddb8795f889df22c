//! `heapstats dump`: from a process, a core or a WebAssembly memory to an image. Only a process needs Linux.
//!
//! `save` writes the image, `tree` those of a service, `sparse` finds the holes in a core, and `exhaustion` reports a limit that was reached.
//! `giving_way` ends a dump that memory is too short for.

#[cfg(unix)]
mod exhaustion;
#[cfg(captures)]
mod giving_way;
pub mod hints;
mod save;
mod sparse;
mod tree;

use crate::arguments::dump::Arguments;
#[cfg(captures)]
use crate::arguments::process::choose;
use crate::input::{self, FileKind, Input};
use crate::output::{self, Outputs, Progress};
use crate::{load, refusals};
use anyhow::{Context, Result, ensure};
use heapstats_format::CodeRegion;
use heapstats_inspect::{Audit, FileLocator, Inspection, Workers, core_file};
use save::{Pause, Taken};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

/// The number of stages that the progress bar has for one dump.
const STAGES: usize = 4;

/// Runs the command.
pub fn dump(arguments: Arguments) -> Result<()> {
    #[cfg(unix)]
    exhaustion::report_as_errors();
    let Arguments { process, core, wasm_memory, exe, symbols, hints, output, .. } = &arguments;
    let pid =
        (core.is_none() && wasm_memory.is_none()).then(|| choose(process.as_deref(), Duration::ZERO)).transpose()?;
    let files = locate_files(&arguments)?;
    let outputs = Outputs::new([core, wasm_memory, exe, symbols, hints].into_iter().flatten()).private();
    if output.is_some() && !arguments.tree {
        outputs.check(output.as_deref(), FileKind::Image)?;
    }
    let code = symbols.as_deref().map(load::symbols::read).transpose()?.unwrap_or_default();
    let hints = hints.as_deref().map(hints::read).transpose()?.unwrap_or_default();
    if let Some(pid) = pid.filter(|_| arguments.tree) {
        let folder = output.as_deref().unwrap_or(".".as_ref());
        let inspect = |pid| {
            let progress = Progress::new(STAGES, arguments.timings);
            let (inspection, pause) = of_process(pid, &arguments, &files, &code, folder, &progress)?;
            Ok(Taken {
                inspection: inspection.with_hints(hints.clone()).with_values(arguments.values),
                pause: Some(pause),
                progress,
            })
        };
        return tree::dump(pid, folder, &outputs, inspect);
    }
    let folder = arguments.observed.as_deref().map_or_else(|| save::writable_folder(output.as_deref()), Ok)?;
    let (progress, mut pause) = (Progress::new(STAGES, arguments.timings), None);
    let inspection = match (core, wasm_memory, pid.unwrap_or(0)) {
        (Some(core), ..) => of_core(core, files, code, &progress).with_context(|| core.display().to_string())?,
        (_, Some(memory), _) => of_wasm(memory, exe.as_deref()).with_context(|| memory.display().to_string())?,
        (.., pid) => {
            let taken = of_process(pid, &arguments, &files, &code, folder, &progress);
            let (inspection, stopped) = taken.with_context(|| format!("process {pid}"))?;
            pause = Some(stopped);
            inspection
        }
    };
    if arguments.audit_inference {
        let Audit { inferred_bytes, checked_bytes, right_bytes, .. } = inspection.audit_inference();
        let audit = serde_json::json!({"inferred_bytes": inferred_bytes, "checked_bytes": checked_bytes, "right_bytes": right_bytes});
        return Ok(writeln!(std::io::stdout(), "{audit}")?);
    }
    let taken = Taken { inspection: inspection.with_hints(hints).with_values(arguments.values), pause, progress };
    let written = save::save(taken, &outputs, output.as_deref(), folder, &mut Vec::new())?;
    pid.iter().copied().for_each(tree::mention_descendants);
    let shown = written.strip_prefix(".").unwrap_or(&written).display();
    (written != Path::new("-")).then(|| output::advise(format_args!("wrote {shown}; now run `heapstats {shown}`")));
    Ok(())
}

/// Where the user says that the program's files are, once those places are known to exist.
fn locate_files(Arguments { exe, sysroot, debug_dir, .. }: &Arguments) -> Result<FileLocator> {
    for given in exe.iter().chain(sysroot) {
        ensure!(given.exists(), "{} does not exist; check the name", given.display());
    }
    let mut files = FileLocator::default();
    (files.executable, files.root) = (exe.clone(), sysroot.clone().unwrap_or_default());
    ensure!(sysroot.is_none() || files.root.is_dir(), "{} is no folder; check --sysroot", files.root.display());
    files.debug_folders = crate::arguments::debug_folders(debug_dir.as_deref())?;
    files.downloader = crate::debuginfod::Client::from_environment().map(|client| client as _);
    Ok(files)
}

fn of_core(path: &Path, files: FileLocator, code: Vec<CodeRegion>, progress: &Progress) -> Result<Inspection> {
    progress.listener()("reading");
    let core = Input::open(path)?.intact()?.into_bytes();
    let holes = sparse::holes(path, core.len() as u64);
    let mut snapshot = core_file::read(core, &holes, files).map_err(refusals::explain)?;
    (snapshot.info.time_ms, snapshot.code) = (input::modified_ms(path), code);
    snapshot.workers = std::thread::available_parallelism().map(Workers::new).unwrap_or_default();
    progress.listener()("finding blocks");
    checked(Inspection::new(snapshot))
}

fn of_wasm(path: &Path, module: Option<&Path>) -> Result<Inspection> {
    load::wasm::inspect(Input::open_memory(path)?.intact()?, path, module)
}

/// Also returns the pause of the process, which may last until it is ended. `folder` is that of the image.
#[cfg(captures)]
fn of_process(
    pid: i32,
    arguments: &Arguments,
    files: &FileLocator,
    code: &[CodeRegion],
    folder: &Path,
    progress: &Progress,
) -> Result<(Inspection, Pause)> {
    use heapstats_dumper::internal::attach;
    let pid = crate::subprocess::stand_in::program_behind(pid);
    crate::subprocess::runtime::advice(pid, folder).into_iter().flatten().for_each(output::advise);
    let (forks, on_stage, advise) = (arguments.fork, &progress.listener(), |line: &str| output::advise(line));
    let (attempt, give_way) = (giving_way::attempt(), giving_way::give_way);
    let terms = attach::Terms { max_memory: arguments.max_memory, attempt, give_way };
    let observations = arguments.observed.is_some().then(crate::subprocess::observations::read).transpose()?;
    let options =
        attach::Options { files, code, observations: observations.as_ref(), folder, forks, terms, on_stage, advise };
    let (inspection, mut pause) = attach::inspect(pid, options)?;
    Ok((checked(inspection)?, Box::new(move || pause.end())))
}

#[cfg(not(captures))]
fn of_process(
    _: i32,
    _: &Arguments,
    _: &FileLocator,
    _: &[CodeRegion],
    _: &Path,
    _: &Progress,
) -> Result<(Inspection, Pause)> {
    unreachable!("no process can be chosen")
}

#[cfg(not(captures))]
fn choose(_: Option<&str>, _: Duration) -> Result<i32> {
    anyhow::bail!("a running process can be dumped only on Linux with glibc; here, pass a Linux core with --core")
}

fn checked(inspection: Inspection) -> Result<Inspection> {
    inspection.check().map_err(refusals::explain)?;
    Ok(inspection)
}

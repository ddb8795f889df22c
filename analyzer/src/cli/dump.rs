use anyhow::Result;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  heapstats dump 4211 && heapstats dump.bin
  heapstats dump --core core.4211.zst --exe build/server --sysroot copy-of-host -o server.heap";

/// Dump a process that is already running, or its core file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The process; it is stopped while its memory is copied
    #[arg(required_unless_present = "core", conflicts_with = "core")]
    pid: Option<i32>,
    /// A core from the kernel or gcore, compressed or not; - is standard input
    #[arg(long)]
    core: Option<PathBuf>,
    /// The program's file, if it is not where it was
    #[arg(long)]
    exe: Option<PathBuf>,
    /// A folder that stands for the root of the machine that the program ran on
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// More folders with debug info, separated by colons
    #[arg(long, value_name = "DIR", env = "HEAPSTATS_DEBUG_DIR")]
    debug_dir: Option<OsString>,
    /// Name generated code from a perf map or a .spatch
    #[arg(long, value_name = "FILE")]
    symbols: Option<PathBuf>,
    /// The image to write [default: heap.dump.<pid>.<n>, with dump.bin a link to it]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[cfg(target_os = "linux")]
pub fn run(Arguments { pid, core, exe, sysroot, debug_dir, symbols, output: path }: Arguments) -> Result<ExitCode> {
    use crate::load::Input;
    use crate::output;
    use anyhow::{Context, ensure};
    use heapstats_dumper::internal::{Files, attach, core_file, publish};
    use std::path::Path;

    let debug_folders: Vec<_> = debug_dir.iter().flat_map(std::env::split_paths).collect();
    for given in exe.iter().chain(&sysroot) {
        ensure!(given.exists(), "{} does not exist; check the name", given.display());
    }
    let code = symbols.as_deref().map(crate::load::symbols::read).transpose()?.unwrap_or_default();
    let files = Files { executable: exe, sysroot, debug_folders, code };
    // Before the program is stopped for nothing.
    let folder =
        path.as_deref().and_then(Path::parent).filter(|folder| folder.is_dir() || folder.components().next().is_some());
    let folder = folder.unwrap_or(Path::new("."));
    if path.as_deref().is_none_or(|path| path != Path::new("-") && (path.is_file() || !path.exists())) {
        tempfile::tempfile_in(folder)
            .with_context(|| format!("cannot write in {} (choose another place with -o)", folder.display()))?;
    }
    let input =
        core.as_deref().map(|core| Input::open(core).with_context(|| core.display().to_string())).transpose()?;
    let captured = match (pid, core.as_deref().zip(input.as_ref())) {
        (_, Some((core, input))) => {
            let written = core
                .metadata()
                .and_then(|file| file.modified())
                .ok()
                .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
            core_file::capture(input, written.unwrap_or_default().as_millis() as u64, &files)
                .with_context(|| core.display().to_string())?
        }
        (pid, None) => attach::capture(pid.unwrap_or(0), &files, folder)
            .with_context(|| format!("process {}", pid.unwrap_or(0)))?,
    };
    let mut notes = Vec::new();
    let mut fill = |out: &mut dyn std::io::Write| captured.write(out).map(|found| notes = found);
    let written = match path {
        Some(path) if path == Path::new("-") => output::write(None, |out| Ok(fill(out)?)).map(|()| path)?,
        Some(path) => output::write_with_mode(&path, 0o600, |out| Ok(fill(out)?)).map(|()| path)?,
        None => {
            let pid = captured.pid() as i32;
            publish::write(folder, pid, publish::next_number(folder, pid), |file| fill(file))
                .context("cannot write the dump (choose another place with -o)")?
                .1
        }
    };
    notes.iter().for_each(|note| output::advise(format_args!("note: {note}")));
    output::advise(format_args!(
        "wrote {0}; now run `heapstats {0}`",
        written.strip_prefix(".").unwrap_or(&written).display()
    ));
    Ok(ExitCode::SUCCESS)
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: Arguments) -> Result<ExitCode> {
    anyhow::bail!("dumps can be taken only on Linux; here heapstats reads them")
}

//! `heapstats dump`: from a process, a core or a WebAssembly memory to an image.

use crate::arguments::dump::Arguments;
use crate::input::{self, FileKind, Input};
use crate::load;
use crate::output::{self, Outputs};
use anyhow::{Context, Result, ensure};
use heapstats_dumper::internal::{Captured, Files, attach, core_file, publish, wasm_dump};
use std::io::Write;
use std::path::Path;

pub fn dump(arguments: Arguments) -> Result<()> {
    let Arguments { pid, core, wasm_memory, exe, sysroot, debug_dir, symbols, output: path } = arguments;
    for given in exe.iter().chain(&sysroot) {
        ensure!(given.exists(), "{} does not exist; check the name", given.display());
    }
    let outputs = Outputs::new([&core, &wasm_memory, &exe, &symbols].into_iter().flatten()).private();
    if let Some(path) = &path {
        outputs.check(Some(path), FileKind::Image)?;
    }
    let code = symbols.as_deref().map(load::symbols::read).transpose()?.unwrap_or_default();
    let debug_folders = debug_dir.iter().flat_map(std::env::split_paths).collect();
    let files = Files { executable: exe, sysroot, debug_folders, code };
    let folder = writable_folder(path.as_deref())?;
    let save = |captured: Captured| save(&captured, &outputs, path.as_deref(), folder);
    let Some(file) = core.as_deref().or(wasm_memory.as_deref()) else {
        let pid = pid.unwrap_or(0);
        return save(attach::capture(pid, &files, folder).with_context(|| format!("process {pid}"))?);
    };
    let named = || file.display().to_string();
    let input = if core.is_some() { Input::open(file) } else { Input::open_memory(file) };
    let input = input.and_then(Input::intact).with_context(named)?;
    if core.is_some() {
        return save(core_file::capture(&input, input::modified_ms(file), &files).with_context(named)?);
    }
    let dump = wasm_dump::Dump::read(&input).with_context(named)?;
    save(load::wasm::capture(&dump, file, files.executable.as_deref()).with_context(named)?)
}

/// Checked before the program is stopped for nothing.
fn writable_folder(path: Option<&Path>) -> Result<&Path> {
    let folder = path.and_then(Path::parent).filter(|folder| folder.components().next().is_some());
    let folder = folder.unwrap_or(Path::new("."));
    if path.is_none_or(|path| path != Path::new("-") && (path.is_file() || !path.exists())) {
        tempfile::tempfile_in(folder)
            .with_context(|| format!("cannot write in {} (choose another place with -o)", folder.display()))?;
    }
    Ok(folder)
}

fn save(captured: &Captured, outputs: &Outputs, path: Option<&Path>, folder: &Path) -> Result<()> {
    let mut notes = Vec::new();
    let mut fill = |out: &mut dyn Write| captured.write(out).map(|found| notes = found);
    let written = match path {
        Some(path) => outputs.write(Some(path), FileKind::Image, |out| Ok(fill(out)?)).map(|()| path.into())?,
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
    Ok(())
}

//! The one link option: it names a file of options, which name our wrappers of malloc and our script.

use super::cache;
use crate::output;
use anyhow::{Context, Result, ensure};
use std::hash::BuildHasher;
use std::path::Path;
use std::process::Command;

pub fn print_option(emcc: &Path) -> Result<()> {
    let wrappers = install("o", &compile_wrappers(emcc)?)?;
    let script = install("js", include_bytes!("../../carried/emscripten/heapstats.js"))?;
    let options = install("rsp", format!("{wrappers} --pre-js {script}\n").as_bytes())?;
    output::print(|out| Ok(writeln!(out, "@{options}")?))
}

/// A source on the link line would get the user's flags, which may be for another language.
fn compile_wrappers(emcc: &Path) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().context("cannot create a temporary folder; set TMPDIR")?;
    let [source, object] = ["heapstats.c", "heapstats.o"].map(|name| folder.path().join(name));
    std::fs::write(&source, include_str!("../../carried/emscripten/heapstats.c"))?;
    let mut command = Command::new(emcc);
    let compiled = command.args(["-O2", "-fno-builtin", "-c"]).arg(source).arg("-o").arg(&object).output();
    let compiled =
        compiled.with_context(|| format!("cannot run {}; put it on PATH, or name it with --emcc", emcc.display()))?;
    ensure!(compiled.status.success(), "{} failed: {}", emcc.display(), String::from_utf8_lossy(&compiled.stderr));
    Ok(std::fs::read(object)?)
}

fn install(extension: &str, bytes: &[u8]) -> Result<String> {
    let name = format!("emscripten-{:016x}.{extension}", rustc_hash::FxBuildHasher.hash_one(bytes));
    Ok(cache::install(&name, bytes, &std::env::current_dir()?)?.display().to_string())
}

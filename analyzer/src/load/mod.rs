//! Reads every kind of dump into the same [`Graph`].
//!
//! `image`, `v8`, `hprof`, `ruby` and `wasm` each read one kind, and `addresses` finds the objects that a file refers to.
//! `legacy` adds the facts that an image of the first release lacks, and `symbols` adds names for generated code.

mod addresses;
mod hprof;
mod image;
mod legacy;
mod ruby;
pub mod symbols;
mod v8;
pub mod wasm;

use crate::advice;
use crate::graph::{Extractor, Graph, Reach, Values};
use crate::input::{FileKind, Input};
use anyhow::{Context, Result, bail};
use heapstats_format::facts::Language;
use heapstats_format::{Facts, Info, ObjectId, figure};
use std::path::Path;

/// Reads the dump at `path`. `wasm_module` is the `.wasm` file of a dump from Emscripten.
///
/// If it `shares_values`, those of the dump may appear everywhere.
pub fn load(path: &Path, wasm_module: Option<&Path>, shares_values: bool) -> Result<Graph> {
    let mut graph = read(path, wasm_module, shares_values).with_context(|| path.display().to_string())?;
    match &mut graph.nodes.values.reach {
        _ if !shares_values => {}
        Reach::Nowhere => log::warn!(
            "{} has no values; {}",
            path.display(),
            advice::on_values(&graph.nodes.catalog.info, &graph.nodes.facts)
        ),
        reach => *reach = Reach::Files,
    }
    let (objects, roots) = (graph.nodes.object_count(), graph.nodes.roots().len());
    log::debug!("{} has {objects} objects, {roots} roots and {} references", path.display(), graph.edges.count());
    Ok(graph)
}

fn read(path: &Path, wasm_module: Option<&Path>, shares_values: bool) -> Result<Graph> {
    let input = Input::open(path)?;
    let kind = FileKind::of(&input);
    log::debug!("{} is {kind:?}, of {} bytes", path.display(), input.len());
    // Only the HPROF reader makes use of a part of a file. It adds a note that says what is missing.
    let input = if kind == FileKind::Hprof { input } else { input.intact()? };
    match kind {
        FileKind::Image => image::load(&input),
        FileKind::Hprof => with_values(input, hprof::load, hprof::values),
        FileKind::V8Snapshot | FileKind::Json => with_values(input.into_utf8()?, v8::load, v8::values),
        FileKind::RubyDump => ruby::load(&input.into_utf8()?),
        FileKind::WasmDump => image::load(&wasm::to_image(input, path, wasm_module, shares_values)?),
        FileKind::Empty => bail!("it is empty; copy it again, or take another dump"),
        FileKind::Core => bail!("it is a core file; make a dump of it with `heapstats dump --core`"),
        FileKind::Program => bail!("it is a program, not a dump; start it with `heapstats run`"),
        FileKind::WasmModule => bail!("it is a WebAssembly module, not a dump; name it with --exe"),
        FileKind::HpProfile => {
            bail!("it is an .hp profile, which has only totals; draw it with hp2ps, or pass the dump")
        }
        FileKind::Zip => bail!("it is a zip archive; unpack it, and pass the dump in it"),
        FileKind::Bzip2 => bail!("it is compressed with bzip2; unpack it first"),
        FileKind::Unknown => bail!(
            "it is not a heapstats image, a V8 .heapsnapshot, a Java .hprof or a dump of Ruby's; pass one of those, or a \
             WebAssembly memory to `heapstats dump --wasm-memory`"
        ),
    }
}

/// Has `load` read the graph in `input`, and keeps that for `extract` to find the values in.
fn with_values(input: Input, load: fn(&Input) -> Result<Graph>, extract: Extractor) -> Result<Graph> {
    let mut graph = load(&input)?;
    graph.nodes.values = Values::in_file(graph.nodes.object_count(), input, extract);
    Ok(graph)
}

/// The [`Info`] of a dump from a runtime with a garbage collector.
fn collected_info(source: &str, program: &str, time_ms: u64) -> Info {
    let figures = vec![(figure::COLLECTED.into(), 1)];
    Info { source: source.into(), program: program.into(), time_ms, figures, ..Info::default() }
}

/// The [`Facts`] of a dump from a program in `language`, all of whose `objects` a garbage collector manages.
fn collected_facts(language: Language, objects: usize) -> Facts {
    let mut facts = Facts::default();
    facts.languages.push(language);
    facts.collected.push(ObjectId(0)..ObjectId(objects as u32));
    facts
}

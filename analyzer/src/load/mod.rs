//! Every kind of dump becomes the same graph. The kind is told by content, never by name.

mod hprof;
mod image;
mod input;
mod legacy;
pub mod symbols;
mod v8;

use crate::graph::Graph;
use anyhow::{Context, Result, bail};
use heapstats_format::{Info, figure};
pub use input::Input;
use std::path::Path;

/// How much of a stream is enough to tell what it is.
const SNIFFED: u64 = 1 << 20;

#[derive(PartialEq)]
enum Kind {
    Image,
    Hprof,
    Json,
    Core,
    Wasm,
    /// What it is, and what to do instead.
    Other(&'static str),
}

fn kind(head: &[u8]) -> Kind {
    const FORMATS: &str = "it is not a heapstats image, a V8 .heapsnapshot or a Java .hprof; pass one of those, or a \
                           WebAssembly memory to `heapstats dump --wasm-memory`";
    match v8::after_preamble(head) {
        _ if head.starts_with(&heapstats_format::MAGIC[..head.len().min(8)]) => Kind::Image,
        _ if head.starts_with(heapstats_format::WASM_MAGIC) => Kind::Wasm,
        [0, b'a', b's', b'm', ..] => Kind::Other("it is a WebAssembly module, not a dump; name it with --exe"),
        _ if head.starts_with(b"JAVA PROFILE ") => Kind::Hprof,
        [0x7f, b'E', b'L', b'F', ..] if head.get(16) == Some(&4) => Kind::Core,
        [0x7f, b'E', b'L', b'F', ..] => Kind::Other("it is a program, not a dump; start it with `heapstats run`"),
        [b'{', ..] => Kind::Json,
        [b'J', b'O', b'B', b' ', ..] => {
            Kind::Other("it is an .hp profile, which has only totals; draw it with hp2ps, or pass the dump")
        }
        [b'P', b'K', 3, 4, ..] => Kind::Other("it is a zip archive; unpack it, and pass the dump in it"),
        [b'B', b'Z', b'h', ..] => Kind::Other("it is compressed with bzip2; unpack it first"),
        _ => Kind::Other(FORMATS),
    }
}

fn is_worth_unpacking(head: &[u8]) -> bool {
    !matches!(kind(head), Kind::Other(_))
}

/// What is known of a heap with a garbage collector.
fn collected(source: &str, program: &str, time_ms: u64) -> Info {
    let figures = vec![(figure::COLLECTED.into(), 1)];
    Info { source: source.into(), program: program.into(), time_ms, figures, ..Info::default() }
}

/// When a file was written, or 0.
pub fn modified_ms(path: &Path) -> u64 {
    path.metadata().and_then(|file| file.modified()).map_or(0, heapstats_format::units::milliseconds)
}

/// `module` is for a dump from Emscripten.
pub fn load(path: &Path, _module: Option<&Path>) -> Result<Graph> {
    let load = || {
        let input = Input::open(path)?;
        // The JVM's reader says what is missing from a part.
        let input = if kind(&input) == Kind::Hprof { input } else { input.intact()? };
        match kind(&input) {
            Kind::Hprof => hprof::load(&input),
            #[cfg(captures)]
            Kind::Wasm => image::load(&crate::capture::image_of_wasm(&input, path, _module)?),
            #[cfg(not(captures))]
            Kind::Wasm => bail!(crate::CANNOT_CAPTURE),
            _ if input.is_empty() => bail!("it is empty; copy it again, or take another dump"),
            Kind::Image => image::load(&input),
            Kind::Json => v8::load(&input),
            Kind::Core => bail!("it is a core file; make a dump of it with `heapstats dump --core`"),
            Kind::Other(advice) => bail!("{advice}"),
        }
    };
    let mut graph = load().with_context(|| path.display().to_string())?;
    let objects = graph.object_count();
    legacy::migrate(&mut graph.catalog, objects, &mut graph.facts);
    Ok(graph)
}

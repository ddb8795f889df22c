//! Every kind of dump becomes the same graph. The kind is told by content, never by name.

mod hprof;
mod image;
mod input;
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
    /// What it is, and what to do instead.
    Other(&'static str),
}

fn kind(head: &[u8]) -> Kind {
    const FORMATS: &str = "it is not a heapstats image, a V8 .heapsnapshot or a Java .hprof; pass one of those";
    match v8::after_preamble(head) {
        _ if head.starts_with(&heapstats_format::MAGIC[..head.len().min(8)]) => Kind::Image,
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

pub fn load(path: &Path) -> Result<Graph> {
    let load = || {
        let input = Input::open(path)?;
        match (kind(&input), &input.damage) {
            (Kind::Hprof, _) => hprof::load(&input),
            (_, Some(damage)) => bail!("its compression is truncated or corrupt ({damage}); copy it again"),
            _ if input.is_empty() => bail!("it is empty; copy it again, or take another dump"),
            (Kind::Image, _) => image::load(&input),
            (Kind::Json, _) => v8::load(&input),
            (Kind::Core, _) => bail!("it is a core file; make a dump of it with `heapstats dump --core`"),
            (Kind::Other(advice), _) => bail!("{advice}"),
        }
    };
    load().with_context(|| path.display().to_string())
}

//! What a file is, told by its first bytes and never by its name.

use super::{compression, decode_text};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// How many bytes are enough to tell the kind of a file.
const HEAD_BYTES: usize = 4096;
/// The offset of `e_type` in an ELF file, and its value for a core.
const ELF_TYPE: usize = 16;
const ET_CORE: u8 = 4;
/// The keys of a V8 snapshot's outer object. Any of them may come first.
const SNAPSHOT_KEYS: [&str; 8] =
    ["snapshot", "nodes", "edges", "strings", "locations", "samples", "trace_tree", "trace_function_infos"];

/// The kinds of file that heapstats reads, and those that people mistake for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A heapstats image.
    Image,
    /// A dump from Emscripten, which is not an image yet.
    WasmDump,
    /// A Java heap dump.
    Hprof,
    /// A V8 heap snapshot.
    V8Snapshot,
    /// What Ruby's `ObjectSpace.dump_all` writes.
    RubyDump,
    /// A JSON object that starts as neither of those does.
    Json,
    /// An ELF core file.
    Core,
    /// Any other ELF file.
    Program,
    /// A WebAssembly module.
    WasmModule,
    /// A profile for hp2ps.
    HpProfile,
    /// A zip archive.
    Zip,
    /// A file compressed with bzip2.
    Bzip2,
    /// A file without any bytes.
    Empty,
    /// Anything else.
    Unknown,
}

impl FileKind {
    /// The kind of an uncompressed file that starts with `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        let head = &bytes[..bytes.len().min(HEAD_BYTES)];
        match head {
            [] => Self::Empty,
            // An image that is cut short within its magic number is still an image.
            _ if head.starts_with(&heapstats_format::MAGIC) || heapstats_format::MAGIC.starts_with(head) => Self::Image,
            _ if head.starts_with(heapstats_format::WASM_MAGIC) => Self::WasmDump,
            _ if head.starts_with(b"JAVA PROFILE ") => Self::Hprof,
            _ if head.starts_with(b"\x7fELF") && head.get(ELF_TYPE) == Some(&ET_CORE) => Self::Core,
            _ if head.starts_with(b"\x7fELF") => Self::Program,
            _ if head.starts_with(b"\0asm") => Self::WasmModule,
            _ if head.starts_with(b"PK\x03\x04") => Self::Zip,
            _ if head.starts_with(b"BZh") => Self::Bzip2,
            _ => Self::of_text(decode_text(head).trim_start()),
        }
    }

    fn of_text(text: &str) -> Self {
        // The first key is at 1, and its value at 3 if that is a string.
        match text.strip_prefix('{').map(|rest| Vec::from_iter(rest.split('"').take(4))).as_deref() {
            Some([_, key, ..]) if SNAPSHOT_KEYS.contains(key) => Self::V8Snapshot,
            Some([_, "type", _, "ROOT"]) => Self::RubyDump,
            Some([_, "address", _, value]) if value.starts_with("0x") => Self::RubyDump,
            Some(_) => Self::Json,
            None if text.starts_with("JOB ") => Self::HpProfile,
            None => Self::Unknown,
        }
    }

    /// The kind of the regular file at `path`, or of what it unpacks to. Reads only its beginning.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let mut head = Vec::new();
        // A damaged stream is judged by what came before the damage.
        let _ = compression::decompress(File::open(path)?)?.take(HEAD_BYTES as u64).read_to_end(&mut head);
        Ok(Self::of(&head))
    }

    /// Whether some command reads a heap from a file of this kind.
    pub fn is_readable(self) -> bool {
        matches!(
            self,
            Self::Image | Self::WasmDump | Self::Hprof | Self::V8Snapshot | Self::RubyDump | Self::Json | Self::Core
        )
    }
}

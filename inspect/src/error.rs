//! Why a program could not be inspected.

use heapstats_format::facts::{ForeignHeap, Language};
use std::fmt;
use std::path::PathBuf;

/// Why a program could not be inspected. Its text gives the cause; what to do about it is for the caller to say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The file is not a 64-bit, little-endian ELF core.
    NotACore,
    /// The core ends before its last segment does.
    TruncatedCore,
    /// The core's notes cannot be parsed, or describe no thread.
    CorruptCoreNotes,
    /// The core's program headers contradict each other, or its notes.
    CorruptCoreHeaders,
    /// The core is from a processor other than x86-64 and aarch64. The number is its `e_machine`.
    UnknownProcessor(u16),
    /// No file was found that is the executable which ran.
    ExecutableNotFound {
        /// Where the executable was.
        path: PathBuf,
        /// Whether another build is there now.
        is_replaced: bool,
        /// The build id of the one that ran, in hexadecimal.
        build_id: String,
    },
    /// The file that was named as the executable is not a 64-bit ELF file.
    NotAnExecutable(PathBuf),
    /// The file that was named as the executable is another build.
    WrongExecutable {
        /// The file that was named.
        path: PathBuf,
        /// Its build id, in hexadecimal.
        found: String,
        /// The build id of the one that ran, in hexadecimal.
        wanted: String,
    },
    /// There was no address space left in which to map this file.
    FileNotMapped(PathBuf),
    /// No allocator recognised itself in the program.
    NoHeap {
        /// The runtimes and allocators that the program has instead, the likeliest first.
        foreign_heaps: Vec<ForeignHeap>,
        /// The languages that the executable is written in.
        languages: Vec<Language>,
    },
    /// A WebAssembly memory has neither dlmalloc's heap nor a list of blocks.
    NoWasmHeap,
    /// The file that was named as the module is not WebAssembly.
    NotAWasmModule(PathBuf),
    /// The constants of the file that was named as the module are not those in the memory.
    WrongWasmModule(PathBuf),
    /// A dump from Emscripten has a later version than this crate reads.
    NewerWasmDump,
    /// A dump from Emscripten cannot be parsed.
    CorruptWasmDump,
    /// The memory of a dump from Emscripten, of so many bytes, cannot be allocated.
    NoRoomForWasmMemory(u64),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotACore => out.write_str("it is not a 64-bit ELF core file"),
            Self::TruncatedCore => out.write_str("the core file is truncated"),
            Self::CorruptCoreNotes => out.write_str("the core file's notes are corrupt or missing"),
            Self::CorruptCoreHeaders => out.write_str("the core file's headers are corrupt"),
            Self::UnknownProcessor(machine) => {
                write!(out, "the core is from another kind of processor (ELF machine {machine})")
            }
            Self::ExecutableNotFound { path, is_replaced, build_id } => {
                let state = if *is_replaced { "is the wrong executable" } else { "is missing" };
                write!(out, "{} {state}: the one that ran had the build id `{build_id}`", path.display())
            }
            Self::NotAnExecutable(path) => write!(out, "{} is not a 64-bit ELF program", path.display()),
            Self::WrongExecutable { path, found, wanted } => write!(
                out,
                "{} is the wrong executable: its build id is `{found}`, and the one that ran had `{wanted}`",
                path.display()
            ),
            Self::FileNotMapped(path) => write!(out, "out of memory, with no room to map {}", path.display()),
            Self::NoHeap { .. } => out.write_str("it has no heap of glibc, musl, jemalloc, mimalloc or tcmalloc"),
            Self::NoWasmHeap => out.write_str("it has no heap of dlmalloc with 32-bit pointers"),
            Self::NotAWasmModule(path) => write!(out, "{} is not a WebAssembly module", path.display()),
            Self::WrongWasmModule(path) => {
                write!(out, "{} is not the module that ran: its constants differ", path.display())
            }
            Self::NewerWasmDump => out.write_str("a newer heapstats wrote it"),
            Self::CorruptWasmDump => out.write_str("it is truncated or corrupt"),
            Self::NoRoomForWasmMemory(bytes) => write!(out, "there is no room for its memory of {} MiB", bytes >> 20),
        }
    }
}

impl std::error::Error for Error {}

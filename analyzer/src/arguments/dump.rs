use heapstats_notation::units::parse_size;
use std::ffi::OsString;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  heapstats dump 4211 && heapstats dump.bin
  heapstats dump 4211 --fork --max-memory 2GiB
  heapstats dump --tree 4211 -o dumps && heapstats dumps
  heapstats dump gunicorn -o - >app.heap
  heapstats dump --core core.4211.zst --exe build/server --sysroot copy-of-host -o server.heap
  heapstats dump --wasm-memory memory.bin --exe app.wasm";

/// Dump a process that is already running, its core file, or the memory of a WebAssembly module
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("source"))]
pub struct Arguments {
    /// The process, by its id or its name; it is stopped while its memory is copied [default: list the largest]
    #[arg(group = "source", value_name = "PID")]
    pub process: Option<String>,
    /// Also dump the process's descendants, one after the other, into the folder after -o
    #[arg(long, conflicts_with_all = ["core", "wasm_memory", "audit_inference"])]
    pub tree: bool,
    /// Stop the process only while it forks, and read the fork; this runs a system call in it
    #[arg(long, conflicts_with_all = ["core", "wasm_memory"])]
    pub fork: bool,
    /// The most memory to take, such as 500MiB; the rest goes into an encrypted file [default: a part of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, conflicts_with_all = ["core", "wasm_memory"])]
    pub max_memory: Option<u64>,
    /// Keep the plain fields of objects, and the start of their strings and keys; the dump then has the program's data
    #[arg(long)]
    pub values: bool,
    /// A core from the kernel or gcore, compressed or not; - is standard input
    #[arg(long, group = "source")]
    pub core: Option<PathBuf>,
    /// A copy of a WebAssembly module's memory, or what `Module.heapstats.dump()` returned
    #[arg(long, value_name = "FILE", group = "source")]
    pub wasm_memory: Option<PathBuf>,
    /// The program's file, if it is not where it was
    #[arg(long)]
    pub exe: Option<PathBuf>,
    /// A folder that stands for the root of the machine that the program ran on
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
    /// More folders with debug info, separated by colons
    #[arg(long, value_name = "DIR", env = "HEAPSTATS_DEBUG_DIR")]
    pub debug_dir: Option<OsString>,
    /// A file that says what the debug info cannot, such as the type behind a `void *`
    #[arg(long, value_name = "FILE", env = "HEAPSTATS_HINTS")]
    pub hints: Option<PathBuf>,
    /// Write no image; hide the roots, infer types, and print as JSON how many bytes of them are right
    #[arg(long, hide = true, conflicts_with = "output")]
    pub audit_inference: bool,
    /// For `watch`, with its folder: standard input has what was seen of the process since its last dump
    #[arg(long, hide = true, conflicts_with_all = ["core", "wasm_memory", "tree"])]
    pub observed: Option<PathBuf>,
    /// Name generated code from a perf map or a .spatch
    #[arg(long, value_name = "FILE")]
    pub symbols: Option<PathBuf>,
    /// Print how long each stage takes
    #[arg(long)]
    pub timings: bool,
    /// The image to write, or with --tree its folder; - is standard output [default: heap.dump.<pid>.<n>, with dump.bin a link to it]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

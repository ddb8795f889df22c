//! `heapstats export`: a dump in another tool's format.

use super::options::{AnalysisOptions, FilterOptions};
use super::present;
use crate::ExportFormat;
use crate::input::FileKind;
use anyhow::{Result, ensure};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

/// Write a dump in another tool's format
#[derive(clap::Args)]
#[command(after_help = "Example:\n  heapstats export --format folded dump.bin -o heap.folded")]
pub struct Arguments {
    /// What to write
    #[arg(long)]
    format: Format,
    /// The dump to read
    dump: PathBuf,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// With --format objects: add a column that says whether each type is proved, inferred or unknown
    #[arg(long)]
    certainty: bool,
    /// With --format folded or pprof: only the stacks that allocated the memory, and not the paths that hold it
    #[arg(long)]
    stacks: bool,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Folded stacks, for any flamegraph tool
    Folded,
    /// CSV: id,type,shallow,retained,dominator
    Objects,
    /// A profile for pprof: the stacks that allocated the memory, and on top of them the paths that hold it
    Pprof,
    /// A V8 snapshot, for the Memory panel of Chrome DevTools
    Heapsnapshot,
    /// A SQLite database, with the tables of `heapstats query`
    Sqlite,
    /// The type graph, for Graphviz
    Dot,
    /// Generated code, as perf's map of symbols
    PerfMap,
    /// Generated code, in Shark's text format
    Spatch,
    /// Generated code, as symbols and line tables for nm, addr2line and gdb
    Elf,
}

/// Writes the export, and prints the dump's notes.
pub fn run(Arguments { format, dump, output, certainty, stacks, filter, analysis }: Arguments) -> Result<ExitCode> {
    ensure!(!certainty || matches!(format, Format::Objects), "--certainty needs --format objects");
    ensure!(!stacks || matches!(format, Format::Folded | Format::Pprof), "--stacks needs --format folded or pprof");
    let has_objects = matches!(format, Format::Objects | Format::Sqlite | Format::Heapsnapshot);
    ensure!(!analysis.values || has_objects, "--values needs --format objects, sqlite or heapsnapshot");
    let is_text = !matches!(format, Format::Pprof | Format::Sqlite | Format::Elf);
    ensure!(
        is_text || output.is_some() || !std::io::stdout().is_terminal(),
        "that format is not text; name a file with -o"
    );
    let (format, kind) = match format {
        Format::Folded if stacks => (ExportFormat::FoldedStacks, FileKind::Unknown),
        Format::Pprof if stacks => (ExportFormat::PprofStacks, FileKind::Unknown),
        Format::Folded => (ExportFormat::Folded, FileKind::Unknown),
        Format::Objects if certainty => (ExportFormat::ObjectsWithCertainty, FileKind::Unknown),
        Format::Objects => (ExportFormat::Objects, FileKind::Unknown),
        Format::Pprof => (ExportFormat::Pprof, FileKind::Unknown),
        Format::Heapsnapshot => (ExportFormat::HeapSnapshot, FileKind::V8Snapshot),
        Format::Sqlite => (ExportFormat::Sqlite, FileKind::Unknown),
        Format::Dot => (ExportFormat::Dot, FileKind::Unknown),
        Format::PerfMap => (ExportFormat::PerfMap, FileKind::Unknown),
        Format::Spatch => (ExportFormat::Spatch, FileKind::Unknown),
        Format::Elf => (ExportFormat::Elf, FileKind::Program),
    };
    let (outputs, filter) = (analysis.outputs(&[&dump]), filter.filter()?);
    outputs.check(output.as_deref(), kind)?;
    let (options, progress) = analysis.start(1)?;
    let heap = options.open(&dump)?;
    drop(progress);
    outputs.write(output.as_deref(), kind, |out| Ok(heap.export(out, format, &filter)?))?;
    present::advise_notes(heap.notes());
    Ok(ExitCode::SUCCESS)
}

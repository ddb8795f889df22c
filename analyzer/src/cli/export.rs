use super::Effort;
use crate::export::{self, Format};
use crate::input::FileKind;
use crate::summary::filter::Filter;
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
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    effort: Effort,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let to_terminal = arguments.output.is_none() && std::io::stdout().is_terminal();
    ensure!(!to_terminal || arguments.format.is_text(), "that format is not text; name a file with -o");
    let outputs = arguments.effort.outputs(&[&arguments.dump]);
    let kind = match arguments.format {
        Format::Heapsnapshot => FileKind::V8Snapshot,
        Format::Elf => FileKind::Program,
        _ => FileKind::Unknown,
    };
    outputs.check(arguments.output.as_deref(), kind)?;
    let analysis = arguments.effort.analyse(&arguments.dump, &arguments.effort.start(1)?)?;
    outputs.write(arguments.output.as_deref(), kind, |out| {
        export::write(out, arguments.format, &analysis, &arguments.filter)
    })?;
    Ok(ExitCode::SUCCESS)
}

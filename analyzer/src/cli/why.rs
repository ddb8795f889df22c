//! `heapstats why`: the paths that keep some objects alive.

use super::options::AnalysisOptions;
use super::present;
use crate::Filter;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Show the paths from the roots that keep some objects alive
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  heapstats why dump.bin Session\n  heapstats why dump.bin 0x55d0c8a012a0")]
pub struct Arguments {
    /// The dump to read
    dump: PathBuf,
    /// A type or a typedef, with or without its modules; a field, as Session.inbox; a function; or an object's id, as 0x1f40, @8000 or 8000
    #[arg(value_name = "SUBJECT")]
    subject: String,
    /// Print every path as JSON
    #[arg(long)]
    json: bool,
    /// Branches to show at each fork, however thin
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

/// Prints the paths from the roots to the subject.
pub fn run(Arguments { dump, subject, json, top, analysis }: Arguments) -> Result<ExitCode> {
    let (options, progress) = analysis.start(1)?;
    let heap = options.open(&dump)?;
    let paths = heap.why(&subject);
    drop(progress);
    // A gap in the dump may be the reason why the subject is not in it.
    let paths = paths.inspect_err(|_| present::advise_notes(heap.notes()))?;
    let filter = top.map_or_else(Filter::default, |count| Filter::default().top(count));
    present::print(&analysis.outputs(&[&dump]), &paths, &filter, json)?;
    Ok(ExitCode::SUCCESS)
}

//! `heapstats show`: one object, with its fields and their values.

use super::options::AnalysisOptions;
use super::present;
use crate::Filter;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Print one object: its fields, their values, and what each retains
///
/// An image has values only if it was taken with --values. A dump from V8 or Java has them anyway.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  heapstats show dump.bin 0x55d0c8a012a0")]
pub struct Arguments {
    /// The dump to read
    dump: PathBuf,
    /// The object's id in a report, as 0x1f40, @8000 or 8000
    id: String,
    /// Print the object as JSON
    #[arg(long)]
    json: bool,
    /// Entries of a container to show, the largest first, and references to the object [default: 20]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

/// Prints the object.
pub fn run(Arguments { dump, id, json, top, analysis }: Arguments) -> Result<ExitCode> {
    let (options, progress) = analysis.start(1)?;
    let heap = options.open(&dump)?;
    drop(progress);
    let object = heap.find_object(&id).inspect_err(|_| present::advise_notes(heap.notes()))?;
    present::print(&analysis.outputs(&[&dump]), &object, &top.into_iter().fold(Filter::default(), Filter::top), json)?;
    Ok(ExitCode::SUCCESS)
}

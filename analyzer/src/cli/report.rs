//! `heapstats DUMP…`: the report and its pictures.

use super::options::{AnalysisOptions, FilterOptions};
use super::present;
use crate::Timeline;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

// A doc comment here would become the description of the whole command.
#[derive(clap::Args)]
pub struct Arguments {
    /// A dump, or several of one process; - is standard input
    #[arg(value_name = "DUMP", required = true)]
    dumps: Vec<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// The folder for the flamegraph and the profiles
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

/// Prints the report on the last of the dumps, and writes the pictures.
pub fn run(Arguments { dumps, json, output: folder, filter, analysis }: Arguments) -> Result<ExitCode> {
    let filter = filter.filter()?;
    let (options, progress) = analysis.start(dumps.len())?;
    let timeline = Timeline::new(options.summarize(&dumps, &filter)?)?;
    present::print_with_pictures(&analysis.outputs(&dumps), &timeline, &filter, json, &folder, progress)?;
    Ok(ExitCode::SUCCESS)
}

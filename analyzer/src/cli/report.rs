//! `heapstats DUMP…`: the report and its pictures.

use super::options::{AnalysisOptions, FilterOptions};
use super::{folders, present};
use crate::{Report, Service, Summary, Timeline};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

// A doc comment here would become the description of the whole command.
#[derive(clap::Args)]
pub struct Arguments {
    /// A dump, several of one process, or those of a service's processes or their folder; - is standard input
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

/// Prints the report on the last of the dumps, or on all their processes, and writes the pictures.
pub fn run(Arguments { dumps, json, output: folder, filter, analysis }: Arguments) -> Result<ExitCode> {
    let (filter, dumps) = (filter.filter()?, folders::expand(&dumps)?.concat());
    let (options, progress) = analysis.start(dumps.len())?;
    let report = on(options.summarize_series(&dumps, &filter)?)?;
    present::print_with_pictures(&analysis.outputs(&dumps), &*report, &filter, json, &folder, progress)?;
    Ok(ExitCode::SUCCESS)
}

/// The report on these `summaries`: a timeline if they are of one process, or else that of a service.
pub fn on(summaries: Vec<Summary>) -> Result<Box<dyn Report>> {
    let pids = Vec::from_iter(summaries.iter().map(|dump| dump.info().pid).filter(|&pid| pid != 0));
    Ok(match pids.iter().any(|&pid| pid != pids[0]) {
        true => Box::new(Service::new(summaries)?),
        false => Box::new(Timeline::new(summaries)?),
    })
}

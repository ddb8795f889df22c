//! `heapstats diff`: what grew between two dumps.

use super::options::{AnalysisOptions, FilterOptions};
use super::{folders, present};
use crate::{Diff, output};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Say what grew from one dump to another, by root, path and type
///
/// Objects are matched by their paths, so the dumps may be of two runs or two builds.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  heapstats diff heap.dump.4211.1 heap.dump.4211.2")]
pub struct Arguments {
    /// The earlier dump, or the folder of a service's dumps
    old: PathBuf,
    /// The later dump or folder
    new: PathBuf,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
    /// The folder for the differential flamegraph
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

/// Prints what changed, and writes the differential flamegraph.
pub fn run(Arguments { old, new, json, output: folder, filter, analysis }: Arguments) -> Result<ExitCode> {
    let (groups, filter) = (folders::expand(&[old, new])?, filter.filter()?);
    let paths = groups.concat();
    let (options, progress) = analysis.start(paths.len())?;
    let dumps = folders::summarize(&options, &groups, &filter)?;
    let diff = Diff::new(&dumps[0], &dumps[1]);
    present::print_with_pictures(&analysis.outputs(&paths), &diff, &filter, json, &folder, progress)?;
    let (old, new) = (dumps[0].info(), dumps[1].info());
    if old.pid == new.pid && old.time_ms > new.time_ms && new.time_ms > 0 {
        output::advise("note: NEW was taken before OLD, so growth shows as freed; swap them");
    }
    Ok(ExitCode::SUCCESS)
}

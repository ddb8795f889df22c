use super::Effort;
use crate::compare::diff::Diff;
use crate::output;
use crate::report::{diff, flamegraph, json};
use crate::summary::filter::Filter;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Say what grew from one dump to another, by root, path and type
///
/// Objects are matched by their paths, so the dumps may be of two runs or two builds.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  heapstats diff heap.dump.4211.1 heap.dump.4211.2")]
pub struct Arguments {
    /// The earlier dump
    old: PathBuf,
    /// The later dump
    new: PathBuf,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
    /// The folder for the differential flamegraph
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    effort: Effort,
}

pub fn run(Arguments { old, new, json, output: folder, filter, effort }: Arguments) -> Result<ExitCode> {
    let outputs = effort.outputs(&[&old, &new]);
    let progress = effort.start(2)?;
    let dumps = effort.summarise(&[old, new], &filter, &progress)?;
    let diff = Diff::new(&dumps[0], &dumps[1]);
    let mut folder = outputs.folder(&folder, &diff.new.origin.tag)?;
    let (picture, title) = (diff.picture(), format!("What changed in the memory of {}", diff.new.info.program));
    let picture = picture.filtered(&Filter { top: None, ..filter.clone() });
    folder.write("diff", "svg", |out| flamegraph::write_differential(out, &picture, &title, &diff::headline(&diff)))?;
    progress.finish();
    outputs.print(|out| match json {
        true => json::write(out, &diff::json(&diff, &filter)),
        false => Ok(diff::write(out, &diff, &filter)?),
    })?;
    let [from, to] = [diff.old, diff.new].map(|dump| &dump.info);
    if from.pid == to.pid && from.time_ms > to.time_ms && to.time_ms > 0 {
        output::advise("note: NEW was taken before OLD, so growth shows as freed; swap them");
    }
    folder.announce();
    Ok(ExitCode::SUCCESS)
}

//! `heapstats DUMP…`: the report and its pictures.

use super::Effort;
use crate::output;
use crate::report::{flamegraph, hp, json, text};
use crate::summary::Summary;
use crate::summary::filter::Filter;
use crate::timeline::Timeline;
use anyhow::Result;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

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
    filter: Filter,
    #[command(flatten)]
    effort: Effort,
}

pub fn run(Arguments { dumps, json, output: folder, filter, effort }: Arguments) -> Result<ExitCode> {
    let progress = effort.start(dumps.len())?;
    let summaries = dumps.iter().map(|dump| Ok(Summary::new(&effort.analyse(dump, &progress)?, &filter)));
    let timeline = Timeline::new(summaries.collect::<Result<_>>()?)?;
    let written = write_pictures(&folder, &timeline, &filter)?;
    progress.finish();
    output::write(None, |out| match json {
        true => json::write(out, &json::report(timeline.last(), &filter)),
        false => Ok(text::write(out, timeline.last(), &filter)?),
    })?;
    output::advise(format_args!("wrote {}", written.join(", ")));
    Ok(ExitCode::SUCCESS)
}

/// Returns the files' names.
fn write_pictures(folder: &Path, timeline: &Timeline, filter: &Filter) -> Result<Vec<String>> {
    output::create_folder(folder)?;
    let (last, mut written) = (timeline.last(), Vec::new());
    let mut write = |name: &str, extension: &str, fill: &dyn Fn(&mut dyn Write) -> std::io::Result<()>| {
        let path = folder.join(format!("{name}.{}.{extension}", last.info.pid));
        written.push(path.strip_prefix(".").unwrap_or(&path).display().to_string());
        output::write_file(&path, |out| Ok(fill(out)?))
    };
    let title = format!("What holds the memory of {}", last.info.program);
    write("retained", "svg", &|out| {
        flamegraph::write(out, &last.outline.filtered(filter), &title, &text::headline(last))
    })?;
    let start = jiff::Timestamp::from_millisecond(timeline.dumps[0].info.time_ms as i64).unwrap_or_default();
    let date = start.strftime("%Y-%m-%d %H:%M UTC").to_string();
    let sizes =
        timeline.series(filter, |dump| dump.types.iter().map(|row| (&*row.name, row.shallow, row.shallow)).collect());
    let blocks =
        timeline.series(filter, |dump| dump.types.iter().map(|row| (&*row.name, row.shallow, row.count)).collect());
    write("sizes_per_type", "hp", &|out| hp::write(out, &sizes, &last.info.program, &date, "bytes"))?;
    write("blocks_per_type", "hp", &|out| hp::write(out, &blocks, &last.info.program, &date, "blocks"))?;
    Ok(written)
}

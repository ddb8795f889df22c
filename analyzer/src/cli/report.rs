//! `heapstats DUMP…`: the report and its pictures.

use super::Effort;
use crate::compare::timeline::Timeline;
use crate::output::Folder;
use crate::report::{chart, flamegraph, hp, json, text};
use crate::summary::filter::Filter;
use anyhow::Result;
use std::path::PathBuf;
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
    let outputs = effort.outputs(&dumps);
    let progress = effort.start(dumps.len())?;
    let timeline = Timeline::new(effort.summarise(&dumps, &filter, &progress)?)?;
    let mut folder = outputs.folder(&folder, &timeline.last().origin.tag)?;
    write_pictures(&mut folder, &timeline, &filter)?;
    progress.finish();
    outputs.print(|out| match json {
        true => json::write(out, &json::report(&timeline, &filter)),
        false => Ok(text::write(out, &timeline, &filter)?),
    })?;
    folder.announce();
    Ok(ExitCode::SUCCESS)
}

fn write_pictures(folder: &mut Folder, timeline: &Timeline, filter: &Filter) -> Result<()> {
    let (last, program) = (timeline.last(), &timeline.last().info.program);
    let title = format!("What holds the memory of {program}");
    folder.write("retained", "svg", |out| {
        flamegraph::write(out, &last.outline.filtered(filter), &title, &text::headline(last))
    })?;
    let start = jiff::Timestamp::from_millisecond(timeline.dumps[0].origin.time_ms as i64).unwrap_or_default();
    let date = start.strftime("%Y-%m-%d %H:%M UTC").to_string();
    let (types, blocks) = (timeline.by_type(filter), timeline.blocks_by_type(filter));
    folder.write("sizes_per_type", "hp", |out| hp::write(out, &types, program, &date, "bytes"))?;
    folder.write("blocks_per_type", "hp", |out| hp::write(out, &blocks, program, &date, "blocks"))?;
    if timeline.dumps.len() > 1 {
        let roots = timeline.by_root(filter);
        folder.write("sizes_per_root", "hp", |out| hp::write(out, &roots, program, &date, "bytes"))?;
        folder.write("timeline", "svg", |out| chart::write(out, &roots, &types))?;
    }
    Ok(())
}

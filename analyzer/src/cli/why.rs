use super::Effort;
use crate::analysis::Analysis;
use crate::analysis::why::Why;
use crate::report::{json, text, why};
use crate::words;
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::ExitCode;

/// Show the paths from the roots that keep a type or an object alive
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  heapstats why dump.bin Session\n  heapstats why dump.bin 0x55d0c8a012a0")]
pub struct Arguments {
    /// The dump to read
    dump: PathBuf,
    /// A type, with or without its modules; or an object's id, as 0x1f40, @8000 or 8000
    #[arg(value_name = "TYPE-OR-ID")]
    subject: String,
    /// Print every path as JSON
    #[arg(long)]
    json: bool,
    /// Branches to show at each fork, however thin
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    effort: Effort,
}

pub fn run(Arguments { dump, subject, json, top, effort }: Arguments) -> Result<ExitCode> {
    let progress = effort.start(1)?;
    let analysis = effort.analyse(&dump, &progress)?;
    let (title, answer) = ask(&analysis, &subject)?;
    progress.finish();
    effort.outputs(&[&dump]).print(|out| match json {
        true => json::write(out, &why::json(&answer)),
        false => Ok(why::write(out, &answer, &title, top)?),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn ask<'a>(analysis: &'a Analysis, subject: &str) -> Result<(String, Why<'a>)> {
    let id = match subject.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => subject.strip_prefix('@').unwrap_or(subject).parse(),
    };
    if let Ok(id) = id {
        let missing =
            || format!("no object has the id {subject}; ids change between dumps, so take one from this dump's report");
        let node = analysis.find(id).with_context(missing)?;
        let wanted = analysis.tree.place_of[node as usize];
        let title =
            format!("{} {}", analysis.name_of(node), text::id_text(&analysis.graph.catalog.info, analysis.id(wanted)));
        return Ok((title, Why::new(analysis, |place| place == wanted)));
    }
    let rows = analysis.types.largest_first();
    let names = words::meant(subject, rows.iter().map(|row| &*row.name), "type")?;
    let wanted: Vec<bool> = analysis.types.rows.iter().map(|row| names.contains(&&*row.name)).collect();
    Ok((names.join(", "), Why::new(analysis, |place| wanted[analysis.types.of(place) as usize])))
}

use super::Effort;
use crate::input::FileKind;
use crate::{export, output};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Keep a dump of any supported format as a compact image, without the program's data
#[derive(clap::Args)]
#[command(after_help = "Example:\n  heapstats convert app.hprof.gz -o app.heap")]
pub struct Arguments {
    /// The dump to read; - is standard input
    #[arg(value_name = "IN")]
    dump: PathBuf,
    /// The image to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    effort: Effort,
}

pub fn run(Arguments { dump, output: path, effort }: Arguments) -> Result<ExitCode> {
    let outputs = effort.outputs(&[&dump]);
    outputs.check(Some(&path), FileKind::Image)?;
    let progress = effort.start(1)?;
    let (taken, graph) = (dump.metadata().and_then(|file| file.modified()), effort.load(&dump, &progress)?);
    progress.stage("writing");
    outputs.write(Some(&path), FileKind::Image, |out| Ok(export::image::write(out, &graph)?))?;
    progress.finish();
    crate::notes::sentences(&graph.facts).iter().for_each(|note| output::advise(format_args!("note: {note}")));
    // A V8 snapshot has no time but its file's.
    if graph.catalog.info.time_ms == 0 && path.is_file() {
        let _ = taken.and_then(|time| std::fs::File::options().write(true).open(&path)?.set_modified(time));
    }
    Ok(ExitCode::SUCCESS)
}

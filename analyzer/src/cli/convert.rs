//! `heapstats convert`: any dump as an image.

use super::options::AnalysisOptions;
use super::present;
use crate::input::FileKind;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Keep a dump of any supported format as a compact image, without the program's data unless --values is given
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
    analysis: AnalysisOptions,
}

/// Writes the image, and prints the dump's notes.
pub fn run(Arguments { dump: input, output, analysis }: Arguments) -> Result<ExitCode> {
    let outputs = analysis.outputs(&[&input]);
    outputs.check(Some(&output), FileKind::Image)?;
    let (options, progress) = analysis.start(1)?;
    let modified = input.metadata().and_then(|file| file.modified());
    let dump = options.read(&input)?;
    progress.listener()("writing");
    outputs.write(Some(&output), FileKind::Image, |out| Ok(dump.write_image(out)?))?;
    drop(progress);
    present::advise_notes(dump.notes());
    // A V8 snapshot has no time but its file's. The image is whole without it.
    if dump.info().time_ms == 0 && output.is_file() {
        let _ = modified.and_then(|time| std::fs::File::options().write(true).open(&output)?.set_modified(time));
    }
    Ok(ExitCode::SUCCESS)
}

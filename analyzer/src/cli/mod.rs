//! The command line. Each command is a module with its arguments and a `run`.

mod convert;
mod export;
mod report;
pub mod run;

use crate::analysis::Analysis;
use crate::progress::Progress;
use crate::{load, output};
use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use std::num::NonZeroU16;
use std::path::Path;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  heapstats run -- ./server &          start a program, ready to dump
  kill -HUP $!                         it writes heap.dump.<pid>.1, and links dump.bin to it
  heapstats dump.bin                   the report, a flamegraph and hp2ps profiles
  heapstats heap.dump.4211.* -o plots  a timeline, reported on its last dump
  heapstats export --format objects dump.bin > objects.csv";

/// Says what is holding a program's memory: retained sizes by variable, field and type
#[derive(Parser)]
#[command(name = "heapstats", version, after_help = EXAMPLES, max_term_width = 120)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    report: report::Arguments,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    Convert(convert::Arguments),
    Export(export::Arguments),
}

/// How dumps are analysed.
#[derive(clap::Args)]
#[command(next_help_heading = "How to work")]
struct Effort {
    /// Threads to use [default: all]. The output is the same for any number
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Compute reachable bytes for every root, however many there are
    #[arg(long)]
    all_roots: bool,
    /// Print how long each stage takes
    #[arg(long)]
    timings: bool,
}

impl Effort {
    /// Call once, before working on `dumps` dumps.
    fn start(&self, dumps: usize) -> Result<Progress> {
        crate::graph::raw::return_freed_memory_eagerly();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, |count| count.get().into()));
        pool.use_current_thread().build_global().context("cannot start threads; try --threads 1")?;
        Ok(Progress::new(dumps, self.timings))
    }

    fn analyse(&self, dump: &Path, progress: &Progress) -> Result<Analysis> {
        progress.stage("reading");
        let analysis = Analysis::new(load::load(dump)?, self.all_roots, progress);
        progress.stage("reports");
        Ok(analysis)
    }
}

/// Runs the `heapstats` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let done = match cli.command {
        None => report::run(cli.report),
        Some(Command::Run(arguments)) => run::run(arguments),
        Some(Command::Convert(arguments)) => convert::run(arguments),
        Some(Command::Export(arguments)) => export::run(arguments),
    };
    done.unwrap_or_else(|error| {
        output::advise(format_args!("heapstats: {error:#}"));
        ExitCode::from(2)
    })
}

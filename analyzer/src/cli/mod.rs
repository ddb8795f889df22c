//! The command line. Each command is a module with its arguments and a `run`.

mod check;
mod convert;
mod diff;
pub mod dump;
pub mod emscripten;
mod export;
mod manual;
mod report;
pub mod run;
mod view;
mod why;

use crate::analysis::{Analysis, Options};
use crate::graph::{Graph, raw::OutOfMemory};
use crate::output::Outputs;
use crate::progress::Progress;
use crate::summary::Summary;
use crate::summary::filter::Filter;
use crate::{load, output};
use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[cfg(not(captures))]
const CANNOT_CAPTURE: &str =
    "that needs Linux with glibc, on x86-64 or aarch64; here heapstats reads images, V8 snapshots and Java dumps";
const LONG_SERIES: usize = 4;
const EXAMPLES: &str = "\
Examples:
  heapstats run -- ./server &          start a program, ready to dump
  kill -HUP $!                         it writes heap.dump.<pid>.1, and links dump.bin to it
  heapstats dump 4211                  or dump a process that is already running
  heapstats dump.bin                   the report, a flamegraph and hp2ps profiles
  heapstats heap.dump.4211.* -o plots  a timeline, reported on its last dump
  heapstats diff old.bin new.bin       what grew
  heapstats why dump.bin Session       what keeps a type alive
  heapstats view dump.bin              explore it in a browser
  heapstats app.heapsnapshot           V8 snapshots and Java .hprof files work everywhere too";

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
    Dump(dump::Arguments),
    Diff(diff::Arguments),
    Why(why::Arguments),
    View(view::Arguments),
    Check(check::Arguments),
    Convert(convert::Arguments),
    Export(export::Arguments),
    Emscripten(emscripten::Arguments),
    Completions(manual::Completions),
    Man(manual::Man),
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
    /// Name generated code from a perf map or a .spatch
    #[arg(long, value_name = "FILE")]
    symbols: Option<PathBuf>,
    /// The .wasm file of a dump from Emscripten [default: the one of its name beside the dump]
    #[arg(long, value_name = "FILE")]
    exe: Option<PathBuf>,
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

    /// The outputs of a command that reads `dumps` with these options.
    fn outputs(&self, dumps: &[impl AsRef<Path>]) -> Outputs {
        Outputs::new(dumps.iter().map(AsRef::as_ref).chain(self.symbols.as_deref()).chain(self.exe.as_deref()))
    }

    fn load(&self, dump: &Path, progress: &Progress) -> Result<Graph> {
        progress.stage("reading");
        let (regions, mut graph) =
            (self.symbols.as_deref().map(load::symbols::read).transpose()?, load::load(dump, self.exe.as_deref())?);
        regions.into_iter().for_each(|regions| load::symbols::apply(&mut graph, regions));
        Ok(graph)
    }

    fn analyse(&self, dump: &Path, progress: &Progress) -> Result<Analysis> {
        self.analyse_for(false, dump, progress)
    }

    fn analyse_for(&self, summary_only: bool, dump: &Path, progress: &Progress) -> Result<Analysis> {
        let options = Options { every_root: self.all_roots, summary_only };
        let analysis = Analysis::new(self.load(dump, progress)?, options, progress);
        progress.stage("reports");
        Ok(analysis)
    }

    /// Only one dump is in memory at a time. Of a long series only the paths that can be drawn are kept.
    fn summarise(&self, dumps: &[PathBuf], filter: &Filter, progress: &Progress) -> Result<Vec<Summary>> {
        let summarise = |dump: &PathBuf| {
            let mut summary = Summary::new(&self.analyse_for(true, dump, progress)?, dump, filter);
            if dumps.len() > LONG_SERIES && filter.focus.is_none() {
                summary.outline = summary.outline.drawable();
            }
            Ok(summary)
        };
        dumps.iter().map(summarise).collect()
    }
}

/// Runs the `heapstats` command with this process's arguments.
pub fn main() -> ExitCode {
    let done = std::panic::catch_unwind(|| dispatch(Cli::parse())).unwrap_or_else(|cause| match cause.downcast_ref() {
        Some(&OutOfMemory(bytes)) => Err(anyhow::anyhow!(
            "out of memory, with no room for another {}. An analysis needs 40 to 110 bytes for each object; raise the \
             limit (ulimit -d, -v), or use a larger machine",
            crate::words::bytes(bytes as u64)
        )),
        None => std::panic::resume_unwind(cause),
    });
    done.unwrap_or_else(|error| {
        output::advise(format_args!("heapstats: {error:#}"));
        ExitCode::from(2)
    })
}

fn dispatch(cli: Cli) -> Result<ExitCode> {
    match cli.command {
        None => report::run(cli.report),
        #[cfg(captures)]
        Some(Command::Run(arguments)) => crate::launch::exec(&arguments).map(|never| match never {}),
        #[cfg(captures)]
        Some(Command::Dump(arguments)) => crate::capture::dump(arguments).map(|()| ExitCode::SUCCESS),
        #[cfg(captures)]
        Some(Command::Emscripten(arguments)) => {
            crate::launch::emscripten::print_option(&arguments.emcc).map(|()| ExitCode::SUCCESS)
        }
        #[cfg(not(captures))]
        Some(Command::Run(_) | Command::Dump(_) | Command::Emscripten(_)) => Err(anyhow::anyhow!(CANNOT_CAPTURE)),
        Some(Command::Completions(arguments)) => manual::completions(arguments),
        Some(Command::Man(arguments)) => manual::man(arguments),
        Some(Command::Diff(arguments)) => diff::run(arguments),
        Some(Command::Why(arguments)) => why::run(arguments),
        Some(Command::View(arguments)) => view::run(arguments),
        Some(Command::Check(arguments)) => check::run(arguments),
        Some(Command::Convert(arguments)) => convert::run(arguments),
        Some(Command::Export(arguments)) => export::run(arguments),
    }
}

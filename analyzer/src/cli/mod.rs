//! The command line. Each command is a module with its arguments and a `run`.
//!
//! `options` has the options that they share, `folders` finds their dumps, `present` shows their results, and `logging` their work.

mod check;
mod convert;
mod diff;
mod emscripten;
mod export;
mod folders;
mod logging;
mod manual;
mod mcp;
mod options;
mod present;
mod query;
mod report;
mod show;
mod view;
mod watch;
mod why;

use crate::arguments::{dump, run};
use crate::output;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::ffi::OsString;
use std::process::ExitCode;

#[cfg(not(captures))]
const CANNOT_CAPTURE: &str =
    "that needs Linux with glibc, on x86-64 or aarch64; here heapstats reads dumps and cores that were taken elsewhere";
const EXAMPLES: &str = "\
Examples:
  heapstats watch 4211                 what grows in a running process, and the line that adds to it
  heapstats run -- ./server &          start a program, ready to dump
  kill -HUP $!                         it writes heap.dump.<pid>.1, and links dump.bin to it
  heapstats dump 4211                  or dump a process that is already running
  heapstats dump --tree 4211 -o dumps  or a master and its workers; then `heapstats dumps`
  heapstats dump.bin                   the report, a flamegraph and hp2ps profiles
  heapstats heap.dump.4211.* -o plots  a timeline, reported on its last dump
  heapstats diff old.bin new.bin       what grew
  heapstats why dump.bin Session       what keeps a type alive
  heapstats show dump.bin 0x55d0c8a0   one object; `dump --values` keeps its values
  heapstats view dump.bin              explore it in a browser
  heapstats query dump.bin 'SELECT …'  ask in SQL
  heapstats app.heapsnapshot           V8 snapshots, Java .hprof files and Ruby's dumps work everywhere too";

/// Says what is holding a program's memory: retained sizes by variable, field and type
#[derive(Parser)]
#[command(name = "heapstats", version, after_help = EXAMPLES, max_term_width = 120)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    report: report::Arguments,
    /// Say what is found and tried along the way; twice says more
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Options")]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Watch(watch::Arguments),
    Run(run::Arguments),
    Dump(dump::Arguments),
    Diff(diff::Arguments),
    Why(why::Arguments),
    Show(show::Arguments),
    View(view::Arguments),
    Query(query::Arguments),
    Check(check::Arguments),
    Convert(convert::Arguments),
    Export(export::Arguments),
    Mcp(mcp::Arguments),
    Emscripten(emscripten::Arguments),
    Completions(manual::Completions),
    Man(manual::Man),
    /// For the Python package: print the path of the library that dumps into a folder
    #[cfg(captures)]
    #[command(hide = true)]
    Library {
        folder: std::path::PathBuf,
    },
}

/// Runs the `heapstats` command with this process's arguments.
///
/// Unlike the rest of this library it prints, starts rayon's global pool, tunes malloc, and may exit or `exec`.
pub fn main() -> ExitCode {
    let cli = Cli::parse_from(arguments());
    logging::start(cli.verbose);
    dispatch(cli).unwrap_or_else(|error| {
        output::advise(format_args!("heapstats: {error:#}"));
        ExitCode::from(2)
    })
}

/// This process's arguments, with any `-v` before a command moved behind it.
///
/// After an option, clap would take the command's name for that of a dump.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let is_verbose = |word: &&OsString| ["-v", "-vv", "--verbose"].iter().any(|flag| word == flag);
    let command = 1 + arguments.iter().skip(1).take_while(is_verbose).count();
    if arguments.get(command).and_then(|word| word.to_str()).is_some_and(Command::has_subcommand) {
        arguments[1..=command].rotate_right(1);
    }
    arguments
}

fn dispatch(cli: Cli) -> Result<ExitCode> {
    match cli.command {
        None => report::run(cli.report),
        #[cfg(captures)]
        Some(Command::Run(arguments)) => crate::launch::exec(&arguments).map(|never| match never {}),
        Some(Command::Dump(arguments)) => crate::capture::dump(arguments).map(|()| ExitCode::SUCCESS),
        #[cfg(captures)]
        Some(Command::Emscripten(arguments)) => {
            crate::launch::emscripten::print_option(&arguments.emcc).map(|()| ExitCode::SUCCESS)
        }
        #[cfg(captures)]
        Some(Command::Library { folder }) => crate::launch::print_idle_library(&folder).map(|()| ExitCode::SUCCESS),
        #[cfg(not(captures))]
        Some(Command::Run(_) | Command::Emscripten(_)) => Err(anyhow::anyhow!(CANNOT_CAPTURE)),
        Some(Command::Completions(arguments)) => manual::completions(arguments, Cli::command()),
        Some(Command::Man(arguments)) => manual::man(arguments, Cli::command()),
        Some(Command::Watch(arguments)) => watch::run(arguments),
        Some(Command::Diff(arguments)) => diff::run(arguments),
        Some(Command::Why(arguments)) => why::run(arguments),
        Some(Command::Show(arguments)) => show::run(arguments),
        Some(Command::View(arguments)) => view::run(arguments),
        Some(Command::Query(arguments)) => query::run(arguments),
        Some(Command::Check(arguments)) => check::run(arguments),
        Some(Command::Convert(arguments)) => convert::run(arguments),
        Some(Command::Mcp(arguments)) => mcp::run(arguments),
        Some(Command::Export(arguments)) => export::run(arguments),
    }
}

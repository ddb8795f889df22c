//! `heapstats watch`: what grows in a running process, and the line at which it does.

use anyhow::Result;
use heapstats_notation::units::{parse_duration, parse_percent, parse_size};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[cfg(captures)]
mod running;

const EXAMPLES: &str = "\
Examples:
  heapstats watch 4211
  heapstats watch --tree 4211 --for 10m -o dumps
  heapstats watch gunicorn --tree --above 90% -o /var/dumps";

/// Watch a running process until it is clear what grows, and which line adds to it
///
/// Ctrl-C gives the answer so far. A few dumps are left, for `heapstats view`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The process, by its id or its name; it is stopped only for its dumps [default: list the largest]
    #[arg(value_name = "PID")]
    process: Option<String>,
    /// End after this time at the latest, such as 10m [default: once nothing has grown for a minute]
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
    time_limit: Option<Duration>,
    /// The least time between dumps; what grows over four of these is a leak [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    every: Option<Duration>,
    /// Stay, and write dumps and a report before the cgroup's use passes this, such as 90% of its limit or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size_or_percent)]
    above: Option<SizeOrPercent>,
    /// Also watch the process's descendants, and answer for the one that grows
    #[arg(long)]
    tree: bool,
    /// Have a JVM or Node write its own dumps; each stops it for seconds, and takes several times its heap in memory and on disk
    #[arg(long)]
    runtime_dumps: bool,
    /// Keep the plain fields of objects, and the start of their strings and keys; the dumps and the answer then have the program's data
    #[arg(long)]
    values: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    /// The folder for the dumps
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// As for `dump`: stop the process only while it forks
    #[arg(long)]
    fork: bool,
    /// As for `dump`: the most memory for each dump
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
    /// More folders with debug info, separated by colons
    #[arg(long, value_name = "DIR", env = "HEAPSTATS_DEBUG_DIR")]
    debug_dir: Option<OsString>,
    /// A file that says what the debug info cannot, such as the type behind a `void *`
    #[arg(long, value_name = "FILE", env = "HEAPSTATS_HINTS")]
    hints: Option<PathBuf>,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(captures), allow(dead_code, reason = "the arguments are parsed on every system"))]
enum SizeOrPercent {
    Size(u64),
    Percent(f64),
}

fn parse_size_or_percent(text: &str) -> Result<SizeOrPercent, &'static str> {
    parse_percent(text).map_or_else(|| parse_size(text).map(SizeOrPercent::Size), |it| it.map(SizeOrPercent::Percent))
}

/// Watches the process, and prints the answer.
#[cfg(captures)]
pub fn run(arguments: Arguments) -> Result<ExitCode> {
    running::run(arguments).map(|()| ExitCode::SUCCESS)
}

#[cfg(not(captures))]
pub fn run(_: Arguments) -> Result<ExitCode> {
    anyhow::bail!(super::CANNOT_CAPTURE)
}

#[cfg(captures)]
use heapstats_dumper::internal::parse_size_or_share;
#[cfg(not(captures))]
use heapstats_notation::units::parse_size as parse_size_or_share;
use heapstats_notation::units::{parse_duration, parse_size};
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

/// Start a program, ready to dump on a signal
///
/// heapstats becomes the program: the process id stays the same.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  heapstats run --dir dumps -- redis-server &\n  kill -HUP $!\n  heapstats dumps/dump.bin"
)]
pub struct Arguments {
    /// Track nothing, and walk the allocator at dump time: no cost until then, and rounded sizes
    #[arg(long)]
    pub passive: bool,
    /// Keep the stack of one allocation in about so many bytes; 0 keeps none [default: 256KiB]
    #[arg(long, value_name = "SIZE", env = "HEAPSTATS_SAMPLE", value_parser = parse_size)]
    pub sample: Option<u64>,
    /// Keep the plain fields of objects, and the start of their strings and keys; the dumps then have the program's data
    #[arg(long, env = "HEAPSTATS_VALUES", value_parser = clap::builder::FalseyValueParser::new())]
    pub values: bool,
    /// The folder for dumps [default: the current one]
    #[arg(long, env = "HEAPSTATS_DIR")]
    pub dir: Option<PathBuf>,
    /// The signal that takes a dump, by name or number
    #[arg(long, value_name = "SIG", env = "HEAPSTATS_SIGNAL", default_value = "HUP")]
    pub signal: String,
    /// Let the program get the signal too, after each snapshot, if it has a handler for it or waits for it
    #[arg(long, env = "HEAPSTATS_PASS_SIGNAL", value_parser = clap::builder::FalseyValueParser::new())]
    pub pass_signal: bool,
    /// More folders with debug info, separated by colons
    #[arg(long, value_name = "DIR", env = "HEAPSTATS_DEBUG_DIR")]
    pub debug_dir: Option<OsString>,
    /// A file that says what the debug info cannot, such as the type behind a `void *`
    #[arg(long, value_name = "FILE", env = "HEAPSTATS_HINTS")]
    pub hints: Option<PathBuf>,
    /// Also dump at this interval, such as 30s or 5m
    #[arg(long, value_name = "TIME", env = "HEAPSTATS_EVERY", value_parser = parse_duration)]
    pub every: Option<Duration>,
    /// Also dump when resident memory passes this, such as 2GiB or 90% of the cgroup's limit, and at each further quarter
    #[arg(long, value_name = "SIZE", env = "HEAPSTATS_ABOVE", value_parser = parse_size_or_share)]
    pub above: Option<u64>,
    /// Keep only the newest N dumps of each process
    #[arg(long, value_name = "N", env = "HEAPSTATS_KEEP")]
    pub keep: Option<NonZeroU32>,
    /// For the preload library: the file to run from outside, with all the words of CMD as its arguments
    #[arg(long, value_name = "FILE", hide = true, allow_hyphen_values = true)]
    pub stand_in_for: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

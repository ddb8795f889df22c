//! Prints the `log` output of heapstats' own crates on standard error.

use crate::output;
use log::{Level, LevelFilter, Log, Metadata, Record};

/// It prints through [`output::advise`], because a line may have names from a dump in it.
struct Logger;

/// Starts printing. Without `-v` only the analyzer's warnings show. `verbosity` is the number of `-v`.
pub fn start(verbosity: u8) {
    // A program that calls our `main` may have set a logger of its own, which then stays.
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(match verbosity {
            0 => LevelFilter::Warn,
            1 => LevelFilter::Debug,
            _ => LevelFilter::Trace,
        });
    }
}

fn is_verbose() -> bool {
    log::max_level() > Level::Warn
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // What the capture engine has to tell every user is a note in the image.
        metadata.target().starts_with(if is_verbose() { "heapstats" } else { env!("CARGO_CRATE_NAME") })
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        if is_verbose() {
            let module = record.target().trim_start_matches("heapstats_");
            output::advise(format_args!("[{module}] {}", record.args()));
        } else {
            output::advise(format_args!("note: {}", record.args()));
        }
    }

    fn flush(&self) {}
}
